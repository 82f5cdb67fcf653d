package assistplan

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestWhatAssistDoesForANode(t *testing.T) {
	type node = []fixture.NodeOption
	mco := func(name, value string) fixture.NodeOption {
		return plantest.NodeAnnotation("machineconfiguration.openshift.io/"+name, value)
	}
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
	cordoned := fixture.Cordoned()
	kured := plantest.NodeAnnotation("weave.works/kured-reboot-in-progress", "now")
	ours := &undo.Change[bool]{Ours: true}
	for name, test := range map[string]struct {
		node           node
		want, onCordon Action
	}{
		"in service": {
			node{mco("desiredDrain", "uncordon-a"), mco("desiredConfig", "a"), mco("currentConfig", "a")},
			Nothing,
			Nothing,
		},
		"cordoned by hand": {node{cordoned}, Nothing, Drain},
		"picked by the operator": {
			node{mco("desiredConfig", "b"), mco("currentConfig", "a")}, Watch, Watch,
		},
		"being drained by it": {node{mco("desiredDrain", "drain-b"), cordoned}, Drain, Drain},
		"rebooting for it": {
			node{mco("desiredDrain", "drain-b"), cordoned, fixture.Unreachable(), record(undo.Node{Drained: true})},
			Drain,
			Drain,
		},
		"kured waits for its turn": {node{kured}, Watch, Watch},
		"SR-IOV is idle": {
			node{plantest.NodeAnnotation("sriovnetwork.openshift.io/state", "Idle"), cordoned}, Nothing, Drain,
		},
		"SR-IOV wants a reboot": {
			node{plantest.NodeAnnotation("sriovnetwork.openshift.io/state", "Reboot_Required"), cordoned}, Drain, Drain,
		},
		"medik8s": {
			node{fixture.Taint("medik8s.io/drain", "", corev1.TaintEffectNoSchedule), cordoned},
			Drain,
			Drain,
		},
		"the mark has gone first": {node{noted, cordoned}, Drain, Drain},
		"cordoned by vmdrain": {
			node{kured, cordoned, record(undo.Node{Cordon: ours})}, Nothing, Nothing,
		},
		"to be cordoned by it": {node{kured, record(undo.Node{CordonPending: true})}, Watch, Watch},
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
		got := Options{}.ActionFor(s, "n1")
		onCordon := Options{OnCordon: true}.ActionFor(s, "n1")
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
		lease := &coordinationv1.Lease{
			ObjectMeta: fixture.Meta(cluster.KindLease, corev1.NamespaceNodeLease, cluster.LockName("n1")),
			Spec: coordinationv1.LeaseSpec{
				HolderIdentity:       &test.holder,
				LeaseDurationSeconds: new(int32(15)),
				RenewTime:            &metav1.MicroTime{Time: fixture.Now().Add(-test.age)},
			},
		}
		got := Options{}.ActionFor(fixture.Snapshot(fixture.Node("n1"), lease), "n1")
		if got != test.want {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}
