package engine

import (
	"context"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/liveness"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// RecoverOptions is converted from drain.RecoverOptions, which documents the fields.
type RecoverOptions struct {
	PoweredOff bool
	Fence      func(ctx context.Context, node string) error
}

// PlanRecover reports what Recover would do, and changes nothing.
func (e Engine) PlanRecover(
	ctx context.Context, node string, options plan.Options, choice RecoverOptions,
) (*report.Report, error) {
	return e.dryRun().run(ctx, report.CommandRecover, options, resolveDead(node),
		func(s *session, _ []string) (*report.Report, error) {
			planned, err := s.planRecovery(ctx, node, choice)
			return planned.Report, err
		})
}

// Recover starts a dead node's VMs elsewhere. A nil error means that they all run.
func (e Engine) Recover(
	ctx context.Context, node string, options plan.Options, choice RecoverOptions,
) (*report.Report, error) {
	return e.run(ctx, report.CommandRecover, options, resolveDead(node),
		func(s *session, names []string) (*report.Report, error) {
			unrestored, err := s.undoLeftovers(ctx, names)
			// That must not keep the VMs off, nor the plan from someone who may only plan.
			if err != nil {
				s.log.For(node).WarnOnce(reconcile.NodeRef(node), "what a killed run has left could not be undone: %v",
					err)
			}
			r, err := s.lockAndRecover(ctx, node, choice)
			addUnrestored(s.client.Snapshot(), r, unrestored)
			return r, err
		})
}

// resolveDead also accepts a node that has been deleted, if it has left VMs behind.
func resolveDead(node string) func(*cluster.Snapshot) ([]string, error) {
	return func(s *cluster.Snapshot) ([]string, error) {
		if node != "" && len(lifecycle.RunningWhenNodeDied(s, node))+len(undo.DownVMs(s, node)) > 0 {
			return []string{node}, nil
		}
		return Nodes{Names: []string{node}}.resolve(s)
	}
}

// recoveryPlan is the plan of a recovery, and the reading by which the node was judged.
type recoveryPlan struct {
	*report.Report
	node    *plan.Node
	reading nodeReading
}

// planRecovery judges by a fresh read whether the node is dead.
func (s *session) planRecovery(ctx context.Context, name string, choice RecoverOptions) (recoveryPlan, error) {
	reading, sign, err := s.lookForLife(ctx, name)
	if err != nil {
		return recoveryPlan{}, err
	}
	isReady := reading.node != nil && cluster.NodeReady(reading.node)
	var n *plan.Node
	r, err := s.plan(ctx, func(snapshot *cluster.Snapshot) (*report.Report, error) {
		n = plan.New(snapshot, s.options, plan.Hints{}).Recover(name)
		alive := liveness.AliveBlocker(reading.node, sign)
		switch {
		case alive != nil && (choice.Fence == nil || isReady):
			n.Block(*alive)
		case alive != nil:
			n.Warnings = append(n.Warnings, "the node is not dead yet: "+sign+". Everything rests on the fence")
		case choice.Fence == nil && !choice.PoweredOff:
			n.Block(liveness.NotFencedBlocker())
		}
		return recoveryReport(snapshot, n), nil
	})
	if err != nil {
		return recoveryPlan{}, err
	}
	return recoveryPlan{Report: r, node: n, reading: reading}, nil
}

// recoveryReport has no estimate: most of the time is Kubernetes' own.
func recoveryReport(s *cluster.Snapshot, n *plan.Node) *report.Report {
	r := plan.Report(s, []*plan.Node{n})
	r.Estimate = report.Estimate{}
	r.Nodes[0].Estimate = report.Estimate{}
	return r
}

// lockAndRecover plans twice, so that a refusal needs no lock, and the work goes by what is true once it has one.
func (s *session) lockAndRecover(ctx context.Context, name string, choice RecoverOptions) (*report.Report, error) {
	planned, err := s.planRecovery(ctx, name, choice)
	if err != nil || planned.Result == report.Blocked {
		return planned.Report, err
	}
	if err := s.lock(ctx, kube.LockRequest{Purpose: cluster.LockDrain, Note: "recovering it"}, name); err != nil {
		return nil, err
	}
	planned, err = s.planRecovery(ctx, name, choice)
	if err != nil || planned.Result == report.Blocked {
		return planned.Report, err
	}
	if err := s.require(ctx, recoveryPermissions(planned.node)); err != nil {
		return nil, err
	}
	s.log.Planned(report.EventPlanned, planned.Report, "recovering "+name)
	r := s.newRecovery(planned.node)
	r.judged = planned.reading.signs
	if choice.Fence != nil {
		reading, alive, err := s.fence(ctx, name, choice.Fence)
		if err != nil {
			r.Waits = []reconcile.Wait{
				reconcile.WaitFor(r.ref(), reconcile.Failed, report.ReasonCommandFailed,
					"%v; the node may still run, so nothing was changed", err),
			}
			return r.report(s.client.Snapshot(), err), incomplete(err)
		}
		if alive != nil {
			planned.node.Block(*alive)
			return recoveryReport(s.client.Snapshot(), planned.node), nil
		}
		r.judged = reading.signs
	}
	r.Spent = time.Since(s.began)
	err = s.loop(ctx, s.options.StallTimeout, r.step, r.nodeTask)
	return r.report(s.client.Snapshot(), err), incomplete(err)
}

func recoveryPermissions(n *plan.Node) permissions {
	needs := permissions{}
	needs.mark("")
	for _, vm := range n.VMs {
		if vm.Owner != nil {
			needs.power(vm.Namespace)
		}
	}
	return needs
}
