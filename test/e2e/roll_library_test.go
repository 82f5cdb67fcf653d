package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/vmdrain/kubectl-vmdrain/pkg/drain"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func TestWideRollLibrary(t *testing.T) {
	f := newFleet(t, 1, 1, 0)
	client, err := drain.NewClient(f.Tester().Config())
	f.must(err)
	ctx, cancel := context.WithTimeout(t.Context(), runLimit)
	defer cancel()
	wantReport := func(r *report.Report, err, wantErr error, want ...string) {
		t.Helper()
		if !errors.Is(err, wantErr) {
			t.Fatalf("got the error %v, want %v", err, wantErr)
		}
		wantNoDiff(t, "the nodes", outcomes(r), want)
		text, err := json.Marshal(r)
		f.must(errors.Join(err, validate(report.Kind, string(text))))
	}

	var mu sync.Mutex
	calls := map[string][]string{}
	note := func(function string) func(context.Context, string) error {
		return func(ctx context.Context, name string) error {
			state := " in service"
			if status, err := client.Status(ctx, drain.Nodes{Names: []string{name}}); err != nil {
				return err
			} else if len(status.Nodes) > 0 {
				state = " " + string(status.Nodes[0].State)
			}
			mu.Lock()
			defer mu.Unlock()
			calls[name] = append(calls[name], function+state)
			return nil
		}
	}
	nodes := drain.Nodes{Names: []string{"n1", "n2"}}
	meeting := make(chan struct{})
	roll := drain.RollOptions{
		NoReboot:       true,
		MaxUnavailable: intstr.FromInt32(2),
		Precheck:       note("precheck"),
		Gate:           note("gate"),
	}

	r, err := client.PlanRoll(ctx, nodes, drain.Options{}, roll)
	wantReport(r, err, nil, "n1 drainable", "n2 drainable")
	wantNoDiff(t, "the peak", r.Schedule.Peak, 2)
	if r, err := client.Roll(ctx, nodes, drain.Options{}, roll); err == nil || r.Result != report.Error {
		t.Errorf("with no function to maintain a node: %s, %v", r.Result, err)
	}
	wantNoDiff(t, "the calls", calls, nil)
	f.wantRolled(0)

	roll.Maintain = func(ctx context.Context, node string) error {
		select { // Neither call gets past this without the other.
		case meeting <- struct{}{}:
		case <-meeting:
		case <-ctx.Done():
		}
		return note("maintain")(ctx, node)
	}
	r, err = client.Roll(ctx, nodes, drain.Options{}, roll)
	wantReport(r, err, nil, "n1 restored", "n2 restored")
	eachNode := []string{"precheck in service", "maintain drained", "gate in service"}
	wantNoDiff(t, "the calls", calls, map[string][]string{"n1": eachNode, "n2": eachNode})
	f.wantRolled(2)

	broken := errors.New("no such firmware")
	roll.Maintain = func(context.Context, string) error { return broken }
	r, err = client.Roll(ctx, drain.Nodes{Names: []string{"n1"}}, drain.Options{}, roll)
	wantReport(r, err, drain.ErrIncomplete, "n1 incomplete CommandFailed")
	if !errors.Is(err, broken) {
		t.Errorf("%v hides the function's own error", err)
	}
	f.wantLeftOut("n1")
}
