package render

import (
	"fmt"
	"slices"
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// plannedSummary returns "3 VMs to migrate, 12 pods to evict".
func plannedSummary(nodes []report.Node) string {
	var c counts
	for _, n := range nodes {
		c.addPlanned(n)
	}
	return joinCounts("nothing to move",
		countOf(c.migrated, "VM", "to migrate"+c.shareForRoom()),
		countOf(c.restarted, "VM", "to restart"),
		countOf(c.stopped, "VM", "to stop"),
		countOf(c.stillOff, "VM", "shut down and still off"),
		countOf(c.lost, "VM", "lost"),
		countOf(c.handedOver, "VM", "to hand over"),
		countOf(c.evicted, "pod", "to evict"),
		countOf(c.surged, "pod", "to surge"),
		countOf(c.relaxed, "PDB", "to relax"),
	)
}

// doneSummary returns "3 VMs migrated, 12 pods evicted".
func doneSummary(nodes []report.Node) string {
	var c counts
	for _, n := range nodes {
		c.addDone(n)
	}
	return joinCounts("nothing moved",
		countOf(c.migrated, "VM", "migrated"+c.shareForRoom()),
		countOf(c.restarted, "VM", "restarted"),
		countOf(c.stopped, "VM", "stopped"),
		countOf(c.stillOff, "VM", "shut down and still off"),
		countOf(c.lost, "VM", "lost"),
		countOf(c.handedOver, "VM", "handed over"),
		countOf(c.evicted, "pod", "evicted"),
		countOf(c.surged, "pod", "surged"),
		countOf(c.leftRunning, "pod", "left running"),
		countOf(c.relaxed, "PDB", "relaxed and put back"),
	)
}

// counts has the number of VMs, pods and budgets to which each thing was done, or is to be done.
type counts struct {
	migrated, restarted, stopped, stillOff, lost, handedOver int
	evicted, surged, leftRunning                             int
	relaxed                                                  int
	// forRoom are those of the migrated that are other nodes' VMs.
	forRoom int
}

// shareForRoom returns " (2 to make room)", or "" for none.
func (c *counts) shareForRoom() string {
	if c.forRoom == 0 {
		return ""
	}
	return fmt.Sprintf(" (%d to make room)", c.forRoom)
}

func (c *counts) addPlanned(n report.Node) {
	c.addMovesForRoom(n)
	for _, vm := range n.VMs {
		c.addVM(vm, true)
	}
	for _, pod := range n.Pods {
		if pod.Action == report.PodEvict {
			c.evicted++
		}
	}
	for _, b := range n.Budgets {
		c.surged += len(surgedPods(n, b))
		if b.Action == report.BudgetRelax || wasOpenedAndClosed(n, b) {
			c.relaxed++
		}
	}
}

func (c *counts) addDone(n report.Node) {
	if wasBegun(n) {
		c.addMovesForRoom(n)
	}
	for _, vm := range n.VMs {
		c.addVM(vm, vm.Done)
	}
	for _, pod := range n.Pods {
		if pod.Action == report.PodEvict && pod.Done {
			c.evicted++
		}
		staysRunning := pod.Action == report.PodSkip && pod.Reason != report.ReasonFinished
		if staysRunning && n.Result == report.Drained {
			c.leftRunning++
		}
	}
	for _, b := range n.Budgets {
		c.surged += len(filter(surgedPods(n, b), func(pod report.Pod) bool { return pod.Done }))
		if wasOpenedAndClosed(n, b) {
			c.relaxed++
		}
	}
}

func (c *counts) addMovesForRoom(n report.Node) {
	c.migrated += len(n.MakeRoom)
	c.forRoom += len(n.MakeRoom)
}

// addVM counts a VM that is lost or off by accident as such, and any other by its action if countAction is set.
func (c *counts) addVM(vm report.VM, countAction bool) {
	stoppedAsPlanned := vm.Action == report.VMStop && vm.Done
	switch {
	case vm.Reason == report.ReasonGuestLost:
		c.lost++
	case vm.Off && !stoppedAsPlanned:
		c.stillOff++
	case countAction && vm.Action == report.VMMigrate:
		c.migrated++
	case countAction && vm.Action == report.VMRestart:
		c.restarted++
	case countAction && vm.Action == report.VMStop:
		c.stopped++
	case countAction && vm.Action == report.VMHandover:
		c.handedOver++
	}
}

// surgedPods returns the pods of a budget if their replacements are started first.
func surgedPods(n report.Node, b report.Budget) []report.Pod {
	if b.Action != report.BudgetSurge {
		return nil
	}
	return podsOf(n, b)
}

// podsOf returns the pods on a node that a budget covers.
func podsOf(n report.Node, b report.Budget) []report.Pod {
	return filter(n.Pods, func(pod report.Pod) bool {
		return pod.Namespace == b.Namespace && slices.Contains(b.Pods, pod.Name)
	})
}

func wasOpenedAndClosed(n report.Node, b report.Budget) bool {
	stillOpen := slices.ContainsFunc(n.Unrestored, func(f report.Finding) bool { return f.Object == b.Ref() })
	return b.Opened && !stillOpen
}

// countOf returns "2 VMs migrated", or "" for none.
func countOf(count int, noun, action string) string {
	if count == 0 {
		return ""
	}
	return text.Count(count, noun) + " " + action
}

// joinCounts lists the parts that are not empty, and returns ifNone if all are.
func joinCounts(ifNone string, parts ...string) string {
	parts = filter(parts, func(part string) bool { return part != "" })
	if len(parts) == 0 {
		return ifNone
	}
	return strings.Join(parts, ", ")
}
