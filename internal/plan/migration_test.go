package plan

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestLongestCopyFirstAndBestEffortLast(t *testing.T) {
	n := planN1(Options{BestEffort: true}, twoNodes(
		fixture.VM("small", "n1"), fixture.VM("hopeless", "n1", fixture.Memory("64Gi"), pinned()),
		fixture.VM("large", "n1", fixture.Memory("8Gi")))...)
	var order []string
	for _, vm := range n.VMs {
		order = append(order, vm.Name)
	}
	if diff := cmp.Diff([]string{"large", "small", "hopeless"}, order); diff != "" {
		t.Error(diff)
	}
}

func TestSteering(t *testing.T) {
	objects := []cluster.Object{
		fixture.Node("n1"), fixture.Node("n2"), fixture.VM("a", "n1"),
		fixture.Node("n3", fixture.NodeLabels(corev1.LabelHostname, "host-three", "pool", "new")),
	}
	if vm := planN1(Options{}, objects...).VMs[0]; vm.AddedNodeSelector != nil {
		t.Errorf("steered in a roomy cluster: %v", vm.AddedNodeSelector)
	}
	options := Options{TargetSelector: labels.SelectorFromSet(labels.Set{"pool": "new"})}
	if vm := planN1(options, objects...).VMs[0]; vm.Target != "n3" ||
		vm.AddedNodeSelector[corev1.LabelHostname] != "host-three" {
		t.Errorf("got target %s by %v, want n3 by its hostname label", vm.Target, vm.AddedNodeSelector)
	}
	old := New(fixture.Snapshot(append(objects, fixture.KubeVirt("v1.4.1"))...), &options, Hints{}).Drain("n1")[0]
	wantWarning(t, old, "1.4.1", "largest")
	if old.VMs[0].AddedNodeSelector != nil {
		t.Error("steered on a KubeVirt that cannot")
	}
}

func TestBestEffortKeepsToTheTargetSelector(t *testing.T) {
	for selector, want := range map[string]report.VMAction{"pool=new": report.VMMigrate, "pool": report.VMBlocked} {
		parsed, err := labels.Parse(selector)
		if err != nil {
			t.Fatal(err)
		}
		vm := planN1(Options{BestEffort: true, TargetSelector: parsed}, twoNodes(fixture.VM("a", "n1"))...).VMs[0]
		if vm.Action != want || want == report.VMMigrate && vm.AddedNodeSelector["pool"] != "new" {
			t.Errorf("%s: got %s steered by %v", selector, vm.Action, vm.AddedNodeSelector)
		}
	}
}

func TestNoVMGoesToAnotherNodeOfTheDrain(t *testing.T) {
	nodes := New(fixture.Snapshot(twoNodes(fixture.VM("a", "n1"))...), &Options{}, Hints{}).Drain("n1", "n2")
	if vm := nodes[0].VMs[0]; vm.Action != report.VMBlocked || vm.Rejected[0].Reason != report.ReasonDraining {
		t.Errorf("got %+v", vm.VM)
	}
}

func TestQuota(t *testing.T) {
	withSpare := func(spare string) *Node {
		quota := &corev1.ResourceQuota{ObjectMeta: fixture.Meta(cluster.KindQuota, fixture.Namespace, "memory")}
		quota.Spec.Hard = corev1.ResourceList{corev1.ResourceRequestsMemory: resource.MustParse(spare)}
		quota.Status = corev1.ResourceQuotaStatus{
			Hard: quota.Spec.Hard,
			Used: corev1.ResourceList{corev1.ResourceRequestsMemory: {}},
		}
		return planN1(Options{}, twoNodes(quota, fixture.VM("a", "n1"), fixture.VM("b", "n1"))...)
	}
	n := withSpare("3Gi")
	wantWarning(t, n, "only 1 migration")
	if isBlocked(n) || n.VMs[0].QuotaSlots != 1 {
		t.Errorf("room for one: got %+v with %d slots", n.VMs[0].VM, n.VMs[0].QuotaSlots)
	}
	if vm := withSpare("1Gi").VMs[0]; vm.Action != report.VMBlocked || vm.Reason != report.ReasonQuota {
		t.Errorf("room for none: got %+v", vm.VM)
	}
}

// Whatever the cluster and the flags, a plan does not depend on the order of the
// objects, takes no VM down without consent, and gives every blocker a remedy.
func TestPlanProperties(t *testing.T) {
	strategies := []virtv1.EvictionStrategy{
		virtv1.EvictionStrategyLiveMigrate, virtv1.EvictionStrategyLiveMigrateIfPossible, virtv1.EvictionStrategyNone,
		virtv1.EvictionStrategyExternal,
	}
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		chance := func() bool { return random.IntN(3) == 0 }
		options := Options{
			RestartUnmovable: chance(),
			StopUnmovable:    chance(),
			MigrateAll:       chance(),
			BestEffort:       chance(),
			Force:            chance(),
		}
		objects := []cluster.Object{fixture.Node("n1")}
		for i := range random.IntN(3) {
			objects = append(objects,
				fixture.Node(fmt.Sprint("n", i+2),
					fixture.Allocatable(corev1.ResourceMemory, fmt.Sprint(4+random.IntN(20), "Gi"))))
		}
		for i := range 1 + random.IntN(6) {
			guest := []fixture.GuestOption{
				fixture.Eviction(strategies[random.IntN(len(strategies))]),
				fixture.Memory(fmt.Sprint(1+random.IntN(8), "Gi")),
			}
			if chance() {
				guest = append(guest, unmigratable)
			}
			objects = append(objects, fixture.VM(fmt.Sprint("vm", i), "n1", guest...),
				plantest.ManagedPod(fmt.Sprint("pod", i), "n1"))
		}
		n := planN1(options, objects...)
		random.Shuffle(len(objects), func(i, j int) { objects[i], objects[j] = objects[j], objects[i] })
		if diff := cmp.Diff(n.Report(), planN1(options, objects...).Report()); diff != "" {
			t.Fatalf("seed %d: the order of the objects matters:\n%s", seed, diff)
		}
		for _, vm := range n.VMs {
			s := *vm.VMI.Spec.EvictionStrategy
			ownerAllows := s == virtv1.EvictionStrategyNone ||
				s == virtv1.EvictionStrategyLiveMigrateIfPossible && !vm.VMI.IsMigratable()
			switch {
			case vm.Action == report.VMStop && !options.StopUnmovable,
				vm.Action == report.VMRestart && !options.RestartUnmovable && !ownerAllows:
				t.Errorf("seed %d: %s of %s without consent", seed, vm.Action, vm.Name)
			case vm.Action == report.VMBlocked && vm.Remedies == "", vm.Target == "n1":
				t.Errorf("seed %d: %+v", seed, vm.VM)
			}
		}
	}
}

func TestANodeInMaintenanceIsNoTarget(t *testing.T) {
	recorded := plantest.NodeAnnotation(undo.Annotation, `{"version":1,"node":"n2"}`)
	lease := func(purpose cluster.LockPurpose, age time.Duration) cluster.Object {
		l := &coordinationv1.Lease{
			ObjectMeta: fixture.Meta(cluster.KindLease, corev1.NamespaceNodeLease, cluster.LockName("n2")),
		}
		l.Labels = map[string]string{cluster.LockLabel: string(purpose)}
		l.Spec.RenewTime = new(metav1.NewMicroTime(fixture.Now().Add(-age)))
		l.Spec.LeaseDurationSeconds = new(int32(15))
		return l
	}
	for name, tc := range map[string]struct {
		objects []cluster.Object
		blocked bool
	}{
		"drained": {[]cluster.Object{fixture.Node("n2", recorded, fixture.Cordoned())}, true},
		"drained and tainted": {
			[]cluster.Object{
				fixture.Node("n2", recorded, fixture.Cordoned(),
					fixture.Taint("repair", "", corev1.TaintEffectNoExecute)),
			},
			true,
		},
		"draining, not cordoned": {
			[]cluster.Object{fixture.Node("n2", recorded), lease(cluster.LockDrain, time.Second)}, true,
		},
		"its drain has died": {
			[]cluster.Object{fixture.Node("n2", recorded), lease(cluster.LockDrain, time.Minute)}, false,
		},
		"being restored": {
			[]cluster.Object{fixture.Node("n2", recorded), lease(cluster.LockRestore, time.Second)}, false,
		},
		"cordoned by another": {[]cluster.Object{fixture.Node("n2", fixture.Cordoned())}, false},
	} {
		router := fixture.VM("router", "n1", fixture.LikePod(fixture.Tolerates(corev1.TaintNodeUnschedulable)))
		vm := planN1(Options{}, append(tc.objects, fixture.Node("n1"), router)...).VMs[0]
		blocked := vm.Action == report.VMBlocked
		if blocked != tc.blocked ||
			blocked && vm.Rejected[0].Reason != report.ReasonInMaintenance ||
			strings.Contains(remedyOf(vm.Why), "kubectl") {
			t.Errorf("%s: got %+v, with the remedy %q", name, vm.VM, remedyOf(vm.Why))
		}
	}
}

func TestTheVersionOfAnInstallationByDigest(t *testing.T) {
	kv := fixture.KubeVirt("sha256:abab")
	kv.Status.OperatorVersion = "v1.4.1"
	if s := fixture.Snapshot(kv); s.SupportsMigrationTarget() || s.KubeVirtRelease().String() != "1.4.1" {
		t.Errorf("got %v", s.KubeVirtRelease())
	}
}
