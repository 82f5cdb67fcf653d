// Package startup starts the VMs that a node's maintenance has an undo record of, in the order of their
// vmdrain.io/order annotations. A restore, a recovery and assist all use it.
package startup

import (
	"context"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/power"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Starter starts the VMs of one node's maintenance.
type Starter struct {
	*run.NodeTask
	Power *power.Manager
	// Warnings are for the node's report.
	Warnings  []string
	readiness *Readiness
}

// NewStarter returns the Starter of a node, with a task of its own.
func NewStarter(s *run.Session, node string) *Starter {
	n := &Starter{NodeTask: s.NewTask(node), Power: power.NewManager(node, s.Client, s.Log)}
	n.readiness = NewReadiness(n.NodeTask, n.Warn)
	return n
}

// Warn adds a warning to the node's report, unless that has it already.
func (n *Starter) Warn(warning string) { n.Warnings = cluster.AppendNew(n.Warnings, warning) }

// Start takes one VM a step towards running, if the order allows that now. It returns what the VM waits for, and
// whether that is a node to run on.
func (n *Starter) Start(
	ctx context.Context, s *cluster.Snapshot, vm *cluster.VM, order Order,
) (wait reconcile.Wait, needsNode bool) {
	ref := reconcile.Ref(report.KindVM, vm)
	if wait, waiting := order.waitOf(s, vm); waiting {
		return wait, false
	}
	if !n.MayWork(ctx) {
		return run.NotBegun(ref), false
	}
	if component := s.KubeVirtDown(); component != "" {
		wait = reconcile.WaitFor(ref, reconcile.Waiting, report.ReasonKubeVirtDown,
			"waiting for a %s pod to be Ready", component)
		wait = wait.WithRemedy(remedy.Kubectl("get", "pods", "-n", s.KubeVirts[0].Namespace))
		return wait, s.KubeVirtStuck(component)
	}
	wait = n.Power.StepTowardsRunning(ctx, s, vm)
	return wait, wait.Reason == report.ReasonNoTargetNode
}

// StartElsewhere starts VMs while their own node stays out. One that finds no other node has failed for now, and
// holds up no other. The expected VMs have yet to get their undo records; those of a higher order wait for them.
func (n *Starter) StartElsewhere(
	ctx context.Context, s *cluster.Snapshot, expected, vms []*cluster.VM,
) []reconcile.Wait {
	order := NewOrder(s, NodeVMs{Starter: n, VMs: vms})
	for _, vm := range expected {
		order.expect(vm)
	}
	var waits []reconcile.Wait
	for _, vm := range InOrder(vms) {
		wait, needsNode := n.Start(ctx, s, vm, order)
		if needsNode {
			wait.State = reconcile.Failed
		}
		waits = append(waits, wait)
	}
	return waits
}

// NeverPoweredOff returns the wait for a fenced node that is Ready again with its old boot ID.
func NeverPoweredOff(node report.Object, state reconcile.State) reconcile.Wait {
	wait := reconcile.WaitFor(node, state, report.ReasonFenced,
		"it is Ready but has not rebooted, so it never was off and its old guests may still run; "+
			"the out-of-service taint stays")
	return wait.WithRemedy(remedy.Advise("power it off at once, check the disks of its VMs, and then power it on"))
}
