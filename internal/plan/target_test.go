package plan

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func quotaWithRoomFor(
	name corev1.ResourceName, left string, scopes ...corev1.ResourceQuotaScope,
) *corev1.ResourceQuota {
	return &corev1.ResourceQuota{
		ObjectMeta: fixture.Meta(cluster.KindQuota, fixture.Namespace, "team"),
		Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{name: resource.MustParse(left)}, Scopes: scopes},
	}
}

func withState(mode corev1.PersistentVolumeAccessMode) cluster.Object {
	claim := fixture.Claim("persistent-state-for-a-x7k2d")
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{mode}
	claim.Spec.StorageClassName = new("fast")
	guest := fixture.VM("a", "n1")
	fixture.Mounts(claim.Name)(guest.Launcher)
	return fixture.All(guest, claim)
}

func TestQuotaCountsAllThatAMigrationCreates(t *testing.T) {
	const (
		claims       = corev1.ResourcePersistentVolumeClaims
		stateWords   = "TPM or EFI state"
		hotplugWords = "attaches its hot-plugged disks"
	)
	local := withState(corev1.ReadWriteOnce)
	shared := withState(corev1.ReadWriteMany)
	copying := fixture.Migration("m", "a")
	copying.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{TargetPersistentStatePVCName: "new"}
	plugged := fixture.VM("a", "n1", fixture.HotpluggedDisk("one"), fixture.HotpluggedDisk("two"))
	attachment := fixture.AttachmentPod(plugged, "one", "two")
	fixture.Requests(corev1.ResourceCPU, "50m")(attachment)
	for name, tt := range map[string]struct {
		guest   cluster.Object
		quota   *corev1.ResourceQuota
		refusal string
	}{
		"no claim left":       {local, quotaWithRoomFor(claims, "0"), stateWords},
		"by count":            {local, quotaWithRoomFor("count/"+claims, "0"), stateWords},
		"by size":             {local, quotaWithRoomFor(corev1.ResourceRequestsStorage, "9Mi"), stateWords},
		"by class":            {local, quotaWithRoomFor("fast.storageclass.storage.k8s.io/"+claims, "0"), stateWords},
		"one claim left":      {local, quotaWithRoomFor(claims, "1"), ""},
		"another class":       {local, quotaWithRoomFor("slow.storageclass.storage.k8s.io/"+claims, "0"), ""},
		"shared state":        {shared, quotaWithRoomFor(claims, "0"), ""},
		"the copy exists":     {fixture.All(local, copying), quotaWithRoomFor(claims, "0"), ""},
		"one pod left":        {plugged, quotaWithRoomFor(corev1.ResourcePods, "1"), hotplugWords},
		"two pods left":       {plugged, quotaWithRoomFor(corev1.ResourcePods, "2"), ""},
		"nothing hot-plugged": {fixture.VM("a", "n1"), quotaWithRoomFor(corev1.ResourcePods, "1"), ""},
		"KubeVirt's own size": {plugged, quotaWithRoomFor(corev1.ResourceCPU, "109m"), hotplugWords},
		"room for that size":  {plugged, quotaWithRoomFor(corev1.ResourceCPU, "110m"), ""},
		"the present one's": {
			fixture.All(plugged, attachment), quotaWithRoomFor(corev1.ResourceCPU, "149m"), hotplugWords,
		},
		"both are out of scope": {
			plugged, quotaWithRoomFor(corev1.ResourcePods, "0", corev1.ResourceQuotaScopeBestEffort), "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			vm := planN1(Options{}, twoNodes(tt.guest, tt.quota)...).VMs[0]
			if tt.refusal == "" {
				if vm.Action != report.VMMigrate {
					t.Errorf("got %s: %s", vm.Action, vm.Message)
				}
				return
			}
			if vm.Action != report.VMBlocked || vm.Reason != report.ReasonQuota {
				t.Errorf("got %s for %s", vm.Action, vm.Reason)
			}
			plantest.WantWords(t, vm.Message, tt.refusal, "default/team")
		})
	}
}

func TestARestartMakesNoStateClaim(t *testing.T) {
	objects := twoNodes(withState(corev1.ReadWriteOnce), quotaWithRoomFor(corev1.ResourcePersistentVolumeClaims, "0"))
	if vm := planN1(Options{RestartUnmovable: true}, objects...).VMs[0]; vm.Action != report.VMRestart {
		t.Errorf("got %s: %s", vm.Action, vm.Message)
	}
}

func pluggingSockets(change func(*fixture.Guest)) *fixture.Guest {
	return plantest.Hotplugging(virtv1.VirtualMachineInstanceVCPUChange, func(g *fixture.Guest) {
		g.VMI.Status.CurrentCPUTopology = &virtv1.CPUTopology{Sockets: 1}
		g.VMI.Spec.Domain.CPU.Sockets = 4
		change(g)
	})
}

func TestAPendingHotplugIsCounted(t *testing.T) {
	requested := func(g *fixture.Guest) {
		g.VMI.Spec.Domain.Resources.Requests[corev1.ResourceCPU] = resource.MustParse("400m")
	}
	dedicated := func(g *fixture.Guest) {
		g.VMI.Spec.Domain.CPU.DedicatedCPUPlacement = true
		fixture.Requests(corev1.ResourceCPU, "1")(g.Launcher)
	}
	cpuManager := fixture.NodeLabels(virtv1.CPUManager, "true", virtv1.DeprecatedCPUManager, "true")
	for name, tt := range map[string]struct {
		guest             *fixture.Guest
		resource          corev1.ResourceName
		tooLittle, enough string
	}{
		"sockets":              {pluggingSockets(func(*fixture.Guest) {}), corev1.ResourceCPU, "399m", "400m"},
		"sockets, requested":   {pluggingSockets(requested), corev1.ResourceCPU, "399m", "400m"},
		"sockets, dedicated":   {pluggingSockets(dedicated), corev1.ResourceCPU, "3999m", "4"},
		"memory":               {plantest.HotpluggingMemory("2Gi", "3Gi"), corev1.ResourceMemory, "3327Mi", "3328Mi"},
		"overcommitted memory": {plantest.HotpluggingMemory("6Gi", "8Gi"), corev1.ResourceMemory, "8191Mi", "9Gi"},
	} {
		for amount, want := range map[string]report.VMAction{
			tt.tooLittle: report.VMBlocked,
			tt.enough:    report.VMMigrate,
		} {
			target := fixture.Node("n2", fixture.Allocatable(tt.resource, amount), cpuManager)
			if vm := planN1(Options{}, fixture.Node("n1"), target, tt.guest).VMs[0]; vm.Action != want {
				t.Errorf("%s, with %s on n2: got %s (%s), want %s", name, amount, vm.Action, vm.Message, want)
			}
		}
	}
}

func TestAnAutomaticLimitFollowsAHotplug(t *testing.T) {
	guest := pluggingSockets(func(g *fixture.Guest) { fixture.Limits(corev1.ResourceCPU, "1")(g.Launcher) })
	for left, want := range map[string]report.VMAction{"3": report.VMBlocked, "4": report.VMMigrate} {
		vm := planN1(Options{}, twoNodes(guest, quotaWithRoomFor(corev1.ResourceLimitsCPU, left))...).VMs[0]
		if vm.Action != want {
			t.Errorf("with %s left: got %s, want %s", left, vm.Action, want)
		}
	}
}
