package plan

import (
	"strings"
	"testing"
	"time"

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

func TestWarningsOfWhatIsLost(t *testing.T) {
	nic := func(method virtv1.InterfaceBindingMethod) fixture.GuestOption {
		return func(vmi *cluster.VMI) {
			vmi.Spec.Domain.Devices.Interfaces = []virtv1.Interface{{Name: "eth0", InterfaceBindingMethod: method}}
			vmi.Spec.Networks = []virtv1.Network{
				{Name: "eth0", NetworkSource: virtv1.NetworkSource{Pod: &virtv1.PodNetwork{}}},
			}
		}
	}
	hotplugged := fixture.VM("a", "n1", none())
	fixture.HotpluggedDisk("scratch")(hotplugged.VMI)
	satellite := fixture.Labels("app.kubernetes.io/component", "linstor-satellite")
	export := fixture.Volume("shared")
	export.Spec.CSI.VolumeHandle = "handle"
	raised := quota(corev1.ResourceRequestsMemory, "3Gi", "2304Mi")
	raised.Labels = map[string]string{"resourcequota.management.cattle.io/default-resource-quota": "true"}
	harvester := fixture.KubeVirt("v1.9.0")
	harvester.Namespace = "harvester-system"
	for says, objects := range map[string][]cluster.Object{
		"is paused (PausedByUser)": {
			fixture.VM("a", "n1", none(), withCondition(virtv1.VirtualMachineInstancePaused, "PausedByUser")),
		},
		"template lacks (scratch)": {hotplugged},
		"another IP address": {
			fixture.VM("a", "n1", none(), nic(virtv1.InterfaceBindingMethod{Bridge: &virtv1.InterfaceBridge{}})),
		},
		"SR-IOV link (eth0)": {
			fixture.VM("a", "n1", nic(virtv1.InterfaceBindingMethod{SRIOV: &virtv1.InterfaceSRIOV{}})),
		},
		"vmdrain.io/on-drain=stop": {
			fixture.VM("a", "n1",
				fixture.LikePod(fixture.Labels("harvesterhci.io/maintain-mode-strategy",
					"ShutdownAndRestartAfterDisable"))),
		},
		"Harvester to raise the quota": {fixture.VM("a", "n1"), raised, harvester},
		"down or in maintenance on n2": {
			plantest.ManagedPod("here", "n1", satellite),
			plantest.ManagedPod("there", "n2", satellite, fixture.UnreadyFor(time.Hour)),
		},
		"runs again: default/elsewhere": {
			plantest.ManagedPod("nfs", "n1", fixture.Labels("longhorn.io/share-manager", "handle")),
			fixture.VM("elsewhere", "n2", fixture.Disk("shared")),
			fixture.Claim("shared"),
			export,
		},
		"whole number as minAvailable": {
			fixture.VM("a", "n1", fixture.LikePod(fixture.Labels("app", "pool"))),
			fixture.Budget("pool", fixture.MaxUnavailable("1")),
		},
	} {
		n := planN1(Options{}, twoNodes(objects...)...)
		wantWarning(t, n, says)
		if isBlocked(n) {
			t.Errorf("%q blocks: %+v", says, n.Report().AllBlockers())
		}
	}
}

func TestLostDisksAreWarnedOf(t *testing.T) {
	scratch := func(vmi *cluster.VMI) {
		vmi.Spec.Volumes = []virtv1.Volume{
			{Name: "scratch", VolumeSource: virtv1.VolumeSource{EmptyDisk: &virtv1.EmptyDiskSource{}}},
		}
	}
	n := planN1(Options{}, twoNodes(fixture.VM("a", "n1", none(), scratch))...)
	wantWarning(t, n, "default/a", "scratch")
}
