package engine

import (
	"cmp"
	"context"
	"fmt"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// ownsNote is false for a restore of assist's, which keeps the note itself and knows more of who stopped what.
func (n *nodeRestore) ownsNote(*cluster.Snapshot) bool { return !n.beside }

func (n *nodeRestore) findLostVMs(s *cluster.Snapshot) (changes []change) {
	for _, noted := range undo.Noted(s, n.name) {
		if fate := lifecycle.StateOfNoted(s, n.name, noted); fate == lifecycle.NotedEnding || fate == lifecycle.NotedLost {
			changes = append(changes, change{
				Object: notedRef(noted),
				effect: "set to run, having gone down with the node's drain or its death",
			})
		}
	}
	return changes
}

// startableLosses returns the guests that died in a drain with no run to notice, and that will not start by themselves.
func (n *nodeRestore) startableLosses(s *cluster.Snapshot) []lifecycle.Loss {
	return cluster.Filter(lifecycle.UnnoticedLosses(s, n.options.DiscardVMs, n.name), func(loss lifecycle.Loss) bool {
		return loss.Startable
	})
}

func (n *nodeRestore) findUnnoticedLosses(s *cluster.Snapshot) (changes []change) {
	for _, loss := range n.startableLosses(s) {
		if loss.Verdict != lifecycle.VerdictOpen {
			changes = append(changes, change{
				Object: reconcile.Ref(report.KindVM, loss.VMI),
				effect: "set to run, since " + loss.Message,
			})
		}
	}
	for _, warning := range lifecycle.MissingResidentWarnings(s, n.name) {
		changes = append(changes, change{warning: warning})
	}
	return changes
}

func (n *nodeRestore) claimUnnoticedLosses(ctx context.Context, s *cluster.Snapshot) (waits []reconcile.Wait) {
	for _, loss := range n.startableLosses(s) {
		switch {
		case loss.Verdict == lifecycle.VerdictOpen:
			waits = append(waits, awaitVerdict(loss.VMI))
		case !n.mayWork(ctx):
			waits = append(waits, notBegun(reconcile.Ref(report.KindVM, loss.VMI)))
		default:
			waits = append(waits, n.power.Claim(ctx, s.VMOf(loss.VMI), loss.VMI.UID))
		}
	}
	return waits
}

func (n *nodeRestore) findDownVMs(s *cluster.Snapshot) (changes []change) {
	for _, vm := range undo.DownVMs(s, n.name) {
		c := change{Object: reconcile.Ref(report.KindVM, vm), effect: "running again"}
		if record, _ := undo.ReadVM(vm); record.Intent == undo.Stop {
			c.effect = "started, with " + record.Strategy.Original.String()
			c.obstacle = record.Resume(vm.DeepCopy())
		}
		changes = append(changes, c)
		if _, err := plan.Order(vm, nil); err != nil {
			changes = append(changes, change{
				warning: fmt.Sprintf("VM %s starts with those of order 0: %v", c.Object, err),
			})
		}
	}
	for _, warning := range leftOff(s, n.name) {
		changes = append(changes, change{warning: warning})
	}
	return changes
}

func (n *nodeRestore) startVMs(ctx context.Context, s *cluster.Snapshot) (waits []reconcile.Wait) {
	node := s.Node(n.name)
	for _, vm := range byRank(undo.DownVMs(s, n.name)) {
		wait, noNode := n.start(ctx, s, vm, n.order)
		if noNode && node != nil && node.Spec.Unschedulable {
			wait = reconcile.WaitFor(wait.Object, reconcile.Failed, report.ReasonForeignCordon,
				"it cannot start while someone else's cordon is on %s", node.Name).
				WithRemedy(remedy.Restore(n.args("--uncordon")...))
		}
		waits = append(waits, wait)
	}
	return waits
}

// leftOff warns of the VMs that a drain stopped, and that have no record to start them by.
func leftOff(s *cluster.Snapshot, node string) []string {
	var warnings []string
	for _, resident := range cmp.Or(undo.OfNode(s, node), &undo.Node{}).VMs {
		vm := s.VMs.Get(resident.Namespace, resident.Name)
		vmi := s.VMIs.Get(resident.Namespace, resident.Name)
		if !resident.Stop || vm == nil || vmi != nil && !vmi.IsFinal() {
			continue
		}
		if record, problem := undo.ReadVM(vm); record == nil && problem == nil {
			warnings = append(warnings,
				"VM "+cluster.Key(vm)+
					" stays off: the drain was to stop it, and someone else has since replaced or stopped it")
		}
	}
	return warnings
}

// handedOver returns the VMIs whose evacuation we asked for, and no controller has acted on.
func (n *nodeRestore) handedOver(s *cluster.Snapshot) (vmis []*cluster.VMI) {
	for _, resident := range cmp.Or(undo.OfNode(s, n.name), &undo.Node{}).VMs {
		vmi := s.VMIs.Get(resident.Namespace, resident.Name)
		if resident.Handover && vmi != nil && !vmi.IsFinal() && vmi.Status.EvacuationNodeName == n.name &&
			!n.withdrawn.Has(vmi.UID) {
			vmis = append(vmis, vmi)
		}
	}
	return vmis
}

func (n *nodeRestore) findHandovers(s *cluster.Snapshot) (changes []change) {
	for _, vmi := range n.handedOver(s) {
		c := change{Object: reconcile.Ref(report.KindVM, vmi), effect: "no longer marked for evacuation"}
		if s.KubeVirtRelease().Before(1, 7, 0) {
			c = change{warning: staysMarked(c.Object)}
		}
		changes = append(changes, c)
	}
	return changes
}

func staysMarked(vm report.Object) string {
	return "VM " + vm.String() + " stays marked for evacuation: KubeVirt can withdraw that only from 1.7"
}

func (n *nodeRestore) withdrawHandovers(ctx context.Context, s *cluster.Snapshot) (waits []reconcile.Wait) {
	for _, vmi := range n.handedOver(s) {
		ref := reconcile.Ref(report.KindVM, vmi)
		withdrawn := false
		if wait, ok := n.backoff.Try(ref, "withdrawing its evacuation", func() (err error) {
			withdrawn, err = n.client.CancelEvacuation(ctx, vmi, n.name)
			return err
		}); !ok {
			waits = append(waits, wait)
			continue
		}
		n.withdrawn.Insert(vmi.UID)
		if !withdrawn {
			n.retract(kindHandover, ref, staysMarked(ref))
		}
	}
	return waits
}
