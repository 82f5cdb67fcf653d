package cleanup_test

import (
	"errors"
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine/cleanup"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestWhatAKilledRunLeftIsUndoneOrReported(t *testing.T) {
	for _, refused := range []bool{false, true} {
		objects := enginetest.Objects(enginetest.Replica("web", "n1"), fixture.Budget("web"))
		enginetest.With(t, objects, func(c *enginetest.Cluster) {
			c.Options.Surge = true
			c.Refuse = fake.Refusing("return web", errors.New("the webhook is down"))
			_, _ = c.Drain(c.Context(), "n1") // It leaves the pod out of its ReplicaSet, as a killed run would.
			if !refused {
				c.Refuse = nil
			}

			leftovers, err := cleanup.AfterKilledRuns(c.Context(), c.Session(), []string{"n1", "n2"})

			r := &report.Report{Nodes: []report.Node{{Name: "n1"}}}
			leftovers.AddTo(c.Snapshot(), r)
			outstanding := undo.Outstanding(c.Snapshot(), "n1").AnyTemporary()
			reported := len(r.Nodes[0].Unrestored) == 1
			if err != nil || outstanding != refused || reported != refused {
				c.Errorf("with refused=%v: got %v, outstanding=%v, and %+v", refused, err, outstanding, r.Nodes)
			}
		})
	}
}
