package power

import (
	"testing"

	policyv1 "k8s.io/api/policy/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func planFor(objects ...cluster.Object) (*fake.Cluster, *Manager, *plan.Node) {
	c := fake.New(append(objects, fixture.Node("n1"), fixture.KubeVirt("v1.9.0"))...)
	node := plan.New(c.Snapshot(), &plan.Options{}, plan.Hints{}).Drain("n1")[0]
	return c, NewManager("n1", c, reconcile.NewLog(nil)), node
}

func guest(name, onDrain string) *fixture.Guest {
	return fixture.VM(name, "n1", fixture.Annotated("vmdrain.io/on-drain", onDrain),
		fixture.LikePod(fixture.Labels("tier", "db")))
}

func TestShutDownRecordsFirst(t *testing.T) {
	for onDrain, want := range map[string]string{"restart": "record a, restart a", "stop": "halt a"} {
		c, m, n := planFor(guest("a", onDrain))
		result := m.ShutDown(t.Context(), n.VMs[0])
		if !result.Requested || c.WriteLog() != want {
			t.Errorf("%s: got %+v after the writes %q, want %q", onDrain, result, c.WriteLog(), want)
		}
	}
}

func TestShutDownLeavesAVMThatHasChangedSinceThePlan(t *testing.T) {
	for name, change := range map[string]func(*fixture.Guest){
		"moved":    func(g *fixture.Guest) { g.VMI.Status.NodeName = fake.Spare },
		"replaced": func(g *fixture.Guest) { g.VMI.UID = "other" },
		"edited":   func(g *fixture.Guest) { g.VM.Generation++ },
		"migrating": func(g *fixture.Guest) {
			g.VMI.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{TargetNode: fake.Spare}
		},
		"told to stop": func(g *fixture.Guest) {
			g.VM.Status.StateChangeRequests = []virtv1.VirtualMachineStateChangeRequest{{Action: virtv1.StopRequest}}
		},
	} {
		for _, onDrain := range []string{"restart", "stop"} {
			c, m, n := planFor(guest("a", onDrain))
			changed := guest("a", onDrain)
			change(changed)
			c.Put(changed)
			result := m.ShutDown(t.Context(), n.VMs[0])
			if result.Requested || c.WriteLog() != "" {
				t.Errorf("%s, %s: got %+v after the writes %q", name, onDrain, result, c.WriteLog())
			}
		}
	}
}

func TestABudgetCountsAShutdownThatTheSnapshotDoesNotShow(t *testing.T) {
	pdb := fixture.Budget("db", fixture.Covers("tier", "db"))
	pdb.Status = policyv1.PodDisruptionBudgetStatus{CurrentHealthy: 2, DesiredHealthy: 1, DisruptionsAllowed: 1}
	_, m, n := planFor(guest("a", "restart"), guest("b", "restart"), pdb)
	if wait, waiting := m.MustWait(n, n.VMs[1]); waiting {
		t.Fatalf("with none down, it waits: %+v", wait)
	}
	m.ShutDown(t.Context(), n.VMs[0])
	if wait, waiting := m.MustWait(n, n.VMs[1]); !waiting || wait.Reason != report.ReasonBudgetShut {
		t.Errorf("with one down, got %+v", wait)
	}
}

func TestAVMIsRestartedOnlyOnce(t *testing.T) {
	_, m, n := planFor(guest("a", "restart"))
	m.ShutDown(t.Context(), n.VMs[0])
	n.VMs[0].UID = "back again"
	wait, waiting := m.MustWait(n, n.VMs[0])
	failedAsReturning := wait.State == reconcile.Failed && wait.Reason == report.ReasonReturning
	if !waiting || !failedAsReturning {
		t.Errorf("got %+v", wait)
	}
}
