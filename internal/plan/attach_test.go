package plan

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func boundVolumes(names ...string) (objects []cluster.Object) {
	for _, name := range names {
		objects = append(objects, fixture.BoundVolume(fixture.Volume(name)))
	}
	return objects
}

func TestAttachLimits(t *testing.T) {
	twoDisks := fixture.VM("a", "n1", fixture.Disk("root"), fixture.Disk("data"))
	plugged := fixture.VM("a", "n1", fixture.Disk("root"), fixture.HotpluggedDisk("data"))
	user := func(name, claim string, options ...fixture.PodOption) *corev1.Pod {
		return fixture.Pod(name, "n2", append(options, fixture.Mounts(claim))...)
	}
	otherDriver := fixture.AttachLimit("n2", 0)
	otherDriver.Spec.Drivers[0].Name = "other.example.com"
	type objects = []cluster.Object
	for name, tt := range map[string]struct {
		objects objects
		want    report.Reason
	}{
		"just enough": {
			objects{twoDisks, fixture.AttachLimit("n2", 3), user("p", "cache")}, report.ReasonLiveMigratable,
		},
		"one too few": {
			objects{twoDisks, fixture.AttachLimit("n2", 2), user("p", "cache")}, report.ReasonNoTargetNode,
		},
		"a limit of none":        {objects{twoDisks, fixture.AttachLimit("n2", 0)}, report.ReasonNoTargetNode},
		"a limit elsewhere":      {objects{twoDisks, fixture.AttachLimit("n1", 2)}, report.ReasonLiveMigratable},
		"another driver's limit": {objects{twoDisks, otherDriver}, report.ReasonLiveMigratable},
		"a hot-plugged disk":     {objects{plugged, fixture.AttachLimit("n2", 1)}, report.ReasonNoTargetNode},
		"its disk is there, too": {
			objects{twoDisks, fixture.AttachLimit("n2", 2), user("p", "data")}, report.ReasonUncertain,
		},
		"no disks, on a full one": {
			objects{fixture.VM("a", "n1"), fixture.AttachLimit("n2", 0), user("p", "cache")},
			report.ReasonLiveMigratable,
		},
		"two pods share a volume": {
			objects{twoDisks, fixture.AttachLimit("n2", 3), user("p", "cache"), user("q", "cache")},
			report.ReasonLiveMigratable,
		},
		"a finished pod": {
			objects{twoDisks, fixture.AttachLimit("n2", 2), user("p", "cache", fixture.Phase(corev1.PodSucceeded))},
			report.ReasonLiveMigratable,
		},
		"a terminating pod": {
			objects{twoDisks, fixture.AttachLimit("n2", 2), user("p", "cache", fixture.Terminating())},
			report.ReasonUncertain,
		},
	} {
		t.Run(name, func(t *testing.T) {
			all := twoNodes(slices.Concat(tt.objects, boundVolumes("root", "data", "cache"))...)
			vm := planN1(Options{}, all...).VMs[0]
			if vm.Reason != tt.want {
				t.Fatalf("got %s (%s), want %s", vm.Reason, vm.Message, tt.want)
			}
			if tt.want != report.ReasonNoTargetNode {
				return
			}
			plantest.WantWords(t, vm.Rejected[0].Message, "2 volumes", fixture.CSIDriver)
			if vm.Rejected[0].Reason != report.ReasonAttachLimit {
				t.Errorf("n2 refuses it for %s", vm.Rejected[0].Reason)
			}
			if !isBlocked(planN1(Options{RestartUnmovable: true}, all...)) {
				t.Error("it is restarted onto a node that cannot attach its disks")
			}
		})
	}
}

func TestVMsShareAnAttachLimit(t *testing.T) {
	objects := append(boundVolumes("a", "b"), fixture.AttachLimit("n2", 1),
		fixture.VM("a", "n1", fixture.Disk("a")), fixture.VM("b", "n1", fixture.Disk("b")))
	if !isBlocked(planN1(Options{}, twoNodes(objects...)...)) {
		t.Error("two VMs got the one place")
	}
	n := planN1(Options{}, twoNodes(append(objects, fixture.Node("n3"), fixture.AttachLimit("n3", 1))...)...)
	if isBlocked(n) || n.VMs[0].Target == n.VMs[1].Target {
		t.Errorf("they go to %q and %q", n.VMs[0].Target, n.VMs[1].Target)
	}
}

func TestAHotpluggedDiskIsSteeredPastAnAttachLimit(t *testing.T) {
	for limit, want := range map[int32]map[string]string{0: {corev1.LabelHostname: "n3"}, 1: nil} {
		objects := append(boundVolumes("data"), fixture.Node("n3"), fixture.AttachLimit("n2", limit),
			fixture.VM("a", "n1", fixture.HotpluggedDisk("data")))
		vm := planN1(Options{}, twoNodes(objects...)...).VMs[0]
		if diff := cmp.Diff(want, vm.AddedNodeSelector); diff != "" {
			t.Errorf("with a limit of %d on n2 (-want +got):\n%s", limit, diff)
		}
	}
}

func TestAStoppedVMGetsItsOwnAttachmentsBack(t *testing.T) {
	guest := fixture.VM("a", "n1", pinned(), fixture.HotpluggedDisk("data"))
	objects := append(boundVolumes("data"), guest, fixture.AttachmentPod(guest, "data"), fixture.AttachLimit("n1", 1))
	vm := planN1(Options{StopUnmovable: true}, twoNodes(objects...)...).VMs[0]
	if vm.Action != report.VMStop {
		t.Errorf("got %s: %s", vm.Action, vm.Message)
	}
}

func TestAnExtendedResourceThatDRABacks(t *testing.T) {
	const port = "example.com/port"
	class := func(resource string) *resourcev1.DeviceClass {
		return &resourcev1.DeviceClass{
			ObjectMeta: fixture.Meta(cluster.KindDeviceClass, "", "ports"),
			Spec:       resourcev1.DeviceClassSpec{ExtendedResourceName: &resource},
		}
	}
	claimed := fixture.Pod("other", "n2", func(pod *corev1.Pod) {
		pod.Status.ExtendedResourceClaimStatus = &corev1.PodExtendedResourceClaimStatus{
			RequestMappings: []corev1.ContainerExtendedResourceRequest{{ResourceName: port}},
		}
	})
	plain := fixture.Node("n2")
	withPlugin := fixture.Node("n2", fixture.Allocatable(port, "1"))
	type objects = []cluster.Object
	for name, tt := range map[string]struct {
		objects objects
		want    report.Reason
	}{
		"a DeviceClass":         {objects{plain, class(port)}, report.ReasonUncertain},
		"only a pod shows it":   {objects{plain, claimed}, report.ReasonUncertain},
		"another's DeviceClass": {objects{plain, class("example.com/gpu")}, report.ReasonNoTargetNode},
		"a device plugin there": {objects{withPlugin, class(port)}, report.ReasonLiveMigratable},
		"a device plugin, used up": {
			objects{withPlugin, class(port), fixture.Pod("user", "n2", fixture.Limits(port, "1"))},
			report.ReasonNoTargetNode,
		},
	} {
		guest := fixture.VM("a", "n1")
		fixture.Limits(port, "1")(guest.Launcher)
		vm := planN1(Options{}, append(tt.objects, fixture.Node("n1"), guest)...).VMs[0]
		if vm.Reason != tt.want {
			t.Errorf("%s: got %s (%s), want %s", name, vm.Reason, vm.Message, tt.want)
		}
	}
}
