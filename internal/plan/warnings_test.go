package plan

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// wantOnlyWarning wants a plan that goes ahead with one warning that has some text, or with none if that is empty.
func wantOnlyWarning(t *testing.T, n *Node, want string) {
	t.Helper()
	got := strings.Join(n.Warnings, "\n")
	if isBlocked(n) || len(n.Warnings) > 1 || !strings.Contains(got, want) || want == "" && got != "" {
		t.Errorf("blocked is %v, and the warnings are %q; want %q", isBlocked(n), got, want)
	}
}

func TestAWhereaboutsAddressIsWarnedOf(t *testing.T) {
	const (
		pooled    = `{"type":"bridge","ipam":{"type":"whereabouts"}}`
		migration = "(network default/lan): the guest keeps using it"
	)
	for name, tt := range map[string]struct {
		config, networkName, status string
		strategy                    virtv1.EvictionStrategy
		want                        string
	}{
		"one plugin": {config: pooled, networkName: "lan", want: migration},
		"a chain": {
			config:      `{"plugins":[{"type":"tuning"},` + pooled + `]}`,
			networkName: "default/lan",
			want:        migration,
		},
		"a restart": {
			config:      pooled,
			networkName: "lan",
			strategy:    virtv1.EvictionStrategyNone,
			want:        "may come back with another",
		},
		"an address": {
			config:      pooled,
			networkName: "lan",
			status:      `[{"name":"default/lan","ips":["192.0.2.7"]}]`,
			want:        migration,
		},
		"no address":     {config: pooled, networkName: "lan", status: `[{"name":"default/lan"}]`},
		"another IPAM":   {config: `{"name":"whereabouts","ipam":{"type":"dhcp"}}`, networkName: "lan"},
		"a namesake":     {config: pooled, networkName: "other/lan"},
		"config on disk": {networkName: "lan"},
	} {
		t.Run(name, func(t *testing.T) {
			network := &cluster.Network{
				ObjectMeta: fixture.Meta(cluster.KindNetwork, fixture.Namespace, "lan"),
				Spec:       cluster.NetworkSpec{Config: tt.config},
			}
			guest := fixture.VM("a", "n1", fixture.Spec(func(spec *virtv1.VirtualMachineInstanceSpec) {
				source := virtv1.NetworkSource{Multus: &virtv1.MultusNetwork{NetworkName: tt.networkName}}
				spec.Networks = []virtv1.Network{{Name: "lan", NetworkSource: source}}
				if tt.strategy != "" {
					spec.EvictionStrategy = &tt.strategy
				}
			}))
			guest.Launcher.Annotations = map[string]string{"k8s.v1.cni.cncf.io/network-status": tt.status}
			wantOnlyWarning(t, planN1(Options{}, twoNodes(guest, network)...), tt.want)
		})
	}
}

func TestATPMThatARestartEmptiesIsWarnedOf(t *testing.T) {
	for name, tt := range map[string]struct {
		tpm      virtv1.TPMDevice
		strategy virtv1.EvictionStrategy
		want     string
	}{
		"restarted": {
			virtv1.TPMDevice{}, virtv1.EvictionStrategyNone, "VM default/a has a TPM that is not persistent",
		},
		"migrated":   {virtv1.TPMDevice{}, virtv1.EvictionStrategyLiveMigrate, ""},
		"persistent": {virtv1.TPMDevice{Persistent: new(true)}, virtv1.EvictionStrategyNone, ""},
		"disabled":   {virtv1.TPMDevice{Enabled: new(false)}, virtv1.EvictionStrategyNone, ""},
	} {
		t.Run(name, func(t *testing.T) {
			guest := fixture.VM("a", "n1", fixture.Eviction(tt.strategy), func(vmi *cluster.VMI) {
				vmi.Spec.Domain.Devices.TPM = &tt.tpm
			})
			wantOnlyWarning(t, planN1(Options{}, twoNodes(guest)...), tt.want)
		})
	}
}

func TestARunningExportIsWarnedOf(t *testing.T) {
	for phase, want := range map[corev1.PodPhase]string{
		corev1.PodRunning:   "VM export will break off when its pod is evicted: default/owner",
		corev1.PodSucceeded: "",
	} {
		pod := fixture.Pod("virt-export-owner", "n1", plantest.OwnedBy("VirtualMachineExport"), fixture.Phase(phase))
		wantOnlyWarning(t, planN1(Options{}, twoNodes(pod)...), want)
	}
}
