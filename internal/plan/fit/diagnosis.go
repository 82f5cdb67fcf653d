package fit

import (
	"cmp"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// diagnosis works out, for the items that a plan leaves out, whether they
// certainly have no place.
type diagnosis struct {
	strict *problem
	// outcome is the forecast once the plan is carried out.
	outcome *Forecast
	// viable are the jobs that are placed or fit alone. movers add those that
	// fit under some assumption.
	viable, movers []*job
	crowded        []bool // by item
	// proved is set if the search has ruled out a place for all of them as things stand.
	proved bool
	// crowdDoubts say why the viable jobs might fit together after all, by the priority of the one left out.
	crowdDoubts cache[int32, string]
}

func newDiagnosis(p *problem, plan assignment, proved bool) *diagnosis {
	d := &diagnosis{strict: p, crowded: make([]bool, len(p.items)), proved: proved, crowdDoubts: cache[int32, string]{}}
	var stuck []*job
	for _, it := range p.items {
		d.crowded[it.index] = plan[it.index] == noNode && p.firstFit(it) != noNode
		if plan[it.index] != noNode || d.crowded[it.index] {
			d.viable = append(d.viable, it.job)
		} else {
			stuck = append(stuck, it.job)
		}
	}
	d.findMovers(stuck)

	if slices.Contains(d.crowded, true) {
		d.outcome = p.forecast.Fork()
		for _, it := range p.items {
			if n := plan[it.index]; n != noNode {
				d.outcome.commit(it.job, n)
			}
		}
	}
	return d
}

// findMovers starts from the jobs that can move by themselves, so that two which
// only wait for each other do not count as movers.
func (d *diagnosis) findMovers(stuck []*job) {
	d.movers = slices.Clone(d.viable)
	if len(d.strict.items) == 1 {
		return
	}
	for before := -1; len(d.movers) > before; {
		before = len(d.movers)
		stuck = slices.DeleteFunc(stuck, func(j *job) bool {
			p := d.assuming(assumeBestCase, j)
			moves := j.otherScheduler() != "" || p.firstFit(p.items[0]) != noNode
			if moves {
				d.movers = append(d.movers, j)
			}
			return moves
		})
	}
}

func (d *diagnosis) assuming(level assumption, j *job) *problem {
	return d.strict.forecast.newProblem([]*job{j}, newOutlook(level, d.movers, j))
}

func (d *diagnosis) explain(it *item) Placement {
	if d.crowded[it.index] {
		j := *it.job
		j.leaves = d.outcome.placedPodFor(j.Leaves)
		rejected, fix := rejections(d.outcome.newProblem([]*job{&j}, outlook{}).view(0))
		doubt := d.crowdDoubts.get(newOutlook(assumePreemption, nil, it.job).priority, func() string {
			return d.doubtCrowd(it.job)
		})
		placement := Placement{
			Crowded:   true,
			Uncertain: cmp.Or(it.otherScheduler(), doubt),
			Rejected:  rejected,
			Remedy:    fix,
		}
		if placement.Uncertain == "" {
			placement.Preemption = d.outcome.preemption(&j, nil)
		}
		return placement
	}

	// What stands in the way even at best is what the administrator must hear of.
	best := d.assuming(assumeBestCase, it.job)
	rejected, fix := rejections(best.view(0), d.strict.view(it.index))
	placement := Placement{Rejected: rejected, Remedy: fix}
	switch {
	case it.otherScheduler() != "" && d.strict.forecast.fitsAnEmptyNode(it.job):
		placement.Uncertain = it.otherScheduler()
	case best.firstFit(best.items[0]) != noNode:
		placement.Uncertain = d.doubt(it.job)
	default:
		placement.Preemption = d.strict.forecast.preemption(it.job, d.movers)
	}
	return placement
}

// fitsAnEmptyNode reports whether any kubelet could admit a job, whichever scheduler sends it there.
func (f *Forecast) fitsAnEmptyNode(j *job) bool {
	needs := outlook{assumption: assumeBestCase}.needs(j)
	for n, state := range f.states {
		if !state.draining && !f.model.allocatable.row(n).lacks(needs) {
			return true
		}
	}
	return false
}

// doubt names the least assumption under which a job fits.
func (d *diagnosis) doubt(j *job) string {
	for level := assumeWaiting; level <= assumeBestCase; level++ {
		p := d.assuming(level, j)
		n := p.firstFit(p.items[0])
		if n == noNode {
			continue
		}
		name := p.forecast.model.nodes[n].Name
		v := j.profile.nodes[n]
		switch {
		case level == assumeWaiting && v.awaitsLabel:
			return "it fits " + name + " once virt-controller has labelled that node for its TSC frequency"
		case level == assumeBestCase && v.otherVendor:
			return "it fits only nodes with another vendor's CPU, such as " + name +
				", where the migration is likely to fail"
		case level == assumeBestCase && !j.mayBeSmaller():
			return "it may fit " + name +
				": it is over an attach limit there only by volumes that are shared, or yet to be made"
		case level == assumeBestCase:
			return "it may fit " + name + ": " + j.Estimate
		default:
			return "it may fit " + name + " " + level.condition()
		}
	}
	return ""
}

// doubtCrowd returns "" if the viable jobs certainly do not fit together. Only the one that is
// left out may preempt: those that have a place will take it, and push nobody out.
func (d *diagnosis) doubtCrowd(leftOut *job) string {
	const gaveUp = "the search for a way to fit all of them together gave up"
	jobs := cluster.Filter(d.viable, func(j *job) bool { return j.otherScheduler() == "" })
	packs := func(level assumption) (found, proved bool) {
		p := d.strict.forecast.newProblem(jobs, newOutlook(level, d.movers, leftOut))
		items := p.sequence(hardestFirst)
		a, proved := p.packAll(items)
		return a != nil && len(items) == len(jobs), proved
	}

	switch found, provedAtBest := packs(assumeBestCase); {
	case !found && provedAtBest:
		return ""
	case !found || !d.proved:
		return gaveUp
	case len(jobs) < len(d.viable):
		return "it competes for room with pods of another scheduler, whose rules are unknown"
	}
	level := assumeWaiting
	for ; level < assumeBestCase; level++ {
		if found, _ := packs(level); found {
			break
		}
	}
	return "all of them may fit together " + level.condition()
}

func (level assumption) condition() string {
	switch level {
	case assumeWaiting:
		return "once terminating pods have gone and new nodes are labelled"
	case assumeOrder:
		return "depending on the order of the moves"
	case assumePreemption:
		return "if the scheduler preempts pods of lower priority"
	default:
		return "if their sizes or their volumes are overestimated, or another vendor's CPU will do"
	}
}
