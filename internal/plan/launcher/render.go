package launcher

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
)

// renderer predicts a launcher as virt-controller would render it. KubeVirt renders each afresh from
// the VMI's spec, so the running launcher is used only for what the spec cannot show: the overhead,
// and what admission adds.
type renderer struct {
	snapshot    *cluster.Snapshot
	vmi         *cluster.VMI
	launcher    *corev1.Pod // the running one; empty if there is none
	hasLauncher bool

	// The rest describes the VMI that the new pod is for.
	spec         *virtv1.VirtualMachineInstanceSpec
	labels       map[string]string
	uid          types.UID
	machineType  string // the concrete machine type, once it runs
	tscFrequency int64
	migrates     bool
}

// newRenderer returns a renderer that starts from a VMI's own spec and labels. uid is that of the new pod's VMI.
func newRenderer(s *cluster.Snapshot, vmi *cluster.VMI, uid types.UID) renderer {
	r := renderer{snapshot: s, vmi: vmi, launcher: s.Launcher(vmi), spec: &vmi.Spec, labels: vmi.Labels, uid: uid}
	r.hasLauncher = r.launcher != nil
	if !r.hasLauncher {
		r.launcher = &corev1.Pod{}
	}
	return r
}

// predict starts from the running launcher's spec, and replaces all that bears on where the new pod can go.
func (r *renderer) predict() fit.Prediction {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: r.vmi.Namespace,
			Name:      "virt-launcher-" + r.vmi.Name,
			Labels:    r.podLabels(),
		},
	}
	pod.Spec = r.launcher.Spec
	pod.Spec.NodeName = ""
	pod.Spec.NodeSelector = r.nodeSelector()
	pod.Spec.Affinity = r.affinity()
	pod.Spec.Tolerations = r.tolerations()
	pod.Spec.TopologySpreadConstraints = r.spec.TopologySpreadConstraints
	if !r.hasLauncher || r.spec.SchedulerName != r.vmi.Spec.SchedulerName {
		pod.Spec.SchedulerName = r.spec.SchedulerName
	}
	if !r.hasLauncher || r.spec.PriorityClassName != r.vmi.Spec.PriorityClassName {
		r.setPriority(pod)
	}
	addReservationAntiAffinity(pod)
	predicted := fit.Prediction{Pod: pod, From: r.currentNode(), IsMigrationTarget: r.migrates}
	predicted.Hotplugged = r.setVolumes(pod)
	predicted.Estimate, predicted.EstimateIsLowerBound = r.setSize(pod)
	r.setDevices(pod)
	r.addAutomaticLimits(pod)
	return predicted
}

// currentNode returns the node of the VMI or, if it has none yet, of its launcher.
func (r *renderer) currentNode() string {
	return cmp.Or(r.vmi.Status.NodeName, r.launcher.Spec.NodeName)
}

// podLabels returns the new VMI's labels, with those that KubeVirt or admission gave the running launcher.
func (r *renderer) podLabels() map[string]string {
	labels := map[string]string{}
	for key, value := range r.launcher.Labels {
		if _, inherited := r.vmi.Labels[key]; !inherited && key != virtv1.MigrationJobLabel {
			labels[key] = value
		}
	}
	maps.Copy(labels, r.labels)
	labels[virtv1.AppLabel] = "virt-launcher"
	labels[virtv1.CreatedByLabel] = string(r.uid)
	return labels
}

// affinity returns a copy of the spec's affinity, with the node labels that KubeVirt forbids added to every term.
func (r *renderer) affinity() *corev1.Affinity {
	affinity := r.spec.Affinity.DeepCopy()
	if affinity == nil {
		affinity = &corev1.Affinity{}
	}
	for _, key := range r.forbiddenNodeLabels() {
		forbidNodeLabel(affinity, key)
	}
	return affinity
}

// forbiddenNodeLabels returns the keys that the guest's node must not have: that of an obsolete CPU if it uses
// the host's model, and those of the CPU features that it forbids.
func (r *renderer) forbiddenNodeLabels() []string {
	var keys []string
	cpu := ptr.Deref(r.spec.Domain.CPU, virtv1.CPU{})
	if cpu.Model == "" || cpu.Model == virtv1.CPUModeHostModel {
		keys = append(keys, virtv1.NodeHostModelIsObsoleteLabel)
	}
	for _, feature := range cpu.Features {
		if feature.Policy == "forbid" {
			keys = append(keys, virtv1.CPUFeatureLabel+feature.Name)
		}
	}
	return keys
}

// forbidNodeLabel adds to every term of the required node affinity that a label must not exist. It makes a
// term if there is no such affinity.
func forbidNodeLabel(affinity *corev1.Affinity, key string) {
	if affinity.NodeAffinity == nil {
		affinity.NodeAffinity = &corev1.NodeAffinity{}
	}
	required := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	if required == nil {
		required = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{}}}
		affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = required
	}
	absent := corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpDoesNotExist}
	for i := range required.NodeSelectorTerms {
		term := &required.NodeSelectorTerms[i]
		term.MatchExpressions = append(term.MatchExpressions, absent)
	}
}

// addReservationAntiAffinity keeps a launcher off the nodes of guests that hold SCSI reservations on one of its disks.
func addReservationAntiAffinity(pod *corev1.Pod) {
	var keys []string
	for key := range pod.Labels {
		if strings.HasPrefix(key, virtv1.PersistentReservationLabelPrefix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	for _, key := range keys {
		addAntiAffinity(pod, metav1.LabelSelector{
			MatchExpressions: []metav1.LabelSelectorRequirement{{Key: key, Operator: metav1.LabelSelectorOpExists}},
		})
	}
}

// addAntiAffinity keeps a predicted launcher off the nodes of the selected pods.
func addAntiAffinity(pod *corev1.Pod, others metav1.LabelSelector) {
	affinity := pod.Spec.Affinity
	if affinity.PodAntiAffinity == nil {
		affinity.PodAntiAffinity = &corev1.PodAntiAffinity{}
	}
	terms := &affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	*terms = append(*terms, corev1.PodAffinityTerm{LabelSelector: &others, TopologyKey: corev1.LabelHostname})
}

// tolerations returns the spec's tolerations, and those that admission gave the running launcher.
func (r *renderer) tolerations() []corev1.Toleration {
	tolerations := slices.Clone(r.spec.Tolerations)
	for _, t := range r.launcher.Spec.Tolerations {
		isSame := func(other corev1.Toleration) bool { return equality.Semantic.DeepEqual(other, t) }
		cameFromVMI := slices.ContainsFunc(r.vmi.Spec.Tolerations, isSame)
		if !cameFromVMI {
			tolerations = append(tolerations, t)
		}
	}
	return tolerations
}

// setPriority gives a pod the spec's priority class. It learns the class's value from any pod that has it.
func (r *renderer) setPriority(pod *corev1.Pod) {
	class := r.spec.PriorityClassName
	pod.Spec.PriorityClassName = class
	pod.Spec.Priority = nil
	pod.Spec.PreemptionPolicy = nil
	if class == "" {
		return
	}
	for _, other := range r.snapshot.Pods {
		if other.Spec.PriorityClassName == class {
			pod.Spec.Priority = other.Spec.Priority
			pod.Spec.PreemptionPolicy = other.Spec.PreemptionPolicy
			return
		}
	}
}

// setVolumes replaces a pod's volumes with the claims that the new launcher mounts, since no other volume
// bears on placement. It returns the hot-plugged claims, which another pod mounts.
func (r *renderer) setVolumes(pod *corev1.Pod) (hotplugged []string) {
	var mounted []string
	for i := range r.spec.Volumes {
		claim, isHotplugged := cluster.ClaimOf(&r.spec.Volumes[i])
		if isHotplugged {
			hotplugged = append(hotplugged, claim)
		} else if claim != "" {
			mounted = append(mounted, claim)
		}
	}
	for i := range pod.Spec.Volumes {
		source := pod.Spec.Volumes[i].PersistentVolumeClaim
		if source != nil && r.reusesStateClaim(source.ClaimName) {
			mounted = append(mounted, source.ClaimName)
		}
	}

	pod.Spec.Volumes = nil
	for _, claim := range mounted {
		source := corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
		}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: source})
	}
	return hotplugged
}

// reusesStateClaim reports whether a launcher's claim holds TPM or EFI state that the new
// pod mounts too. A migration copies that state to a new claim unless it is ReadWriteMany.
func (r *renderer) reusesStateClaim(name string) bool {
	if !strings.HasPrefix(name, stateClaimPrefix) {
		return false
	}
	if !r.migrates {
		return true
	}
	claim := r.snapshot.Claims.Get(r.vmi.Namespace, name)
	return claim != nil && slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany)
}
