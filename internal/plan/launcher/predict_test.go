package launcher_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	fx "github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

const (
	intel   = "cpu-vendor.node.kubevirt.io/Intel"
	icelake = "cpu-model-migration.node.kubevirt.io/Icelake-Server"
	vmx     = "cpu-feature.node.kubevirt.io/vmx"
	q35     = "machine-type.node.kubevirt.io/q35"
	slowTSC = "scheduling.node.kubevirt.io/tsc-frequency-2419200000"
)

// selector returns the keys that every launcher has, and some that are "true".
func selector(keys ...string) map[string]string {
	s := map[string]string{"kubevirt.io/schedulable": "true", "kubernetes.io/arch": "amd64"}
	for _, key := range keys {
		s[key] = "true"
	}
	return s
}

// withLauncher applies some options to a VM's launcher pod.
func withLauncher(g *fx.Guest, options ...fx.PodOption) *fx.Guest {
	for _, option := range options {
		option(g.Launcher)
	}
	return g
}

func dedicated(vmi *cluster.VMI) { vmi.Spec.Domain.CPU.DedicatedCPUPlacement = true }

// The selectors here are those of target pods that virt-controller v1.9.0 rendered.
func TestMigrationTargetSelectsAsVirtControllerDoes(t *testing.T) {
	invTSC := virtv1.CPUFeature{Name: "invtsc", Policy: "require"}
	noMPX := virtv1.CPUFeature{Name: "mpx", Policy: "forbid"}
	hintsSlowTSC := func(vmi *cluster.VMI) {
		vmi.Status.TopologyHints = &virtv1.TopologyHints{TSCFrequency: new(int64(2419200000))}
	}
	for name, tt := range map[string]struct {
		guest *fx.Guest
		want  map[string]string
	}{
		"host-model":       {fx.VM("vm", "n1"), selector(q35, intel, icelake, vmx)},
		"host-passthrough": {fx.VM("vm", "n1", fx.CPUModel("host-passthrough")), selector(q35, intel)},
		"named model": {
			fx.VM("vm", "n1", fx.CPUModel("Skylake-Server", virtv1.CPUFeature{Name: "pcid"}, noMPX)),
			selector(q35, intel, "cpu-model.node.kubevirt.io/Skylake-Server", "cpu-feature.node.kubevirt.io/pcid"),
		},
		"reenlightenment": {
			fx.VM("vm", "n1", fx.Reenlightened(2419200000)),
			selector(q35, intel, icelake, vmx, slowTSC, "hyperv.node.kubevirt.io/vpindex",
				"hyperv.node.kubevirt.io/reenlightenment"),
		},
		"host-model with a required feature gets no model": {
			withLauncher(fx.VM("vm", "n1", fx.CPUModel("host-model", invTSC), hintsSlowTSC),
				fx.Selects("cpu-feature.node.kubevirt.io/invtsc", "true", slowTSC, "true")),
			selector(q35, intel, slowTSC, "cpu-feature.node.kubevirt.io/invtsc"),
		},
		"concrete machine type": {
			fx.VM("vm", "n1", func(vmi *cluster.VMI) {
				vmi.Status.Machine = &virtv1.Machine{Type: "pc-q35-rhel9.6.0"}
			}),
			selector("machine-type.node.kubevirt.io/pc-q35-rhel9.6.0", intel, icelake, vmx),
		},
		"dedicated CPUs": {fx.VM("vm", "n1", dedicated), selector(q35, intel, icelake, vmx, "kubevirt.io/cpumanager")},
		"steered to a newer CPU before": {
			withLauncher(fx.VM("vm", "n2"),
				fx.Selects(intel, "true", icelake, "true", vmx, "true", corev1.LabelHostname, "n2")),
			selector(q35, intel, icelake, vmx),
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := fx.Snapshot(fx.KubeVirt("v1.9.0", "HypervStrictCheck"), fx.Node("n1"),
				fx.Node("n2", fx.HostCPU("SapphireRapids", "amx-tile")), tt.guest)
			equal(t, launcher.MigrationTarget(s, tt.guest.VMI).Pod.Spec.NodeSelector, tt.want)
		})
	}
}

func TestMigrationTargetAffinity(t *testing.T) {
	g := fx.VM("vm", "n1", fx.CPUModel("host-model", virtv1.CPUFeature{Name: "mpx", Policy: "forbid"}),
		fx.LikePod(fx.OnNodes(fx.NodeTerm("a", corev1.NodeSelectorOpExists),
			fx.NodeTerm("b", corev1.NodeSelectorOpExists))))
	before := g.VMI.DeepCopy()
	term := func(key string) corev1.NodeSelectorTerm {
		return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: key, Operator: corev1.NodeSelectorOpExists},
			{Key: "node-labeller.kubevirt.io/obsolete-host-model", Operator: corev1.NodeSelectorOpDoesNotExist},
			{Key: "cpu-feature.node.kubevirt.io/mpx", Operator: corev1.NodeSelectorOpDoesNotExist},
		}}
	}
	want := fx.Pod("", "", fx.OnNodes(term("a"), term("b")),
		fx.AwayFrom(fx.Term(corev1.LabelHostname, "kubevirt.io/created-by", string(g.VMI.UID))))
	equal(t, launcher.MigrationTarget(fx.Snapshot(fx.Node("n1"), g), g.VMI).Pod.Spec.Affinity, want.Spec.Affinity)
	equal(t, g.VMI, before)
}

func TestMigrationTargetByVersion(t *testing.T) {
	for version, want := range map[string]map[string]string{
		"v1.4.0":     selector(icelake, vmx, "cpumanager"),
		"v1.6.3":     selector(icelake, vmx, "cpumanager", q35),
		"v1.6.4":     selector(icelake, vmx, "cpumanager", q35, intel),
		"v1.7.0":     selector(icelake, vmx, "cpumanager", q35),
		"v1.8.0":     selector(icelake, vmx, "kubevirt.io/cpumanager", q35, intel),
		"sha256:abc": selector(icelake, vmx, "cpumanager", intel),
	} {
		t.Run(version, func(t *testing.T) {
			g := fx.VM("vm", "n1", dedicated)
			g.Launcher.Spec.NodeSelector = selector("cpumanager")
			s := fx.Snapshot(fx.KubeVirt(version), fx.Node("n1"), g)
			equal(t, launcher.MigrationTarget(s, g.VMI).Pod.Spec.NodeSelector, want)
		})
	}
}

func TestMigrationTargetFollowsTheVMI(t *testing.T) {
	g := withLauncher(fx.VM("vm", "n1", fx.LikePod(fx.Selects("old", "true"))), fx.Selects("injected", "true"),
		fx.Tolerates("admitted"))
	fx.LikePod(fx.Tolerates("new"))(g.VMI)
	g.VMI.Spec.NodeSelector = map[string]string{"new": "true"}
	kv := fx.KubeVirt("v1.9.0")
	kv.Spec.Configuration.DeveloperConfiguration.NodeSelectors = map[string]string{"everywhere": "true"}
	namespace := &corev1.Namespace{ObjectMeta: fx.Meta(cluster.KindNamespace, "", fx.Namespace)}
	namespace.Annotations = map[string]string{"openshift.io/node-selector": "injected=true,unapplied=true"}

	target := launcher.MigrationTarget(fx.Snapshot(kv, namespace, fx.Node("n1"), g), g.VMI)
	equal(t, target.Pod.Spec.NodeSelector, selector(q35, intel, icelake, vmx, "new", "everywhere", "injected"))
	equal(t, target.Pod.Spec.Tolerations,
		fx.Pod("", "", fx.Tolerates("new"), fx.Tolerates("admitted")).Spec.Tolerations)
}

func TestMigrationTargetOfAStartingVMI(t *testing.T) {
	g := fx.VM("vm", "n1")
	g.VMI.Status.NodeName = ""
	s := fx.Snapshot(fx.Node("n1"), fx.Node("n2"), g)
	equal(t, launcher.MigrationTarget(s, g.VMI).Pod.Spec.NodeSelector, selector(q35, intel, icelake, vmx))
	equal(t, fit.NewModel(s).Forecast(fit.Scenario{}).Try(fit.Request{Prediction: launcher.MigrationTarget(s, g.VMI)}),
		fit.Placement{Node: "n2"})

	g.Launcher = nil
	s = fx.Snapshot(fx.Node("n1"), g)
	target := launcher.MigrationTarget(s, g.VMI)
	equal(t, memory(target.Pod), "2Gi")
	contains(t, fit.NewModel(s).Forecast(fit.Scenario{}).Try(fit.Request{Prediction: target}).Uncertain,
		"no launcher yet")
}

func TestMigrationTargetGrowsWithHotplug(t *testing.T) {
	g := fx.VM("vm", "n1")
	fx.Memory("6Gi")(g.VMI)
	g.VMI.Spec.Domain.Memory = &virtv1.Memory{Guest: new(resource.MustParse("6Gi"))}
	g.VMI.Spec.Domain.CPU.Sockets = 4
	g.VMI.Status.Memory = &virtv1.MemoryStatus{GuestRequested: new(resource.MustParse("2Gi"))}
	g.VMI.Status.CurrentCPUTopology = &virtv1.CPUTopology{Sockets: 1}
	g.VMI.Status.Conditions = []virtv1.VirtualMachineInstanceCondition{
		{Type: virtv1.VirtualMachineInstanceMemoryChange, Status: corev1.ConditionTrue},
		{Type: virtv1.VirtualMachineInstanceVCPUChange, Status: corev1.ConditionTrue},
	}
	target := launcher.MigrationTarget(fx.Snapshot(fx.Node("n1"), g), g.VMI)
	equal(t, memory(target.Pod), "6400Mi")
	equal(t, target.Pod.Spec.Containers[0].Resources.Requests.Cpu().String(), "400m")
	equal(t, memory(g.Launcher), "2304Mi")
}

func TestColdStart(t *testing.T) {
	guest := func() *fx.Guest {
		return withLauncher(fx.VM("vm", "n1", fx.Reenlightened(2592000000)), fx.Selects(intel, "true", icelake, "true"))
	}
	start := func(g *fx.Guest) *corev1.Pod {
		dead := fx.Node("n3", fx.TSC(2000000000, false), fx.NodeLabels(virtv1.NodeSchedulable, "false"))
		return launcher.ColdStart(fx.Snapshot(fx.Node("n1", fx.TSC(2592000000, false)),
			fx.Node("n2", fx.TSC(2419200000, false)), dead, g), g.VM, g.VMI).Pod
	}

	t.Run("forgets the source's CPU", func(t *testing.T) {
		equal(t, start(guest()).Spec.NodeSelector, selector(q35, slowTSC))
	})
	t.Run("applies staged edits", func(t *testing.T) {
		g := guest()
		spec := &g.VM.Spec.Template.Spec
		spec.NodeSelector = map[string]string{"staged": "true"}
		spec.Domain.CPU.Model = "EPYC"
		spec.Domain.Features = nil
		spec.Domain.Resources.Requests[corev1.ResourceMemory] = resource.MustParse("4Gi")
		pod := start(g)
		equal(t, pod.Spec.NodeSelector, selector(q35, "staged", "cpu-model.node.kubevirt.io/EPYC"))
		equal(t, memory(pod), "4352Mi")
	})
	t.Run("takes an instancetype's part from the VMI", func(t *testing.T) {
		g := guest()
		g.VM.Spec.Instancetype = &virtv1.InstancetypeMatcher{Name: "small"}
		g.VM.Spec.Template.Spec.Domain = virtv1.DomainSpec{}
		pod := start(g)
		equal(t, pod.Spec.NodeSelector, selector(q35, slowTSC))
		equal(t, memory(pod), "2304Mi")
	})
	t.Run("needs no VM", func(t *testing.T) {
		g := guest()
		g.VM = nil
		equal(t, start(g).Spec.NodeSelector, selector(q35, slowTSC))
	})
}

func memory(pod *corev1.Pod) string {
	return pod.Spec.Containers[0].Resources.Requests.Memory().String()
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// contains wants part of a text, or no text if that part is empty.
func contains(t *testing.T, got, part string) {
	t.Helper()
	unwantedText := part == "" && got != ""
	if unwantedText || !strings.Contains(got, part) {
		t.Errorf("got %q, want %q in it", got, part)
	}
}
