package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// recovery is the starting of a dead node's VMs elsewhere.
type recovery struct {
	*starter
	plan *plan.Node
	// judged are the last signs of life that the node had given when it was judged to be dead.
	judged cluster.LifeSigns
	fenced bool
	// noted is the node's note, which goes with the node if that is deleted.
	noted []undo.NotedVM
}

func (w *worker) newRecovery(n *plan.Node) *recovery {
	noted := slices.Concat(n.ToNote(), undo.Noted(w.client.Snapshot(), n.Name))
	return &recovery{starter: w.newStarter(n.Name), plan: n, noted: noted}
}

func (r *recovery) step(ctx context.Context, s *cluster.Snapshot) error {
	if err := r.locks.Check(r.name); err != nil {
		r.Waits = nil
		return r.awaitLock(err)
	}
	if !r.fenced {
		return r.begin(ctx, s)
	}
	node := s.Node(r.name)
	if node != nil && cluster.NodeReady(node) && undo.OfNode(s, r.name).Fenced(node) {
		r.Waits = []reconcile.Wait{neverOff(r.ref(), reconcile.Failed)}
		return nil
	}
	var waits []reconcile.Wait
	if node == nil {
		_, waits = r.claimLost(ctx, s, r.noted)
	} else {
		r.noted = undo.Noted(s, r.name)
		waits = r.keepNote(ctx, s)
	}
	waits = append(waits, r.startVMs(ctx, s)...)

	r.Waits = nil
	r.progress = report.Progress{Stage: "Starting VMs elsewhere", VMs: report.Count{Total: len(r.plan.VMs)}}
	for _, vm := range r.plan.VMs {
		if wait, held := r.holdOf(s, vm, waits); held {
			r.Waits = append(r.Waits, wait)
		} else {
			r.progress.VMs.Done++
		}
	}
	r.Waits = append(r.Waits, cluster.Filter(waits, func(h reconcile.Wait) bool {
		return h.Kind == report.KindNode
	})...)
	return nil
}

func (r *recovery) startVMs(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	var coming []*cluster.VM
	for _, vm := range r.plan.VMs {
		if vm.Action == report.VMRestart && r.isNoted(s, vm) {
			coming = append(coming, vm.Owner)
		}
	}
	due := cluster.Filter(undo.DownVMs(s, r.name), func(vm *cluster.VM) bool {
		return !halted(vm) && lifecycle.MayStartElsewhere(vm)
	})
	return r.startElsewhere(ctx, s, coming, due)
}

// begin pins the VMs that have a hostDisk, which KubeVirt would otherwise start elsewhere, and then taints the node.
func (r *recovery) begin(ctx context.Context, s *cluster.Snapshot) error {
	node := s.Node(r.name)
	if node != nil && (cluster.NodeReady(node) || !cluster.Heartbeat(node).Equal(r.judged.Heartbeat.Value)) {
		return errors.New("the node has come back to life, and was not fenced")
	}
	r.Waits = r.pinHostDisks(ctx, s)
	if len(r.Waits) > 0 {
		return nil
	}
	// Kubernetes gives up the pods of a deleted node by itself.
	if node != nil {
		// The patch fails if the node has changed, so it cannot have come back.
		r.Waits = r.editNode(ctx, s, "tainting it", func(node *corev1.Node) {
			record := r.recordOf(node)
			record.SetFence(node)
			record.Write(node)
			undo.WriteNote(node, slices.Concat(r.plan.ToNote(), undo.Noted(s, r.name)))
		})
		if len(r.Waits) > 0 {
			return nil
		}
		r.log.Did(r.ref(), "tainted %s", undo.OutOfService().ToString())
		r.announce(ctx, s, "Fenced", "declared powered off by %s; its VMs are started elsewhere", r.user)
	}
	r.fenced = true
	r.Waits = []reconcile.Wait{notBegun(r.ref())}
	return nil
}

// recordOf returns the node's record, with all of the plan's VMs on it.
func (r *recovery) recordOf(node *corev1.Node) *undo.Node {
	record, _ := undo.ReadNode(node)
	if record == nil {
		record = &undo.Node{Header: undo.For(node.Name), User: r.user, Time: r.locks.Since(r.name)}
	}
	record.Reason = "it died, and was fenced"
	for _, vm := range r.plan.VMs {
		record.AddResident(undo.Resident{Namespace: vm.Namespace, Name: vm.Name})
	}
	return record
}

// pinHostDisks returns no hold once every VM that needs a pin has one.
func (r *recovery) pinHostDisks(ctx context.Context, s *cluster.Snapshot) (waits []reconcile.Wait) {
	for _, planned := range r.plan.VMs {
		vm := s.VMs.Get(planned.Namespace, planned.Name)
		if vm == nil || planned.Underway || planned.Irrevocable() || !lifecycle.NeedsPin(s, vm, r.name) {
			continue
		}
		switch {
		case !r.mayWork(ctx):
			waits = append(waits, notBegun(planned.Ref()))
		case s.Node(r.name) != nil && undo.OfNode(s, r.name).Resident(vm.Namespace, vm.Name) == nil:
			failure := r.editNode(ctx, s, "noting what ran on it", func(node *corev1.Node) {
				r.recordOf(node).Write(node)
			})
			return append(failure, notBegun(planned.Ref()))
		default:
			waits = append(waits, r.power.Pin(ctx, vm, planned.UID))
		}
	}
	return waits
}

// holdOf says what keeps a VM from running elsewhere, given the holds of those that are being started.
func (r *recovery) holdOf(s *cluster.Snapshot, vm *plan.VM, starting []reconcile.Wait) (reconcile.Wait, bool) {
	hopeless := reconcile.WaitBecause(vm.Ref(), reconcile.Failed, vm.Why)
	old := s.VMIs.Get(vm.Namespace, vm.Name)
	stuck := old != nil && old.UID == vm.UID && !old.IsFinal()
	i := slices.IndexFunc(starting, func(h reconcile.Wait) bool { return h.Object == vm.Ref() })
	switch {
	case vm.Underway && vm.Action == report.VMStop:
		return reconcile.Wait{}, false
	case stuck && vm.Reason == report.ReasonTaintTolerated && s.Launcher(old) != nil &&
		!cluster.Terminating(s.Launcher(old)):
		return hopeless, true
	case stuck:
		return reconcile.WaitFor(vm.Ref(), reconcile.Waiting, report.ReasonTerminating,
				"waiting for Kubernetes to give its pod up, which can take a minute").Quiet().
				WithRemedy(remedy.Kubectl("get", "pods", "-n", vm.Namespace, "--field-selector",
					"spec.nodeName="+r.name)),
			true
	case i >= 0 && vm.Action == report.VMStop && !starting[i].Routine && starting[i].State == reconcile.Waiting:
		return hopeless, true // It has been tried, and is held up as the plan foresaw.
	case i >= 0:
		return starting[i], true
	case vm.Replicated():
		return r.awaitReplica(s, vm)
	case vm.Irrevocable():
		hopeless.Why = report.Why{
			Reason:  report.ReasonNotRestartable,
			Message: "it was lost with the node, and can never be started again",
		}
	case slices.ContainsFunc(undo.DownVMs(s, r.name), func(down *cluster.VM) bool {
		return down.UID == vm.Owner.UID && !halted(down)
	}):
		hopeless.Why = report.Why{
			Reason:  report.ReasonNoTargetNode,
			Message: "it has a hostDisk on this node, and is started when that is restored",
		}
	case r.isNoted(s, vm):
		return reconcile.WaitFor(vm.Ref(), reconcile.Waiting, report.ReasonTerminating,
			"waiting for KubeVirt to give it up").Quiet(), true
	default:
		hopeless.Why = report.Why{
			Reason:  report.ReasonShuttingDown,
			Message: "it is off: someone has stopped or deleted it meanwhile, or another node's maintenance has it",
		}
	}
	return hopeless, !s.Runs(vm.Namespace, vm.Name)
}

func (r *recovery) isNoted(s *cluster.Snapshot, vm *plan.VM) bool {
	return slices.ContainsFunc(r.noted, func(noted undo.NotedVM) bool {
		return notedRef(noted) == vm.Ref() && lifecycle.StateOfNoted(s, r.name, noted) != lifecycle.NotedSettled
	})
}

func (r *recovery) awaitReplica(s *cluster.Snapshot, vm *plan.VM) (reconcile.Wait, bool) {
	wait := reconcile.WaitFor(vm.Ref(), reconcile.Waiting, report.ReasonStarting,
		"waiting for its replica set to run another in its place")
	return wait.WithRemedy(remedy.Kubectl("get", "vmi", "-n", vm.Namespace)),
		slices.ContainsFunc(s.VMIs.In(vm.Namespace), func(vmi *cluster.VMI) bool {
			return cluster.ControllerUID(vmi) == cluster.ControllerUID(vm.VMI) && !vmi.IsRunning()
		})
}

func (r *recovery) report(s *cluster.Snapshot, err error) *report.Report {
	result := plan.NewReport(report.Recovered)
	n := plan.NewNodeReport(r.name, report.Recovered)
	n.Warnings = appendNew(append(n.Warnings, r.plan.Warnings...), r.warnings...)
	if err != nil {
		n.Result = report.Incomplete
		n.Remaining = reconcile.Findings(r.Waits)
	}
	for _, planned := range r.plan.VMs {
		vm := planned.VM
		vmi := s.VMIs.Get(planned.Namespace, planned.Name)
		held := slices.ContainsFunc(n.Remaining, func(f report.Finding) bool { return f.Object == vm.Ref() })
		vm.Target = ""
		vm.Off = held || !r.fenced || !planned.Replicated()
		vm.Remedies = ""
		if s.Runs(vm.Namespace, vm.Name) && vmi.Status.NodeName != r.name {
			vm.Action = report.VMRestart
			vm.Target = vmi.Status.NodeName
			vm.Off = false
			vm.Why = report.Why{
				Reason:  report.ReasonNodeUnreachable,
				Message: fmt.Sprintf("it went down with %s, and has booted again", r.name),
			}
		}
		vm.Done = !vm.Off
		n.VMs = append(n.VMs, vm)
	}
	result.Warnings = append(result.Warnings, s.Warnings...)
	result.Nodes = []report.Node{n}
	return result
}
