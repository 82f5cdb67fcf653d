// Package e2e drives the built plugin through real kubectl, against package lab.
package e2e

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	// envLabs sets how many labs, and so how many tests, run at once.
	envLabs     = "VMDRAIN_E2E_LABS"
	defaultLabs = 4
)

// suite is what the tests share. TestMain has no other way to hand it to them.
var suite struct {
	labs *pool
	// The tests in raceScope use racePlugin, and the others plugin.
	plugin, racePlugin *plugin
	raceScope          raceScope
	// making keeps two builds from compiling the same packages at once.
	making sync.Mutex
	// schemas are by the kind of document.
	schemas map[string]*jsonschema.Schema
}

func TestMain(m *testing.M) {
	run := func() error { return runSuite(m) }
	if os.Getenv(envMeasured) != "" {
		run = runMeasured
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runSuite(m *testing.M) error {
	size, err := poolSize()
	if err != nil {
		return err
	}
	// Tests mostly wait, so the pool limits them, not the number of CPUs.
	// The command line is parsed later, and can override this.
	if err := flag.Set("test.parallel", strconv.Itoa(size)); err != nil {
		return err
	}
	suite.schemas, err = compileSchemas()
	if err != nil {
		return err
	}
	suite.raceScope, err = chooseRaceScope()
	if err != nil {
		return err
	}
	suite.labs = newPool(size)
	suite.plugin = &plugin{}
	suite.racePlugin = &plugin{race: true}
	m.Run() // Package testing exits with its result.
	return errors.Join(suite.labs.stop(), suite.plugin.remove(), suite.racePlugin.remove())
}

func poolSize() (int, error) {
	value := os.Getenv(envLabs)
	if value == "" {
		return defaultLabs, nil
	}
	size, err := strconv.Atoi(value)
	if err != nil || size < 1 {
		return 0, fmt.Errorf("%s must be a positive number, not %q", envLabs, value)
	}
	return size, nil
}
