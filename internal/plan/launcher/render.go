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
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
)

// guest is what KubeVirt renders a launcher from. It renders each afresh, so the
// running launcher is evidence only of what the spec cannot show: the overhead,
// and what admission adds.
type guest struct {
	snapshot    *cluster.Snapshot
	vmi         *cluster.VMI
	launcher    *corev1.Pod // empty if there is none
	hasLauncher bool

	// The rest describes the VMI that the new pod is for.
	spec     *virtv1.VirtualMachineInstanceSpec
	labels   map[string]string
	uid      types.UID
	machine  string // the concrete machine type, once it runs
	tsc      int64
	migrates bool
}

func newGuest(s *cluster.Snapshot, vmi *cluster.VMI, uid types.UID) guest {
	g := guest{snapshot: s, vmi: vmi, launcher: s.Launcher(vmi), spec: &vmi.Spec, labels: vmi.Labels, uid: uid}
	g.hasLauncher = g.launcher != nil
	if !g.hasLauncher {
		g.launcher = &corev1.Pod{}
	}
	return g
}

func (g *guest) predict() fit.Prediction {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: g.vmi.Namespace,
			Name:      "virt-launcher-" + g.vmi.Name,
			Labels:    g.podLabels(),
		},
	}
	pod.Spec = g.launcher.Spec
	pod.Spec.NodeName = ""
	pod.Spec.NodeSelector = g.nodeSelector()
	pod.Spec.Affinity = g.affinity()
	pod.Spec.Tolerations = g.tolerations()
	pod.Spec.TopologySpreadConstraints = g.spec.TopologySpreadConstraints
	if !g.hasLauncher || g.spec.SchedulerName != g.vmi.Spec.SchedulerName {
		pod.Spec.SchedulerName = g.spec.SchedulerName
	}
	if !g.hasLauncher || g.spec.PriorityClassName != g.vmi.Spec.PriorityClassName {
		g.setPriority(pod)
	}
	keepReservationsApart(pod)
	predicted := fit.Prediction{Pod: pod, From: g.origin(), Live: g.migrates}
	predicted.Hotplugged = g.setVolumes(pod)
	predicted.Estimate, predicted.AtLeast = g.setSize(pod)
	g.setDevices(pod)
	g.addAutomaticLimits(pod)
	return predicted
}

func (g *guest) origin() string { return cmp.Or(g.vmi.Status.NodeName, g.launcher.Spec.NodeName) }

func (g *guest) podLabels() map[string]string {
	labels := map[string]string{}
	for key, value := range g.launcher.Labels {
		if _, inherited := g.vmi.Labels[key]; !inherited && key != virtv1.MigrationJobLabel {
			labels[key] = value
		}
	}
	maps.Copy(labels, g.labels)
	labels[virtv1.AppLabel] = "virt-launcher"
	labels[virtv1.CreatedByLabel] = string(g.uid)
	return labels
}

func (g *guest) affinity() *corev1.Affinity {
	affinity := cmp.Or(g.spec.Affinity.DeepCopy(), &corev1.Affinity{})
	var forbidden []string
	cpu := cmp.Or(g.spec.Domain.CPU, &virtv1.CPU{})
	if cpu.Model == "" || cpu.Model == virtv1.CPUModeHostModel {
		forbidden = append(forbidden, virtv1.NodeHostModelIsObsoleteLabel)
	}
	for _, feature := range cpu.Features {
		if feature.Policy == "forbid" {
			forbidden = append(forbidden, virtv1.CPUFeatureLabel+feature.Name)
		}
	}
	if len(forbidden) == 0 {
		return affinity
	}

	affinity.NodeAffinity = cmp.Or(affinity.NodeAffinity, &corev1.NodeAffinity{})
	if affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{}},
		}
	}
	terms := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	for i := range terms {
		for _, key := range forbidden {
			terms[i].MatchExpressions = append(terms[i].MatchExpressions, corev1.NodeSelectorRequirement{
				Key:      key,
				Operator: corev1.NodeSelectorOpDoesNotExist,
			})
		}
	}
	return affinity
}

// keepReservationsApart separates guests that hold SCSI reservations on one disk.
func keepReservationsApart(pod *corev1.Pod) {
	var keys []string
	for key := range pod.Labels {
		if strings.HasPrefix(key, virtv1.PersistentReservationLabelPrefix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	for _, key := range keys {
		keepApart(pod, metav1.LabelSelector{
			MatchExpressions: []metav1.LabelSelectorRequirement{{Key: key, Operator: metav1.LabelSelectorOpExists}},
		})
	}
}

// keepApart keeps a predicted launcher off the nodes of the selected pods.
func keepApart(pod *corev1.Pod, others metav1.LabelSelector) {
	affinity := pod.Spec.Affinity
	affinity.PodAntiAffinity = cmp.Or(affinity.PodAntiAffinity, &corev1.PodAntiAffinity{})
	terms := &affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	*terms = append(*terms, corev1.PodAffinityTerm{LabelSelector: &others, TopologyKey: corev1.LabelHostname})
}

// tolerations adds to the spec's those that admission gave the launcher.
func (g *guest) tolerations() []corev1.Toleration {
	tolerations := slices.Clone(g.spec.Tolerations)
	for _, t := range g.launcher.Spec.Tolerations {
		if !slices.ContainsFunc(g.vmi.Spec.Tolerations, func(own corev1.Toleration) bool {
			return equality.Semantic.DeepEqual(own, t)
		}) {
			tolerations = append(tolerations, t)
		}
	}
	return tolerations
}

// setPriority learns a class's value from any pod that has it.
func (g *guest) setPriority(pod *corev1.Pod) {
	class := g.spec.PriorityClassName
	pod.Spec.PriorityClassName = class
	pod.Spec.Priority = nil
	pod.Spec.PreemptionPolicy = nil
	if class == "" {
		return
	}
	if i := slices.IndexFunc(g.snapshot.Pods, func(p *corev1.Pod) bool {
		return p.Spec.PriorityClassName == class
	}); i >= 0 {
		pod.Spec.Priority = g.snapshot.Pods[i].Spec.Priority
		pod.Spec.PreemptionPolicy = g.snapshot.Pods[i].Spec.PreemptionPolicy
	}
}

// setVolumes keeps only the claims, since no other volume bears on placement.
// It returns those that the launcher does not mount itself.
func (g *guest) setVolumes(pod *corev1.Pod) (hotplugged []string) {
	var mounted []string
	for i := range g.spec.Volumes {
		switch claim, hotplug := cluster.ClaimOf(&g.spec.Volumes[i]); {
		case hotplug:
			hotplugged = append(hotplugged, claim)
		case claim != "":
			mounted = append(mounted, claim)
		}
	}
	for i := range pod.Spec.Volumes {
		if source := pod.Spec.Volumes[i].PersistentVolumeClaim; source != nil && g.keepsState(source.ClaimName) {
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

// keepsState reports whether a launcher's claim holds TPM or EFI state that the new
// pod mounts too. A migration copies that state to a new claim unless it is shared.
func (g *guest) keepsState(name string) bool {
	if !strings.HasPrefix(name, stateClaimPrefix) {
		return false
	}
	claim := g.snapshot.Claims.Get(g.vmi.Namespace, name)
	return !g.migrates || claim != nil && slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany)
}
