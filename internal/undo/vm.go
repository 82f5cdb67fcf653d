package undo

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Intent says what is being done to a VM.
type Intent string

// The intents of a VM's record.
const (
	// Restart lasts until a new VMI runs.
	Restart Intent = "restart"
	// Stop lasts until the node is restored, and then turns into Start.
	Stop Intent = "stop"
	// Start means that the VM has its own run strategy and should run, but does not yet.
	Start Intent = "start"
)

// VM is the record of a VM that a drain shuts down.
type VM struct {
	Header
	Intent Intent `json:"intent"`
	// UID is that of the VM, since a clone or a restored backup copies the annotation. Version 1 has none.
	UID types.UID `json:"vm,omitempty"`
	// VMI is the one to be shut down. No other ever is, so none restarts twice.
	VMI types.UID `json:"vmi"`
	// Strategy is set for Stop.
	Strategy *Change[Strategy] `json:"strategy,omitempty"`
	// WasReady is set for the Restart of a VM that was Ready. It has not come back until it is Ready again.
	WasReady bool `json:"wasReady,omitempty"`
	// Pinned is set while we tie the VM's template to the node.
	Pinned bool `json:"pinned,omitempty"`
}

// Strategy is a VM's run strategy, in whichever of the two fields it uses.
type Strategy struct {
	RunStrategy *virtv1.VirtualMachineRunStrategy `json:"runStrategy"`
	Running     *bool                             `json:"running"`
}

func strategyOf(vm *virtv1.VirtualMachine) Strategy {
	return Strategy{RunStrategy: vm.Spec.RunStrategy, Running: vm.Spec.Running}
}

func (s Strategy) set(vm *virtv1.VirtualMachine) {
	vm.Spec.RunStrategy = s.RunStrategy
	vm.Spec.Running = s.Running
}

func (s Strategy) String() string {
	if s.RunStrategy != nil {
		return "runStrategy " + string(*s.RunStrategy)
	}
	return fmt.Sprint("running ", s.Running != nil && *s.Running)
}

func (r VM) validate() error {
	knownIntent := r.Intent == Restart || r.Intent == Stop || r.Intent == Start
	hasOriginal := r.Strategy != nil && r.Strategy.Original != Strategy{}
	plausible := r.Strategy == nil || r.Strategy.Original.plausible() && r.Strategy.Ours.plausible()
	switch {
	case !knownIntent:
		return fmt.Errorf("unknown intent %q", r.Intent)
	case r.VMI == "":
		return errors.New("it names no VMI")
	case r.Intent == Stop && !hasOriginal:
		return errors.New("it names no run strategy")
	case !plausible:
		return errors.New("its run strategy is not a word")
	}
	return nil
}

// plausible reports whether the run strategy, if any, has only letters. That allows for those of a later KubeVirt.
func (s Strategy) plausible() bool {
	if s.RunStrategy == nil {
		return true
	}
	return !strings.ContainsFunc(string(*s.RunStrategy), func(r rune) bool { return !unicode.IsLetter(r) })
}

// ReadVM returns a VM's record. It is nil if there is none, or only a copy of another VM's.
func ReadVM(vm *virtv1.VirtualMachine) (*VM, *UnreadableError) {
	record, unreadable := read[VM](vm, Annotation)
	ofAnotherVM := record != nil && record.UID != "" && record.UID != vm.UID
	if ofAnotherVM {
		return nil, nil
	}
	return record, unreadable
}

// MarkRestart records that a VM's VMI is about to be restarted.
func MarkRestart(vm *virtv1.VirtualMachine, node string, vmi types.UID, wasReady bool) {
	writeVM(vm, VM{Header: For(node), Intent: Restart, VMI: vmi, WasReady: wasReady})
}

// writeVM replaces a VM's record. A pin of the same node's maintenance stays.
func writeVM(vm *virtv1.VirtualMachine, record VM) {
	if old, _ := ReadVM(vm); old != nil && old.Node == record.Node {
		record.Pinned = old.Pinned
	} else {
		DropVM(vm)
	}
	record.UID = vm.UID
	write(&vm.ObjectMeta, record)
}

// DropVM removes a VM's record, and the pin that goes with it.
func DropVM(vm *virtv1.VirtualMachine) {
	if record, _ := ReadVM(vm); record != nil && record.Pinned {
		unpin(vm, record.Node)
	}
	Drop(vm)
}

// MarkStart records that something else has taken a VM's VMI down, and that the VM is to be brought back.
func MarkStart(vm *virtv1.VirtualMachine, node string, vmi types.UID) {
	writeVM(vm, VM{Header: For(node), Intent: Start, VMI: vmi})
}

// Halt stops a VM by its run strategy. Unlike KubeVirt's stop request, this
// makes the change and its record one write, whatever the strategy was.
func Halt(vm *virtv1.VirtualMachine, node string, vmi types.UID) {
	change := &Change[Strategy]{Original: strategyOf(vm), Ours: Strategy{Running: new(false)}}
	if change.Original.RunStrategy != nil {
		change.Ours = Strategy{RunStrategy: new(virtv1.RunStrategyHalted)}
	}
	change.Ours.set(vm)
	writeVM(vm, VM{Header: For(node), Intent: Stop, VMI: vmi, Strategy: change})
}

// Resume gives a halted VM its run strategy back, and records that it has yet to
// run. If someone else has edited the strategy, it leaves the VM alone and says so.
func (r *VM) Resume(vm *virtv1.VirtualMachine) *report.Why {
	strategy, ok := r.Strategy.Revert(strategyOf(vm))
	if !ok {
		what := fmt.Sprintf("it (to %s; it had %s)", strategy, r.Strategy.Original)
		return editedByOther("vm", vm, r.Node, what, `{"spec":`+encode(r.Strategy.Original)+`}`)
	}
	strategy.set(vm)
	MarkStart(vm, r.Node, r.VMI)
	return nil
}

// ShutdownBegun reports whether KubeVirt has been told to shut the recorded VMI down. A
// restart is recorded before it is requested, and a stop can be reverted.
func (r *VM) ShutdownBegun(vm *virtv1.VirtualMachine, vmi *virtv1.VirtualMachineInstance) bool {
	if vmi == nil || vmi.UID != r.VMI {
		return true // It is gone.
	}
	if vmi.DeletionTimestamp != nil || vmi.IsFinal() {
		return true
	}
	if r.Intent == Restart {
		return len(vm.Status.StateChangeRequests) > 0
	}
	strategy, _ := vm.RunStrategy()
	return strategy == virtv1.RunStrategyHalted
}
