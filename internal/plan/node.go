package plan

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// heartbeatLimit is the silence after which KubeVirt itself gives a node up.
const heartbeatLimit = 5 * time.Minute

// inspectNode looks at the node itself, whose VMs have been found but not decided.
func (d *drain) inspectNode(n *Node) {
	var unreadable *undo.UnreadableError
	n.record, unreadable = undo.ReadNode(n.object)
	if unreadable != nil {
		n.Block(unreadable.Why("node", n.object))
	}
	present := cluster.Filter(n.VMs, func(vm *VM) bool { return vm.VMI != nil || vm.Launcher != nil })
	threat := noteTaintEvictions(n, present, d.snapshot.Now)
	alive := cluster.NodeReady(n.object)
	switch {
	case len(present) > 0 && !alive:
		d.blockDead(n, present, report.ReasonNodeUnreachable, "the node is unreachable or not Ready", threat,
			remedy.Say("bring the node back or, once it is certainly powered off, "+
				"fence it with the out-of-service taint and start its VMs elsewhere").
				Run(remedy.ProgramVMDrain, "recover", n.Name),
			remedy.Say("fencing a node that still runs lets two guests write to one disk"))
	case len(present) > 0 && d.handlerDead(n.object):
		d.blockDead(n, present, report.ReasonHandlerDown, "the node's virt-handler is dead", threat,
			remedy.Say("revive it").Kubectl("get", "pods", "-A", "-l", "kubevirt.io=virt-handler", "--field-selector",
				"spec.nodeName="+n.Name),
			remedy.Say("fence the node only once it is powered off, or two guests may write to one disk"))
	case !alive:
		n.Warn("the node is not Ready, so its pods may never finish terminating; " +
			"--skip-wait-for-delete-timeout bounds the wait")
	case threat != "":
		n.Warn("%s, past every budget and with no migration; those VMs go first", threat)
	}
	if slices.ContainsFunc(present, func(vm *VM) bool { return vm.Action == "" }) {
		d.checkKubeVirt(n)
	}
	d.checkQuorum(n)
	warnOfMachineConfig(n)
}

func (d *drain) checkKubeVirt(n *Node) {
	component := d.snapshot.KubeVirtDown()
	switch {
	case component == "":
	case d.snapshot.KubeVirtStuck(component):
		n.Block(report.Why{
			Reason: report.ReasonKubeVirtDown,
			Message: fmt.Sprintf(
				"every %s pod is failing or unschedulable, so no VM can migrate or be shut down in good order",
				component),
			Remedies: remedy.Of(remedy.Kubectl("describe", "pods", "-n", d.snapshot.KubeVirts[0].Namespace, "-l",
				"kubevirt.io="+component)),
		})
	default:
		n.Warn("no %s pod is Ready, and no VM can move until one is", component)
	}
}

// handlerDead measures a heartbeat against the other nodes' where it can. That
// holds up against a wrong local clock, and against a dump that took long to make.
func (d *drain) handlerDead(node *corev1.Node) bool {
	var newest time.Time
	for _, other := range d.snapshot.Nodes {
		if beat := cluster.Heartbeat(other); other != node && beat.After(newest) {
			newest = beat
		}
	}
	if newest.IsZero() || newest.After(d.snapshot.Now) {
		newest = d.snapshot.Now
	}
	beat := cluster.Heartbeat(node)
	return node.Labels[virtv1.NodeSchedulable] == "false" || !beat.IsZero() && newest.Sub(beat) > heartbeatLimit
}

// noteTaintEvictions notes when a NoExecute taint will delete each launcher, and says so.
func noteTaintEvictions(n *Node, vms []*VM, now time.Time) string {
	var threatened []string
	var culprit corev1.Taint
	for _, vm := range vms {
		for _, taint := range n.object.Spec.Taints {
			if when, ever := deletionTime(vm.Launcher, taint, now); ever &&
				(vm.evictedAt.IsZero() || when.Before(vm.evictedAt)) {
				vm.evictedAt = when
				culprit = taint
			}
		}
		if vm.evictedAt.After(now) {
			threatened = append(threatened,
				fmt.Sprintf("%s at %s", vm.Ref(), vm.evictedAt.UTC().Format("15:04:05 MST")))
		} else if !vm.evictedAt.IsZero() {
			threatened = append(threatened, vm.Ref().String()+" at once")
		}
	}
	if len(threatened) == 0 {
		return ""
	}
	return fmt.Sprintf("the taint %s will delete the launcher pods of %s", culprit.ToString(), text.Some(threatened))
}

// deletionTime says when a taint makes Kubernetes delete a pod outright.
func deletionTime(pod *corev1.Pod, taint corev1.Taint, now time.Time) (when time.Time, ever bool) {
	if pod == nil || taint.Effect != corev1.TaintEffectNoExecute {
		return when, false
	}
	when = now
	if taint.TimeAdded != nil {
		when = taint.TimeAdded.Time
	}
	for _, toleration := range pod.Spec.Tolerations {
		if !toleration.ToleratesTaint(klog.Logger{}, &taint, true) {
			continue
		}
		if toleration.TolerationSeconds == nil {
			return when, false
		}
		return when.Add(time.Duration(*toleration.TolerationSeconds) * time.Second), true
	}
	return when, true
}

func warnOfMachineConfig(n *Node) {
	if platform.MachineConfigIsUpdating(n.object) {
		n.Warn("a Machine Config update is under way: the operator drains the node too, then reboots and uncordons it")
	}
}
