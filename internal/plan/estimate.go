package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// drainEstimator walks a plan as the drain will: no stage begins on any node before the last has ended on all.
type drainEstimator struct {
	*Planner
	nodes []*Node
	// now is when the stages so far have ended.
	now estimate.Range
}

// estimateDrain fills in the Timing of a drain's nodes, and the estimated time of each VM.
func estimateDrain(p *Planner, d *drain) {
	e := &drainEstimator{Planner: p, nodes: d.nodes}
	e.addMigrations()
	e.addWaitForEarlierNodes()
	e.addShutdowns(d.shutdowns)
	for _, n := range d.nodes {
		n.Timing.VMsGone = n.Timing.End
	}
	for wave := WaveOrdinary; wave <= WaveKubeVirt; wave++ {
		for _, n := range d.nodes {
			e.addEvictions(n, wave)
		}
	}
	for _, n := range d.nodes {
		if n.waitsForEarlierNodes() {
			n.Timing.End = e.now
		}
		noteWhatIsLeftOut(n)
	}
}

// addMigrations adds the moves that make room and the drain's own. Those that wait for room begin once the pods that
// hold it have ended.
func (e *drainEstimator) addMigrations() {
	vms := cluster.Filter(MovesInOrder(e.nodes), hasMemoryToCopy)
	if len(vms) == 0 {
		return // This spares learning from the cluster's history.
	}
	model := e.migrations()
	slots := e.options.MigrationSlots(e.snapshot)
	earlier := e.spendHeadStart(vms, model, slots)
	earlier = appendRemainingMigrations(earlier, e.hints.OutEarlier)
	vms = cluster.Filter(vms, func(vm *VM) bool { return !vm.Ahead })

	var start estimate.Range
	for len(vms) > 0 {
		ready, waiting := splitByRoom(vms)
		roomIsFree := start
		for _, m := range scheduleMigrations(model, slots, earlier, ready) {
			m.end = start.Plus(m.end)
			sourceEnds := m.end.Plus(model.Linger())
			e.addMigration(m, sourceEnds, model.Basis)
			if m.vm.From != m.vm.DrainedNode() {
				roomIsFree = roomIsFree.Max(sourceEnds)
			}
		}
		start = roomIsFree
		earlier = nil
		vms = waiting
	}
}

// splitByRoom sorts some VMs by whether they wait for another of them to leave their target.
func splitByRoom(vms []*VM) (ready, waiting []*VM) {
	for _, vm := range vms {
		if vm.AwaitsRoom() && slices.ContainsFunc(vms, func(other *VM) bool { return other.Ref() == vm.WaitsForRoom }) {
			waiting = append(waiting, vm)
		} else {
			ready = append(ready, vm)
		}
	}
	return ready, waiting
}

// addMigration adds a migration to its node's timing, which it extends to the end of the VM's old pod.
func (e *drainEstimator) addMigration(m scheduledMigration, sourceEnds estimate.Range, basis string) {
	t := &m.vm.node.Timing
	t.Add(report.StageMigrate, estimate.Range{}, sourceEnds, basis)
	t.Moves = append(t.Moves, m.TimedMove)
	e.now = e.now.Max(sourceEnds)
}

// hasMemoryToCopy reports whether a VM is to be migrated, by us or by its own controller, and has not arrived yet.
func hasMemoryToCopy(vm *VM) bool {
	migrates := vm.Action == report.VMMigrate || vm.Action == report.VMHandover
	arrived := vm.Reason == report.ReasonLeaving || (vm.Underway && vm.Target != "")
	return vm.VMI != nil && migrates && !arrived
}

// addWaitForEarlierNodes moves the clock to when the roll's earlier nodes are back, if any node waits for that.
func (e *drainEstimator) addWaitForEarlierNodes() {
	if !slices.ContainsFunc(e.nodes, (*Node).waitsForEarlierNodes) {
		return
	}
	for _, o := range e.hints.OutEarlier {
		e.now = e.now.Max(o.Remaining)
	}
}

func (e *drainEstimator) addShutdowns(batches [][]*VM) {
	for i, batch := range batches {
		for _, vm := range batch {
			vm.EstimatedSeconds = downtime(vm).Seconds()
		}
		end := e.now.Plus(batchTime(batch))
		// The run's first restart goes alone, to show that restarts work.
		firstGoesAlone := i == 0 && batch[0].Action == report.VMRestart && !e.hints.RestartSucceeded
		if firstGoesAlone {
			end = e.now.Plus(batchTime(batch[:1])).Plus(batchTime(batch[1:]))
		}
		batch[0].node.Timing.Add(report.StageShutDown, e.now, end, "VMs stop and boot as fast as they last started")
		e.now = end
	}
}

// downtime returns how long a VM takes to shut down and, if it is restarted, to boot.
func downtime(vm *VM) estimate.Range {
	var takes estimate.Range
	if vm.VMI != nil {
		takes = estimate.Shutdown(vm.VMI)
	}
	if vm.Action == report.VMRestart {
		takes = takes.Plus(estimate.Boot(vm.VMI))
	}
	return takes
}

// batchTime returns how long a batch of shutdowns takes. They go together, but the restarts within a namespace go one
// after another.
func batchTime(vms []*VM) estimate.Range {
	var longest estimate.Range
	restarts := map[string]estimate.Range{}
	for _, vm := range vms {
		takes := downtime(vm)
		if vm.Action == report.VMRestart {
			restarts[vm.Namespace] = restarts[vm.Namespace].Plus(takes)
		}
		longest = longest.Max(takes).Max(restarts[vm.Namespace])
	}
	return longest
}

// addEvictions adds one wave of a node's pods. Those that overlap with the migrations begin at the start of the run.
func (e *drainEstimator) addEvictions(n *Node, wave Wave) {
	var overlapping, others []*Pod
	for _, pod := range n.Pods {
		if pod.Wave != wave || !pod.leaves() {
			continue
		}
		if pod.Overlaps {
			overlapping = append(overlapping, pod)
		} else {
			others = append(others, pod)
		}
	}
	if len(overlapping)+len(others) == 0 {
		return
	}
	start := e.now.Max(e.evictionTime(overlapping, n.Budgets))
	end := start.Plus(e.evictionTime(others, n.Budgets))
	n.Timing.Add(report.StageEvict, e.now, end, "pods stop in 1 s and start as fast as before")
	e.now = end
}

// evictionTime returns how long it takes until some pods, which are evicted together, are all gone.
func (e *drainEstimator) evictionTime(pods []*Pod, budgets []*budget.Verdict) estimate.Range {
	var slowestStop estimate.Range
	byName := make(map[types.NamespacedName]*Pod, len(pods))
	for _, pod := range pods {
		byName[types.NamespacedName{Namespace: pod.Object.Namespace, Name: pod.Object.Name}] = pod
		slowestStop = slowestStop.Max(estimate.PodStop(pod.Object, e.options.GracePeriodSeconds))
	}
	lastEviction := estimate.Evictions(len(pods))
	for _, v := range budgets {
		lastEviction = lastEviction.Max(budgetDelay(v, byName))
	}
	return lastEviction.Plus(slowestStop)
}

// budgetDelay returns how long a budget holds back the last of the pods that it covers. They go in rounds, each after
// the last one's replacements are Ready. With a surge, each pod waits for its own replacement.
func budgetDelay(v *budget.Verdict, pods map[types.NamespacedName]*Pod) estimate.Range {
	var covered []*Pod
	for _, name := range v.Pods {
		if pod := pods[types.NamespacedName{Namespace: v.Namespace, Name: name}]; pod != nil {
			covered = append(covered, pod)
		}
	}
	var allStarts estimate.Range
	for _, pod := range covered {
		allStarts = allStarts.Plus(estimate.PodStart(pod.Object))
	}
	if v.Action == report.BudgetSurge {
		return allStarts
	}
	waits := (len(covered) - 1) / v.AtOnce()
	if waits <= 0 {
		return estimate.Range{}
	}
	return allStarts.Times(float64(waits) / float64(len(covered))) // Each wait is for the mean start.
}

// noteWhatIsLeftOut adds to the basis of a node's estimate the work whose time cannot be known.
func noteWhatIsLeftOut(n *Node) {
	if slices.ContainsFunc(n.VMs, func(vm *VM) bool { return vm.Action == report.VMBlocked }) {
		n.Timing.bases = append(n.Timing.bases, "the VMs that are blocked are left out")
	}
	waitsForLock := func(v *budget.Verdict) bool { return v.Action == report.BudgetWait }
	if slices.ContainsFunc(n.Budgets, waitsForLock) && !n.waitsForEarlierNodes() {
		n.Timing.bases = append(n.Timing.bases, "the wait for a safety lock is left out")
	}
}

// scheduledMigration is a VM's migration, and when it ends.
type scheduledMigration struct {
	TimedMove
	vm *VM
}

// scheduleMigrations says when each VM's migration ends, and sets its estimated time. The slots go first to some
// earlier migrations, then to the VMs that have one already, and then to the others in order.
func scheduleMigrations(
	model *estimate.Model, slots estimate.Slots, earlier []estimate.Move, vms []*VM,
) []scheduledMigration {
	var running, waiting []scheduledMigration
	for _, vm := range vms {
		takes, hasSlot := model.Migration(vm.VMI)
		vm.EstimatedSeconds = takes.Seconds()
		m := scheduledMigration{vm: vm}
		m.Move = estimate.Move{Node: vm.From, Namespace: vm.Namespace, Takes: takes, QuotaSlots: vm.QuotaSlots}
		if hasSlot {
			running = append(running, m)
		} else {
			waiting = append(waiting, m)
		}
	}
	scheduled := slices.Concat(running, waiting)
	moves := append(make([]estimate.Move, 0, len(earlier)+len(scheduled)), earlier...)
	for _, m := range scheduled {
		moves = append(moves, m.Move)
	}
	ends := estimate.Schedule(moves, slots)[len(earlier):]
	for i := range scheduled {
		scheduled[i].end = ends[i]
	}
	return scheduled
}

// MigrationSlots returns how many migrations may run at once, by KubeVirt's limits and by --parallel.
func (o *Options) MigrationSlots(s *cluster.Snapshot) estimate.Slots {
	perNode, perCluster := s.MigrationLimits()
	if o.Parallel != 0 {
		perCluster = min(perCluster, o.Parallel)
	}
	return estimate.Slots{PerNode: perNode, PerCluster: perCluster}
}

// EstimateRestore returns the estimate and the timeline of a restore that starts the VMs that are down, one order after
// another, and then migrates home those that are away.
func EstimateRestore(
	s *cluster.Snapshot, options *Options, down []*cluster.VM, away []*VM,
) (report.Estimate, []report.Span) {
	var t Timing
	orders := sets.New[int]()
	for _, vm := range down {
		order, _ := Order(vm, nil)
		orders.Insert(order)
	}
	var started estimate.Range
	for range orders {
		started = started.Plus(estimate.Boot(nil))
		t.Add(report.StageRestore, estimate.Range{}, started, "an assumed 30 s for each rank of VMs to start")
	}
	if returning := cluster.Filter(away, (*VM).Migrates); len(returning) > 0 {
		model := estimate.NewModel(s)
		for _, m := range scheduleMigrations(model, options.MigrationSlots(s), nil, returning) {
			t.Add(report.StageMigrate, started, started.Plus(m.end).Plus(model.Linger()), model.Basis)
		}
	}
	return t.report(), t.Spans
}
