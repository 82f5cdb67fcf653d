package command

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// rollVariable makes the test binary stand in for a roll that runs the script in it.
const rollVariable = "VMDRAIN_TEST_SCRIPT"

func TestMain(m *testing.M) {
	script := os.Getenv(rollVariable)
	switch {
	case IsSupervisor(os.Args):
		Supervise(os.Args)
	case script != "":
		standInForRoll(script)
	default:
		m.Run()
	}
}

// standInForRoll runs a script until SIGTERM, and prints its output, each Ctrl-C and the outcome. It then prints its
// input, which would have gone to the user's shell.
func standInForRoll(script string) {
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	go func() {
		for received := range interrupts {
			fmt.Println(received)
		}
	}()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	fmt.Println(shell(script).Run(ctx, "n1", func(line string) { fmt.Println(line) }))
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		fmt.Println("typed", input.Text())
	}
}

func shell(script string) Command { return Command{"sh", "-c", script} }

// inFolder gives the scripts a folder of their own, in which they leave marks.
func inFolder(t *testing.T) (marks func() []string) {
	folder := t.TempDir()
	t.Chdir(folder)
	return func() []string {
		text, _ := os.ReadFile(filepath.Join(folder, "marks"))
		return slices.Sorted(slices.Values(strings.Fields(string(text))))
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	condition := func(context.Context) (bool, error) { return holds(), nil }
	if err := wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, condition); err != nil {
		t.Fatal("waited in vain until " + what)
	}
}

// worker says that it has begun and runs until SIGTERM. Then it prints, takes a moment, and leaves a mark.
func worker(name string) string {
	return `sh -c 'trap "echo tidying; sleep 0.2 && echo ` + name +
		` >> marks; exit 1" TERM; sleep 600 & echo begun; touch ` + name + `; wait'`
}

func TestOutcomeAndOutput(t *testing.T) {
	for _, c := range []struct {
		script, err string
		lines       []string
	}{
		{
			script: `echo "on $VMDRAIN_NODE"; echo; echo warning >&2; printf '1%%\r2%%'`,
			lines:  []string{"on n1", "warning", "1%", "2%"},
		},
		{script: "cat; exit 7", err: "exit status 7"},
		{script: "kill $$", err: "signal: terminated"},
		{script: "trap 'exit 0' TERM; kill 0", err: errTerminated.Error()},
		{script: "kill -9 $PPID; exec sleep 600", err: "its supervisor was killed"},
		{
			script: "head -c 70000 /dev/zero | tr '\\0' x",
			lines:  []string{strings.Repeat("x", 65536), strings.Repeat("x", 4464)},
		},
		// An orphan that has ended is gone, as it would be under init.
		{script: "id=$(true & echo $!); while kill -0 $id 2>/dev/null; do sleep 0.01; done"},
	} {
		var lines []string
		var message string
		err := shell(c.script).Run(t.Context(), "n1", func(line string) { lines = append(lines, line) })
		if err != nil {
			message = err.Error()
		}
		if message != c.err || !slices.Equal(lines, c.lines) {
			t.Errorf("%s: got %q and %.80q, want %q and %.80q", c.script, message, lines, c.err, c.lines)
		}
	}
}

func TestCheckKeepsTheLastLine(t *testing.T) {
	err := shell("echo one; echo HEALTH_WARN; exit 2").Check(t.Context(), "n1")
	if fmt.Sprint(err) != "exit status 2: HEALTH_WARN" {
		t.Errorf("got %v", err)
	}
}

func TestCancellationEndsEveryDescendantAndWaits(t *testing.T) {
	marks := inFolder(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	begun := 0
	script := "(setsid " + worker("daemon") + " &); " + worker("child") + "; echo went-on >> marks"
	err := shell(script).Run(ctx, "n1", func(string) {
		begun++
		if begun == 2 {
			cancel()
		}
	})
	if want := []string{"child", "daemon"}; err == nil || !slices.Equal(marks(), want) {
		t.Errorf("got %v and the marks %v, want a failure and %v", err, marks(), want)
	}
}

func TestACommandThatExitsZeroAfterSIGTERMHasFailed(t *testing.T) {
	for name, wait := range map[string]string{"running": "sleep 600 & wait", "stopped": "kill -STOP $$"} {
		ctx, cancel := context.WithCancel(t.Context())
		script := "trap 'exit 0' TERM; (sleep 0.1; echo begun) & " + wait
		if err := shell(script).Run(ctx, "n1", func(string) { cancel() }); fmt.Sprint(err) != errTerminated.Error() {
			t.Errorf("%s: got %v", name, err)
		}
		cancel()
	}
}

func TestKilledRollEndsItsCommand(t *testing.T) {
	self, _ := os.Executable()
	marks := inFolder(t)
	roll := exec.Command(self)
	roll.Env = append(os.Environ(), rollVariable+"="+worker("child")+"; echo went-on >> marks")
	output, _ := roll.StdoutPipe()
	if err := roll.Start(); err != nil {
		t.Fatal(err)
	}
	bufio.NewScanner(output).Scan()
	_ = roll.Process.Kill()
	_ = roll.Wait()
	eventually(t, "the command has tidied up", func() bool { return len(marks()) > 0 })
	if !slices.Equal(marks(), []string{"child"}) {
		t.Errorf("the marks are %v", marks())
	}
}

func TestLeftovers(t *testing.T) {
	const leftover = "(until [ -e go ]; do sleep 0.01; done; echo rebooting; echo lived >> marks) & "
	ignore := func(string) {}
	for name, run := range map[string]func(context.Context) error{
		"of a success":      func(ctx context.Context) error { return shell(leftover).Run(ctx, "n1", ignore) },
		"of a failed check": func(ctx context.Context) error { return shell(leftover+"false").Check(ctx, "n1") },
	} {
		t.Run(name+" are left alone", func(t *testing.T) {
			marks := inFolder(t)
			ctx, cancel := context.WithCancel(t.Context())
			_ = run(ctx)
			cancel()
			if err := os.WriteFile("go", nil, 0o600); err != nil {
				t.Fatal(err)
			}
			eventually(t, "the leftover has done its work", func() bool { return len(marks()) > 0 })
		})
	}
	t.Run("of a failure are ended", func(t *testing.T) {
		marks := inFolder(t)
		err := shell(worker("child")+" & until [ -e child ]; do sleep 0.01; done; false").Run(t.Context(), "n1", ignore)
		if err == nil || !slices.Equal(marks(), []string{"child"}) {
			t.Errorf("got %v and the marks %v", err, marks())
		}
	})
}
