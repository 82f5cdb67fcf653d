package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
)

// envRace chooses the tests whose plugin is built with the race detector. Its value is a raceScope.
// The tests themselves and the lab are built as usual, since the detector would make them much slower.
const envRace = "VMDRAIN_E2E_RACE"

// A raceScope is a set of tests.
type raceScope string

const (
	raceAll  raceScope = "all"
	raceNone raceScope = "none"
	// raceConcurrent is the tests in which the plugin does several things at once.
	raceConcurrent raceScope = "concurrent"
)

// includes judges a test by its name.
func (s raceScope) includes(test string) bool {
	if s != raceConcurrent {
		return s == raceAll
	}
	concurrent := []string{"WideRoll", "Assist", "Recover", "SeveralNodes", "Progress", "PowerCut"}
	return slices.ContainsFunc(concurrent, func(word string) bool { return strings.Contains(test, word) })
}

// chooseRaceScope returns the scope that envRace names. Without it, that is all tests under go test -race,
// and otherwise the concurrent ones if the detector can be built.
func chooseRaceScope() (raceScope, error) {
	scope := raceScope(os.Getenv(envRace))
	switch {
	case scope == raceAll, scope == raceNone, scope == raceConcurrent:
		return scope, nil
	case scope != "":
		return "", fmt.Errorf("%s must be %s, %s or %s, not %q", envRace, raceAll, raceConcurrent, raceNone, scope)
	case testsHaveRaceDetector():
		return raceAll, nil
	case hasCCompiler():
		return raceConcurrent, nil
	default:
		return raceNone, nil
	}
}

func testsHaveRaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// hasCCompiler reports whether the compiler that cgo would use is installed.
func hasCCompiler() bool {
	output, err := exec.Command("go", "env", "CC").Output()
	if err != nil {
		return false
	}
	compiler, _, _ := strings.Cut(strings.TrimSpace(string(output)), " ")
	_, err = exec.LookPath(compiler)
	return err == nil
}

// A raceLog is a folder to which the race detector writes each race as soon as it finds it. Unlike an exit
// code or a line on stderr, that is not lost if the process is killed or its output goes elsewhere.
type raceLog string

// setting returns the environment variable that makes a process use the log.
func (l raceLog) setting() string {
	// By default the detector sleeps for a second before every exit.
	return fmt.Sprintf("GORACE=atexit_sleep_ms=0 log_path='%s'", filepath.Join(string(l), "race"))
}

// read returns what all processes have written, which is nothing if none has had a race.
func (l raceLog) read() (string, error) {
	files, err := os.ReadDir(string(l))
	if err != nil {
		return "", err
	}
	var reports strings.Builder
	for _, file := range files {
		report, err := os.ReadFile(filepath.Join(string(l), file.Name()))
		if err != nil {
			return "", err
		}
		reports.Write(report)
	}
	return reports.String(), nil
}
