package plan

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
)

// taintEviction is when a NoExecute taint will have a launcher deleted. It is zero if none will.
type taintEviction struct {
	at    time.Time
	taint corev1.Taint
}

// markTaintEvictions notes on each VM which of a node's taints will be the first to have its launcher deleted.
func markTaintEvictions(node *corev1.Node, vms []*VM, now time.Time) {
	for _, vm := range vms {
		for _, taint := range node.Spec.Taints {
			when, deletes := taintDeletesAt(vm.Launcher, taint, now)
			isFirst := vm.taintEviction.at.IsZero() || when.Before(vm.taintEviction.at)
			if deletes && isFirst {
				vm.taintEviction = taintEviction{at: when, taint: taint}
			}
		}
	}
}

// describeTaintEvictions says which of some VMs a taint will take down, and when. It returns "" if there is none.
func describeTaintEvictions(vms []*VM, now time.Time) string {
	var victims []string
	var taint corev1.Taint
	for _, vm := range vms {
		eviction := vm.taintEviction
		if eviction.at.IsZero() {
			continue
		}
		when := "once"
		if eviction.at.After(now) {
			when = eviction.at.UTC().Format("15:04:05 MST")
		}
		victims = append(victims, vm.Ref().String()+" at "+when)
		taint = eviction.taint
	}
	if len(victims) == 0 {
		return ""
	}
	return fmt.Sprintf("the taint %s will delete the launcher pods of %s", taint.ToString(), text.ShortList(victims))
}

// taintDeletesAt says whether a taint makes Kubernetes delete a pod, which may be nil, and when.
func taintDeletesAt(pod *corev1.Pod, taint corev1.Taint, now time.Time) (when time.Time, deletes bool) {
	if pod == nil || taint.Effect != corev1.TaintEffectNoExecute {
		return time.Time{}, false
	}
	added := now
	if taint.TimeAdded != nil {
		added = taint.TimeAdded.Time
	}
	for _, toleration := range pod.Spec.Tolerations {
		if !toleration.ToleratesTaint(klog.Logger{}, &taint, true) {
			continue
		}
		if toleration.TolerationSeconds == nil {
			return time.Time{}, false
		}
		return added.Add(time.Duration(*toleration.TolerationSeconds) * time.Second), true
	}
	return added, true
}
