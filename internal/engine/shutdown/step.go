package shutdown

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// step plans afresh, cordons the nodes, and stops the VMs whose turn has come. Once nothing is left to do, it verifies
// the nodes.
func (d *shutdown) step(ctx context.Context, s *cluster.Snapshot) error {
	if err := d.checkLocks(); err != nil {
		d.Waits = nil
		err = d.AddWaitIfLockIsStale(err)
		d.ownWaits = d.Waits
		return err
	}
	s = d.replan(ctx, s)
	lastWaits := d.Waits
	// This comes first, so that no kill leaves a VM stopped and such a node unmarked.
	d.ownWaits = d.markNodesThatWereOut(ctx, s)
	d.Waits = slices.Clone(d.ownWaits)
	cordoning := d.markNodes(ctx, s)
	first := plan.FirstToStop(d.vmsNotGivenUp(lastWaits), s.Now)
	d.stopVMs(ctx, s, sequence{first: first, cordoning: cordoning, until: d.options.Until})
	for _, n := range d.nodes {
		n.awaitGuestsAndVolumes(ctx, s)
		d.Waits = append(d.Waits, n.Waits...)
	}
	d.verify(ctx)
	d.updateProgress(first)
	return nil
}

// checkLocks returns the error of the first lock that is not safely held. A restore that has taken one node over calls
// the whole shutdown off, since it starts VMs that the others may depend on.
func (d *shutdown) checkLocks() error {
	for _, n := range d.nodes {
		if !n.hasLock {
			continue
		}
		if err := n.Locks.Check(n.Name); err != nil {
			return err
		}
	}
	return nil
}

// replan gives each node its plan, and returns the snapshot that those are made from. That is a later one if there
// were VMs to ask the cluster about.
func (d *shutdown) replan(ctx context.Context, s *cluster.Snapshot) *cluster.Snapshot {
	plans := d.planExistingNodes(s)
	if newcomers := d.takeNewcomers(plans); len(newcomers) > 0 {
		// Only what is certain blocks a VM, so a question that gets no answer does not.
		_ = d.LookUpBootNeeds(ctx, newcomers)
		s = d.Snapshot()
		plans = d.planExistingNodes(s)
	}
	for _, n := range d.nodes {
		if i := slices.IndexFunc(plans, func(p *plan.Node) bool { return p.Name == n.Name }); i >= 0 {
			n.adoptPlan(s, plans[i])
		} else {
			n.adoptPlan(s, planOfDeletedNode(n.Name))
		}
	}
	return s
}

func (d *shutdown) planExistingNodes(s *cluster.Snapshot) []*plan.Node {
	var names []string
	for _, n := range d.nodes {
		if s.Node(n.Name) != nil {
			names = append(names, n.Name)
		}
	}
	return plan.New(s, d.Options, d.hints).PowerCut(names, d.locked)
}

// planOfDeletedNode blocks a node that has been deleted during the run, so that the others are still done.
func planOfDeletedNode(name string) *plan.Node {
	n := &plan.Node{Name: name}
	n.Block(report.Why{
		Reason:  report.ReasonNodeUnreachable,
		Message: "the node has been deleted, so nothing shows whether guests still run there",
	})
	return n
}

// takeNewcomers returns the VMs to stop that no earlier plan had, and notes those that replace a stopped replica.
func (d *shutdown) takeNewcomers(plans []*plan.Node) []*plan.VM {
	var newcomers []*plan.VM
	for _, vm := range plan.VMsInOrder(plans) {
		if !vm.ShutsDown() || d.lookedUp.Has(vm.UID) {
			continue
		}
		d.lookedUp.Insert(vm.UID)
		newcomers = append(newcomers, vm)
		if d.stoppedSets.Has(cluster.ControllerUID(vm.VMI)) {
			d.replacements.Insert(vm.UID)
		}
	}
	return newcomers
}

// vmsNotGivenUp returns the VMs of all the nodes, but for those that had failed at the last step, alone or with
// their node. The lower ranks do not wait for those.
func (d *shutdown) vmsNotGivenUp(lastWaits []reconcile.Wait) []*plan.VM {
	failed := sets.New[report.Object]()
	for _, wait := range lastWaits {
		if wait.State == reconcile.Failed {
			failed.Insert(wait.Object)
		}
	}
	var vms []*plan.VM
	for _, n := range d.nodes {
		if !failed.Has(n.Ref()) {
			vms = append(vms, n.plan.VMs...)
		}
	}
	return cluster.Filter(vms, func(vm *plan.VM) bool { return !failed.Has(vm.Ref()) })
}

// verify lets the run end only straight after a fresh read of the nodes' pods, which shows any launcher that the watch
// has yet to. That takes two steps: the first reads, and the second finds nothing to do.
func (d *shutdown) verify(ctx context.Context) {
	if len(d.Waits) > 0 {
		d.verified = false
		return
	}
	if d.verified {
		return
	}
	ref := d.nodes[0].Ref()
	wait, ok := d.Backoff.Try(ref, "verifying the nodes", func() error { return d.rereadPods(ctx) })
	if ok {
		d.verified = true
		wait = reconcile.WaitFor(ref, reconcile.Waiting, report.ReasonSettling, "verifying the nodes").Quiet()
	}
	d.ownWaits = []reconcile.Wait{wait}
	d.Waits = d.ownWaits
}

func (d *shutdown) rereadPods(ctx context.Context) error {
	errs := make([]error, len(d.nodes))
	inParallel(d.nodes, func(i int, n *nodeShutdown) {
		errs[i] = d.Client.Refresh(ctx, cluster.KindPod, run.Where("spec.nodeName", n.Name))
	})
	return cmp.Or(errs...)
}

// updateProgress says which rank is stopping. first is a VM of that rank, or nil if no guest is left to wait for.
func (d *shutdown) updateProgress(first *plan.VM) {
	d.Progress = report.Progress{Stage: "Waiting for pods to end and volumes to detach"}
	if first != nil {
		d.Progress.Stage = fmt.Sprintf("Stopping the VMs of order %d", first.Order)
	}
	for _, n := range d.nodes {
		d.Progress.VMs.Total += len(n.history.vms)
		d.Progress.VMs.Done += n.history.countDone()
	}
}
