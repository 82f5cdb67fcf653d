package roll

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// One ID has one report. So each node's record keeps what the roll has done there, and a later run reports it too.

// earlierRuns has, by node, what the earlier runs of a roll have done. It never changes.
type earlierRuns map[string]earlierWork

// earlierWork is what they have done on one node.
type earlierWork struct {
	undo.History
	finished bool
	// accountedFor are the VMs that had left the node in a maintenance that this run carries on. Its drain may list
	// them again.
	accountedFor sets.Set[report.Object]
}

// readEarlierRuns reads the nodes' records. It finds nothing for a roll with no ID.
func readEarlierRuns(s *cluster.Snapshot, thisRun undo.RollRun) earlierRuns {
	earlier := earlierRuns{}
	if thisRun.ID == "" {
		return earlier
	}
	for _, node := range s.Nodes {
		place := undo.PlaceIn(node, thisRun.ID)
		noted := thisRun.Noted(node)
		if place == nil && len(noted) == 0 {
			continue
		}
		work := earlierWork{History: historyIn(place), accountedFor: sets.New[report.Object]()}
		work.finished = place != nil && place.Stage == undo.StageFinished
		if !work.finished {
			work.addUnreportedVMs(s, node, noted)
		}
		earlier[node.Name] = work
	}
	return earlier
}

// historyIn returns the history in a record, which may be nil. That of an earlier release has only the names of the
// VMs that went down.
func historyIn(place *undo.Roll) undo.History {
	switch {
	case place == nil:
		return undo.History{}
	case place.History != nil:
		return *place.History
	case len(place.Down) > 0:
		return undo.History{Warnings: []string{"an earlier run restarted or stopped " + strings.Join(place.Down, ", ")}}
	}
	return undo.History{}
}

// addUnreportedVMs adds the VMs that were noted on an unfinished node and have left it, but that its history lacks,
// since the run was killed or had yet to take the node. Their times are unknown.
func (w *earlierWork) addUnreportedVMs(s *cluster.Snapshot, node *corev1.Node, noted []undo.AwayVM) {
	record, _ := undo.ReadNode(node)
	for _, entry := range noted {
		vm, hasLeft := departureOf(s, node.Name, entry, record.Resident(entry.Namespace, entry.Name))
		if !hasLeft || entry.Home != "" {
			continue
		}
		if record != nil {
			w.accountedFor.Insert(vm.Ref())
		}
		if lastIndexOfVM(w.VMs, vm.Ref()) < 0 {
			w.VMs = append(w.VMs, vm)
		}
	}
}

// departureOf tells from the cluster how a VM has left a node. resident is its entry in the node's undo record, or nil.
// It reports false if the VM is still there, or has gone by no doing of the roll's.
func departureOf(s *cluster.Snapshot, node string, entry undo.AwayVM, resident *undo.Resident) (report.VM, bool) {
	vm := report.VM{
		Namespace: entry.Namespace,
		Name:      entry.Name,
		Why:       report.Why{Reason: report.ReasonResumed, Message: "it left in an earlier run of the roll"},
		Rejected:  []report.Rejection{},
		Done:      true,
	}
	vmi := s.VMIs.Get(vm.Namespace, vm.Name)
	if vmi != nil && !vmi.IsFinal() {
		vm.Target = vmi.Status.NodeName
		vm.MemoryBytes = cluster.GuestMemory(vmi)
	}
	runs := s.IsVMRunning(vm.Namespace, vm.Name)
	wentDown := resident != nil && resident.Down
	switch {
	case vm.Target == node:
		return vm, false
	case !wentDown && runs && vmi.Status.MigrationState == nil:
		vm.Action = report.VMRestart
		vm.Message = "it has booted on another node since an earlier run of the roll found it here"
	case !wentDown:
		vm.Action = report.VMMigrate
		vm.Ahead = resident == nil // No drain has seen it there.
		return vm, runs
	case resident.Stop || s.VMs.Get(vm.Namespace, vm.Name) == nil:
		vm.Action = report.VMStop
	default:
		vm.Action = report.VMRestart
		vm.Done = runs
	}
	vm.Off = !runs
	return vm, true
}

func lastIndexOfVM(vms []report.VM, ref report.Object) int {
	for i, vm := range slices.Backward(vms) {
		if vm.Ref() == ref {
			return i
		}
	}
	return -1
}

// before returns a node's report with the earlier work in front of this run's. Its timeline counts from origin, as
// that of n does, and so may begin below zero.
func (w earlierWork) before(n report.Node, origin time.Time) report.Node {
	n.Timeline = append(shifted(w.Timeline, w.Start.Sub(origin)), n.Timeline...)
	n.VMs = w.vmsBefore(n.VMs)
	n.MakeRoom = cluster.AppendNew(slices.Clone(w.MakeRoom), n.MakeRoom...)
	n.Failover = cmp.Or(n.Failover, w.Failover)
	n.Pods = append(append([]report.Pod{}, w.Pods...), n.Pods...)
	n.Budgets = w.budgetsBefore(n.Budgets)
	n.Warnings = cluster.AppendNew(append([]string{}, w.Warnings...), n.Warnings...)
	if w.CutShort {
		n.Warnings = cluster.AppendNew(n.Warnings, "its record had no room for all that an earlier run did")
	}
	return n
}

// vmsBefore lists each move once. A VM that came back to the node, and has left again, has moved twice.
func (w earlierWork) vmsBefore(later []report.VM) []report.VM {
	vms := append([]report.VM{}, w.VMs...)
	for _, vm := range later {
		i := lastIndexOfVM(vms, vm.Ref())
		switch {
		case i >= 0 && !vms[i].Done:
			vms[i] = vm
		case i >= 0 && w.accountedFor.Has(vm.Ref()):
			continue
		default:
			vms = append(vms, vm)
		}
	}
	return vms
}

// budgetsBefore lists each budget once, as opened if any run has opened it.
func (w earlierWork) budgetsBefore(later []report.Budget) []report.Budget {
	budgets := append([]report.Budget{}, w.Budgets...)
	for _, b := range later {
		i := slices.IndexFunc(budgets, func(earlier report.Budget) bool { return earlier.Ref() == b.Ref() })
		if i < 0 {
			budgets = append(budgets, b)
			continue
		}
		budgets[i].Opened = budgets[i].Opened || b.Opened
		budgets[i].Pods = cluster.AppendNew(slices.Clone(budgets[i].Pods), b.Pods...)
	}
	return budgets
}

func shifted(timeline []report.Span, by time.Duration) []report.Span {
	spans := slices.Clone(timeline)
	for i, span := range spans {
		spans[i].Start = estimate.Round(span.Start + by.Seconds())
		spans[i].End = estimate.Round(span.End + by.Seconds())
	}
	return spans
}

// addTo makes the report of a run, which began at some time, that of the whole roll. The nodes that were finished
// already come first, and all times count from the start of the first run.
func (earlier earlierRuns) addTo(s *cluster.Snapshot, r *report.Report, began time.Time) {
	var finished []report.Node
	for _, name := range earlier.finishedInOrder() {
		finished = append(finished, plan.NewNodeReport(name, report.Restored))
	}
	r.Nodes = slices.Insert(r.Nodes, 0, finished...)
	first := began
	for i, n := range r.Nodes {
		work, found := earlier[n.Name]
		if !found {
			continue
		}
		r.Nodes[i] = work.before(n, began)
		for j, vm := range r.Nodes[i].VMs {
			r.Nodes[i].VMs[j].Off = vm.Off && !s.IsVMRunning(vm.Namespace, vm.Name)
		}
		if len(work.Timeline) > 0 && work.Start.Before(first) {
			first = work.Start
		}
	}
	for i, n := range r.Nodes {
		r.Nodes[i].Timeline = shifted(n.Timeline, began.Sub(first))
	}
	r.StartedAt = first
}

// lastActivity returns when the last stage of any node ended, or zero if that is unknown.
func (earlier earlierRuns) lastActivity() time.Time {
	var last time.Time
	for _, work := range earlier {
		for _, span := range work.Timeline {
			if end := work.Start.Add(run.Duration(span.End)); end.After(last) {
				last = end
			}
		}
	}
	return last
}

// finishedInOrder returns the finished nodes in the order in which they were taken.
func (earlier earlierRuns) finishedInOrder() []string {
	names := cluster.Filter(slices.Sorted(maps.Keys(earlier)), func(name string) bool { return earlier[name].finished })
	slices.SortStableFunc(names, func(a, b string) int { return earlier[a].takenAt().Compare(earlier[b].takenAt()) })
	return names
}

// takenAt returns when the work on the node began, or zero if that is unknown.
func (w earlierWork) takenAt() time.Time {
	if len(w.Timeline) == 0 {
		return time.Time{}
	}
	return w.Start.Add(run.Duration(w.Timeline[0].Start))
}

// history returns all that the roll has done on the node so far, in this run and the earlier ones.
func (n *nodeRoll) history() *undo.History {
	work := n.roll.earlier[n.Name]
	soFar := n.result
	soFar.Timeline = slices.Concat(n.result.Timeline, n.Timeline.SoFar())
	soFar = work.before(soFar, n.StartedAt)
	start := n.StartedAt
	if len(work.Timeline) > 0 {
		start = work.Start
	}
	history := workDone(soFar)
	history.Start = start.UTC()
	history.Timeline = shifted(soFar.Timeline, n.StartedAt.Sub(start))
	return &history
}

// workDone returns what a node's report has as done, with no start.
func workDone(n report.Node) undo.History {
	return undo.History{
		Timeline: n.Timeline,
		MakeRoom: n.MakeRoom,
		Failover: n.Failover,
		VMs:      cluster.Filter(n.VMs, func(vm report.VM) bool { return vm.Done || vm.Off }),
		Pods:     cluster.Filter(n.Pods, func(pod report.Pod) bool { return pod.Done }),
		Budgets: cluster.Filter(n.Budgets, func(b report.Budget) bool {
			return b.Opened || b.Action == report.BudgetSurge
		}),
		Warnings: n.Warnings,
	}
}

// saveHistory is for a node whose maintenance has ended early. It tries for a few seconds, even after a signal. A
// failure costs a later report only some times.
func (n *nodeRoll) saveHistory(ctx context.Context) {
	unfinished := n.touched && n.record.Stage != undo.StageFinished
	if n.record.ID == "" || !unfinished {
		return
	}
	n.record.History = n.history()
	remaining := n.result.Remaining
	if err := n.saveRecordBriefly(ctx); err != nil {
		klog.FromContext(ctx).V(1).Info("Could not note what has been done", "node", n.Name, "err", err)
	}
	n.result.Remaining = remaining
}
