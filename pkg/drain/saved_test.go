package drain_test

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/pkg/drain"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const dump = "../../examples/cluster.yaml"

func named(nodes ...string) drain.Nodes { return drain.Nodes{Names: nodes} }

func TestSavedObjectsDescribeAChangeInsteadOfGivingItsCommand(t *testing.T) {
	content, err := os.ReadFile(dump)
	if err != nil {
		t.Fatal(err)
	}
	saved := drain.SavedObjects{Paths: []string{"-"}, Stdin: bytes.NewReader(content)}
	r, err := saved.Plan(t.Context(), named("n1"), drain.Options{})
	if !errors.Is(err, drain.ErrBlocked) || !r.DryRun {
		t.Fatalf("got %+v, %v", r, err)
	}
	remedy := r.Nodes[0].AllBlockers()[0].Remedy
	if !strings.Contains(remedy, "uncordon node n3") || strings.Contains(remedy, "kubectl uncordon") {
		t.Errorf("got the remedy %q", remedy)
	}
}

func TestSavedObjectsCheckAndPlanARoll(t *testing.T) {
	saved := drain.SavedObjects{Paths: []string{dump}}
	r, err := saved.Check(t.Context(), named("n1", "n2"), drain.Options{})
	if !errors.Is(err, drain.ErrBlocked) || r.Command != report.CommandCheck || len(r.Nodes) != 2 {
		t.Errorf("Check: got %+v, %v", r, err)
	}
	r, err = saved.PlanRoll(t.Context(), named("n1", "n2"), drain.Options{StopUnmovable: true}, drain.RollOptions{})
	if err != nil || r.Result != report.Drainable || r.Schedule == nil {
		t.Errorf("PlanRoll: got %+v, %v", r, err)
	}
}

func TestSavedObjectsThatCannotBeReadGiveAReportOfTheError(t *testing.T) {
	for want, paths := range map[string][]string{
		"must name a file": nil,
		"Paths":            {dump, ""},
		"Stdin":            {"-"},
		"no-such-file":     {"no-such-file"},
	} {
		saved := drain.SavedObjects{Paths: paths}
		wantError := func(r *report.Report, err error) {
			t.Helper()
			if err == nil || r.Result != report.Error || !strings.Contains(r.Error, want) {
				t.Errorf("%q: got %+v, %v", paths, r, err)
			}
		}
		wantError(saved.Plan(t.Context(), named("n1"), drain.Options{}))
		wantError(saved.Check(t.Context(), named("n1"), drain.Options{}))
		wantError(saved.PlanRoll(t.Context(), named("n1"), drain.Options{}, drain.RollOptions{}))
	}
}
