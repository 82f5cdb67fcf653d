package engine

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/power"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// starter brings back the VMs that have a record of one node's maintenance.
type starter struct {
	*nodeTask
	power     *power.Manager
	readiness *readiness
	warnings  []string
}

func (w *worker) newStarter(name string) *starter {
	n := &starter{nodeTask: w.newTask(name), power: power.NewManager(name, w.client, w.log)}
	n.readiness = n.newReadiness(func(warning string) { n.warnings = appendNew(n.warnings, warning) })
	return n
}

// start takes one VM a step further. It also reports whether that is held up for want of a node.
func (n *starter) start(
	ctx context.Context, s *cluster.Snapshot, vm *cluster.VM, order startOrder,
) (wait reconcile.Wait, noNode bool) {
	wait, waits := order.mustWait(s, vm)
	component := s.KubeVirtDown()
	switch {
	case waits:
	case !n.mayWork(ctx):
		wait = notBegun(reconcile.Ref(report.KindVM, vm))
	case component == "":
		wait = n.power.Revive(ctx, s, vm)
		noNode = wait.Reason == report.ReasonNoTargetNode
	default:
		wait = reconcile.WaitFor(reconcile.Ref(report.KindVM, vm), reconcile.Waiting, report.ReasonKubeVirtDown,
			"waiting for a %s pod to be Ready", component).
			WithRemedy(remedy.Kubectl("get", "pods", "-n", s.KubeVirts[0].Namespace))
		noNode = s.KubeVirtStuck(component)
	}
	return wait, noNode
}

// startElsewhere is for a node that stays out. A VM that finds no other has failed for now, and holds up none.
// The coming VMs have yet to get their records, and those of a higher order wait for them.
func (n *starter) startElsewhere(
	ctx context.Context, s *cluster.Snapshot, coming, vms []*cluster.VM,
) (waits []reconcile.Wait) {
	order := orderStarts(s, map[*starter][]*cluster.VM{n: vms})
	for _, vm := range coming {
		if rankOf(vm) < order.current {
			order.current = rankOf(vm)
			order.first = reconcile.Ref(report.KindVM, vm)
		}
	}
	for _, vm := range byRank(vms) {
		wait, noNode := n.start(ctx, s, vm, order)
		if noNode {
			wait.State = reconcile.Failed
		}
		waits = append(waits, wait)
	}
	return waits
}

// claimLost gives a record to each noted VM that has been lost. It returns those that have to stay on the note.
func (n *starter) claimLost(
	ctx context.Context, s *cluster.Snapshot, noted []undo.NotedVM,
) (kept []undo.NotedVM, waits []reconcile.Wait) {
	for _, entry := range noted {
		fate := lifecycle.StateOfNoted(s, n.name, entry)
		switch {
		case fate == lifecycle.NotedSettled && (entry.VM != "" || !undo.OfNode(s, n.name).Fenced(s.Node(n.name))):
			continue // One that is lost for good stays for as long as a recovery may have to name it.
		case fate == lifecycle.NotedEnding:
			waits = append(waits,
				reconcile.WaitFor(notedRef(entry), reconcile.Waiting, report.ReasonShuttingDown,
					"it is going down, and is then brought back").Quiet())
		case fate == lifecycle.NotedLost && !n.mayClaim(ctx, s, entry):
			waits = append(waits, notBegun(notedRef(entry)))
		case fate == lifecycle.NotedLost:
			waits = append(waits, n.power.Claim(ctx, s.VMs.Get(entry.Namespace, entry.Name), entry.VMI))
		}
		kept = append(kept, entry)
	}
	return kept, waits
}

// mayClaim waits until the node's note has a VM, since nothing else might vouch for its record.
func (n *starter) mayClaim(ctx context.Context, s *cluster.Snapshot, entry undo.NotedVM) bool {
	return n.mayWork(ctx) && undo.VoucherOf(s, n.name).Owes(s.VMs.Get(entry.Namespace, entry.Name))
}

// keepNote is claimLost for the node's own note, which it brings up to date.
func (n *starter) keepNote(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	noted := undo.Noted(s, n.name)
	kept, waits := n.claimLost(ctx, s, noted)
	if len(kept) < len(noted) {
		waits = append(waits,
			n.editNode(ctx, s, "updating its note", func(node *corev1.Node) { undo.WriteNote(node, kept) })...)
	}
	return waits
}

func notedRef(vm undo.NotedVM) report.Object {
	return report.Object{Kind: report.KindVM, Namespace: vm.Namespace, Name: vm.Name}
}
