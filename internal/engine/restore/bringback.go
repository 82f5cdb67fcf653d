package restore

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/cleanup"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/guests"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// planReturns plans the migrations that bring the node's VMs back to it. Without --bring-back there are none.
func (n *nodeRestore) planReturns(s *cluster.Snapshot) []*plan.VM {
	node := s.Node(n.Name)
	if node == nil || !n.options.BringBack {
		return nil
	}
	return plan.New(s, n.Options, plan.Hints{}).BringBack(node, n.options.RestoreOptions)
}

// findReturns returns the VMs that --bring-back will migrate back, and a warning for each that it cannot.
func (n *nodeRestore) findReturns(s *cluster.Snapshot) []change {
	node := s.Node(n.Name)
	if node == nil || !n.options.BringBack {
		return nil
	}
	var changes []change
	if _, unreadable := undo.ReadAway(node); unreadable != nil {
		warning := "the VMs that an earlier restore left elsewhere stay there: " + unreadable.Error()
		changes = append(changes, change{warning: warning})
	}
	for _, vm := range n.planReturns(s) {
		switch {
		case vm.Action == report.VMBlocked:
			warning := fmt.Sprintf("VM %s stays on %s: %s", vm.Ref(), vm.From, vm.Message)
			changes = append(changes, change{warning: warning})
		case vm.Target == n.Name:
			changes = append(changes, change{Object: vm.Ref(), effect: "migrated home from " + vm.From})
		default:
			effect := "migrated home to " + vm.Target + " from " + vm.From + ", where it had gone to make room"
			changes = append(changes, change{Object: vm.Ref(), effect: effect})
		}
	}
	return changes
}

// readyForReturns reports whether all else has been undone, and the node can take VMs or needs none.
func (n *nodeRestore) readyForReturns(s *cluster.Snapshot) bool {
	return len(n.Waits) == 0 && !n.mustAwaitNodeToBringBack(s)
}

// mustAwaitNodeToBringBack reports whether VMs have yet to be chosen for --bring-back, there are some, and the
// node can take none at all.
func (n *nodeRestore) mustAwaitNodeToBringBack(s *cluster.Snapshot) bool {
	node := s.Node(n.Name)
	if node == nil || n.returnsChosen {
		return false
	}
	takesVMs := !node.Spec.Unschedulable && cluster.NodeReady(node) && node.Labels[virtv1.NodeSchedulable] != "false"
	return !takesVMs && len(n.planReturns(s)) > 0
}

// awaitSchedulable is the last part of a step. If all else has been undone, and VMs are to be brought back to a
// node that can take none, it adds a wait for that.
func (n *nodeRestore) awaitSchedulable(s *cluster.Snapshot) {
	if len(n.Waits) > 0 || !n.mustAwaitNodeToBringBack(s) {
		return
	}
	if s.Node(n.Name).Spec.Unschedulable {
		failure := reconcile.WaitFor(n.Ref(), reconcile.Failed, report.ReasonForeignCordon,
			"its VMs cannot come home while someone else's cordon is on it")
		n.Waits = append(n.Waits, failure.WithRemedy(remedy.Restore(n.commandArgs("--uncordon")...)))
		return
	}
	wait := reconcile.WaitFor(n.Ref(), reconcile.Waiting, report.ReasonSettling,
		"waiting for it and its virt-handler to be Ready")
	n.Waits = append(n.Waits, wait.WithRemedy(remedy.Kubectl("describe", "node", n.Name)))
}

// chooseReturns decides which VMs to bring back. It waits for nothing, since the restore's step migrates
// those of all the nodes together.
func (n *nodeRestore) chooseReturns(_ context.Context, s *cluster.Snapshot) []reconcile.Wait {
	if n.returnsChosen || !n.options.BringBack {
		return nil
	}
	n.returnsChosen = true
	// A VM that an earlier run brought back may still be paused.
	if vmi := lifecycle.PausedArrivals(s)[n.Name]; vmi != nil {
		n.guests.Follow(vmi, vmi.Status.MigrationState.SourceNode)
	}
	n.requestReturns(s)
	return nil
}

// requestReturns adds a request for each VM that can be brought back now, and has had none.
func (n *nodeRestore) requestReturns(s *cluster.Snapshot) {
	n.awaitedHomes = sets.New[string]()
	for _, vm := range n.planReturns(s) {
		if vm.Action != report.VMMigrate || vm.AwaitsRoom() {
			n.awaitedHomes.Insert(vm.Target)
		} else if !n.isReturning(vm.Ref()) {
			request := migration.Request{
				Node:         n.Name,
				From:         vm.Launcher,
				Target:       vm.Target,
				NodeSelector: cluster.HostnameSelector(s.Node(vm.Target)),
			}
			n.returns = append(n.returns, request)
			n.guests.Follow(vm.VMI, vm.From)
		}
	}
}

// noteReturns sets the progress of --bring-back from the node's waits. Once those are over, it takes out of the
// report each VM that has not ended up at home.
func (n *nodeRestore) noteReturns(s *cluster.Snapshot) {
	if !n.options.BringBack {
		return
	}
	var stillAway []*plan.VM
	for _, request := range n.returns {
		vmi := s.VMIOf(request.From)
		if vmi != nil && vmi.Status.NodeName == request.Target {
			continue
		}
		if len(n.Waits) == 0 { // A KubeVirt of unknown version may have ignored the migration's node selector.
			warning := "VM " + request.VM().String() + " did not end up on " + request.Target
			n.replaceWithWarning(kindReturn, request.VM(), warning)
		} else if vmi != nil {
			entry := report.VM{Namespace: vmi.Namespace, Action: report.VMMigrate}
			stillAway = append(stillAway, &plan.VM{VM: entry, From: vmi.Status.NodeName, VMI: vmi})
		}
	}
	timeLeft, _ := plan.EstimateRestore(s, n.Options, nil, stillAway)
	n.Progress = report.Progress{
		Stage:    "Bringing VMs back",
		VMs:      report.Count{Done: max(len(n.returns)-len(n.Waits), 0), Total: len(n.returns)},
		Estimate: run.Duration(timeLeft.Seconds),
	}
}

// isReturning reports whether a VM is one of those that are being brought back.
func (n *nodeRestore) isReturning(vm report.Object) bool {
	requested := slices.ContainsFunc(n.returns, func(request migration.Request) bool { return request.VM() == vm })
	return requested || n.guests.WaitsFor(vm)
}

// cleanUpReturns cancels the migrations that should not go on after the restore has ended with cause, and then
// looks where the VMs of each unfinished node really are.
func (r *restore) cleanUpReturns(ctx context.Context, cause error) {
	nodes := cluster.Filter(r.nodes, func(n *nodeRestore) bool { return len(n.returns) > 0 })
	if err := cleanup.CancelMigrations(ctx, r.Session, r.migrator, cause, tasksOf(nodes)); err != nil {
		nodes[0].Warn("could not tidy up the migrations: " + err.Error())
	}
	for _, n := range nodes {
		if !n.done {
			guests.FinalCheck(ctx, n.NodeTask, n.err, n.guests)
		}
	}
}
