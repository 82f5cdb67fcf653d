package undo

import (
	"slices"

	policyv1 "k8s.io/api/policy/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Problems are the records that a run cannot act on, by whether they are of a node's maintenance.
type Problems struct {
	// Certain cannot be read, name the node, and are vouched for by it.
	Certain []report.Finding
	// Likely cannot be read and name no node, but are vouched for by this one.
	Likely []report.Finding
	// Stray name this node or none, and are not vouched for by it. They only earn a warning.
	Stray []report.Finding
}

// Ours returns the Certain and the Likely problems, which a restore cannot pass over.
func (p Problems) Ours() []report.Finding { return slices.Concat(p.Certain, p.Likely) }

// AsWarning words a problem that does not stop a run.
func AsWarning(problem report.Finding) string { return problem.Kind + " " + problem.String() }

// FindProblems returns the records that a run on a node cannot read, or that name the node without its vouching.
func FindProblems(s *cluster.Snapshot, node string) Problems {
	return FindProblemsAmong(s, FindAnnotated(s), node)
}

// Annotated are the budgets and the VMs that have a record, whether or not it can be read.
type Annotated struct {
	budgets []*policyv1.PodDisruptionBudget
	vms     []*cluster.VM
}

// FindAnnotated returns the few budgets and VMs of a snapshot that can have a problem.
func FindAnnotated(s *cluster.Snapshot) Annotated {
	return Annotated{
		budgets: cluster.Filter(s.Budgets, hasRecord[*policyv1.PodDisruptionBudget]),
		vms:     cluster.Filter(s.VMs, hasRecord[*cluster.VM]),
	}
}

func hasRecord[T cluster.Object](o T) bool {
	_, found := o.GetAnnotations()[Annotation]
	return found
}

// FindProblemsAmong is FindProblems for a caller that asks about many nodes, and so keeps what FindAnnotated found.
func FindProblemsAmong(s *cluster.Snapshot, annotated Annotated, node string) Problems {
	f := &problemFinder{snapshot: s, node: node, voucher: VoucherOf(s, node)}
	if object := s.Node(node); object != nil {
		if _, problem := ReadNode(object); problem != nil {
			f.Certain = append(f.Certain, finding(report.KindNode, object, problem.Why("node", object)))
		}
	}
	for _, pdb := range annotated.budgets {
		record, problem := ReadBudget(pdb)
		f.addUnreadable(report.KindBudget, "pdb", pdb, problem)
		if record != nil && f.isStray(pdb, record.Header) {
			f.addStray(report.KindBudget, pdb, "if a drain did open it, give it "+record.Describe()+" again, and ")
		}
	}
	for _, vm := range annotated.vms {
		record, problem := ReadVM(vm)
		f.addUnreadable(report.KindVM, "vm", vm, problem)
		if record != nil && f.isStray(vm, record.Header) {
			f.addStray(report.KindVM, vm, record.repairAdvice())
		}
	}
	for _, pod := range s.PodsOn(node) {
		if cluster.Terminating(pod) {
			continue
		}
		record, problem := ReadPod(pod)
		f.addUnreadable(report.KindPod, "pod", pod, problem)
		if record != nil && f.isStray(pod, record.Header) {
			f.addStray(report.KindPod, pod, "")
		}
	}
	for _, hold := range s.Holds {
		_, problem := ReadHold(hold)
		f.addUnreadable(report.KindBudget, "pdb", hold, problem)
	}
	for _, policy := range s.Policies {
		_, problem := ReadPolicy(policy)
		f.addUnreadable(string(cluster.KindPolicy), "migrationpolicy", policy, problem)
	}
	return f.Problems
}

// problemFinder collects the Problems of one node.
type problemFinder struct {
	Problems
	snapshot *cluster.Snapshot
	node     string
	voucher  Voucher
}

func finding(kind string, o cluster.Object, why report.Why) report.Finding {
	return report.Finding{Object: report.Object{Kind: kind, Namespace: o.GetNamespace(), Name: o.GetName()}, Why: why}
}

// addUnreadable sorts an object's unreadable record into Certain, Likely or Stray.
// It does nothing if problem is nil, or if the record names another node.
func (f *problemFinder) addUnreadable(kind, resource string, o cluster.Object, problem *UnreadableError) {
	if problem == nil {
		return
	}
	if problem.Node != "" && problem.Node != f.node {
		return
	}
	found := finding(kind, o, problem.Why(resource, o))
	vm, isVM := o.(*cluster.VM)
	vouchedOrNodeDeleted := f.voucher.node == nil || f.voucher.Vouches(o)
	switch {
	case isVM && f.wasNeverShutDown(vm):
		f.Stray = append(f.Stray, found)
	case problem.Node == f.node && vouchedOrNodeDeleted:
		f.Certain = append(f.Certain, found)
	case isVM && f.voucher.listsVM(vm):
		f.Likely = append(f.Likely, found)
	default:
		f.Stray = append(f.Stray, found)
	}
}

// wasNeverShutDown reports whether a VM runs, and the node's record shows that
// no drain has shut it down. No record of ours can be on it.
func (f *problemFinder) wasNeverShutDown(vm *cluster.VM) bool {
	resident := f.voucher.record.Resident(vm.Namespace, vm.Name)
	if resident == nil || f.voucher.vouchesForAll {
		return false
	}
	shutDown := resident.Down || resident.Stop
	return !shutDown && f.snapshot.IsVMRunning(vm.Namespace, vm.Name)
}

// isStray reports whether an object's record names this node, but is not to be undone with its maintenance.
func (f *problemFinder) isStray(o cluster.Object, record Header) bool {
	return record.Node == f.node && !f.voucher.MustUndo(o)
}

// addStray adds a readable record that the node does not vouch for. repair is the start of the advice, or empty.
// That goes into the message, which is all that a warning shows.
func (f *problemFinder) addStray(kind string, o cluster.Object, repair string) {
	message := "its " + Annotation + " record names " + f.node + ", which has no record of that, so it is ignored; " +
		repair + "remove that annotation"
	f.Stray = append(f.Stray, finding(kind, o, report.Why{Reason: report.ReasonStrayRecord, Message: message}))
}

// repairAdvice says what has to be done by hand, should a stray record be genuine.
func (r *VM) repairAdvice() string {
	if r.Intent == Stop {
		return "if a drain did stop it, give it " + r.Strategy.Original.String() + " again, and "
	}
	return "start it if it should run, and "
}
