package launcher

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
)

// Refusal is why a launcher would never come to exist.
type Refusal struct {
	// Text is a whole clause.
	Text   string
	Remedy remedy.Remedy
	// Temporary is set if the cause is an outage, and so is likely to end by itself.
	Temporary bool
}

// BootRefusal says why KubeVirt or the API server would refuse the pod of a VM's next boot, or returns nil. vm
// may be nil. It goes by the server's answer to a dry run if there is one, and otherwise by what can be read.
func BootRefusal(s *cluster.Snapshot, vm *cluster.VM, vmi *cluster.VMI) *Refusal {
	r := bootRenderer(s, vm, vmi)
	if refusal := r.deviceRefusal(); refusal != nil {
		return refusal
	}
	answer, hadDryRun := s.Inventory.Refusals[cluster.BootAfter(vm, vmi)]
	if !hadDryRun {
		if refusal := r.limitRangeRefusal(); refusal != nil {
			return refusal
		}
		return r.podSecurityRefusal()
	}
	switch {
	case strings.Contains(answer, "failed calling webhook"):
		return &Refusal{
			Text:      "no pod can be created for it just now: " + answer,
			Remedy:    remedy.Advise("get that webhook to answer"),
			Temporary: true,
		}
	case answer != "":
		return &Refusal{
			Text:   "the API server refuses its next pod: " + answer,
			Remedy: remedy.Advise("change the VM, or the rule that refuses it"),
		}
	}
	return nil
}

// TargetRefusal says why the target pod of a VMI's migration would be refused, or returns nil. A failed
// migration harms nothing, so only what is certain counts. Pod Security is not, since it has exemptions.
func TargetRefusal(s *cluster.Snapshot, vmi *cluster.VMI) *Refusal {
	r := migrationRenderer(s, vmi)
	if refusal := r.deviceRefusal(); refusal != nil {
		return refusal
	}
	return r.limitRangeRefusal()
}

// NextPod returns the pod of a VM's next boot, to be created in a dry run. It reports false if the VM
// has no launcher to make it from. vm may be nil.
func NextPod(s *cluster.Snapshot, vm *cluster.VM, vmi *cluster.VMI) (cluster.NextPod, bool) {
	r := bootRenderer(s, vm, vmi)
	if !r.hasContainers() {
		return cluster.NextPod{}, false
	}
	return cluster.NextPod{Boot: cluster.BootAfter(vm, vmi), Launcher: r.launcher, Pod: r.podBeforeAdmission()}, true
}

// deviceRefusal explains a GPU or host device that KubeVirt does not permit, or returns nil.
func (r *renderer) deviceRefusal() *Refusal {
	name := r.unpermittedDevice()
	if name == "" {
		return nil
	}
	return &Refusal{
		Text:   fmt.Sprintf("its device %s is not in KubeVirt's permittedHostDevices", name),
		Remedy: remedy.Advise("permit the device in the KubeVirt object, or take it out of the VM"),
	}
}

// hasContainers reports whether there is a launcher whose containers a complete pod can be made from.
func (r *renderer) hasContainers() bool { return len(r.launcher.Spec.Containers) > 0 }

// podBeforeAdmission returns the pod as virt-controller would send it, before admission.
func (r *renderer) podBeforeAdmission() *corev1.Pod {
	pod := r.predict().Pod
	pod.Annotations = r.launcher.Annotations
	pod.Spec.Volumes = r.launcher.Spec.Volumes
	pod.Spec.RuntimeClassName = nil
	if class := r.snapshot.KubeVirtConfig().DefaultRuntimeClass; class != "" {
		pod.Spec.RuntimeClassName = &class
	}
	if profile := r.seccompProfile(); profile != nil {
		security := ptr.Deref(pod.Spec.SecurityContext.DeepCopy(), corev1.PodSecurityContext{})
		security.SeccompProfile = profile
		pod.Spec.SecurityContext = &security
	}
	r.setLimitsFromSpec(editableResources(pod))
	return pod
}

// seccompProfile returns the profile that KubeVirt is now set to give its launchers, or nil.
func (r *renderer) seccompProfile() *corev1.SeccompProfile {
	config := r.snapshot.KubeVirtConfig().SeccompConfiguration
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

// setLimitsFromSpec leaves only the CPU and memory limits that KubeVirt would set itself. The running
// launcher may have got its own from a LimitRange that has since changed.
func (r *renderer) setLimitsFromSpec(resources *corev1.ResourceRequirements) {
	if hasDedicatedCPUs(r.spec) {
		return // KubeVirt makes them equal to the requests.
	}
	r.setCPULimit(resources)
	if memoryResource(r.spec) == corev1.ResourceMemory {
		r.setMemoryLimit(resources)
	}
}

// setCPULimit takes the CPU limit from the spec. If that has none, only an automatic limit is kept.
func (r *renderer) setCPULimit(resources *corev1.ResourceRequirements) {
	if limit, found := r.spec.Domain.Resources.Limits[corev1.ResourceCPU]; found {
		resources.Limits[corev1.ResourceCPU] = limit
		return
	}
	mayBeAutomatic := r.quotaCountsLimits(corev1.ResourceCPU) ||
		r.snapshot.KubeVirtConfig().AutoCPULimitNamespaceLabelSelector != nil
	if !mayBeAutomatic {
		delete(resources.Limits, corev1.ResourceCPU)
	}
}

// setMemoryLimit takes the memory limit from the spec, and adds the overhead. If the spec has none,
// only an automatic limit is kept.
func (r *renderer) setMemoryLimit(resources *corev1.ResourceRequirements) {
	if limit, found := r.spec.Domain.Resources.Limits[corev1.ResourceMemory]; found {
		overhead := max(resources.Requests.Memory().Value()-memoryOf(r.spec), 0)
		resources.Limits[corev1.ResourceMemory] = *resource.NewQuantity(limit.Value()+overhead, resource.BinarySI)
		return
	}
	if !r.quotaCountsLimits(corev1.ResourceMemory) {
		delete(resources.Limits, corev1.ResourceMemory)
	}
}

// podSecurityRefusal says why the Pod Security level that the namespace's label enforces refuses the
// next pod, or returns nil. It cannot know of exemptions.
func (r *renderer) podSecurityRefusal() *Refusal {
	namespace := r.snapshot.Namespaces.Get("", r.vmi.Namespace)
	if namespace == nil || !r.hasContainers() {
		return nil
	}
	byDefault := api.Policy{Enforce: api.LevelVersion{Level: api.LevelPrivileged, Version: api.LatestVersion()}}
	// A bad label counts as the strictest, as on the server.
	effective, _ := api.PolicyToEvaluate(namespace.Labels, byDefault)
	if effective.Enforce.Level == api.LevelPrivileged {
		return nil
	}
	evaluator, err := policy.NewEvaluator(policy.DefaultChecks(), nil)
	if err != nil {
		return nil
	}
	pod := r.podBeforeAdmission()
	result := policy.AggregateCheckResults(evaluator.EvaluatePod(effective.Enforce, &pod.ObjectMeta, &pod.Spec))
	if result.Allowed {
		return nil
	}
	return &Refusal{
		Text: fmt.Sprintf("its namespace enforces the Pod Security level %s, which refuses its next pod (%s)",
			effective.Enforce.Level, result.ForbiddenReason()),
		Remedy: remedy.Advise("lower the level in the namespace's label %s", api.EnforceLevelLabel),
	}
}
