package run

import (
	"errors"
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func TestConclude(t *testing.T) {
	cause := errors.New("the server went away")
	unrestored := []report.Node{{Unrestored: []report.Finding{{}}}}
	for name, test := range map[string]struct {
		report     *report.Report
		err        error
		wantResult report.Result
		wantErrs   []error
	}{
		"success":    {&report.Report{Result: report.Drained}, nil, report.Drained, []error{nil}},
		"blocked":    {&report.Report{Result: report.Blocked}, nil, report.Blocked, []error{ErrBlocked}},
		"no report":  {nil, cause, report.Error, []error{cause}},
		"incomplete": {&report.Report{}, Incomplete(cause), report.Incomplete, []error{ErrIncomplete, cause}},
		"something unrestored outranks a blocker": {
			&report.Report{Result: report.Blocked, Nodes: unrestored}, nil, report.Incomplete, []error{ErrNotRestored},
		},
		"something unrestored joins an error": {
			&report.Report{Nodes: unrestored}, cause, report.Incomplete, []error{ErrNotRestored, cause},
		},
	} {
		r, err := Conclude(test.report, test.err)
		if r.Result != test.wantResult {
			t.Errorf("%s: got %s, want %s", name, r.Result, test.wantResult)
		}
		for _, want := range test.wantErrs {
			if !errors.Is(err, want) {
				t.Errorf("%s: got %v, want %v", name, err, want)
			}
		}
	}
}
