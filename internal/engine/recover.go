package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// RecoverOptions is converted from drain.RecoverOptions, which documents the fields.
type RecoverOptions struct {
	PoweredOff bool
	Fence      func(ctx context.Context, node string) error
}

// PlanRecover reports what Recover would do, using reads only.
func (e Engine) PlanRecover(ctx context.Context, node string, options plan.Options, choice RecoverOptions) (*report.Report, error) {
	return e.dryRun().run(ctx, report.CommandRecover, options, Nodes{Names: []string{node}}.resolve, func(s *session, _ []string) (*report.Report, error) {
		_, planned, err := s.planRecovery(ctx, node, choice)
		return planned, err
	})
}

// Recover starts a dead node's VMs elsewhere. A nil error means that they all run.
func (e Engine) Recover(ctx context.Context, node string, options plan.Options, choice RecoverOptions) (*report.Report, error) {
	return e.run(ctx, report.CommandRecover, options, Nodes{Names: []string{node}}.resolve, func(s *session, _ []string) (*report.Report, error) {
		if _, planned, err := s.planRecovery(ctx, node, choice); err != nil || planned.Result == report.Blocked {
			return planned, err
		}
		if err := s.lock(ctx, kube.Claim{Purpose: cluster.LockDrain, Note: "recovering it"}, node); err != nil {
			return nil, err
		}
		return s.recover(ctx, node, choice)
	})
}

// planRecovery judges by a fresh read whether the node is dead.
func (s *session) planRecovery(ctx context.Context, name string, choice RecoverOptions) (n *plan.Node, r *report.Report, err error) {
	node, pulse, err := s.takePulse(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	sign := pulse.After(plan.Silence(node, s.live.Now()))
	r, err = s.plan(ctx, func(snapshot *cluster.Snapshot) (*report.Report, error) {
		if err := requireNodes(snapshot, []string{name}); err != nil {
			return nil, err
		}
		n = plan.New(snapshot, s.options, plan.Hints{}).Recover(name)
		switch alive := plan.Alive(node, sign); {
		case alive != nil && (choice.Fence == nil || cluster.NodeReady(node)):
			n.Block(*alive)
		case alive != nil:
			n.Warnings = append(n.Warnings, "the node is not dead yet: "+sign+". Everything rests on the fence")
		case choice.Fence == nil && !choice.PoweredOff:
			n.Block(plan.NotFenced())
		}
		return recoveryReport(snapshot, n), nil
	})
	if err != nil {
		return nil, nil, err
	}
	return n, r, nil
}

// recoveryReport has no estimate: most of the time is Kubernetes' own.
func recoveryReport(s *cluster.Snapshot, n *plan.Node) *report.Report {
	r := plan.Report(s, []*plan.Node{n})
	r.Estimate, r.Nodes[0].Estimate = report.Estimate{}, report.Estimate{}
	return r
}

// recover works on a node that is locked.
func (s *session) recover(ctx context.Context, name string, choice RecoverOptions) (*report.Report, error) {
	n, planned, err := s.planRecovery(ctx, name, choice)
	if err != nil || planned.Result == report.Blocked {
		return planned, err
	}
	needs := permissions{}
	needs.mark("")
	for _, vm := range n.VMs {
		if vm.Owner != nil {
			needs.power(vm.Namespace)
		}
	}
	if err := s.require(ctx, needs); err != nil {
		return nil, err
	}
	s.log.Planned(report.EventPlanned, planned, "recovering "+name)
	r := &recovery{starter: s.newStarter(name), plan: n}
	if choice.Fence != nil {
		switch alive, err := s.fence(ctx, name, choice.Fence); {
		case err != nil:
			r.Holds = []reconcile.Hold{reconcile.On(r.ref(), reconcile.Failed, report.ReasonCommandFailed, "%v; the node may still run, so nothing was changed", err)}
			return r.report(s.client.Snapshot(), err), incomplete(err)
		case alive != nil:
			n.Block(*alive)
			return recoveryReport(s.client.Snapshot(), n), nil
		}
	}
	r.Spent, r.heartbeat = time.Since(s.began), cluster.Heartbeat(s.judged)
	err = s.loop(ctx, s.options.StallTimeout, r.step, r.nodeTask)
	return r.report(s.client.Snapshot(), err), incomplete(err)
}

// recovery is the starting of a dead node's VMs elsewhere.
type recovery struct {
	*starter
	plan *plan.Node
	// heartbeat is the last that the node had when it was judged to be dead.
	heartbeat time.Time
	fenced    bool
}

func (r *recovery) step(ctx context.Context, s *cluster.Snapshot) error {
	if err := requireNodes(s, []string{r.name}); err != nil {
		return err
	}
	if err := r.locks.Check(r.name); err != nil {
		r.Holds = nil
		return r.awaitLock(err)
	}
	if !r.fenced {
		return r.taint(ctx, s)
	}
	if node := s.Node(r.name); cluster.NodeReady(node) && undo.OfNode(s, r.name).Fenced(node) {
		r.Holds = []reconcile.Hold{neverOff(r.ref(), reconcile.Failed)}
		return nil
	}
	var coming []*cluster.VM
	for _, vm := range r.plan.VMs {
		if vm.Action == report.VMRestart && r.isNoted(s, vm) {
			coming = append(coming, vm.Owner)
		}
	}
	holds := slices.Concat(r.keepNote(ctx, s), r.startElsewhere(ctx, s, coming, cluster.Filter(undo.DownVMs(s, r.name), func(vm *cluster.VM) bool {
		return !halted(vm) && plan.StartsElsewhere(vm)
	})))
	r.Holds, r.progress = nil, report.Progress{Stage: "Starting VMs elsewhere", VMs: report.Count{Total: len(r.plan.VMs)}}
	for _, vm := range r.plan.VMs {
		if hold, held := r.holdOf(s, vm, holds); held {
			r.Holds = append(r.Holds, hold)
		} else {
			r.progress.VMs.Done++
		}
	}
	r.Holds = append(r.Holds, cluster.Filter(holds, func(h reconcile.Hold) bool { return h.Kind == report.KindNode })...)
	return nil
}

// taint writes the taint, its record and the note at once. The patch fails if the node has changed, so it cannot have come back.
func (r *recovery) taint(ctx context.Context, s *cluster.Snapshot) error {
	if node := s.Node(r.name); cluster.NodeReady(node) || cluster.Heartbeat(node).After(r.heartbeat) {
		return errors.New("the node has come back to life, and nothing was changed")
	}
	if r.Holds = r.editNode(ctx, s, "tainting it", func(node *corev1.Node) {
		record, _ := undo.ReadNode(node)
		if record == nil {
			record = &undo.Node{Header: undo.For(node.Name), User: r.user, Time: r.locks.Since(r.name)}
		}
		record.Reason = "it died, and was fenced"
		record.SetFence(node)
		for _, vm := range r.plan.VMs {
			record.AddResident(undo.Resident{Namespace: vm.Namespace, Name: vm.Name})
		}
		record.Write(node)
		undo.WriteNote(node, append(r.plan.ToNote(), undo.Noted(s, r.name)...))
	}); len(r.Holds) > 0 {
		return nil
	}
	r.fenced, r.Holds = true, []reconcile.Hold{notBegun(r.ref())}
	r.log.Did(r.ref(), "tainted %s", undo.OutOfService().ToString())
	r.announce(ctx, s, "Fenced", "declared powered off by %s; its VMs are started elsewhere", r.user)
	return nil
}

// holdOf says what keeps a VM from running elsewhere, given the holds of those that are being started.
func (r *recovery) holdOf(s *cluster.Snapshot, vm *plan.VM, starting []reconcile.Hold) (reconcile.Hold, bool) {
	hopeless := reconcile.Explained(vm.Ref(), reconcile.Failed, vm.Why)
	old := s.VMIs.Get(vm.Namespace, vm.Name)
	stuck := old != nil && old.UID == vm.UID && !old.IsFinal()
	i := slices.IndexFunc(starting, func(h reconcile.Hold) bool { return h.Object == vm.Ref() })
	switch {
	case vm.Underway && vm.Action == report.VMStop:
		return reconcile.Hold{}, false
	case stuck && vm.Reason == report.ReasonTaintTolerated && s.Launcher(old) != nil && !cluster.Terminating(s.Launcher(old)):
		return hopeless, true
	case stuck:
		return reconcile.On(vm.Ref(), reconcile.Waiting, report.ReasonTerminating, "waiting for Kubernetes to give its pod up, which takes up to 20 s").Quiet().
			Remedied(remedy.Kubectl("get", "pods", "-n", vm.Namespace, "--field-selector", "spec.nodeName="+r.name)), true
	case i >= 0 && vm.Action == report.VMStop && !starting[i].Routine && starting[i].State == reconcile.Waiting:
		return hopeless, true // It has been tried, and is held up as the plan foresaw.
	case i >= 0:
		return starting[i], true
	case vm.Replicated():
		return r.awaitReplica(s, vm)
	case vm.Irrevocable():
		hopeless.Why = report.Why{Reason: report.ReasonNotRestartable, Message: "it was lost with the node, and can never be started again"}
	case slices.ContainsFunc(undo.DownVMs(s, r.name), func(down *cluster.VM) bool { return down.UID == vm.Owner.UID && !halted(down) }):
		hopeless.Why = report.Why{Reason: report.ReasonNoTargetNode, Message: "it has a hostDisk on this node, and is started when that is restored"}
	case r.isNoted(s, vm):
		return reconcile.On(vm.Ref(), reconcile.Waiting, report.ReasonTerminating, "waiting for KubeVirt to give it up").Quiet(), true
	default:
		hopeless.Why = report.Why{Reason: report.ReasonShuttingDown, Message: "it is off: someone has stopped or deleted it meanwhile, or another node's maintenance has it"}
	}
	return hopeless, !s.Runs(vm.Namespace, vm.Name)
}

func (r *recovery) isNoted(s *cluster.Snapshot, vm *plan.VM) bool {
	return slices.ContainsFunc(undo.Noted(s, r.name), func(noted undo.NotedVM) bool {
		return notedRef(noted) == vm.Ref() && plan.FateOf(s, r.name, noted) != plan.Settled
	})
}

func (r *recovery) awaitReplica(s *cluster.Snapshot, vm *plan.VM) (reconcile.Hold, bool) {
	hold := reconcile.On(vm.Ref(), reconcile.Waiting, report.ReasonStarting, "waiting for its replica set to run another in its place")
	return hold.Remedied(remedy.Kubectl("get", "vmi", "-n", vm.Namespace)), slices.ContainsFunc(s.VMIs.In(vm.Namespace), func(vmi *cluster.VMI) bool {
		return cluster.ControllerUID(vmi) == cluster.ControllerUID(vm.VMI) && !vmi.IsRunning()
	})
}

func (r *recovery) report(s *cluster.Snapshot, err error) *report.Report {
	result, n := plan.NewReport(report.Recovered), plan.NewNodeReport(r.name, report.Recovered)
	if n.Warnings = appendNew(append(n.Warnings, r.plan.Warnings...), r.warnings...); err != nil {
		n.Result, n.Remaining = report.Incomplete, reconcile.Findings(r.Holds)
	}
	for _, planned := range r.plan.VMs {
		vm, vmi := planned.VM, s.VMIs.Get(planned.Namespace, planned.Name)
		held := slices.ContainsFunc(n.Remaining, func(f report.Finding) bool { return f.Object == vm.Ref() })
		if vm.Target, vm.Off, vm.Ways = "", held || !r.fenced || !planned.Replicated(), (remedy.List{}); s.Runs(vm.Namespace, vm.Name) && vmi.Status.NodeName != r.name {
			vm.Action, vm.Target, vm.Off = report.VMRestart, vmi.Status.NodeName, false
			vm.Why = report.Why{Reason: report.ReasonNodeUnreachable, Message: fmt.Sprintf("it went down with %s, and has booted again", r.name)}
		}
		vm.Done = !vm.Off
		n.VMs = append(n.VMs, vm)
	}
	result.Warnings, result.Nodes = append(result.Warnings, s.Warnings...), []report.Node{n}
	return result
}
