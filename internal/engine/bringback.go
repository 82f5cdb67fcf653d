package engine

import (
	"context"
	"fmt"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// away returns the VMs that have left the node, if they are to be brought back.
func (n *nodeRestore) away(s *cluster.Snapshot) []*plan.VM {
	node := s.Node(n.name)
	if node == nil || !n.choice.BringBack {
		return nil
	}
	return plan.New(s, n.options, plan.Hints{}).BringBack(node, n.choice)
}

func (n *nodeRestore) findAway(s *cluster.Snapshot) (changes []change) {
	if node := s.Node(n.name); node != nil && n.choice.BringBack {
		if _, unreadable := undo.ReadAway(node); unreadable != nil {
			changes = append(changes, change{
				warning: "the VMs that an earlier restore left elsewhere stay there: " + unreadable.Error(),
			})
		}
	}
	for _, vm := range n.away(s) {
		c := change{Object: vm.Ref(), effect: "migrated home from " + vm.From}
		if vm.Action == report.VMBlocked {
			c.effect = ""
			c.warning = fmt.Sprintf("VM %s stays on %s: %s", vm.Ref(), vm.From, vm.Message)
		}
		changes = append(changes, c)
	}
	return changes
}

// canBringBack holds the node up while it can take no VM at all.
func (n *nodeRestore) canBringBack(s *cluster.Snapshot) bool {
	node := s.Node(n.name)
	switch {
	case len(n.Waits) > 0:
	case n.requests != nil, node == nil,
		!node.Spec.Unschedulable && cluster.NodeReady(node) && node.Labels[virtv1.NodeSchedulable] != "false",
		len(n.away(s)) == 0:
		return true
	case node.Spec.Unschedulable:
		n.Waits = append(n.Waits,
			reconcile.WaitFor(n.ref(), reconcile.Failed, report.ReasonForeignCordon,
				"its VMs cannot come home while someone else's cordon is on it").
				WithRemedy(remedy.Restore(n.args("--uncordon")...)))
	default:
		n.Waits = append(n.Waits,
			reconcile.WaitFor(n.ref(), reconcile.Waiting, report.ReasonSettling,
				"waiting for it and its virt-handler to be Ready").
				WithRemedy(remedy.Kubectl("describe", "node", n.name)))
	}
	return false
}

// requestAway only chooses the VMs, once. The step moves those of all the nodes together.
func (n *nodeRestore) requestAway(_ context.Context, s *cluster.Snapshot) []reconcile.Wait {
	if n.requests != nil {
		return nil
	}
	n.requests = []migration.Request{}
	// One that an earlier run brought back may still be paused.
	if vmi := lifecycle.PausedArrivals(s)[n.name]; vmi != nil && n.choice.BringBack {
		n.guests.follow(vmi, vmi.Status.MigrationState.SourceNode)
	}
	for _, vm := range n.away(s) {
		if vm.Action == report.VMMigrate {
			n.requests = append(n.requests, migration.Request{
				Node:  n.name,
				From:  vm.Launcher,
				Steer: cluster.Hostname(s.Node(n.name)),
			})
			n.guests.follow(vm.VMI, vm.From)
		}
	}
	return nil
}

// noteMoves takes the holds of the VMs that are still on their way back.
func (n *nodeRestore) noteMoves(s *cluster.Snapshot, waits []reconcile.Wait) {
	n.Waits = waits
	if !n.choice.BringBack {
		return
	}
	var left []*plan.VM
	for _, r := range n.requests {
		vmi := s.VMIOf(r.From)
		switch {
		case vmi != nil && vmi.Status.NodeName == n.name:
		case len(waits) == 0: // A KubeVirt whose version says nothing may ignore the selector.
			n.retract(kindAway, r.VM(), "VM "+r.VM().String()+" did not end up on "+n.name)
		case vmi != nil:
			left = append(left, &plan.VM{
				VM:   report.VM{Namespace: vmi.Namespace, Action: report.VMMigrate},
				From: vmi.Status.NodeName,
				VMI:  vmi,
			})
		}
	}
	rest, _ := plan.TimeRestore(s, n.options, nil, left)
	n.progress = report.Progress{
		Stage:    "Bringing VMs back",
		VMs:      report.Count{Done: max(len(n.requests)-len(waits), 0), Total: len(n.requests)},
		Estimate: duration(rest.Seconds),
	}
}
