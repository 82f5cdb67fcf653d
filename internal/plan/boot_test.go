package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func none() fixture.GuestOption { return fixture.Eviction(virtv1.EvictionStrategyNone) }

func withVolume(name string, source virtv1.VolumeSource) fixture.GuestOption {
	return func(vmi *cluster.VMI) {
		vmi.Spec.Volumes = append(vmi.Spec.Volumes, virtv1.Volume{Name: name, VolumeSource: source})
	}
}

func withSecret(name string) fixture.GuestOption {
	return withVolume(name, virtv1.VolumeSource{Secret: &virtv1.SecretVolumeSource{SecretName: name}})
}

func withHostDisk(shared bool) fixture.GuestOption {
	return withVolume("data", virtv1.VolumeSource{HostDisk: &virtv1.HostDisk{Path: "/data.img", Shared: &shared}})
}

func withCondition(kind virtv1.VirtualMachineInstanceConditionType, reason string) fixture.GuestOption {
	return func(vmi *cluster.VMI) {
		vmi.Status.Conditions = append(vmi.Status.Conditions, virtv1.VirtualMachineInstanceCondition{
			Type:   kind,
			Status: corev1.ConditionTrue,
			Reason: reason,
		})
	}
}

func quota(name corev1.ResourceName, hard, used string) *corev1.ResourceQuota {
	q := &corev1.ResourceQuota{ObjectMeta: fixture.Meta(cluster.KindQuota, fixture.Namespace, "team")}
	q.Spec.Hard = corev1.ResourceList{name: resource.MustParse(hard)}
	q.Status.Used = corev1.ResourceList{name: resource.MustParse(used)}
	return q
}

func discarding(name string) Options {
	return Options{DiscardVMs: []types.NamespacedName{{Namespace: fixture.Namespace, Name: name}}}
}

// fault spoils a guest with the disk root and the Secret keys, and may add objects.
type fault func(
	g *fixture.Guest, root *corev1.PersistentVolumeClaim, missing map[cluster.Reference]bool,
) []cluster.Object

func TestAVMGoesDownOnlyIfItCanComeBack(t *testing.T) {
	type claim = corev1.PersistentVolumeClaim
	type exists = map[cluster.Reference]bool
	keys := cluster.Reference{Kind: cluster.KindSecret, Namespace: fixture.Namespace, Name: "keys"}
	for name, tc := range map[string]struct {
		fault                  fault
		reason                 report.Reason
		says                   string
		migrates, discardLifts bool
	}{
		"its claim is being deleted": {func(_ *fixture.Guest, root *claim, _ exists) []cluster.Object {
			root.DeletionTimestamp = &root.CreationTimestamp
			return nil
		}, report.ReasonClaimLost, "a shutdown would delete the disk", false, true},
		"its claim is Lost": {func(_ *fixture.Guest, root *claim, _ exists) []cluster.Object {
			root.Status.Phase = corev1.ClaimLost
			return nil
		}, report.ReasonClaimLost, "root has lost its volume", false, true},
		"its TPM's claim is being deleted": {func(g *fixture.Guest, _ *claim, _ exists) []cluster.Object {
			state := fixture.Claim("persistent-state-for-a")
			state.DeletionTimestamp = &state.CreationTimestamp
			fixture.Mounts(state.Name)(g.Launcher)
			return []cluster.Object{state}
		}, report.ReasonClaimLost, "persistent-state-for-a", false, true},
		"its template names a missing claim": {func(g *fixture.Guest, _ *claim, _ exists) []cluster.Object {
			g.VM.Spec.Template.Spec.Volumes[0].PersistentVolumeClaim.ClaimName = "installer"
			return nil
		}, report.ReasonClaimLost, "installer does not exist", true, true},
		"its Secret is missing": {func(_ *fixture.Guest, _ *claim, known exists) []cluster.Object {
			known[keys] = false
			return nil
		}, report.ReasonMissingObject, "Secret default/keys", false, true},
		"its template names a missing network": {func(g *fixture.Guest, _ *claim, known exists) []cluster.Object {
			g.VM.Spec.Template.Spec.Networks = []virtv1.Network{
				{NetworkSource: virtv1.NetworkSource{Multus: &virtv1.MultusNetwork{NetworkName: "net/vlan"}}},
			}
			known[cluster.Reference{Kind: cluster.KindNetwork, Namespace: "net", Name: "vlan"}] = false
			return nil
		}, report.ReasonMissingObject, "net/vlan", true, true},
		"its quota has been lowered": {func(*fixture.Guest, *claim, exists) []cluster.Object {
			return []cluster.Object{quota(corev1.ResourceRequestsMemory, "2Gi", "2304Mi")}
		}, report.ReasonQuota, "even once the old pod has gone", false, false},
		"a quota now brings automatic limits": {func(*fixture.Guest, *claim, exists) []cluster.Object {
			return []cluster.Object{quota(corev1.ResourceLimitsMemory, "3Gi", "0")}
		}, report.ReasonQuota, "4.5 GiB of limits.memory", false, false},
		"its volumes are being migrated": {func(g *fixture.Guest, _ *claim, _ exists) []cluster.Object {
			withCondition(virtv1.VirtualMachineInstanceVolumesChange, "")(g.VMI)
			return nil
		}, report.ReasonVolumeMigration, "under way", true, false},
		"it needs a manual recovery": {func(g *fixture.Guest, _ *claim, _ exists) []cluster.Object {
			g.VM.Status.Conditions = []virtv1.VirtualMachineCondition{
				{Type: virtv1.VirtualMachineManualRecoveryRequired, Status: corev1.ConditionTrue},
			}
			return nil
		}, report.ReasonVolumeMigration, "ManualRecoveryRequired", true, false},
	} {
		t.Run(name, func(t *testing.T) {
			planWith := func(options Options, n1 ...fixture.NodeOption) *VM {
				g := fixture.VM("a", "n1", none(), fixture.Disk("root"), withSecret("keys"))
				root := fixture.Claim("root")
				known := exists{keys: true}
				s := fixture.Snapshot(append(tc.fault(g, root, known), g, root, fixture.Node("n1", n1...),
					fixture.Node("n2"), fixture.KubeVirt("v1.9.0"))...)
				s.Inventory.Exists = known
				return New(s, &options, Hints{}).Drain("n1")[0].VMs[0]
			}
			for _, options := range []Options{{}, {RestartUnmovable: true, StopUnmovable: true}} {
				vm := planWith(options)
				if vm.Action != report.VMBlocked || vm.Reason != tc.reason {
					t.Fatalf("with %+v: got %+v", options, vm.VM)
				}
				plantest.WantWords(t, vm.Message, tc.says)
				offers := remedyOf(vm.Why)
				for flag, want := range map[string]bool{
					"--unmovable":   false,
					"--restart-vm":  false,
					"--stop-vm":     false,
					"--migrate-all": tc.migrates,
					"--discard-vm":  tc.discardLifts,
				} {
					if strings.Contains(offers, flag) != want {
						t.Errorf("it offers %q, which is wrong for %s", offers, flag)
					}
				}
			}
			if vm := planWith(Options{MigrateAll: true}); (vm.Action == report.VMMigrate) != tc.migrates {
				t.Errorf("with --migrate-all: got %+v", vm.VM)
			}
			vm := planWith(discarding("a"))
			if (vm.Action == report.VMStop) != tc.discardLifts || vm.StopsByPodDeletion() != tc.discardLifts {
				t.Errorf("with --discard-vm: got %+v", vm.VM)
			}
			plantest.WantWords(t, planWith(Options{}, fixture.Unreachable()).Message, "could not boot again", tc.says)
		})
	}
}

func TestWhatIsNoObstacleToBoot(t *testing.T) {
	optional := withVolume("keys", virtv1.VolumeSource{
		Secret: &virtv1.SecretVolumeSource{SecretName: "keys", Optional: new(true)},
	})
	templated := fixture.VM("a", "n1", none())
	templated.VM.Spec.Template.Spec.Volumes = []virtv1.Volume{
		{VolumeSource: virtv1.VolumeSource{DataVolume: &virtv1.DataVolumeSource{Name: "fresh"}}},
	}
	templated.VM.Spec.DataVolumeTemplates = []virtv1.DataVolumeTemplateSpec{
		{ObjectMeta: metav1.ObjectMeta{Name: "fresh"}},
	}
	for name, objects := range map[string][]cluster.Object{
		"no claim of the namespace was saved": {fixture.VM("a", "n1", none(), fixture.Disk("root"))},
		"KubeVirt recreates the claim":        {templated, fixture.Claim("other")},
		"the Secret is optional":              {fixture.VM("a", "n1", none(), optional)},
		"the quota is full of its own pod": {
			fixture.VM("a", "n1", none()), quota(corev1.ResourceRequestsMemory, "2304Mi", "2304Mi"),
		},
		"its hostDisk is shared": {fixture.VM("a", "n1", none(), withHostDisk(true))},
	} {
		s := fixture.Snapshot(twoNodes(objects...)...)
		s.Inventory.Listed = sets.New(cluster.Reference{Kind: cluster.KindSecret, Namespace: fixture.Namespace})
		if vm := New(s, &Options{}, Hints{}).Drain("n1")[0].VMs[0]; vm.Action != report.VMRestart {
			t.Errorf("%s: got %+v", name, vm.VM)
		}
	}
}

func TestRestartsShareTheirQuota(t *testing.T) {
	n := planN1(Options{},
		twoNodes(fixture.VM("a", "n1", none()), fixture.VM("b", "n1", none()),
			quota(corev1.ResourceLimitsMemory, "6Gi", "0"))...)
	if n.VMs[0].Action != report.VMRestart || n.VMs[1].Reason != report.ReasonQuota {
		t.Errorf("got %+v", n.Report().VMs)
	}
}

func TestAHostDiskCanOnlyBeStopped(t *testing.T) {
	objects := twoNodes(fixture.VM("a", "n1", none(), unmigratable, withHostDisk(false)))
	vm := planN1(Options{RestartUnmovable: true}, objects...).VMs[0]
	if vm.Action != report.VMBlocked || vm.Flag != "--stop-vm=default/a" {
		t.Errorf("got %+v", vm.VM)
	}
	n := planN1(Options{RestartUnmovable: true, StopUnmovable: true}, objects...)
	if n.VMs[0].Action != report.VMStop {
		t.Errorf("got %+v", n.VMs[0].VM)
	}
	plantest.WantWords(t, n.VMs[0].Message, "its hostDisk data is a file on this node")
}

func TestAShutdownWaitsForASnapshot(t *testing.T) {
	g := fixture.VM("a", "n1", none())
	g.VM.Status.SnapshotInProgress = new("nightly")
	vm := planN1(Options{}, twoNodes(g)...).VMs[0]
	if vm.Action != report.VMRestart || vm.WaitsForOperation != "snapshot nightly" ||
		!strings.Contains(vm.Message, vm.WaitsForOperation) {
		t.Errorf("got %+v", vm)
	}
}

func TestRoomThatARestartIsPromisedIsNotFree(t *testing.T) {
	small := fixture.Allocatable(corev1.ResourceMemory, "40Gi")
	for _, recorded := range []bool{false, true} {
		theirs := fixture.VM("theirs", "n2", none(), fixture.Memory("30Gi"))
		if recorded {
			undo.MarkRestart(theirs.VM, "n2", theirs.VMI.UID, false)
		}
		n := planN1(Options{}, fixture.VM("ours", "n1", none(), fixture.Memory("30Gi")), theirs,
			fixture.Node("n1", small), fixture.Node("n2", small, fixture.Cordoned(), fixture.OnRecord("theirs")),
			fixture.Node("n3", small))
		if isBlocked(n) != recorded {
			t.Errorf("recorded %v: got %+v", recorded, n.VMs[0].VM)
		}
	}
}

func TestADeadNodesVMsFollowTheForecast(t *testing.T) {
	n := planN1(Options{}, fixture.Node("n1", fixture.Unreachable()),
		fixture.Node("n2", fixture.Allocatable(corev1.ResourceMemory, "8Gi")),
		fixture.VM("big", "n1", fixture.Memory("64Gi")), fixture.VM("local", "n1", withHostDisk(false)),
		fixture.VM("small", "n1"))
	for i, says := range []string{"will stay Pending", "is a file on this node", "will come back by itself"} {
		plantest.WantWords(t, n.VMs[i].Message, says)
	}
}

func TestOnlyVMsThatMayGoDownHaveTheirNeedsLookedUp(t *testing.T) {
	s := fixture.Snapshot(twoNodes(fixture.VM("moves", "n1", withSecret("unread")),
		fixture.VM("restarts", "n1", none(), withSecret("keys")),
		fixture.VM("given-up", "n1", withSecret("gone")))...)
	options := discarding("given-up")
	query := QueryFor(s, New(s, &options, Hints{}).Plan("n1"), &options)
	got := fmt.Sprint(slices.Compact(query.References))
	if got != "[Secret default/gone Secret default/keys]" {
		t.Errorf("got %s", got)
	}
}

func TestNoStrategyGetsPastALossOfData(t *testing.T) {
	root := fixture.Claim("root")
	root.DeletionTimestamp = &root.CreationTimestamp
	external := fixture.VM("a", "n1", fixture.Eviction(virtv1.EvictionStrategyExternal), fixture.Disk("root"))
	vm := planN1(Options{}, twoNodes(external, root)...).VMs[0]
	if vm.Reason != report.ReasonClaimLost || vm.Flag != "--discard-vm=default/a" {
		t.Errorf("got %+v", vm.VM)
	}
	once := fixture.VM("a", "n1", none(), withCondition(virtv1.VirtualMachineInstanceVolumesChange, ""))
	once.VM.Spec.RunStrategy = new(virtv1.RunStrategyOnce)
	if vm := planN1(discarding("a"), twoNodes(once)...).VMs[0]; vm.Reason != report.ReasonVolumeMigration {
		t.Errorf("got %+v", vm.VM)
	}
}

func TestARestartOfAVMThatHasNoVMI(t *testing.T) {
	planWithTheirs := func(edit func(*cluster.VM)) *VM {
		theirs := fixture.VM("theirs", "n3", fixture.Memory("200Gi")).VM
		undo.MarkRestart(theirs, "n3", "gone", false)
		edit(theirs)
		return planN1(Options{}, twoNodes(fixture.VM("ours", "n1", none(), fixture.Memory("200Gi")), theirs,
			fixture.Node("n3", fixture.Cordoned(), fixture.OnRecord("theirs")))...).VMs[0]
	}
	if vm := planWithTheirs(func(*cluster.VM) {}); vm.Action != report.VMBlocked {
		t.Errorf("its room is given away: %+v", vm.VM)
	}
	vm := planWithTheirs(func(vm *cluster.VM) {
		vm.Spec.RunStrategy = new(virtv1.RunStrategyHalted)
	})
	if vm.Action != report.VMRestart {
		t.Errorf("it keeps its room though someone has stopped it: %+v", vm.VM)
	}
	vm = planWithTheirs(func(vm *cluster.VM) {
		vm.Spec.Instancetype = &virtv1.InstancetypeMatcher{Name: "large"}
		vm.Spec.Template.Spec.Domain = virtv1.DomainSpec{}
	})
	if vm.WaitsForPlacementOf != "default/theirs" {
		t.Errorf("its size is unknown, and is not waited for: %+v", vm)
	}
}
