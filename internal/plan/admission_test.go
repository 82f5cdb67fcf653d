package plan

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// nextBoot is a VM that is to be restarted, and what can be changed around it.
type nextBoot struct {
	*fixture.Guest
	template  *virtv1.VirtualMachineInstanceSpec
	kubeVirt  *virtv1.KubeVirt
	target    *corev1.Node
	others    []cluster.Object
	inventory cluster.Inventory
}

func (b *nextBoot) lacks(kind cluster.Kind, namespace, name string) {
	b.inventory.Exists = map[cluster.Reference]bool{{Kind: kind, Namespace: namespace, Name: name}: false}
}

func (b *nextBoot) limit(item corev1.LimitRangeItem) {
	limits := &corev1.LimitRange{ObjectMeta: fixture.Meta(cluster.KindLimitRange, fixture.Namespace, "rules")}
	item.Type = corev1.LimitTypeContainer
	limits.Spec.Limits = []corev1.LimitRangeItem{item}
	b.others = append(b.others, limits)
}

func (b *nextBoot) enforce(level string) {
	namespace := &corev1.Namespace{ObjectMeta: fixture.Meta(cluster.KindNamespace, "", fixture.Namespace)}
	namespace.Labels = map[string]string{"pod-security.kubernetes.io/enforce": level}
	b.others = append(b.others, namespace)
	// This is how KubeVirt runs a launcher, unless it is given a seccomp profile.
	b.Launcher.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsNonRoot: new(true)}
	b.Launcher.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false),
		Capabilities: &corev1.Capabilities{
			Drop: []corev1.Capability{"ALL"},
			Add:  []corev1.Capability{"NET_BIND_SERVICE"},
		},
	}
}

func (b *nextBoot) answer(refusal string) {
	b.inventory.Refusals = map[cluster.Boot]string{cluster.BootAfter(b.VM, b.VMI): refusal}
}

func (b *nextBoot) addGPU() {
	b.template.Domain.Devices.GPUs = []virtv1.GPU{{Name: "card", DeviceName: "example.com/gpu"}}
}

func (b *nextBoot) permit(device string) {
	fixture.Allocatable("example.com/gpu", "1")(b.target)
	b.kubeVirt.Spec.Configuration.PermittedHostDevices = &virtv1.PermittedHostDevices{
		PciHostDevices: []virtv1.PciHostDevice{{ResourceName: device}},
	}
}

func (b *nextBoot) useDefaultNetwork() {
	multus := &virtv1.MultusNetwork{NetworkName: "campus", Default: true}
	b.template.Networks = []virtv1.Network{{Name: "lan", NetworkSource: virtv1.NetworkSource{Multus: multus}}}
	b.lacks(cluster.KindNetwork, fixture.Namespace, "campus")
}

func (b *nextBoot) expandTo(memory string) {
	expanded := b.VM.Spec.Template.DeepCopy()
	expanded.Spec.Domain.Resources.Requests[corev1.ResourceMemory] = resource.MustParse(memory)
	b.VM.Spec.Instancetype = &virtv1.InstancetypeMatcher{Name: "new"}
	b.template.Domain = virtv1.DomainSpec{}
	b.inventory.Expansions = map[types.UID]cluster.Expansion{b.VM.UID: {Template: expanded}}
}

func (b *nextBoot) useHugepages() {
	b.template.Domain.Memory = &virtv1.Memory{Hugepages: &virtv1.Hugepages{PageSize: "1Gi"}}
}

func amount(name corev1.ResourceName, quantity string) corev1.ResourceList {
	return corev1.ResourceList{name: resource.MustParse(quantity)}
}

// Each cause stands beside the nearest case that must still go through.
func TestAVMGoesDownOnlyIfItsNextPodCanRun(t *testing.T) {
	type limits = corev1.LimitRangeItem
	const cpu, memory = corev1.ResourceCPU, corev1.ResourceMemory
	const (
		restarts = report.ReasonStrategyNone
		missing  = report.ReasonMissingObject
		refused  = report.ReasonNotAdmitted
		nowhere  = report.ReasonNoColdStart
	)
	for name, test := range map[string]struct {
		change func(*nextBoot)
		reason report.Reason
		says   string
	}{
		"its PriorityClass is gone": {func(b *nextBoot) {
			b.template.PriorityClassName = "gold"
			b.lacks(cluster.KindPriorityClass, "", "gold")
		}, missing, "PriorityClass gold does not exist"},
		"another PriorityClass is gone": {
			func(b *nextBoot) { b.lacks(cluster.KindPriorityClass, "", "gold") }, restarts, "",
		},
		"KubeVirt's RuntimeClass is gone": {func(b *nextBoot) {
			b.kubeVirt.Spec.Configuration.DefaultRuntimeClass = "kata"
			b.lacks(cluster.KindRuntimeClass, "", "kata")
		}, missing, "RuntimeClass kata"},
		"the template of its claim is gone": {func(b *nextBoot) {
			b.template.ResourceClaims = []virtv1.VirtualMachineInstanceResourceClaim{
				{Name: "card", ResourceClaimTemplateName: new("gpu")},
			}
			b.lacks(cluster.KindClaimTemplate, fixture.Namespace, "gpu")
		}, missing, "ResourceClaimTemplate default/gpu"},
		"a default network that KubeVirt reads": {func(b *nextBoot) {
			b.useDefaultNetwork()
			b.kubeVirt = fixture.KubeVirt("v1.8.0")
		}, missing, "default/campus"},
		"a default network that only Multus reads": {(*nextBoot).useDefaultNetwork, restarts, ""},

		"a default limit below its request": {
			func(b *nextBoot) { b.limit(limits{Default: amount(cpu, "50m")}) }, refused, "default cpu limit of 50m",
		},
		"a default limit above its request": {
			func(b *nextBoot) { b.limit(limits{Default: amount(cpu, "1")}) }, restarts, "",
		},
		"a default limit, and one of its own": {func(b *nextBoot) {
			b.limit(limits{Default: amount(cpu, "50m")})
			b.template.Domain.Resources.Limits = amount(cpu, "1")
		}, restarts, ""},
		"a limit from an older default": {func(b *nextBoot) {
			b.limit(limits{Max: amount(cpu, "2")})
			fixture.Limits(cpu, "4")(b.Launcher)
		}, restarts, ""},
		"a maximum that the overhead passes": {
			func(b *nextBoot) { b.limit(limits{Max: amount(memory, "2Gi")}) }, refused, "above the maximum of 2Gi",
		},
		"a minimum": {
			func(b *nextBoot) { b.limit(limits{Min: amount(cpu, "1")}) }, refused, "below the minimum",
		},
		"a ratio that is passed": {func(b *nextBoot) {
			b.limit(limits{Default: amount(cpu, "1"), MaxLimitRequestRatio: amount(cpu, "9")})
		}, refused, "more than 9 times"},
		"a ratio that is just met": {func(b *nextBoot) {
			b.limit(limits{Default: amount(cpu, "1"), MaxLimitRequestRatio: amount(cpu, "10")})
		}, restarts, ""},

		"restricted": {
			func(b *nextBoot) { b.enforce("restricted") },
			refused,
			"Pod Security level restricted, which refuses its next pod (seccompProfile)",
		},
		"baseline": {func(b *nextBoot) { b.enforce("baseline") }, restarts, ""},
		"restricted, with a seccomp profile since the boot": {func(b *nextBoot) {
			b.enforce("restricted")
			b.kubeVirt.Spec.Configuration.SeccompConfiguration = &virtv1.SeccompConfiguration{
				VirtualMachineInstanceProfile: &virtv1.VirtualMachineInstanceProfile{
					CustomProfile: &virtv1.CustomProfile{RuntimeDefaultProfile: true},
				},
			}
		}, restarts, ""},
		"restricted, but exempt": {func(b *nextBoot) {
			b.enforce("restricted")
			b.answer("")
		}, restarts, ""},
		"the server refuses it": {
			func(b *nextBoot) { b.answer("policy owners denied it") }, refused, "policy owners denied it",
		},
		"the server refused an older template": {func(b *nextBoot) {
			b.answer("policy owners denied it")
			b.VM.Generation++
		}, restarts, ""},

		"a new GPU that no node has": {(*nextBoot).addGPU, nowhere, "would start nowhere"},
		"a new GPU that is permitted": {func(b *nextBoot) {
			b.addGPU()
			b.permit("example.com/gpu")
		}, restarts, ""},
		"a new GPU that is not": {func(b *nextBoot) {
			b.addGPU()
			b.permit("example.com/nic")
		}, refused, "permittedHostDevices"},
		"a GPU that it has lost": {func(b *nextBoot) {
			b.VMI.Spec.Domain.Devices.GPUs = []virtv1.GPU{{Name: "card", DeviceName: "example.com/gpu"}}
			fixture.Limits("example.com/gpu", "1")(b.Launcher)
		}, restarts, ""},
		"new huge pages that no node has": {(*nextBoot).useHugepages, nowhere, "would start nowhere"},
		"new huge pages that a node has": {func(b *nextBoot) {
			b.useHugepages()
			fixture.Allocatable("hugepages-1Gi", "2Gi")(b.target)
		}, restarts, ""},
		"an instancetype that is too large": {func(b *nextBoot) { b.expandTo("1Ti") }, nowhere, "would start nowhere"},
		"an instancetype that fits":         {func(b *nextBoot) { b.expandTo("64Gi") }, restarts, ""},
		"an instancetype that is gone": {func(b *nextBoot) {
			b.inventory.Expansions = map[types.UID]cluster.Expansion{b.VM.UID: {Missing: `"large" not found`}}
		}, missing, `"large" not found`},
	} {
		t.Run(name, func(t *testing.T) {
			b := &nextBoot{
				Guest:    fixture.VM("a", "n1", none()),
				kubeVirt: fixture.KubeVirt("v1.9.0"),
				target:   fixture.Node("n2"),
			}
			b.template = &b.VM.Spec.Template.Spec
			test.change(b)
			s := fixture.Snapshot(append(b.others, b.Guest, b.kubeVirt, b.target, fixture.Node("n1"))...)
			s.Inventory = b.inventory
			vm := New(s, &Options{StopUnmovable: true}, Hints{}).Drain("n1")[0].VMs[0]
			if vm.Reason != test.reason || (vm.Action == report.VMRestart) != (test.reason == restarts) {
				t.Fatalf("got %+v", vm.VM)
			}
			plantest.WantWords(t, vm.Message, test.says)
		})
	}
}

func TestNoSchedulerCanPlaceAVMThatIsLargerThanEveryNode(t *testing.T) {
	second := fixture.Spec(func(spec *virtv1.VirtualMachineInstanceSpec) { spec.SchedulerName = "second" })
	full := plantest.ManagedPod("hog", "n2", fixture.Requests(corev1.ResourceMemory, "60Gi"))
	for memory, want := range map[string]report.VMAction{"32Gi": report.VMRestart, "100Gi": report.VMBlocked} {
		n := planN1(Options{}, fixture.Node("n1"),
			fixture.Node("n2", fixture.Allocatable(corev1.ResourceMemory, "64Gi")), full,
			fixture.VM("a", "n1", none(), second, fixture.Memory(memory)))
		if n.VMs[0].Action != want {
			t.Errorf("%s: got %+v", memory, n.VMs[0].VM)
		}
	}
}

func TestAVMWithNoStrategyIsMigratedIfItCanBe(t *testing.T) {
	silent := func(options ...fixture.GuestOption) *fixture.Guest {
		g := fixture.VM("a", "n1", none()).With(options...)
		g.VM.Spec.Template.Spec.EvictionStrategy = nil
		return g
	}
	saysNone := fixture.KubeVirt("v1.9.0")
	saysNone.Spec.Configuration.EvictionStrategy = new(virtv1.EvictionStrategyNone)
	plain := fixture.KubeVirt("v1.9.0")
	n2 := fixture.Node("n2")
	for name, test := range map[string]struct {
		objects []cluster.Object
		want    report.VMAction
	}{
		"nobody names one":      {[]cluster.Object{silent(), plain, n2}, report.VMMigrate},
		"its owner says None":   {[]cluster.Object{fixture.VM("a", "n1", none()), plain, n2}, report.VMRestart},
		"the cluster says None": {[]cluster.Object{silent(), saysNone, n2}, report.VMRestart},
		"it cannot migrate":     {[]cluster.Object{silent(unmigratable), plain, n2}, report.VMRestart},
		"it has no target": {
			[]cluster.Object{silent(), plain, fixture.Node("n2", fixture.CPUVendor("AMD"))}, report.VMRestart,
		},
	} {
		s := fixture.Snapshot(append(test.objects, fixture.Node("n1"))...)
		if vm := New(s, &Options{}, Hints{}).Drain("n1")[0].VMs[0]; vm.Action != test.want {
			t.Errorf("%s: got %+v", name, vm.VM)
		}
	}
}
