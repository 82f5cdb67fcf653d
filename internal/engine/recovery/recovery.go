package recovery

import (
	"context"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/cleanup"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/startup"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Run starts a dead node's VMs elsewhere. A nil error with a report that is not blocked means that they all run.
func Run(ctx context.Context, s *run.Session, name string, options Options) (*report.Report, error) {
	leftovers, err := cleanup.AfterKilledRuns(ctx, s, []string{name})
	if err != nil {
		// That must not keep the VMs off, nor the plan from someone who may only plan.
		s.Log.For(name).WarnOnce(reconcile.NodeRef(name), "what a killed run has left could not be undone: %v", err)
	}
	r, err := lockAndRecover(ctx, s, name, options)
	leftovers.AddTo(s.Snapshot(), r)
	return r, err
}

// lockAndRecover plans twice, so that a refusal needs no lock, and the work goes by what is true once it has one.
func lockAndRecover(ctx context.Context, s *run.Session, name string, options Options) (*report.Report, error) {
	planned, err := makePlan(ctx, s, name, options)
	if err != nil || planned.Report.Result == report.Blocked {
		return planned.Report, err
	}
	if err := s.Lock(ctx, kube.LockRequest{Purpose: cluster.LockDrain, Note: "recovering it"}, name); err != nil {
		return nil, err
	}
	planned, err = makePlan(ctx, s, name, options)
	if err != nil || planned.Report.Result == report.Blocked {
		return planned.Report, err
	}
	if err := s.Require(ctx, permissions(planned.Plan)); err != nil {
		return nil, err
	}
	s.Log.Planned(report.EventPlanned, planned.Report, "recovering "+name)
	return carryOut(ctx, s, planned, options)
}

// carryOut fences the node if there is a command for that, and then steps until its VMs run elsewhere.
func carryOut(ctx context.Context, s *run.Session, planned recoveryPlan, options Options) (*report.Report, error) {
	r := newRecovery(s, planned)
	if options.Fence != nil {
		seen, err := fence(ctx, s, r.Name, options.Fence)
		if err != nil {
			r.Waits = []reconcile.Wait{reconcile.WaitFor(r.Ref(), reconcile.Failed, report.ReasonCommandFailed,
				"%v; the node may still run, so nothing was changed", err)}
			return r.report(s.Snapshot(), err), run.Incomplete(err)
		}
		if alive := seen.aliveBlocker(); alive != nil {
			planned.Plan.Block(fenceFailed(*alive))
			return reportPlan(planned.Snapshot, planned.Plan), nil
		}
		r.lastSigns = seen.signs
	}
	r.Spent = s.TimeSpent()
	err := s.Repeat(ctx, s.Options.StallTimeout, r.step, r.NodeTask)
	return r.report(s.Snapshot(), err), run.Incomplete(err)
}

// recovery is the starting of a dead node's VMs elsewhere.
type recovery struct {
	*startup.Starter
	plan *plan.Node
	// lastSigns are the heartbeats that the node had when it was judged to be dead.
	lastSigns cluster.NodeHeartbeats
	// tainted is set once the node has the out-of-service taint, or has been deleted and needs none.
	tainted bool
	// noted is a copy of the node's note, which would go with the node if that were deleted.
	noted []undo.NotedVM
}

func newRecovery(s *run.Session, planned recoveryPlan) *recovery {
	name := planned.Plan.Name
	return &recovery{
		Starter:   startup.NewStarter(s, name),
		plan:      planned.Plan,
		lastSigns: planned.signs,
		noted:     slices.Concat(planned.Plan.VMsToNote(), undo.Noted(s.Snapshot(), name)),
	}
}

// step first taints the node. After that it records each VM that Kubernetes has given up, and starts it elsewhere.
func (r *recovery) step(ctx context.Context, s *cluster.Snapshot) error {
	if err := r.Locks.Check(r.Name); err != nil {
		r.Waits = nil
		return r.AddWaitIfLockIsStale(err)
	}
	if !r.tainted {
		return r.taintNode(ctx, s)
	}
	node := s.Node(r.Name)
	readyWithoutReboot := node != nil && cluster.NodeReady(node) && undo.OfNode(s, r.Name).Fenced(node)
	if readyWithoutReboot {
		r.Waits = []reconcile.Wait{startup.NeverPoweredOff(r.Ref(), reconcile.Failed)}
		return nil
	}
	recording := r.recordLostVMs(ctx, s)
	starting := r.startVMs(ctx, s)
	r.setWaits(s, slices.Concat(recording, starting))
	return nil
}

// recordLostVMs gives an undo record to each noted VM that is down, and updates the note if the node still exists.
func (r *recovery) recordLostVMs(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	if s.Node(r.Name) == nil {
		_, waits := r.RecordLostVMs(ctx, s, r.noted)
		return waits
	}
	r.noted = undo.Noted(s, r.Name)
	return r.UpdateNote(ctx, s)
}

// startVMs starts the VMs that have their undo record and may run on another node. They keep to their order with
// those that Kubernetes has yet to give up.
func (r *recovery) startVMs(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	var expected []*cluster.VM
	for _, vm := range r.plan.VMs {
		if vm.Action == report.VMRestart && r.awaitsRecord(s, vm) {
			expected = append(expected, vm.Owner)
		}
	}
	due := cluster.Filter(undo.DownVMs(s, r.Name), func(vm *cluster.VM) bool {
		return !startup.IsStopped(vm) && lifecycle.MayStartElsewhere(vm)
	})
	return r.StartElsewhere(ctx, s, expected, due)
}

// awaitsRecord reports whether a VM is on the node's note, and has yet to get an undo record of its own.
func (r *recovery) awaitsRecord(s *cluster.Snapshot, vm *plan.VM) bool {
	return slices.ContainsFunc(r.noted, func(noted undo.NotedVM) bool {
		return startup.NotedRef(noted) == vm.Ref() && lifecycle.StateOfNoted(s, r.Name, noted) != lifecycle.NotedSettled
	})
}
