package live

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestDeviceClassesAreReadOnlyForADeviceThatANodeLacks(t *testing.T) {
	const everywhere = "example.com/common"
	for device, want := range map[corev1.ResourceName]bool{
		"example.com/port":               true,
		everywhere:                       false,
		"devices.kubevirt.io/sev":        false,
		"bridge.network.kubevirt.io/br1": false,
		"hugepages-1Gi":                  false,
	} {
		guest := fixture.VM("a", "n1")
		fixture.Limits(device, "1")(guest.Launcher)
		s := fixture.Snapshot(guest, fixture.Node("n1", fixture.Allocatable(everywhere, "4")))
		if got := needsDeviceClasses(s); got != want {
			t.Errorf("%s: got %v, want %v", device, got, want)
		}
	}
}
