package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/controlplane"
)

// The plugin's exit codes, restated because they are a contract.
const (
	exitOK         = 0
	exitError      = 1
	exitBlocked    = 3
	exitIncomplete = 4
	exitUnrestored = 5
	// exitKilled stands for death by a signal.
	exitKilled = -1
)

// A result is what a run did. A test that fails logs the output of all its runs.
type result struct {
	t       *testing.T
	command string

	stdout, stderr string
	code           int
	duration       time.Duration
	// requests are all that were audited during the run, and so include those of a concurrent one.
	requests []controlplane.Request
}

func (r *result) wantExit(code int) *result {
	r.t.Helper()
	if r.code != code {
		r.t.Fatalf("%s: exit code %d, want %d", r.command, r.code, code)
	}
	return r
}

// wantOutput checks that each fragment is in stdout or stderr.
func (r *result) wantOutput(fragments ...string) *result {
	r.t.Helper()
	for _, fragment := range fragments {
		if !strings.Contains(r.stdout, fragment) && !strings.Contains(r.stderr, fragment) {
			r.t.Errorf("%s: the output lacks %q", r.command, fragment)
		}
	}
	return r
}

// writes returns the attempts to change the given resources, or any resource.
func (r *result) writes(resources ...string) []controlplane.Request {
	return slices.DeleteFunc(slices.Clone(r.requests), func(request controlplane.Request) bool {
		wanted := len(resources) == 0 || slices.Contains(resources, request.Resource)
		return !request.IsWrite() || !wanted
	})
}

// report decodes the output of -o json, which must be a single document with no unknown field.
func (r *result) report() *report.Report {
	r.t.Helper()
	decoder := json.NewDecoder(strings.NewReader(r.stdout))
	decoder.DisallowUnknownFields()
	var decoded report.Report
	if err := decoder.Decode(&decoded); err != nil {
		r.t.Fatalf("%s: decoding the report: %v", r.command, err)
	}
	if rest := strings.TrimSpace(r.stdout[decoder.InputOffset():]); rest != "" {
		r.t.Fatalf("%s: stdout goes on after the report: %q", r.command, rest)
	}
	return &decoded
}
