package plan

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Some causes of a failed boot show only at the boot. So a run restarts one VM at a time until
// one has come back, and none while one is known to fail.

// Comeback is how far the restart of a VM has come.
type Comeback int

const (
	// ComebackPending means that it does not run yet, and that nothing is known to be wrong.
	ComebackPending Comeback = iota
	// ComebackFailing means that its boot has met trouble.
	ComebackFailing
	// ComebackUnready means that it runs, was Ready before, and is not yet Ready again.
	ComebackUnready
	// ComebackComplete means that it has come back.
	ComebackComplete
)

func comebackOf(s *cluster.Snapshot, vm *cluster.VM, record *undo.VM) Comeback {
	vmi := s.VMIs.Get(vm.Namespace, vm.Name)
	switch {
	case vmi != nil && vmi.UID == record.VMI:
		return ComebackPending
	case s.Runs(vm.Namespace, vm.Name) && record.WasReady && !cluster.GuestReady(vmi):
		return ComebackUnready
	case s.Runs(vm.Namespace, vm.Name):
		return ComebackComplete
	case launcher.BootFails(s, vm):
		return ComebackFailing
	}
	return ComebackPending
}

// PassesTrial reports whether one of the node's restarts has just come back.
func (n *Node) PassesTrial() bool {
	return slices.ContainsFunc(n.VMs, func(vm *VM) bool { return vm.Comeback == ComebackComplete })
}

// unfinishedRestart returns a VM that some nodes' drains have restarted, and that has come no further than a
// test allows. It may be nil.
func (d *drain) unfinishedRestart(nodes []string, counts func(*cluster.VM, Comeback) bool) *cluster.VM {
	for _, vm := range d.restarting {
		record, _ := undo.ReadVM(vm)
		begun := record.Begun(vm, d.snapshot.VMIs.Get(vm.Namespace, vm.Name))
		if begun && slices.Contains(nodes, record.Node) && counts(vm, comebackOf(d.snapshot, vm, record)) {
			return vm
		}
	}
	return nil
}

func notBack(_ *cluster.VM, c Comeback) bool { return c != ComebackComplete }

// hasFailed reports whether a VM's boot has met trouble, or it has had its time to become Ready.
func (d *drain) hasFailed(vm *cluster.VM, c Comeback) bool {
	if c != ComebackUnready {
		return c == ComebackFailing
	}
	age := d.snapshot.Now.Sub(d.snapshot.VMIs.Get(vm.Namespace, vm.Name).CreationTimestamp.Time)
	return d.options.StallTimeout > 0 && age >= d.options.StallTimeout
}

// restartToAwait returns the restart that every other of this run has to wait for. It is zero if there is none.
func (d *drain) restartToAwait() report.Object {
	counts := notBack
	if d.hints.TrialPassed {
		counts = d.hasFailed
	}
	vm := d.unfinishedRestart(slices.Concat(d.names, nodesOf(d.hints.Earlier), nodesOf(d.hints.Later)), counts)
	if vm == nil {
		return report.Object{}
	}
	return report.Object{Kind: report.KindVM, Namespace: vm.Namespace, Name: vm.Name}
}

// blockRestartsAfterFailure is for a roll that goes on although a node has failed.
func (d *drain) blockRestartsAfterFailure() {
	failed := d.unfinishedRestart(d.hints.Failed, notBack)
	if failed == nil {
		return
	}
	for _, vm := range VMsInOrder(d.nodes) {
		if vm.ShutsDown() && vm.Action == report.VMRestart && !vm.Threatened() {
			vm.decide(report.VMBlocked, report.ReasonRestartFailed,
				"it is not restarted, since VM %s has not come back from its restart", cluster.Key(failed))
			vm.Target = ""
			vm.Remedies = remedy.Of(remedy.Describe("vm", failed.Namespace, failed.Name))
		}
	}
}
