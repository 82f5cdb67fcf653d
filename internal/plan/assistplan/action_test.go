package assistplan

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestWhatAssistDoesForANode(t *testing.T) {
	type node = []fixture.NodeOption
	record := func(r undo.Node) fixture.NodeOption {
		return func(n *corev1.Node) {
			r.Header = undo.For(n.Name)
			r.Write(n)
		}
	}
	fenced := func(boot string) fixture.NodeOption {
		return func(n *corev1.Node) {
			r := &undo.Node{Header: undo.For(n.Name)}
			r.SetFence(n)
			r.Write(n)
			n.Status.NodeInfo.BootID = boot
		}
	}
	noted := func(n *corev1.Node) { undo.WriteNote(n, nil) }
	untilUncordon := func(n *corev1.Node) { undo.SetUpdate(n, undo.Update{UntilUncordon: "kured"}) }
	cordoned := fixture.Cordoned()
	kured := fixture.MarkedByKured()
	asked := fixture.MachineConfig("desiredDrain", "drain-b")
	karpenter := fixture.Taint("karpenter.sh/disrupted", "", corev1.TaintEffectNoSchedule)
	ours := &undo.Change[bool]{Ours: true}
	for name, test := range map[string]struct {
		node           node
		want, onCordon Action
	}{
		"in service":                 {nil, Nothing, Nothing},
		"cordoned by hand":           {node{cordoned}, Nothing, Drain},
		"picked by an updater":       {node{asked}, Watch, Watch},
		"being drained by it":        {node{asked, cordoned}, Drain, Drain},
		"rebooting for it":           {node{asked, cordoned, fixture.Unreachable(), record(undo.Node{})}, Drain, Drain},
		"kured waits for its turn":   {node{kured}, Watch, Watch},
		"and it is cordoned by hand": {node{kured, cordoned}, Watch, Drain},
		"SR-IOV wants only some pods": {
			node{plantest.NodeAnnotation("sriovnetwork.openshift.io/state", "Drain_Required"), cordoned}, Watch, Watch,
		},
		"Karpenter drains it":      {node{karpenter, fixture.NodeDeleted(), record(undo.Node{})}, Drain, Drain},
		"kured's lock has expired": {node{noted, untilUncordon, cordoned}, Drain, Drain},
		"the mark has gone first":  {node{noted, cordoned}, Watch, Drain},
		"shut down, with its cordon refused": {
			node{record(undo.Node{PowerCut: &undo.PowerCut{}})}, Nothing, Nothing,
		},
		"shut down under someone else's cordon": {
			node{cordoned, record(undo.Node{PowerCut: &undo.PowerCut{}})}, Nothing, Nothing,
		},
		"given back by the updater that had it before a shutdown": {
			node{record(undo.Node{PowerCut: &undo.PowerCut{WasOut: true}})}, Restore, Restore,
		},
		"cordoned by vmdrain": {
			node{kured, cordoned, record(undo.Node{Cordon: ours})}, Nothing, Nothing,
		},
		"and then taken by an updater": {node{asked, cordoned, record(undo.Node{Cordon: ours})}, Watch, Watch},
		"to be cordoned by it":         {node{kured, record(undo.Node{CordonPending: true})}, Watch, Watch},
		"noted, then cordoned by it": {
			node{kured, noted, cordoned, record(undo.Node{Cordon: ours})}, Watch, Watch,
		},
		"fenced, rebooted, cordoned": {node{noted, fenced("boot-1"), cordoned}, Watch, Watch},
		"uncordoned after its drain": {node{record(undo.Node{Cordon: ours})}, Restore, Restore},
		"uncordoned in mid-assist":   {node{noted, record(undo.Node{})}, Restore, Restore},
		"uncordoned, but not yet back": {
			node{noted, record(undo.Node{Drained: true}), fixture.Unreachable()}, Watch, Watch,
		},
		"fenced, and down": {
			node{noted, fenced("boot-0"), fixture.Unreachable()}, Nothing, Nothing,
		},
		"fenced, and never off": {node{noted, fenced("boot-0")}, Nothing, Nothing},
		"fenced, and rebooted":  {node{noted, fenced("boot-1")}, Restore, Restore},
	} {
		s := fixture.Snapshot(fixture.Node("n1", test.node...))
		got := New(s, Options{}).Node("n1").Action
		onCordon := New(s, Options{OnCordon: true}).Node("n1").Action
		if got != test.want || onCordon != test.onCordon {
			t.Errorf("%s: got %d, and %d on any cordon", name, got, onCordon)
		}
	}
}

func TestAssistRemovesOnlyTheExpiredLockOfAnotherAssist(t *testing.T) {
	for name, test := range map[string]struct {
		holder string
		age    time.Duration
		want   Action
	}{
		"a killed assist": {"robot on pod-1, " + LockNote, time.Minute, RemoveLock},
		"a live assist":   {"robot on pod-1, " + LockNote, time.Second, Nothing},
		"a killed drain":  {"admin on laptop", time.Minute, Nothing},
	} {
		got := New(fixture.Snapshot(fixture.Node("n1"), lockOfN1(test.holder, test.age)), Options{}).Node("n1").Action
		if got != test.want {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func lockOfN1(holder string, age time.Duration) *coordinationv1.Lease {
	lease := &coordinationv1.Lease{
		ObjectMeta: fixture.Meta(cluster.KindLease, corev1.NamespaceNodeLease, cluster.LockName("n1")),
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity:       &holder,
			LeaseDurationSeconds: new(int32(15)),
			RenewTime:            &metav1.MicroTime{Time: fixture.Now().Add(-age)},
		},
	}
	lease.Labels = map[string]string{cluster.LockLabel: string(cluster.LockDrain)}
	return lease
}

func TestAnOpenBudgetIsClosedWhateverBecomesOfItsNode(t *testing.T) {
	open := fixture.Budget("solo", fixture.MinAvailable("0"), fixture.BudgetAnnotated(undo.Annotation,
		`{"version":3,"node":"n1","pod":"x","threshold":{"original":{"minAvailable":1},"ours":{"minAvailable":0}}}`))
	leftCordoned := fixture.Node("n1", fixture.Cordoned(), fixture.VouchesForAll())
	undo.WriteNote(leftCordoned, nil)
	if got := New(fixture.Snapshot(leftCordoned, open), Options{}).Node("n1").Action; got != TidyUp {
		t.Errorf("the updater has left it cordoned: got action %d", got)
	}
	p := New(fixture.Snapshot(open), Options{Selector: labels.SelectorFromSet(labels.Set{"pool": "a"})})
	if got := p.Node("n1").Action; got != Restore || !p.Candidates().Has("n1") {
		t.Errorf("it has been deleted: got action %d, among %v", got, p.Candidates())
	}
}
