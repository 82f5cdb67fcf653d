package plan

import (
	"fmt"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// storageCheck finds the risks to disks and replicated data that come of taking a node out.
type storageCheck struct {
	snapshot *cluster.Snapshot
	// draining are the nodes of this drain, and inMaintenance those that any drain has taken out.
	draining, inMaintenance []string
	// earlier are the nodes that this drain's roll took out before it, and failed those that have failed there.
	earlier, failed []string
}

func (p *Planner) newStorageCheck(draining []string) storageCheck {
	return storageCheck{
		snapshot:      p.snapshot,
		draining:      draining,
		inMaintenance: p.inMaintenance,
		earlier:       outNodeNames(p.hints.OutEarlier),
		failed:        p.hints.Failed,
	}
}

// warn names the risks to disks that no budget guards against.
func (c storageCheck) warn(n *Node) {
	for _, pod := range n.Pods {
		if platform.IsLINSTORSatellite(pod.Object) {
			c.warnOfOtherSatellites(n, pod.Namespace)
		}
		if pod.leaves() && !cluster.Finished(pod.Object) {
			c.warnOfServedVolume(n, pod)
		}
	}
}

// warnOfOtherSatellites warns if LINSTOR, which runs in a namespace, is or will be down on another node too.
func (c storageCheck) warnOfOtherSatellites(n *Node, namespace string) {
	var down []string
	for _, pod := range cluster.Filter(c.snapshot.Pods.In(namespace), platform.IsLINSTORSatellite) {
		node := c.snapshot.Node(pod.Spec.NodeName)
		if node == nil || node == n.object {
			continue
		}
		if slices.Contains(c.earlier, node.Name) {
			continue // The drain waits for that one.
		}
		broken := !cluster.Ready(pod) || !cluster.NodeReady(node)
		takenOut := slices.Contains(c.draining, node.Name) || slices.Contains(c.inMaintenance, node.Name)
		if broken || takenOut {
			down = append(down, node.Name)
		}
	}
	if len(down) > 0 {
		n.Warn("LINSTOR is down or in maintenance on %s: a volume with replicas there and here may lose its quorum "+
			"while this node is off", text.ShortList(down))
	}
}

// warnOfServedVolume warns if a pod exports a volume on which running VMs have disks.
func (c storageCheck) warnOfServedVolume(n *Node, pod *Pod) {
	volume := platform.ServedVolume(pod.Object)
	if volume == "" {
		return
	}
	var users []string
	for _, vmi := range c.snapshot.VMIs {
		if vmi.IsRunning() && hasDiskOn(c.snapshot, vmi, volume) {
			users = append(users, cluster.Key(vmi))
		}
	}
	if len(users) > 0 {
		n.Warn("pod %s serves the disks of VMs, which hang until it runs again: %s", pod.Ref(), text.ShortList(users))
	}
}

// hasDiskOn reports whether a VMI has a disk on the PersistentVolume with a name or a CSI handle.
func hasDiskOn(s *cluster.Snapshot, vmi *cluster.VMI, nameOrHandle string) bool {
	for _, name := range cluster.DisksOf(vmi) {
		claim := s.Claims.Get(vmi.Namespace, name)
		if claim == nil {
			continue
		}
		volume := s.Volumes.Get("", claim.Spec.VolumeName)
		hasHandle := volume != nil && volume.Spec.CSI != nil && volume.Spec.CSI.VolumeHandle == nameOrHandle
		if claim.Spec.VolumeName == nameOrHandle || hasHandle {
			return true
		}
	}
	return false
}

// waitForEarlierNodes has a node wait for the roll's earlier nodes if replicated data cannot spare it too. The safety
// locks that would block it become part of that wait, since they open once those nodes are back.
func (c storageCheck) waitForEarlierNodes(n *Node) {
	if len(c.earlier) == 0 {
		return
	}
	var causes []string
	isCephLock := func(f report.Finding) bool { return f.Reason == report.ReasonSafetyLock }
	if slices.ContainsFunc(n.Blockers, isCephLock) {
		n.Blockers = slices.DeleteFunc(n.Blockers, isCephLock)
		causes = append(causes, "Ceph cannot spare its OSDs too")
	}
	for _, v := range n.Budgets {
		if v.Action == report.BudgetBlocked && v.Reason == report.ReasonSafetyLock {
			v.Action = report.BudgetWait
			message := "a safety lock that cannot spare this node while the roll has " + text.ShortList(c.earlier) +
				" out"
			v.Why = report.Why{Reason: report.ReasonSafetyLock, Message: message}
			causes = append(causes, "budget "+v.Ref().String()+" cannot spare it too")
		}
	}
	if len(causes) > 0 {
		n.WaitsBecause = causes[0]
	} else {
		n.WaitsBecause = c.unguardedRisk(n, c.earlier)
	}
}

// blockAfterFailedNodes blocks a node that replicated data cannot spare while the roll's failed nodes are out. It is
// no use to wait for those.
func (c storageCheck) blockAfterFailedNodes(n *Node) {
	stillOut := cluster.Filter(c.failed, func(name string) bool {
		node := c.snapshot.Node(name)
		return node == nil || !cluster.NodeReady(node) || slices.Contains(c.inMaintenance, name)
	})
	if risk := c.unguardedRisk(n, stillOut); risk != "" {
		n.Block(report.Why{
			Reason:   report.ReasonOthersOut,
			Message:  fmt.Sprintf("it cannot go beside %s, which failed: %s", text.ShortList(stillOut), risk),
			Remedies: remedy.List(remedy.Advise("mend what failed, and run the roll again with the same --id")),
		})
	}
}

// unguardedRisk says what replicated data could suffer, with no budget to stop it, if a node went while others are
// out. It returns "" if there is no such risk.
func (c storageCheck) unguardedRisk(n *Node, others []string) string {
	if len(others) == 0 {
		return ""
	}
	for _, v := range n.Budgets {
		// A user who names a budget to be opened consents to the loss of one node's pods, not of several nodes'.
		if v.Reason == report.ReasonNamed {
			return "budget " + v.Ref().String() + " cannot spare it too"
		}
	}
	hasSatellite := func(node string) bool {
		return slices.ContainsFunc(c.snapshot.PodsOn(node), platform.IsLINSTORSatellite)
	}
	if hasSatellite(n.Name) && slices.ContainsFunc(others, hasSatellite) {
		return "a LINSTOR volume could lose its quorum"
	}
	return ""
}
