package engine

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// journal adds a node's plans up into an account of what happened. Each plan
// knows only what is still there.
type journal struct {
	node string
	log  reconcile.Log
	// begun is set once it has the first plan.
	begun bool

	warnings []string
	vms      entries[report.Object, *plan.VM]
	pods     entries[types.UID, *plan.Pod]
	budgets  entries[report.Object, report.Budget]

	// opened are the budgets that a pod was evicted through.
	opened sets.Set[report.Object]
	// endOf says what has been found of a VMI that has ended.
	endOf func(types.UID) (lifecycle.GuestEnd, bool)
	// turns say when each VM's turn came and ended.
	turns map[report.Object]turn
}

// turn is the time in which a VM left.
type turn struct {
	// from follows the clock until something has begun, since a request is made in the step that last saw the VM idle.
	from, to time.Time
	begun    bool
	// estimate is that of the first plan.
	estimate float64
}

// entries is a map that remembers the order in which its keys came.
type entries[K comparable, V any] struct {
	keys   []K
	values map[K]V
}

func (e *entries[K, V]) set(key K, value V) {
	if _, found := e.values[key]; !found {
		e.keys = append(e.keys, key)
	}
	if e.values == nil {
		e.values = map[K]V{}
	}
	e.values[key] = value
}

func (e *entries[K, V]) all() []V {
	values := make([]V, len(e.keys))
	for i, key := range e.keys {
		values[i] = e.values[key]
	}
	return values
}

func newJournal(node string, log reconcile.Log) journal {
	return journal{node: node, log: log, opened: sets.New[report.Object](), turns: map[report.Object]turn{}}
}

func (j *journal) warn(text string) { j.warnings = appendNew(j.warnings, text) }

// appendNew appends the items that a list does not have yet.
func appendNew(list []string, items ...string) []string {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

func (j *journal) update(s *cluster.Snapshot, n *plan.Node, evicted func(types.UID) bool) {
	if !j.begun {
		j.begun = true
		j.warnings = slices.Clone(n.Warnings)
	}
	j.updateVMs(s, n)
	j.updatePods(n, evicted)
	for _, v := range n.Budgets {
		ref := reconcile.Ref(report.KindBudget, v.PDB)
		// The first verdict covers all the pods, so it stands unless the action changes.
		if known, found := j.budgets.values[ref]; !found ||
			known.Action != v.Action && v.Action != report.BudgetRespect || known.Action == report.BudgetBlocked {
			j.budgets.set(ref, v.Budget)
		}
	}
}

func (j *journal) updateVMs(s *cluster.Snapshot, n *plan.Node) {
	here := map[report.Object]bool{}
	for _, vm := range n.VMs {
		// A VM has left once it has arrived, though the drain still waits for its old pod.
		here[vm.Ref()] = !vm.Done && !vm.Arrived()
		j.time(s, vm)
		known := j.vms.values[vm.Ref()]
		// What a VM waits for says less than the decision that led there.
		same := known != nil && known.Action == vm.Action &&
			(vm.Reason == report.ReasonAdopted || vm.Reason == report.ReasonStarting)
		if known == nil || !vm.Underway && !same || vm.Exported {
			j.vms.set(vm.Ref(), vm.Detached())
		} else if here[vm.Ref()] {
			known.Done = false
		}
	}
	for _, vm := range j.vms.all() {
		if !vm.Done && !here[vm.Ref()] {
			j.depart(s, vm)
		}
	}
}

func (j *journal) time(s *cluster.Snapshot, vm *plan.VM) {
	t, known := j.turns[vm.Ref()]
	if !known {
		t.from = time.Now()
		t.estimate = vm.EstimatedSeconds
	}
	t.begun = t.begun || vm.Underway || s.ActiveMigration(vm.VMI) != nil
	if !t.begun {
		t.from = time.Now()
	}
	j.turns[vm.Ref()] = t
}

// depart notes what became of a VM that is no longer on the node.
func (j *journal) depart(s *cluster.Snapshot, vm *plan.VM) {
	end, ended := j.endOf(vm.UID)
	if ended && end.Verdict == lifecycle.VerdictOpen {
		return
	}
	t := j.turns[vm.Ref()]
	t.to = time.Now()
	vm.Done = true
	vm.Target = ""
	j.turns[vm.Ref()] = t
	vmi := s.VMIs.Get(vm.Namespace, vm.Name)
	if vmi != nil && !vmi.IsFinal() {
		vm.Target = vmi.Status.NodeName
	}
	switch {
	case end.Reason != "" && !vm.Exported:
		// It has been told of, and the report says what has become of it by then.
	case vm.Target != "" && vmi.UID == vm.UID:
		if vm.Action != report.VMHandover {
			vm.Action = report.VMMigrate
		}
		j.log.Say(report.EventDone, vm.Ref(), "migrated from %s to %s", j.node, vm.Target)
	case vm.Action == report.VMRestart && vm.Target != "":
		j.log.Say(report.EventDone, vm.Ref(), "restarted on %s", vm.Target)
	case vm.Action == report.VMRestart && !vm.Replicated():
		j.warn("VM " + vm.Ref().String() + " is off: someone else stopped or deleted it before it had restarted")
	case !vm.Moves():
		j.log.Say(report.EventDone, vm.Ref(), "shut down on %s", j.node)
	case vm.Exported && (vmi == nil || vmi.Status.Phase == virtv1.Succeeded):
		j.log.Say(report.EventDone, vm.Ref(), "migrated from %s to another cluster or namespace", j.node)
	case vm.Action == report.VMHandover:
		j.log.Say(report.EventDone, vm.Ref(), "taken off %s by its controller", j.node)
	default:
		vm.Action = report.VMStop
		vm.Why = report.Why{
			Reason:  report.ReasonShuttingDown,
			Message: "it ended or was deleted before it had migrated, through no request of vmdrain's",
		}
		j.log.Say(report.EventWarning, vm.Ref(), "%s", vm.Message)
		j.warn("VM " + vm.Ref().String() + ": " + vm.Message)
	}
}

func (j *journal) updatePods(n *plan.Node, evicted func(types.UID) bool) {
	here := map[types.UID]bool{}
	for _, pod := range n.Pods {
		here[pod.Object.UID] = true
		known := j.pods.values[pod.Object.UID]
		if known == nil && pod.Reason == report.ReasonReturning {
			j.warn("pod " + pod.Ref().String() + " is skipped: " + pod.Message)
			j.log.Say(report.EventWarning, pod.Ref(), "skipped: %s", pod.Message)
		}
		if known == nil || known.Action != pod.Action {
			j.pods.set(pod.Object.UID, new(*pod))
		}
	}
	for _, pod := range j.pods.all() {
		if pod.Done || here[pod.Object.UID] {
			continue
		}
		pod.Done = true
		if evicted(pod.Object.UID) {
			j.log.Say(report.EventDone, pod.Ref(), "evicted")
		}
	}
}

func (j *journal) progress(stage string, left time.Duration) report.Progress {
	p := report.Progress{Stage: stage, Estimate: left}
	tally := func(count *report.Count, done bool) {
		count.Total++
		if done {
			count.Done++
		}
	}
	for _, vm := range j.vms.all() {
		tally(&p.VMs, vm.Done)
	}
	for _, pod := range j.pods.all() {
		if pod.Action != report.PodSkip {
			tally(&p.Pods, pod.Done)
		}
	}
	return p
}

func (j *journal) report(s *cluster.Snapshot) report.Node {
	n := plan.NewNodeReport(j.node, report.Incomplete)
	n.Warnings = append(n.Warnings, j.warnings...)
	for _, ref := range j.budgets.keys {
		b := j.budgets.values[ref]
		b.Opened = j.opened.Has(ref)
		if b.Opened {
			b.Remedies = "" // It is too late for another way.
		}
		n.Budgets = append(n.Budgets, b)
	}
	for _, vm := range j.vms.all() {
		j.noteUnplannedEnd(s, vm)
		// Others have their successor under another name, or elsewhere.
		vm.Off = !s.Runs(vm.Namespace, vm.Name) && !vm.Moves() && (vm.Action == report.VMStop || !vm.Replicated())
		t := j.turns[vm.Ref()]
		vm.EstimatedSeconds = t.estimate
		if vm.Done && !t.to.IsZero() {
			vm.Period = period(t.from, t.to)
			vm.Seconds = estimate.Round(t.to.Sub(t.from).Seconds())
		}
		if vm.Action != report.VMBlocked {
			vm.Remedies = "" // It is too late for another way.
		}
		n.VMs = append(n.VMs, vm.VM)
	}
	for _, pod := range j.pods.all() {
		if pod.Action != report.PodSkip || !pod.Done {
			n.Pods = append(n.Pods, pod.Pod)
		}
	}
	return n
}

// noteUnplannedEnd puts what has become of a guest that went down by no plan of ours in place of what was planned.
func (j *journal) noteUnplannedEnd(s *cluster.Snapshot, vm *plan.VM) {
	end, _ := j.endOf(vm.UID)
	if end.Reason == "" || vm.Exported {
		return
	}
	vm.Why = end.Why
	vm.Action = report.VMStop
	vm.Target = ""
	if s.Runs(vm.Namespace, vm.Name) {
		vm.Action = report.VMRestart
		vm.Target = s.VMIs.Get(vm.Namespace, vm.Name).Status.NodeName
	}
}

// addRestore adds to a drain's report of a node what a restore has done since.
func addRestore(s *cluster.Snapshot, n *report.Node, restored report.Node) {
	n.Undone = restored.Undone
	n.Unrestored = restored.Unrestored
	n.Warnings = append(n.Warnings, restored.Warnings...)
	for i, vm := range n.VMs {
		n.VMs[i].Off = vm.Off && !s.Runs(vm.Namespace, vm.Name)
	}
}

// remaining completes the last holds, so that every VM and pod still there has one.
func (j *journal) remaining(waits []reconcile.Wait) []report.Finding {
	waits = slices.Clone(waits)
	slices.SortStableFunc(waits, func(a, b reconcile.Wait) int { return int(b.State - a.State) })
	named := map[report.Object]bool{}
	for _, wait := range waits {
		named[wait.Object] = true
	}
	for _, vm := range j.vms.all() {
		if !vm.Done && !named[vm.Ref()] {
			waits = append(waits, notBegun(vm.Ref()))
		}
	}
	vmsLeft := slices.ContainsFunc(j.vms.all(), func(vm *plan.VM) bool { return !vm.Done })
	for _, pod := range j.pods.all() {
		switch {
		case pod.Done, pod.Action == report.PodSkip, named[pod.Ref()]:
		case vmsLeft:
			waits = append(waits,
				reconcile.WaitFor(pod.Ref(), reconcile.Queued, report.ReasonQueued, "it goes after the VMs"))
		default:
			waits = append(waits, notBegun(pod.Ref()))
		}
	}
	return reconcile.Findings(waits)
}
