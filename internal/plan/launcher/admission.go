package launcher

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
)

// Refusal is why a launcher would never come to exist.
type Refusal struct {
	// Text is a whole clause.
	Text   string
	Remedy remedy.Remedy
	// Passing is set if it comes of an outage.
	Passing bool
}

// BootRefusal says why KubeVirt or the API server would refuse the pod of a VM's next boot, or returns nil. vm
// may be nil. It goes by the server's answer to a dry run if there is one, and otherwise by what can be read.
func BootRefusal(s *cluster.Snapshot, vm *cluster.VM, vmi *cluster.VMI) *Refusal {
	g := bootingGuest(s, vm, vmi)
	if refusal := g.deviceRefusal(); refusal != nil {
		return refusal
	}
	answer, judged := s.Inventory.Refusals[cluster.BootAfter(vm, vmi)]
	switch {
	case !judged:
		return cmp.Or(g.limitRefusal(), g.securityRefusal())
	case strings.Contains(answer, "failed calling webhook"):
		return &Refusal{
			Text:    "no pod can be created for it just now: " + answer,
			Remedy:  remedy.Say("get that webhook to answer"),
			Passing: true,
		}
	case answer != "":
		return &Refusal{
			Text:   "the API server refuses its next pod: " + answer,
			Remedy: remedy.Say("change the VM, or the rule that refuses it"),
		}
	}
	return nil
}

// TargetRefusal is BootRefusal for a migration. One that fails harms nothing, so only what is certain counts,
// and no exemption from Pod Security is guessed at.
func TargetRefusal(s *cluster.Snapshot, vmi *cluster.VMI) *Refusal {
	g := migratingGuest(s, vmi)
	return cmp.Or(g.deviceRefusal(), g.limitRefusal())
}

// NextPod returns the question for a dry run, or false if the VM has no launcher to make it from. vm may be nil.
func NextPod(s *cluster.Snapshot, vm *cluster.VM, vmi *cluster.VMI) (cluster.NextPod, bool) {
	g := bootingGuest(s, vm, vmi)
	if !g.canSubmit() {
		return cluster.NextPod{}, false
	}
	return cluster.NextPod{Boot: cluster.BootAfter(vm, vmi), Launcher: g.launcher, Pod: g.submitted()}, true
}

func (g *guest) deviceRefusal() *Refusal {
	name := g.unpermittedDevice()
	if name == "" {
		return nil
	}
	return &Refusal{
		Text:   fmt.Sprintf("its device %s is not in KubeVirt's permittedHostDevices", name),
		Remedy: remedy.Say("permit the device in the KubeVirt object, or take it out of the VM"),
	}
}

func (g *guest) canSubmit() bool { return len(g.launcher.Spec.Containers) > 0 }

// submitted returns the pod as virt-controller would send it, before admission.
func (g *guest) submitted() *corev1.Pod {
	pod := g.predict().Pod
	pod.Annotations = g.launcher.Annotations
	pod.Spec.Volumes = g.launcher.Spec.Volumes
	pod.Spec.RuntimeClassName = nil
	if class := g.snapshot.KubeVirtConfig().DefaultRuntimeClass; class != "" {
		pod.Spec.RuntimeClassName = &class
	}
	if profile := g.seccompProfile(); profile != nil {
		pod.Spec.SecurityContext = cmp.Or(pod.Spec.SecurityContext.DeepCopy(), &corev1.PodSecurityContext{})
		pod.Spec.SecurityContext.SeccompProfile = profile
	}
	g.setOwnLimits(ownResources(pod))
	return pod
}

// seccompProfile returns the one that KubeVirt is now set to give its launchers, or nil.
func (g *guest) seccompProfile() *corev1.SeccompProfile {
	config := g.snapshot.KubeVirtConfig().SeccompConfiguration
	if config == nil || config.VirtualMachineInstanceProfile == nil {
		return nil
	}
	custom := config.VirtualMachineInstanceProfile.CustomProfile
	switch {
	case custom == nil:
		return nil
	case custom.LocalhostProfile != nil:
		return &corev1.SeccompProfile{
			Type:             corev1.SeccompProfileTypeLocalhost,
			LocalhostProfile: custom.LocalhostProfile,
		}
	case custom.RuntimeDefaultProfile:
		return &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
	}
	return nil
}

// setOwnLimits takes the limits from the spec. The running launcher may have got its own from a LimitRange
// that has since changed.
func (g *guest) setOwnLimits(resources *corev1.ResourceRequirements) {
	if cpu := g.spec.Domain.CPU; cpu != nil && cpu.DedicatedCPUPlacement {
		return // KubeVirt makes them equal to the requests.
	}
	wanted := g.spec.Domain.Resources.Limits
	switch limit, found := wanted[corev1.ResourceCPU]; {
	case found:
		resources.Limits[corev1.ResourceCPU] = limit
	case !g.quotaCountsLimits(corev1.ResourceCPU) &&
		g.snapshot.KubeVirtConfig().AutoCPULimitNamespaceLabelSelector == nil:
		delete(resources.Limits, corev1.ResourceCPU)
	}
	switch limit, found := wanted[corev1.ResourceMemory]; {
	case memoryResource(g.spec) != corev1.ResourceMemory:
	case found:
		overhead := max(resources.Requests.Memory().Value()-memoryOf(g.spec), 0)
		resources.Limits[corev1.ResourceMemory] = *resource.NewQuantity(limit.Value()+overhead, resource.BinarySI)
	case !g.quotaCountsLimits(corev1.ResourceMemory):
		delete(resources.Limits, corev1.ResourceMemory)
	}
}

// securityRefusal applies the Pod Security level that the namespace's label enforces. It cannot know of exemptions.
func (g *guest) securityRefusal() *Refusal {
	namespace := g.snapshot.Namespaces.Get("", g.vmi.Namespace)
	if namespace == nil || !g.canSubmit() {
		return nil
	}
	lenient := api.Policy{Enforce: api.LevelVersion{Level: api.LevelPrivileged, Version: api.LatestVersion()}}
	// A bad label counts as the strictest, as on the server.
	inForce, _ := api.PolicyToEvaluate(namespace.Labels, lenient)
	if inForce.Enforce.Level == api.LevelPrivileged {
		return nil
	}
	evaluator, err := policy.NewEvaluator(policy.DefaultChecks(), nil)
	if err != nil {
		return nil
	}
	pod := g.submitted()
	result := policy.AggregateCheckResults(evaluator.EvaluatePod(inForce.Enforce, &pod.ObjectMeta, &pod.Spec))
	if result.Allowed {
		return nil
	}
	return &Refusal{
		Text: fmt.Sprintf("its namespace enforces the Pod Security level %s, which refuses its next pod (%s)",
			inForce.Enforce.Level, result.ForbiddenReason()),
		Remedy: remedy.Say("lower the level in the namespace's label %s", api.EnforceLevelLabel),
	}
}
