package plan

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// checkNode reads the node's undo record. It blocks the node if that is unreadable, if the node is annotated so, or
// if nothing could move its VMs. Those have been found, but not decided on.
func (p *Planner) checkNode(free capacity, n *Node) {
	s := p.snapshot
	readNode(n)
	present := cluster.Filter(n.VMs, (*VM).isPresent)
	markTaintEvictions(n.object, present, s.Now)
	taintWarning := describeTaintEvictions(present, s.Now)
	ready := cluster.NodeReady(n.object)
	switch {
	case len(present) > 0 && !ready:
		blockDeadNode(s, free, n, unreachableBlocker(n.Name), taintWarning)
	case len(present) > 0 && handlerIsDead(s, n.object):
		blockDeadNode(s, free, n, deadHandlerBlocker(n.Name), taintWarning)
	case !ready:
		n.Warn("the node is not Ready, so its pods may never finish terminating; " +
			"--skip-wait-for-delete-timeout bounds the wait")
	case taintWarning != "":
		n.Warn("%s, past every budget and with no migration; those VMs go first", taintWarning)
	}
	if slices.ContainsFunc(present, (*VM).undecided) {
		p.checkKubeVirt(n)
	}
}

// readNode reads a node's undo record. It blocks the node if that is unreadable, or if the node is annotated so.
func readNode(n *Node) {
	if why := AnnotationBlocker(n.object); why != nil {
		n.Block(*why)
	}
	record, unreadable := undo.ReadNode(n.object)
	n.record = record
	if unreadable != nil {
		n.Block(unreadable.Why("node", n.object))
	}
}

// checkKubeVirt warns if a component of KubeVirt has no Ready pod, and blocks the node if none is likely to come.
func (p *Planner) checkKubeVirt(n *Node) {
	s := p.snapshot
	component := p.kubeVirtDown()
	if component == "" {
		return
	}
	if !s.KubeVirtStuck(component) {
		n.Warn("no %s pod is Ready, and no VM can move until one is", component)
		return
	}
	describePods := remedy.Kubectl("describe", "pods", "-n", s.KubeVirts[0].Namespace, "-l", "kubevirt.io="+component)
	n.Block(report.Why{
		Reason: report.ReasonKubeVirtDown,
		Message: "every " + component + " pod is failing or unschedulable, " +
			"so no VM can migrate or be shut down in good order",
		Remedies: remedy.List(describePods),
	})
}

// handlerIsDead reports whether KubeVirt has given a node up, or its virt-handler has long been silent.
func handlerIsDead(s *cluster.Snapshot, node *corev1.Node) bool {
	if node.Labels[virtv1.NodeSchedulable] == "false" {
		return true
	}
	heartbeat := cluster.Heartbeat(node)
	if heartbeat.IsZero() || s.Now.Sub(heartbeat) <= cluster.HeartbeatLimit {
		return false // This spares reading every other node, since heartbeatClock is never later than now.
	}
	return heartbeatClock(s, node).Sub(heartbeat) > cluster.HeartbeatLimit
}

// heartbeatClock returns the time against which a node's heartbeat is measured: the newest heartbeat of the other
// nodes, if there is one. That holds up against a wrong local clock, and against a dump that took long to make.
func heartbeatClock(s *cluster.Snapshot, node *corev1.Node) time.Time {
	var newest time.Time
	for _, other := range s.Nodes {
		heartbeat := cluster.Heartbeat(other)
		if other != node && heartbeat.After(newest) {
			newest = heartbeat
		}
	}
	if newest.IsZero() || newest.After(s.Now) {
		return s.Now
	}
	return newest
}

func warnOfMachineConfig(n *Node) {
	if platform.MachineConfigIsUpdating(n.object) {
		n.Warn("a Machine Config update is under way: the operator drains the node too, then reboots and uncordons it")
	}
}
