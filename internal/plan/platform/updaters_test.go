package platform

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestHowFarAnUpdaterHasCome(t *testing.T) {
	type node = []fixture.NodeOption
	annotated := func(key, value string) fixture.NodeOption {
		return func(n *corev1.Node) { n.Annotations[key] = value }
	}
	sriov := func(state string) fixture.NodeOption { return annotated("sriovnetwork.openshift.io/state", state) }
	mco := func(current, desired, drain string) fixture.NodeOption {
		return fixture.MachineConfig("currentConfig", current, "desiredConfig", desired, "desiredDrain", drain)
	}
	karpenter := fixture.Taint("karpenter.sh/disrupted", "", corev1.TaintEffectNoSchedule)
	for name, test := range map[string]struct {
		node           node
		want, cordoned Stage
	}{
		"no mark":                 {nil, NotDue, NotDue},
		"MCO is done":             {node{mco("a", "a", "uncordon-a")}, NotDue, NotDue},
		"MCO has picked it":       {node{mco("a", "b", "uncordon-a")}, Taking, Taking},
		"MCO asks for a drain":    {node{mco("a", "b", "drain-b")}, Taking, Draining},
		"MCO is giving it back":   {node{mco("a", "b", "uncordon-b")}, Due, Due},
		"kured wants a reboot":    {node{fixture.MarkedByKured()}, Due, Due},
		"SR-IOV is idle":          {node{sriov("Idle")}, NotDue, NotDue},
		"SR-IOV wants some pods":  {node{sriov("Drain_Required")}, PartlyDraining, PartlyDraining},
		"SR-IOV wants a reboot":   {node{sriov("Reboot_Required")}, Taking, Draining},
		"Talos":                   {node{annotated("talos.dev/cordoned", "true")}, Taking, Draining},
		"medik8s":                 {node{fixture.Taint("medik8s.io/drain", "", "NoSchedule")}, Taking, Draining},
		"Karpenter has chosen it": {node{karpenter}, Taking, Taking},
		"and has deleted it":      {node{karpenter, fixture.NodeDeleted()}, Draining, Draining},
		"deleted by hand":         {node{fixture.NodeDeleted()}, NotDue, NotDue},
		"two updaters":            {node{fixture.MarkedByKured(), mco("a", "b", "drain-b")}, Taking, Draining},
	} {
		updates := FindUpdates(fixture.Snapshot())
		got := updates.Of(fixture.Node("n1", test.node...)).Stage
		cordoned := updates.Of(fixture.Node("n1", append(test.node, fixture.Cordoned())...)).Stage
		if got != test.want || cordoned != test.cordoned {
			t.Errorf("%s: got stage %d, and %d once cordoned", name, got, cordoned)
		}
	}
}

func TestWhichLocksOfKuredCount(t *testing.T) {
	withLock := func(namespace, lock string) *appsv1.DaemonSet {
		set := fixture.Kured()
		set.Namespace = namespace
		set.Annotations = map[string]string{KuredLockAnnotation: lock}
		return set
	}
	const single = `{"nodeID":"n1","metadata":{"unschedulable":false},"created":"2026-03-01T11:00:00Z","TTL":`
	elsewhere := withLock("ops", single+"0}")
	podOf := func(set *appsv1.DaemonSet, hostPID bool) *corev1.Pod {
		pod := fixture.Pod("kured", "n1")
		pod.OwnerReferences = fixture.Controller("apps/v1", cluster.KindDaemonSet, set)
		pod.Spec.HostPID = hostPID
		return pod
	}
	type objects = []cluster.Object
	plain := fixture.Node("n1")
	marked := fixture.Node("n1", fixture.MarkedByKured())
	for name, test := range map[string]struct {
		node    *corev1.Node
		objects objects
		want    Stage
	}{
		"one lock":                 {plain, objects{withLock("kube-system", single+"0}")}, Taking},
		"with an hour left":        {plain, objects{withLock("kube-system", single+"7200000000000}")}, Taking},
		"expired":                  {marked, objects{withLock("kube-system", single+"60000000000}")}, Due},
		"one of several":           {plain, objects{fixture.Kured("n3", "n1")}, Taking},
		"on other nodes":           {marked, objects{fixture.Kured("n2", "n3")}, Due},
		"damaged":                  {marked, objects{withLock("kube-system", "{")}, Due},
		"elsewhere, with its mark": {marked, objects{elsewhere}, Taking},
		"elsewhere, with its pod":  {plain, objects{elsewhere, podOf(elsewhere, true)}, Taking},
		"a tenant's":               {plain, objects{elsewhere, podOf(elsewhere, false)}, NotDue},
	} {
		if got := FindUpdates(fixture.Snapshot(test.objects...)).Of(test.node).Stage; got != test.want {
			t.Errorf("%s: got stage %d, want %d", name, got, test.want)
		}
	}
}
