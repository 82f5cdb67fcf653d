package assistplan

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestWhichChangesConcernAnIdleAssist(t *testing.T) {
	node := func(options ...fixture.NodeOption) cluster.Object { return fixture.Node("n1", options...) }
	heartbeat := plantest.NodeAnnotation(virtv1.VirtHandlerHeartbeat, "2026-03-01T12:01:00Z")
	failed := fixture.Pod("p", "n1", fixture.Phase(corev1.PodFailed))
	guest := fixture.VM("a", "n1")
	recorded := guest.VM.DeepCopy()
	undo.MarkStart(recorded, "n1", "old")
	withAgent := guest.VMI.DeepCopy()
	withAgent.Status.GuestOSInfo.Name = "Linux"
	evicted := guest.Launcher.DeepCopy()
	fixture.Terminating()(evicted)
	for name, test := range map[string]struct {
		before, after cluster.Object
		nodes, guests bool
	}{
		"a heartbeat":           {node(), node(heartbeat), false, false},
		"a pod that ends":       {fixture.Pod("p", "n1"), failed, false, false},
		"a guest's own news":    {guest.VMI, withAgent, false, false},
		"a lock's renewal":      {lockOfN1("ada", time.Second), lockOfN1("ada", 0), false, false},
		"a mark":                {node(), node(fixture.MarkedByKured()), true, false},
		"a request for a drain": {node(), node(fixture.MachineConfig("desiredDrain", "drain-a")), true, false},
		"a cordon":              {node(), node(fixture.Cordoned()), true, false},
		"a node that dies":      {node(), node(fixture.Unreachable()), true, false},
		"a deletion":            {node(), node(fixture.NodeDeleted()), true, false},
		"a node that has gone":  {node(), nil, true, false},
		"kured's lock":          {fixture.Kured(), fixture.Kured("n1"), true, false},
		"a lock that is freed":  {lockOfN1("ada", 0), nil, true, false},
		"an undo record":        {guest.VM, recorded, true, false},
		"a hold that has gone":  {fixture.Hold("n1", guest.VMI), nil, true, true},
		"a new budget":          {nil, fixture.Budget("a"), false, true},
		"a migration's end":     {guest.VMI, fixture.VM("a", "n2").VMI, false, true},
		"an evicted launcher":   {guest.Launcher, evicted, false, true},
	} {
		change := cluster.Change{Before: test.before, After: test.after}
		if ConcernsNodes(change) != test.nodes || ConcernsGuests(change) != test.guests {
			t.Errorf("%s: got %v and %v", name, ConcernsNodes(change), ConcernsGuests(change))
		}
	}
}
