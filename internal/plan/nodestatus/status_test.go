package nodestatus

import (
	"fmt"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func lockOfN1(purpose cluster.LockPurpose, silence time.Duration) *coordinationv1.Lease {
	lease := &coordinationv1.Lease{
		ObjectMeta: fixture.Meta(cluster.KindLease, corev1.NamespaceNodeLease, cluster.LockName("n1")),
	}
	lease.Labels = map[string]string{cluster.LockLabel: string(purpose)}
	lease.Spec = coordinationv1.LeaseSpec{
		HolderIdentity:       new("ada on laptop"),
		LeaseDurationSeconds: new(int32(15)),
		RenewTime:            new(metav1.NewMicroTime(fixture.Now().Add(-silence))),
	}
	return lease
}

func TestTheStateOfANode(t *testing.T) {
	n1 := func(record string, options ...fixture.NodeOption) *corev1.Node {
		node := fixture.Node("n1", options...)
		node.Annotations = map[string]string{undo.Annotation: record}
		return node
	}
	const (
		cordon   = `"node":"n1","user":"ada","time":"2026-03-01T11:00:00Z","cordon":{"original":false,"ours":true}`
		label    = `,"label":{"original":null,"ours":"true"}}`
		begun    = `{"version":2,` + cordon + `}`
		verified = `{"version":2,"drained":true,` + cordon + label
		released = `{"version":1,` + cordon + label
	)
	halted := fixture.VM("off", "n1").VM
	undo.Halt(halted, "n1", "old")
	listed := fixture.Node("n1")
	listed.Annotations = map[string]string{undo.AwayAnnotation: `{"version":2,"node":"n1","vms":[]}`}
	out := fixture.Cordoned()
	vm := fixture.VM("a", "n1")
	pod := plantest.ManagedPod("p", "n1")
	hold := fixture.Hold("n1", vm.VMI)
	noted := func(node *corev1.Node) { undo.WriteNote(node, nil) }
	assisted := `{"version":3,"node":"n1","drained":true,"assisted":true}`
	shutDown := `{"version":3,"powerCut":{"done":true},` + cordon + label
	type objects = []cluster.Object
	for name, test := range map[string]struct {
		objects objects
		want    report.State
	}{
		"shut down, with its pods left": {objects{n1(shutDown, out), pod}, report.StateStopped},
		"and powered off": {
			objects{n1(shutDown, out, fixture.Unreachable()), pod}, report.StateStopped,
		},
		"shut down, and uncordoned by hand":  {objects{n1(shutDown)}, report.StateForgotten},
		"shut down, and a VM has come since": {objects{n1(shutDown, out), vm}, report.StateInterrupted},
		"shut down, with its cordon refused": {
			objects{n1(`{"version":3,"node":"n1","powerCut":{"done":true}}`)}, report.StateStopped,
		},
		"a shutdown was killed": {objects{n1(`{"version":3,"powerCut":{},`+cordon+`}`, out)}, report.StateInterrupted},
		"drained before a shutdown": {
			objects{n1(`{"version":3,"drained":true,"powerCut":{"wasOut":true,"done":true},`+cordon+`}`, out)},
			report.StateDrained,
		},
		"in service":                    {objects{fixture.Node("n1"), vm}, ""},
		"restored, with VMs away":       {objects{listed}, ""},
		"a dead run's lock":             {objects{fixture.Node("n1"), lockOfN1(cluster.LockDrain, time.Minute)}, ""},
		"cordoned by hand":              {objects{fixture.Node("n1", out)}, report.StateCordoned},
		"only locked":                   {objects{fixture.Node("n1"), lockOfN1(cluster.LockDrain, 0)}, ""},
		"killed before it was verified": {objects{n1(begun, out)}, report.StateInterrupted},
		"being drained": {
			objects{n1(begun, out), vm, lockOfN1(cluster.LockDrain, time.Second)}, report.StateDraining,
		},
		"empty, but not verified": {
			objects{n1(begun, out), lockOfN1(cluster.LockDrain, time.Second)}, report.StateDraining,
		},
		"killed": {
			objects{n1(begun, out), vm, lockOfN1(cluster.LockDrain, time.Minute)}, report.StateInterrupted,
		},
		"killed before the pods":     {objects{n1(begun, out), pod}, report.StateInterrupted},
		"killed in version 1":        {objects{n1(released, out), pod}, report.StateInterrupted},
		"drained in version 1":       {objects{n1(released, out)}, report.StateDrained},
		"drained, with skipped pods": {objects{n1(verified, out), pod, halted}, report.StateDrained},
		"under a roll's command": {
			objects{n1(verified, out), lockOfN1(cluster.LockDrain, 0)}, report.StateDrained,
		},
		"a VM has come since": {objects{n1(verified, out), vm}, report.StateInterrupted},
		"being restored": {
			objects{n1(verified, out), lockOfN1(cluster.LockRestore, 0)}, report.StateDraining,
		},
		"uncordoned by hand":     {objects{n1(verified)}, report.StateForgotten},
		"only a tenant's record": {objects{fixture.Node("n1"), halted}, ""},
		"dead":                   {objects{fixture.Node("n1", fixture.Unreachable()), vm}, report.StateDown},
		"dead, with assist's note": {
			objects{
				fixture.Node("n1", plantest.NodeAnnotation(undo.NoteAnnotation, `{"version":3,"node":"n1","vms":[]}`),
					fixture.Unreachable()),
			},
			report.StateDown,
		},
		"dead, and cordoned by hand": {objects{fixture.Node("n1", out, fixture.Unreachable())}, report.StateDown},
		"rebooting after a drain":    {objects{n1(verified, out, fixture.Unreachable())}, report.StateDrained},
		"deleted":                    {objects{halted}, report.StateForgotten},
		"locked by kured":            {objects{fixture.Node("n1", noted), hold, fixture.Kured("n1")}, report.StateHeld},
		"being drained by it":        {objects{fixture.Node("n1", noted, out), hold}, report.StateCordoned},
		"it has given up":            {objects{fixture.Node("n1", noted), hold}, report.StateForgotten},
		"only a tenant's hold":       {objects{fixture.Node("n1"), hold}, ""},
		"assisted, with pods left":   {objects{n1(assisted, out), pod}, report.StateCordoned},
		"assisted, and empty":        {objects{n1(assisted, out)}, report.StateDrained},
		"emptied for Karpenter":      {objects{n1(assisted, fixture.NodeDeleted())}, report.StateDrained},
		"a damaged record":           {objects{n1("{", out)}, report.StateInterrupted},
	} {
		var got report.State
		for _, n := range Of(fixture.Snapshot(append(test.objects, fixture.Node("n2"))...), nil).Nodes {
			got += n.State
		}
		if got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestOnlyUnfinishedRollsAreListed(t *testing.T) {
	at := func(name, id string, stage undo.Stage, day, total int) *corev1.Node {
		node := fixture.Node(name)
		(&undo.Roll{
			Header: undo.For(name),
			ID:     id,
			Stage:  stage,
			Total:  total,
			Time:   metav1.NewTime(fixture.Now().AddDate(0, 0, day)),
		}).Write(node)
		return node
	}
	drainedSince := at("n1", "july", undo.StageFinished, -1, 2)
	(&undo.Node{Header: undo.For("n1"), Time: metav1.NewTime(fixture.Now())}).Write(drainedSince)
	type objects = []cluster.Object
	for want, objects := range map[string]objects{
		"[]": {
			at("n1", "may", undo.StageFinished, 0, 2), at("n2", "may", undo.StageFinished, 0, 2),
		},
		"[{may 1 3 [n1] true  []}]": {
			at("n1", "may", undo.StageReturn, 0, 3),
			at("n2", "may", undo.StageFinished, 0, 3),
			lockOfN1(cluster.LockDrain, 0),
		},
		"[{june 1 2 [] false  [n1]}]": {
			at("n1", "june", undo.StageFinished, 30, 2), at("n2", "may", undo.StageFinished, 0, 2),
		},
		"[{old 0 0 [n1] false  [n1]}]": {
			at("n1", "old", undo.StageSettle, 0, 0), at("n2", "new", undo.StageFinished, 1, 1),
		},
		"[{july 1 2 [] false  []}]": {drainedSince},
	} {
		if got := fmt.Sprint(Of(fixture.Snapshot(objects...), nil).Rolls); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
