package power

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// action is the next thing to do for a VM that has an undo record.
type action int

const (
	// awaitShutdown is for a recorded VMI that is on its way out. Undoing a stop
	// before it has gone would race with KubeVirt, and could leave the VM off.
	awaitShutdown action = iota
	// restoreStrategy gives a VM that we halted its run strategy back.
	restoreStrategy
	// awaitBoot is for a VM that KubeVirt is starting, or will start by itself.
	awaitBoot
	// requestStart asks KubeVirt to start the VM.
	requestStart
	// dropRecord is for a VM that runs.
	dropRecord
	// leaveOff drops the record of a VM that someone else wants off.
	leaveOff
)

// nextAction decides what a VM with an undo record needs in order to run again. vmi is nil if it has none.
func nextAction(record *undo.VM, vm *cluster.VM, vmi *cluster.VMI) action {
	strategy, _ := vm.RunStrategy()
	hasRecordedVMI := vmi != nil && vmi.UID == record.VMI
	hasNewVMI := vmi != nil && !hasRecordedVMI
	goingDown := hasRecordedVMI && !vmi.IsFinal() && record.ShutdownBegun(vm, vmi)
	running := vmi != nil && vmi.IsRunning() && !cluster.Terminating(vmi)
	askedToStopAgain := !hasRecordedVMI && cluster.AskedToStop(vm)
	vmiChanging := vmi != nil && (!vmi.IsFinal() || cluster.Terminating(vmi))
	kubeVirtWillAct := len(vm.Status.StateChangeRequests) > 0 || strategy == virtv1.RunStrategyAlways
	switch {
	case goingDown:
		return awaitShutdown
	case record.Intent == undo.Stop:
		return restoreStrategy
	case running:
		return dropRecord
	case strategy == virtv1.RunStrategyHalted || askedToStopAgain:
		return leaveOff
	case vmiChanging || kubeVirtWillAct:
		return awaitBoot
	case record.Intent == undo.Restart && !hasNewVMI:
		// KubeVirt keeps a restart's request until the new VMI exists, so this one was never asked for.
		return leaveOff
	}
	return requestStart
}

// RecordForStart gives an undo record to a VM whose VMI something else has taken down, so that any run can
// start it again.
func (m *Manager) RecordForStart(ctx context.Context, vm *cluster.VM, vmi types.UID) reconcile.Wait {
	ref := reconcile.Ref(report.KindVM, vm)
	wait, ok := m.backoff.Try(ref, "recording that it is to run", func() error {
		return m.client.EditVM(ctx, vm, func(vm *cluster.VM) { undo.MarkStart(vm, m.node, vmi) })
	})
	if !ok {
		return wait
	}
	m.log.Did(ref, "it is down, and is to be brought back")
	return startingWait(ref)
}

// StepTowardsRunning takes a VM that has an undo record one step towards running, and drops the record when it runs.
func (m *Manager) StepTowardsRunning(ctx context.Context, s *cluster.Snapshot, vm *cluster.VM) reconcile.Wait {
	ref := reconcile.Ref(report.KindVM, vm)
	vmi := s.VMIs.Get(vm.Namespace, vm.Name)
	record, _ := undo.ReadVM(vm)
	next := nextAction(record, vm, vmi)
	leadsToBoot := next == restoreStrategy || next == requestStart || next == awaitBoot
	lostItsDisk := s.Node(m.node) == nil && !lifecycle.MayStartElsewhere(vm)
	switch {
	case next == awaitShutdown:
		return ShutdownWait(s, ref, vmi)
	case leadsToBoot && lostItsDisk:
		return m.hostDiskLostWait(vm)
	case next == requestStart && lifecycle.NeedsPin(s, vm, m.node):
		return m.Pin(ctx, vm, record.VMI)
	case next == awaitBoot:
		return m.BootWait(ctx, s, vm)
	case next == requestStart && m.starts[ref] >= maxTries:
		return reconcile.WaitFor(ref, reconcile.Failed, report.ReasonStarting,
			"its boot has failed %d times%s", maxTries, m.lastBootError(ref)).
			WithRemedy(remedy.KubectlDescribe("vm", vm.Namespace, vm.Name))
	case next == restoreStrategy:
		// A trial on a copy shows whether someone else has edited the run strategy.
		if edited := record.Resume(vm.DeepCopy()); edited != nil {
			return reconcile.WaitBecause(ref, reconcile.Failed, *edited)
		}
	}
	failed, ok := m.backoff.Try(ref, "bringing it back", func() error { return m.applyIfUnchanged(ctx, s, vm, next) })
	if !ok {
		return failed
	}
	return startingWait(ref)
}

// applyIfUnchanged makes the write for an action, if a fresh read of the VM calls for
// the same action. The VMs and the VMIs of a snapshot need not be in step.
func (m *Manager) applyIfUnchanged(ctx context.Context, s *cluster.Snapshot, cached *cluster.VM, next action) error {
	ref := reconcile.Ref(report.KindVM, cached)
	vm, vmi, err := m.readFresh(ctx, ref)
	if err != nil {
		return err
	}
	if vm.Annotations[undo.Annotation] != cached.Annotations[undo.Annotation] {
		return nil
	}
	record, _ := undo.ReadVM(vm)
	if nextAction(record, vm, vmi) != next {
		return nil
	}
	needsPin := lifecycle.NeedsPin(s, vm, m.node)
	switch next {
	case restoreStrategy:
		return m.restoreRunStrategy(ctx, vm, record, needsPin)
	case requestStart:
		if needsPin {
			return nil // The next step pins it first.
		}
		return m.start(ctx, vm)
	}

	if err := m.client.EditVM(ctx, vm, undo.DropVM); err != nil {
		return err
	}
	if next == leaveOff {
		m.log.Say(report.EventWarning, ref, "left off: someone else has stopped it")
	} else if record.Intent == undo.Start {
		m.log.Say(report.EventDone, ref, "running on %s", vmi.Status.NodeName)
	}
	return nil
}

// restoreRunStrategy gives a halted VM the run strategy in its record. Some strategies
// boot the VM at once, so if it needs a pin to its node, that goes in the same write.
func (m *Manager) restoreRunStrategy(ctx context.Context, vm *cluster.VM, record *undo.VM, needsPin bool) error {
	err := m.client.EditVM(ctx, vm, func(vm *cluster.VM) {
		editedByOther := record.Resume(vm)
		if editedByOther == nil && needsPin {
			undo.Pin(vm)
		}
	})
	if err != nil {
		return err
	}
	m.log.Did(reconcile.Ref(report.KindVM, vm), "starting, with %s as before", record.Strategy.Original)
	return nil
}

// start asks KubeVirt to start a VM, and counts the try.
func (m *Manager) start(ctx context.Context, vm *cluster.VM) error {
	if err := m.client.StartVM(ctx, vm); err != nil {
		return err
	}
	ref := reconcile.Ref(report.KindVM, vm)
	m.starts[ref]++
	m.backoff.Delay(startingWait(ref)) // Do not ask again before the watch shows the request.
	return nil
}

// ShutdownWait returns the Wait for a VMI that has been told to shut down.
func ShutdownWait(s *cluster.Snapshot, ref report.Object, vmi *cluster.VMI) reconcile.Wait {
	if launcher := s.Launcher(vmi); launcher != nil && cluster.Terminating(launcher) {
		return reconcile.WaitForDeletion(ref, launcher, s.Now)
	}
	wait := shuttingDownWait(ref)
	if cluster.Terminating(vmi) && len(vmi.Finalizers) > 0 {
		wait.Message += "; finalizers: " + strings.Join(vmi.Finalizers, ", ")
	}
	return wait.WithRemedy(remedy.KubectlDescribe("vmi", ref.Namespace, ref.Name))
}

func startingWait(vm report.Object) reconcile.Wait {
	return reconcile.WaitFor(vm, reconcile.Waiting, report.ReasonStarting, "waiting for it to run").Quiet().
		WithRemedy(remedy.KubectlDescribe("vm", vm.Namespace, vm.Name))
}
