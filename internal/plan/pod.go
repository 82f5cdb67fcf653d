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

// leaves reports whether the pod has to leave its node, whether or not it is blocked.
func (p *Pod) leaves() bool { return p.Action != report.PodSkip }

func (p *Pod) decide(action report.PodAction, reason report.Reason, message string) {
	p.Action = action
	p.Why = report.Why{Reason: reason, Message: message}
}

// podDecider gives pods their actions, and places their replacements in a forecast.
type podDecider struct {
	*Planner
	forecast *fit.Forecast
}

// decideAll fills in a node's Pods: all but its live launchers.
func (d podDecider) decideAll(n *Node) {
	var undecided []*corev1.Pod
	for _, object := range d.snapshot.PodsOn(n.Name) {
		if isLiveLauncher(object) {
			continue
		}
		pod := &Pod{
			Pod:    report.Pod{Namespace: object.Namespace, Name: object.Name},
			Object: object,
			Wave:   waveOf(d.snapshot, d.services, object),
		}
		n.Pods = append(n.Pods, pod)
		d.decideSpecialCase(pod)
		if pod.Action == "" {
			undecided = append(undecided, object)
		}
	}
	evictable := kubectlWouldEvict(d.snapshot, d.options, n.Name, undecided)
	for _, pod := range n.Pods {
		if pod.Action == "" {
			d.decideAsKubectl(pod, evictable.Has(types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}))
		}
		if pod.leaves() {
			d.forecast.Remove(pod.Object)
		}
	}
	for _, pod := range n.Pods {
		if pod.Reason == report.ReasonSurged {
			pod.Replaced = true // Its replacement has been asked for already.
		} else if pod.leaves() && getsReplaced(pod.Object) {
			d.placeReplacement(pod)
		}
	}
}

// decideSpecialCase settles a pod that kubectl's filters would get wrong, or that they would judge by the clock rather
// than by the snapshot's time. Any other is left undecided.
func (d podDecider) decideSpecialCase(pod *Pod) {
	object := pod.Object
	isDaemon := cluster.ControlledBy(object, cluster.KindDaemonSet)
	onOnlyNode := len(d.snapshot.Nodes) == 1 && !isDaemon
	switch {
	case cluster.IsLauncher(object):
		pod.decide(report.PodSkip, report.ReasonFinished, "an ended launcher, which KubeVirt keeps for its logs")
	case cluster.IsRenamedLauncher(object) && !cluster.Finished(object):
		pod.decide(report.PodBlocked, report.ReasonRenamedLauncher,
			"it looks like the launcher of a VM under a renamed KubeVirt, such as Deckhouse's: "+
				"removing it could power the VM off")
		pod.Remedies = remedy.List(remedy.Advise("move the VM with that platform's own tools"))
	case cluster.IsHotplug(object):
		pod.decide(report.PodEvict, report.ReasonHotplug, "it holds a VM's volumes, and goes only after the VM")
	case d.hasTerminatedTooLong(object):
		pod.decide(report.PodSkip, report.ReasonLongTerminating,
			"it has been terminating for longer than --skip-wait-for-delete-timeout")
	case undo.Surged(d.snapshot, object):
		pod.decide(report.PodEvict, report.ReasonSurged,
			"a drain has taken it out of its ReplicaSet, and it goes once its replacement is Ready")
	case d.options.PodSelector != nil && !d.options.PodSelector.Matches(labels.Set(object.Labels)):
		pod.decide(report.PodSkip, report.ReasonNotSelected, "--pod-selector leaves it out")
	case d.hints.RecreatedPods.Has(object.UID) && !isDaemon:
		pod.decide(report.PodSkip, report.ReasonReturning,
			"it comes back whenever it is evicted, since the cordon does not keep it away")
	case onOnlyNode && d.services.givesAccess(object):
		pod.decide(report.PodSkip, report.ReasonClusterAccess,
			"without it, nobody could reach this single-node cluster")
	}
}

// hasTerminatedTooLong reports whether --skip-wait-for-delete-timeout has run out for a pod.
func (d podDecider) hasTerminatedTooLong(pod *corev1.Pod) bool {
	limit := d.options.SkipWaitForDeleteTimeout
	if limit <= 0 || !cluster.Terminating(pod) {
		return false
	}
	return d.snapshot.Now.Sub(pod.DeletionTimestamp.Time) > limit
}

// decideAsKubectl evicts a pod if kubectl would, and otherwise skips or blocks it. It works out the reason, which
// kubectl's helper does not tell.
func (d podDecider) decideAsKubectl(pod *Pod, evictable bool) {
	object := pod.Object
	owner := metav1.GetControllerOfNoCopy(object)
	_, isMirror := object.Annotations[corev1.MirrorPodAnnotationKey]
	isDaemon := cluster.ControlledBy(object, cluster.KindDaemonSet) && owner.APIVersion == "apps/v1"
	allowed := d.options.podConsentIn(pod.Namespace)
	// If --force is given and the pod is refused all the same, the lack of a controller is not the reason.
	forceIsNotEnough := allowed.unmanaged && !evictable
	action := report.PodBlocked
	if evictable {
		action = report.PodEvict
	}
	switch {
	case isMirror:
		pod.decide(report.PodSkip, report.ReasonMirror, "a static pod, which only the kubelet can stop")
	case cluster.Finished(object):
		pod.decide(action, report.ReasonFinished, "it has ended")
	case isDaemon && daemonSetExists(d.snapshot, pod.Namespace, owner.Name):
		if !d.options.RefuseDaemonSets {
			action = report.PodSkip
		}
		pod.decide(action, report.ReasonDaemonSet, "it belongs to a DaemonSet, which would put it back")
	case isDaemon && !forceIsNotEnough:
		pod.decide(action, report.ReasonOrphaned, "its DaemonSet is gone, so nothing will replace it")
	case owner == nil && !forceIsNotEnough:
		pod.decide(action, report.ReasonUnmanaged, "it has no controller, so nothing will replace it")
	case hasEmptyDir(object):
		pod.decide(action, report.ReasonLocalStorage, "evicting it deletes its emptyDir data")
	default:
		pod.decide(action, report.ReasonManaged, "")
	}
	if pod.Action == report.PodBlocked {
		offerPodFlags(pod, allowed)
	}
}

// offerPodFlags adds to a pod that kubectl would refuse the flags that unblock it.
func offerPodFlags(pod *Pod, allowed podConsent) {
	switch pod.Reason {
	case report.ReasonDaemonSet:
		addFlagRemedy(&pod.Why, "to leave it running", "--ignore-daemonsets=true")
		return
	case report.ReasonOrphaned, report.ReasonUnmanaged:
		flags := []string{"--force"}
		if hasEmptyDir(pod.Object) && !allowed.emptyDir {
			pod.Message += ", and evicting it deletes its emptyDir data"
			flags = append(flags, "--delete-emptydir-data")
		}
		addFlagRemedy(&pod.Why, "to evict it all the same", flags...)
	case report.ReasonLocalStorage:
		addFlagRemedy(&pod.Why, "to accept that", "--delete-emptydir-data")
	}
	addFlagRemedy(&pod.Why, "to allow it in this namespace alone", "--expendable-namespaces="+pod.Namespace)
}

func hasEmptyDir(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil })
}

// getsReplaced reports whether a controller will answer a pod's eviction with a new pod for another node.
func getsReplaced(pod *corev1.Pod) bool {
	if cluster.Finished(pod) || cluster.Terminating(pod) {
		return false
	}
	tiedToNode := cluster.IsHotplug(pod) || cluster.ControlledBy(pod, cluster.KindDaemonSet)
	return cluster.ControllerUID(pod) != "" && !tiedToNode
}

// placeReplacement finds a node for a pod's replacement, and takes its room there. The pod is Stranded if there is
// none, and blocked if the replacement would preempt a VM.
func (d podDecider) placeReplacement(pod *Pod) {
	replacement := fit.PredictReplacement(d.snapshot, pod.Object)
	pod.replacement = replacement.Pod
	pod.Successor = d.forecast.Try(fit.Request{Prediction: replacement, Prefer: d.hints.Prefer})
	pod.Replaced = mayFit(pod.Successor)
	pod.Stranded = !pod.Replaced
	if pod.Successor.Node != "" {
		d.forecast.Assume(replacement.Pod, pod.Successor.Node)
	}
	if pod.Successor.Preemption != nil && pod.Action == report.PodEvict {
		pod.Action = report.PodBlocked
		pod.Why = preemptionBlocker(d.snapshot, "its replacement", pod.Successor.Preemption)
		pod.Stranded = false
	}
}
