package e2e

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/pkg/drain"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
)

func TestTheLibraryWatchesTheStatus(t *testing.T) {
	c := newPair(t, lab.Options{})
	client, err := drain.NewClient(c.Tester().Config())
	c.must(err)
	ctx, cancel := context.WithTimeout(t.Context(), runLimit)
	defer cancel()

	var seen []string
	err = client.WatchStatus(ctx, drain.Nodes{}, func(status *report.Status) error {
		states := []string{}
		for _, n := range status.Nodes {
			states = append(states, n.Name+" "+string(n.State))
		}
		seen = append(seen, fmt.Sprint(states))
		if len(seen) == 1 {
			c.kubectl("cordon", "n2")
		} else {
			time.AfterFunc(2*time.Second, cancel) // Nothing changes meanwhile, so no call may follow.
		}
		return nil
	})
	c.must(err)
	wantNoDiff(t, "the statuses", seen, []string{"[]", "[n2 cordoned]"})

	enough := errors.New("enough")
	err = client.WatchStatus(t.Context(), drain.Nodes{}, func(*report.Status) error { return enough })
	if !errors.Is(err, enough) {
		t.Errorf("got %v, want the function's own error", err)
	}
}
