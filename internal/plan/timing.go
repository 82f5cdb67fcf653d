package plan

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Timing is when the work on a node is forecast to happen, from the start of the run.
type Timing struct {
	Spans []report.Span
	End   estimate.Range
	// bases say what the estimate rests on.
	bases []string
	// Moves are the migrations, in the order in which they begin.
	Moves []TimedMove
	// VMsGone is when the last VM has left.
	VMsGone estimate.Range
}

// TimedMove is a migration, and when it ends.
type TimedMove struct {
	estimate.Move
	end estimate.Range
}

// Add extends the timeline to the end of some work.
func (t *Timing) Add(stage report.Stage, start, end estimate.Range, basis string) {
	t.End = t.End.Beside(end)
	if last := len(t.Spans) - 1; last >= 0 && t.Spans[last].Stage == stage {
		t.Spans[last].End = max(t.Spans[last].End, end.Seconds())
		return
	}
	t.Spans = append(t.Spans, report.Span{Stage: stage, Start: start.Seconds(), End: end.Seconds()})
	t.bases = append(t.bases, basis)
}

// shifted returns the timeline of work that begins later.
func (t *Timing) shifted(by estimate.Range) []report.Span {
	spans := slices.Clone(t.Spans)
	for i, span := range spans {
		spans[i].Start = estimate.Round(span.Start + by.Seconds())
		spans[i].End = estimate.Round(span.End + by.Seconds())
	}
	return spans
}

func (t *Timing) report() report.Estimate {
	return t.End.Plus(estimate.Overhead()).Report(cmp.Or(strings.Join(t.bases, "; "), "nothing has to move"))
}

// Left returns the likely time until the node's drain ends.
func (n *Node) Left() float64 { return n.Timing.End.Seconds() }

func learnOnce(s *cluster.Snapshot) func() *estimate.Model {
	return sync.OnceValue(func() *estimate.Model { return estimate.NewModel(s) })
}

// estimate walks the plan as the drain will: no stage begins on any node before the last has ended on all.
func (d *drain) estimate() {
	var now estimate.Range
	moving := cluster.Filter(VMsInOrder(d.nodes), func(vm *VM) bool {
		return vm.VMI != nil && (vm.Action == report.VMMigrate || vm.Action == report.VMHandover) &&
			vm.Reason != report.ReasonLeaving && (!vm.Underway || vm.Target == "")
	})
	for i, move := range d.scheduleMoves(moving) {
		t := &moving[i].node.Timing
		sourceEnds := move.end.Plus(d.migrations().Linger())
		t.Add(report.StageMigrate, estimate.Range{}, sourceEnds, d.migrations().Basis)
		t.Moves = append(t.Moves, move)
		now = now.Beside(sourceEnds)
	}
	if slices.ContainsFunc(d.nodes, func(n *Node) bool { return n.Awaits != "" }) {
		for _, o := range d.hints.Earlier {
			now = now.Beside(o.Remaining)
		}
	}
	for i, turn := range d.turns {
		end := now.Plus(shutdownTime(turn))
		if i == 0 && turn[0].Action == report.VMRestart && !d.hints.TrialPassed {
			end = now.Plus(shutdownTime(turn[:1])).Plus(shutdownTime(turn[1:]))
		}
		turn[0].node.Timing.Add(report.StageShutDown, now, end, "VMs stop and boot as fast as they last started")
		now = end
	}
	for _, n := range d.nodes {
		n.Timing.VMsGone = n.Timing.End
	}
	for wave := WaveOrdinary; wave <= WaveKubeVirt; wave++ {
		for _, n := range d.nodes {
			if pods := cluster.Filter(n.Pods, func(pod *Pod) bool {
				return pod.Wave == wave && pod.Action != report.PodSkip
			}); len(pods) > 0 {
				early := d.evictionTime(cluster.Filter(pods, func(pod *Pod) bool { return pod.Overlaps }), n.Budgets)
				end := now.Beside(early).Plus(d.evictionTime(cluster.Filter(pods, func(pod *Pod) bool {
					return !pod.Overlaps
				}), n.Budgets))
				n.Timing.Add(report.StageEvict, now, end, "pods stop in 1 s and start as fast as before")
				now = end
			}
		}
	}
	for _, n := range d.nodes {
		if n.Awaits != "" {
			n.Timing.End = now
		}
		if slices.ContainsFunc(n.VMs, func(vm *VM) bool { return vm.Action == report.VMBlocked }) {
			n.Timing.bases = append(n.Timing.bases, "the VMs that are blocked are left out")
		}
		if n.Awaits == "" &&
			slices.ContainsFunc(n.Budgets, func(v *budget.Verdict) bool { return v.Action == report.BudgetWait }) {
			n.Timing.bases = append(n.Timing.bases, "the wait for a safety lock is left out")
		}
	}
}

// scheduleMoves says when each VM's migration ends. It sorts those that are under way to the front.
// The nodes that a roll took earlier have the first call on the slots.
func (p *Planner) scheduleMoves(vms []*VM) []TimedMove {
	var begun, waiting []*VM
	takes := map[*VM]estimate.Range{}
	for _, vm := range vms {
		left, hasSlot := p.migrations().Migration(vm.VMI)
		takes[vm] = left
		vm.EstimatedSeconds = left.Seconds()
		if hasSlot {
			begun = append(begun, vm)
		} else {
			waiting = append(waiting, vm)
		}
	}
	copy(vms, append(begun, waiting...))
	var moves []estimate.Move
	for _, o := range p.hints.Earlier {
		moves = append(moves, o.movesLeft()...)
	}
	ahead := len(moves)
	for _, vm := range vms {
		moves = append(moves, estimate.Move{
			Node:       vm.From,
			Namespace:  vm.Namespace,
			Takes:      takes[vm],
			QuotaSlots: vm.QuotaSlots,
		})
	}
	timed := make([]TimedMove, len(vms))
	for i, end := range estimate.Schedule(moves, p.options.MigrationSlots(p.snapshot))[ahead:] {
		timed[i] = TimedMove{moves[ahead+i], end}
	}
	return timed
}

// MigrationSlots returns how many migrations may run at once.
func (o *Options) MigrationSlots(s *cluster.Snapshot) estimate.Slots {
	perNode, perCluster := s.MigrationLimits()
	return estimate.Slots{PerNode: perNode, PerCluster: min(perCluster, cmp.Or(o.Parallel, math.MaxInt))}
}

// shutdownTime is for the VMs of one turn, which go together, but for the restarts within a namespace.
func shutdownTime(vms []*VM) (all estimate.Range) {
	restarts := map[string]estimate.Range{}
	for _, vm := range vms {
		var takes estimate.Range
		if vm.VMI != nil {
			takes = estimate.Shutdown(vm.VMI)
		}
		if vm.Action == report.VMRestart {
			takes = takes.Plus(estimate.Boot(vm.VMI))
			restarts[vm.Namespace] = restarts[vm.Namespace].Plus(takes)
		}
		vm.EstimatedSeconds = takes.Seconds()
		all = all.Beside(takes).Beside(restarts[vm.Namespace])
	}
	return all
}

// evictionTime is for one wave of one node. Under a budget the pods go in rounds, each after the last one's
// replacements are Ready.
func (d *drain) evictionTime(pods []*Pod, budgets []*budget.Verdict) estimate.Range {
	var stop estimate.Range
	for _, pod := range pods {
		stop = stop.Beside(estimate.PodStop(pod.Object, d.options.GracePeriodSeconds))
	}
	lastEviction := estimate.Evictions(len(pods))
	for _, v := range budgets {
		covered := cluster.Filter(pods, func(pod *Pod) bool { return v.Covers(pod.Object) })
		var starts estimate.Range
		for _, pod := range covered {
			starts = starts.Plus(estimate.PodStart(pod.Object))
		}
		if v.Action == report.BudgetSurge {
			lastEviction = lastEviction.Beside(starts)
		} else if waits := (len(covered) - 1) / v.AtOnce(); waits > 0 {
			lastEviction = lastEviction.Beside(starts.Times(float64(waits) / float64(len(covered))))
		}
	}
	return lastEviction.Plus(stop)
}

// TimeRestore returns the estimate and the timeline of a restore that starts some VMs, and then migrates others home.
func TimeRestore(
	s *cluster.Snapshot, options *Options, down []*cluster.VM, away []*VM,
) (report.Estimate, []report.Span) {
	p := &Planner{snapshot: s, options: options, migrations: learnOnce(s)} // It needs none of the indexes.
	var t Timing
	var started estimate.Range
	ranks := map[int]bool{}
	for _, vm := range down {
		if order, _ := Order(vm, nil); !ranks[order] {
			ranks[order] = true
			started = started.Plus(estimate.Boot(nil))
			t.Add(report.StageRestore, estimate.Range{}, started, "an assumed 30 s for each rank of VMs to start")
		}
	}
	for _, move := range p.scheduleMoves(cluster.Filter(away, func(vm *VM) bool {
		return vm.Action == report.VMMigrate
	})) {
		t.Add(report.StageMigrate, started, started.Plus(move.end).Plus(p.migrations().Linger()), p.migrations().Basis)
	}
	return t.report(), t.Spans
}
