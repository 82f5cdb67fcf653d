package platform

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestWhichPodsProvideStorage(t *testing.T) {
	inRook := fixture.InNamespace("rook-ceph")
	attacher := func(pod *corev1.Pod) { pod.Spec.Containers[0].Name = "csi-attacher" }
	for name, test := range map[string]struct {
		options []fixture.PodOption
		want    bool
	}{
		"an ordinary pod": {nil, false},
		"Longhorn's": {
			[]fixture.PodOption{fixture.Labels("longhorn.io/component", "instance-manager")}, true,
		},
		"an OSD on a claim": {
			[]fixture.PodOption{fixture.Labels("app", "rook-ceph-osd"), fixture.Mounts("device")}, true,
		},
		"an NFS server":           {[]fixture.PodOption{fixture.Labels("openebs.io/nfs-server", "nfs-pvc-1")}, true},
		"a CSI controller":        {[]fixture.PodOption{attacher}, true},
		"in a storage namespace":  {[]fixture.PodOption{inRook}, true},
		"there, but with a claim": {[]fixture.PodOption{inRook, fixture.Mounts("db")}, false},
	} {
		if got := ProvidesStorage(fixture.Pod("p", "n1", test.options...)); got != test.want {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestWhatHarvesterWouldShutDown(t *testing.T) {
	for _, test := range []struct {
		onVM, onVMI, want string
		restarts          bool
	}{
		{},
		{onVMI: "Migrate"},
		{onVMI: "Shutdown", want: "Shutdown"},
		{onVM: "Migrate", onVMI: "Shutdown"},
		{onVM: "ShutdownAndRestartAfterEnable", want: "ShutdownAndRestartAfterEnable", restarts: true},
	} {
		g := fixture.VM("a", "n1")
		g.VM.Labels = map[string]string{HarvesterMaintenanceLabel: test.onVM}
		g.VMI.Labels = map[string]string{HarvesterMaintenanceLabel: test.onVMI}
		got, restarts := HarvesterShutdown(g.VM, g.VMI)
		if got != test.want || restarts != test.restarts {
			t.Errorf("%+v: got %q and %v", test, got, restarts)
		}
	}
}
