package drain_test

import (
	"context"
	"testing"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/drain"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// fixedRoll is a roll whose other nodes never change.
type fixedRoll struct {
	migrator *migration.Migrator
	hints    plan.RollHints
}

func (r fixedRoll) Migrator() *migration.Migrator { return r.migrator }
func (r fixedRoll) Hints() plan.RollHints         { return r.hints }
func (fixedRoll) Returning() []string             { return nil }
func (fixedRoll) Planned(*plan.Node)              {}
func (fixedRoll) Failed(context.Context, error)   {}

// drainInRoll drains n1 as one node of a roll.
func drainInRoll(c *enginetest.Cluster, hints plan.RollHints) (*report.Report, error) {
	s := c.LockedSession("n1")
	others := fixedRoll{migrator: migration.NewMigrator(c, s.Options, s.Log), hints: hints}
	return drain.New(s, []string{"n1"}, drain.Options{Roll: others}).Run(c.Context())
}

func TestAVMThatWasNotReadyIsWaitedForOnlyIfAnythingLaterDependsOnIt(t *testing.T) {
	for name, test := range map[string]struct {
		other *fixture.Guest
		later []report.VM
		waits bool
	}{
		"nothing follows": {
			enginetest.Stopped("toy", "n1"), []report.VM{{Namespace: "other", Name: "x", Action: report.VMRestart}},
			false,
		},
		"a stop of a higher order": {enginetest.Stopped("app", "n1").With(enginetest.Ranked("1")), nil, true},
		"a restart later in a roll": {
			enginetest.Stopped("toy", "n1"),
			[]report.VM{{Namespace: fixture.Namespace, Name: "dc2", Action: report.VMRestart}},
			true,
		},
	} {
		enginetest.With(t, enginetest.Objects(enginetest.Restarted("dc", "n1", enginetest.Unready), test.other),
			func(c *enginetest.Cluster) {
				c.BootTimes = map[string]time.Duration{"dc": time.Minute}
				if r, err := drainInRoll(c, plan.RollHints{LaterRestarts: test.later}); err != nil ||
					r.Result != report.Drained {
					c.Fatalf("got %v: %+v", err, r)
				}
				if c.Now().Sub(fixture.Now()) >= time.Minute != test.waits {
					c.Errorf("%s: it ended after %s", name, c.Now().Sub(fixture.Now()))
				}
			})
	}
}

func TestARollRestartsNoVMAfterAFailedNodeHasLostOne(t *testing.T) {
	lost := fixture.VM("lost", "n3").VM
	undo.MarkRestart(lost, "n3", "gone", true)
	enginetest.With(t,
		enginetest.Objects(lost, fixture.Node("n3", fixture.Cordoned(), fixture.OnRecord("lost")),
			enginetest.Restarted("next", "n1")),
		func(c *enginetest.Cluster) {
			r, _ := drainInRoll(c, plan.RollHints{Failed: []string{"n3"}})
			if vm := r.Nodes[0].VMs[0]; vm.Action != report.VMBlocked ||
				vm.Reason != report.ReasonRestartFailed {
				c.Errorf("got %+v", vm)
			}
		})
}
