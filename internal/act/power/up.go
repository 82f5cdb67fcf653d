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

// next is what a VM with a record needs.
type next int

const (
	// awaitShutdown: the recorded VMI is on its way out. Undoing a stop before it
	// has gone would race with KubeVirt, and could leave the VM off.
	awaitShutdown next = iota
	resume
	awaitBoot
	start
	// finish: it runs.
	finish
	// abandon: someone else wants it off.
	abandon
)

func nextFor(record *undo.VM, vm *cluster.VM, vmi *cluster.VMI) next {
	old := vmi != nil && vmi.UID == record.VMI
	strategy, _ := vm.RunStrategy()
	switch {
	case old && !vmi.IsFinal() && record.Begun(vm, vmi):
		return awaitShutdown
	case record.Intent == undo.Stop:
		return resume
	case vmi != nil && vmi.IsRunning() && !cluster.Terminating(vmi):
		return finish
	case strategy == virtv1.RunStrategyHalted, !old && cluster.AskedToStop(vm):
		return abandon
	case vmi != nil && (!vmi.IsFinal() || cluster.Terminating(vmi)), len(vm.Status.StateChangeRequests) > 0,
		strategy == virtv1.RunStrategyAlways:
		return awaitBoot
	case record.Intent == undo.Restart && (vmi == nil || old):
		// KubeVirt keeps a restart's request until the new VMI exists, so this one was never asked for.
		return abandon
	}
	return start
}

// Claim gives a record to a VM whose VMI something else has taken down, so that any run can bring it back.
func (m *Manager) Claim(ctx context.Context, vm *cluster.VM, vmi types.UID) reconcile.Wait {
	ref := reconcile.Ref(report.KindVM, vm)
	wait, ok := m.backoff.Try(ref, "recording that it is to run", func() error {
		return m.client.EditVM(ctx, vm, func(vm *cluster.VM) { undo.MarkStart(vm, m.node, vmi) })
	})
	if !ok {
		return wait
	}
	m.log.Did(ref, "it is down, and is to be brought back")
	return waitingToRun(ref)
}

// Revive takes a VM that has a record one step towards running, and drops the record when it does.
func (m *Manager) Revive(ctx context.Context, s *cluster.Snapshot, vm *cluster.VM) reconcile.Wait {
	ref := reconcile.Ref(report.KindVM, vm)
	vmi := s.VMIs.Get(vm.Namespace, vm.Name)
	record, _ := undo.ReadVM(vm)
	step := nextFor(record, vm, vmi)
	boots := step == resume || step == start || step == awaitBoot
	switch {
	case step == awaitShutdown:
		return Leaving(s, ref, vmi)
	case boots && s.Node(m.node) == nil && !lifecycle.MayStartElsewhere(vm):
		return m.hostDiskLost(vm)
	case step == start && lifecycle.NeedsPin(s, vm, m.node):
		return m.Pin(ctx, vm, record.VMI)
	case step == awaitBoot:
		return m.Booting(ctx, s, vm)
	case step == start && m.starts[ref] >= tries:
		return reconcile.WaitFor(ref, reconcile.Failed, report.ReasonStarting, "its boot has failed %d times%s",
			tries, m.lastBootError(ref)).
			WithRemedy(remedy.Describe("vm", vm.Namespace, vm.Name))
	case step == resume:
		if why := record.Resume(vm.DeepCopy()); why != nil {
			return reconcile.WaitBecause(ref, reconcile.Failed, *why)
		}
	}
	wait, ok := m.backoff.Try(ref, "bringing it back", func() error { return m.advance(ctx, s, vm, step) })
	if !ok {
		return wait
	}
	return waitingToRun(ref)
}

// advance acts only if a fresh read agrees with the snapshot, whose VMs and VMIs need not be in step.
func (m *Manager) advance(ctx context.Context, s *cluster.Snapshot, cached *cluster.VM, step next) error {
	ref := reconcile.Ref(report.KindVM, cached)
	vm, vmi, err := m.read(ctx, ref)
	if err != nil || vm.Annotations[undo.Annotation] != cached.Annotations[undo.Annotation] {
		return err
	}
	record, _ := undo.ReadVM(vm)
	needsPin := lifecycle.NeedsPin(s, vm, m.node)
	if nextFor(record, vm, vmi) != step || step == start && needsPin {
		return nil
	}
	switch step {
	case resume:
		// Some run strategies boot the VM at once, so the pin has to be in the same write.
		err = m.client.EditVM(ctx, vm, func(vm *cluster.VM) {
			if record.Resume(vm) == nil && needsPin {
				undo.Pin(vm)
			}
		})
		if err == nil {
			m.log.Did(ref, "starting, with %s as before", record.Strategy.Original)
		}
	case start:
		err = m.client.StartVM(ctx, vm)
		if err == nil {
			m.starts[ref]++
			m.backoff.Delay(waitingToRun(ref)) // Until the watch shows the request.
		}
	case abandon:
		err = m.client.EditVM(ctx, vm, undo.DropVM)
		if err == nil {
			m.log.Say(report.EventWarning, ref, "left off: someone else has stopped it")
		}
	default:
		err = m.client.EditVM(ctx, vm, undo.DropVM)
		if err == nil && record.Intent == undo.Start {
			m.log.Say(report.EventDone, ref, "running on %s", vmi.Status.NodeName)
		}
	}
	return err
}

// Leaving returns the hold for a VMI that has been told to shut down.
func Leaving(s *cluster.Snapshot, ref report.Object, vmi *cluster.VMI) reconcile.Wait {
	if launcher := s.Launcher(vmi); launcher != nil && cluster.Terminating(launcher) {
		return reconcile.WaitForDeletion(ref, launcher, s.Now)
	}
	wait := shuttingDown(ref)
	if cluster.Terminating(vmi) && len(vmi.Finalizers) > 0 {
		wait.Message += "; finalizers: " + strings.Join(vmi.Finalizers, ", ")
	}
	return wait.WithRemedy(remedy.Describe("vmi", ref.Namespace, ref.Name))
}

func waitingToRun(vm report.Object) reconcile.Wait {
	return reconcile.WaitFor(vm, reconcile.Waiting, report.ReasonStarting, "waiting for it to run").Quiet().
		WithRemedy(remedy.Describe("vm", vm.Namespace, vm.Name))
}
