package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Pod is the decision about one pod that is no live launcher.
type Pod struct {
	report.Pod
	Object *corev1.Pod
	Wave   Wave
	// Replaced is set if a successor will come, and has somewhere to run.
	Replaced bool
	// Successor is where that is forecast to be, or why there is no such place.
	Successor fit.Placement

	replacement *corev1.Pod
}

// Ref names the pod.
func (p *Pod) Ref() report.Object {
	return report.Object{Kind: report.KindPod, Namespace: p.Namespace, Name: p.Name}
}

func (p *Pod) decide(action report.PodAction, reason report.Reason, message string) {
	p.Action = action
	p.Why = report.Why{Reason: reason, Message: message}
}

func (d *drain) decidePods(n *Node) {
	var candidates []*corev1.Pod
	for _, object := range d.snapshot.PodsOn(n.Name) {
		if cluster.IsLauncher(object) && !cluster.Finished(object) {
			continue
		}
		pod := &Pod{
			Pod:    report.Pod{Namespace: object.Namespace, Name: object.Name},
			Object: object,
			Wave:   d.waveOf(object),
		}
		n.Pods = append(n.Pods, pod)
		d.preselect(pod)
		if pod.Action == "" {
			candidates = append(candidates, object)
		}
	}
	chosen := d.kubectlChoice(n.Name, candidates)
	for _, pod := range n.Pods {
		if pod.Action == "" {
			d.explain(pod, chosen.Has(types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}))
		}
		if pod.Action != report.PodSkip {
			d.forecast.Remove(pod.Object)
		}
	}
	for _, pod := range n.Pods {
		if pod.Reason == report.ReasonSurged {
			pod.Replaced = true // Its replacement has been asked for already.
		} else if pod.Action != report.PodSkip && wantsSuccessor(pod.Object) {
			d.placeSuccessor(pod)
		}
	}
}

// preselect settles the pods that kubectl's filters would get wrong, or that
// they would judge by the clock rather than by the snapshot's time.
func (d *drain) preselect(pod *Pod) {
	object := pod.Object
	limit := d.options.SkipWaitForDeleteTimeout
	switch {
	case cluster.IsLauncher(object):
		pod.decide(report.PodSkip, report.ReasonFinished, "an ended launcher, which KubeVirt keeps for its logs")
	case cluster.IsRenamedLauncher(object) && !cluster.Finished(object):
		pod.decide(report.PodBlocked, report.ReasonRenamedLauncher,
			"it looks like the launcher of a VM under a renamed KubeVirt, such as Deckhouse's: "+
				"removing it could power the VM off")
		pod.Remedies = remedy.Of(remedy.Say("move the VM with that platform's own tools"))
	case cluster.IsHotplug(object):
		pod.decide(report.PodEvict, report.ReasonHotplug, "it holds a VM's volumes, and goes only after the VM")
	case limit > 0 && cluster.Terminating(object) && d.snapshot.Now.Sub(object.DeletionTimestamp.Time) > limit:
		pod.decide(report.PodSkip, report.ReasonLongTerminating,
			"it has been terminating for longer than --skip-wait-for-delete-timeout")
	case undo.Surged(d.snapshot, object):
		pod.decide(report.PodEvict, report.ReasonSurged,
			"a drain has taken it out of its ReplicaSet, and it goes once its replacement is Ready")
	case d.options.PodSelector != nil && !d.options.PodSelector.Matches(labels.Set(object.Labels)):
		pod.decide(report.PodSkip, report.ReasonNotSelected, "--pod-selector leaves it out")
	case d.hints.Returned.Has(object.UID) && !cluster.ControlledBy(object, cluster.KindDaemonSet):
		pod.decide(report.PodSkip, report.ReasonReturning,
			"it comes back whenever it is evicted, since the cordon does not keep it away")
	case len(d.snapshot.Nodes) == 1 && !cluster.ControlledBy(object, cluster.KindDaemonSet) &&
		d.services.givesAccess(object):
		pod.decide(report.PodSkip, report.ReasonClusterAccess,
			"without it, nobody could reach this single-node cluster")
	}
}

// explain gives kubectl's choice its reason, which its helper does not tell.
func (d *drain) explain(pod *Pod, chosen bool) {
	object := pod.Object
	owner := metav1.GetControllerOfNoCopy(pod.Object)
	_, mirror := object.Annotations[corev1.MirrorPodAnnotationKey]
	daemon := cluster.ControlledBy(object, cluster.KindDaemonSet) && owner.APIVersion == "apps/v1"
	scratch := slices.ContainsFunc(object.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil })
	action := report.PodBlocked
	allowed := d.options.consentIn(pod.Namespace)
	if chosen {
		action = report.PodEvict
	}
	var flags []string
	var effect string
	switch {
	case mirror:
		pod.decide(report.PodSkip, report.ReasonMirror, "a static pod, which only the kubelet can stop")
	case cluster.Finished(object):
		pod.decide(action, report.ReasonFinished, "it has ended")
	case daemon && daemonSetExists(d.snapshot, pod.Namespace, owner.Name):
		if !d.options.RefuseDaemonSets {
			action = report.PodSkip
		}
		pod.decide(action, report.ReasonDaemonSet, "it belongs to a DaemonSet, which would put it back")
		flags = []string{"--ignore-daemonsets=true"}
		effect = "to leave it running"
	case daemon && (chosen || !allowed.unmanaged):
		pod.decide(action, report.ReasonOrphaned, "its DaemonSet is gone, so nothing will replace it")
		flags = []string{"--force"}
		effect = "to evict it all the same"
	case owner == nil && (chosen || !allowed.unmanaged):
		pod.decide(action, report.ReasonUnmanaged, "it has no controller, so nothing will replace it")
		flags = []string{"--force"}
		effect = "to evict it all the same"
	case scratch:
		pod.decide(action, report.ReasonLocalStorage, "what it has in an emptyDir is lost")
		flags = []string{"--delete-emptydir-data"}
		effect = "to accept that"
	default:
		pod.decide(action, report.ReasonManaged, "")
	}
	if pod.Action == report.PodBlocked {
		if slices.Contains(flags, "--force") && scratch && !allowed.emptyDir {
			pod.Message = pod.Message + ", and what it has in an emptyDir is lost"
			flags = append(flags, "--delete-emptydir-data")
		}
		offer(&pod.Why, effect, flags...)
		if pod.Reason != report.ReasonDaemonSet {
			offer(&pod.Why, "to allow it in this namespace alone", "--expendable-namespaces="+pod.Namespace)
		}
	}
}

// wantsSuccessor reports whether a controller will answer an eviction with a new pod.
func wantsSuccessor(pod *corev1.Pod) bool {
	return cluster.ControllerUID(pod) != "" && !cluster.Finished(pod) && !cluster.Terminating(pod) &&
		!cluster.IsHotplug(pod) && !cluster.ControlledBy(pod, cluster.KindDaemonSet)
}

func (d *drain) placeSuccessor(pod *Pod) {
	successor := fit.Replacement(d.snapshot, pod.Object)
	pod.Successor = d.forecast.Try(fit.Request{Prediction: successor, Prefer: d.hints.Prefer})
	pod.Replaced = possible(pod.Successor)
	pod.replacement = successor.Pod
	pod.Stranded = !pod.Replaced
	if pod.Successor.Node != "" {
		d.forecast.Assume(successor.Pod, pod.Successor.Node)
	}
	if preemption := pod.Successor.Preemption; preemption != nil && pod.Action == report.PodEvict {
		pod.Action = report.PodBlocked
		pod.Why = d.preempts("its replacement", preemption)
		pod.Stranded = false
	}
}
