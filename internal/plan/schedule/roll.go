// Package schedule decides the order of a roll's nodes and how many go at once, and forecasts the whole roll. Like
// package plan, on which it builds, it is pure.
package schedule

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Rules are the limits within which a roll is scheduled.
type Rules struct {
	ID string
	// Width is the most nodes that may be out at once.
	Width int
	// Window is the time from the roll's start by which every node has to be back. Nil means any time.
	Window *time.Duration
	// RebootTime is assumed for a node's command, reboot and settling until one has been measured.
	RebootTime                     time.Duration
	NoReboot, InOrder, SkipBlocked bool
}

// Roll decides which node goes next, from what it is told has happened. It reads no
// clock and changes no cluster, so a forecast and a real roll can both be run on it.
type Roll struct {
	Rules
	options *plan.Options
	// now is the time since the start.
	now estimate.Range

	// pending are in the order in which they were named.
	pending []string
	// deferred are those of them that could not have gone even alone, and so are looked at last.
	deferred []string
	// out are in the order in which they were taken.
	out              []Outage
	finished, failed []string
	// assumed are the finished nodes that are back only in a forecast.
	assumed []string

	down sets.Set[string]
	// restarts has the VMs that each node was first forecast to restart.
	restarts map[string][]report.VM
	// prefer is where VMs should go. Its first group has the nodes that the roll will not touch again.
	prefer [][]string
	// reboots are the seconds that the finished nodes took from their command on.
	reboots []float64
	// trialPassed is set once a restarted VM has come back.
	trialPassed bool
	// outBefore has the undo record of each pending node that was in maintenance before the roll began. It
	// never changes.
	outBefore map[string]string
}

// NewRoll picks a roll up where the nodes' records say that it stands. Those that are past their command are out.
func NewRoll(s *cluster.Snapshot, names []string, rules Rules, options *plan.Options) *Roll {
	r := &Roll{Rules: rules, options: options, down: sets.New[string](), restarts: map[string][]report.VM{}}
	for _, node := range s.Nodes {
		if place := undo.PlaceIn(node, r.ID); place != nil {
			r.down.Insert(place.Down...)
		}
	}
	for _, name := range names {
		switch r.Stage(s.Node(name)) {
		case undo.StageMaintain:
			r.pending = append(r.pending, name)
		case undo.StageFinished:
			r.finished = append(r.finished, name)
		default:
			r.out = append(r.out, Outage{Node: name, Drained: true})
		}
	}
	r.outBefore = r.findOutBefore(s)
	r.prefer = r.preferences(s, r.pending, 0)
	return r
}

// Stage returns what the roll has to do next on a node.
func (r Rules) Stage(node *corev1.Node) undo.Stage {
	place := undo.PlaceIn(node, r.ID)
	if place == nil {
		return undo.StageMaintain
	}
	record, _ := undo.ReadNode(node)
	if place.Stage == undo.StageReturn && record != nil && !place.Owns(record) {
		return undo.StageMaintain // It has been restored and drained again, and is refused until that is over.
	}
	inService := !node.Spec.Unschedulable || node.Annotations[undo.Annotation] == ""
	if place.Stage == undo.StageReturn && !r.NoReboot && inService && node.Status.NodeInfo.BootID == place.Boot.ID {
		return undo.StageMaintain // Its reboot never came, and it may run VMs again.
	}
	return place.Stage
}

// Clone returns a roll that goes on by itself.
func (r *Roll) Clone() *Roll {
	c := *r
	c.pending = slices.Clone(r.pending)
	c.deferred = slices.Clone(r.deferred)
	c.out = slices.Clone(r.out)
	c.finished = slices.Clone(r.finished)
	c.failed = slices.Clone(r.failed)
	c.assumed = slices.Clone(r.assumed)
	c.down = r.down.Clone()
	c.restarts = maps.Clone(r.restarts)
	c.reboots = slices.Clone(r.reboots)
	return &c
}

// Pending returns the nodes that are still to be taken.
func (r *Roll) Pending() []string { return slices.Clone(r.pending) }

// Out returns the nodes that have been taken, and have neither finished nor failed.
func (r *Roll) Out() []Outage { return slices.Clone(r.out) }

// Finished returns the nodes that are done, in this run or an earlier one.
func (r *Roll) Finished() []string { return slices.Clone(r.finished) }

// Failed returns the nodes that stay out.
func (r *Roll) Failed() []string { return slices.Clone(r.failed) }

// Advance sets the time since the start.
func (r *Roll) Advance(now time.Duration) { r.now = estimate.Exactly(now.Seconds()) }

// Expect takes note of the restarts that a forecast has on the nodes to come.
func (r *Roll) Expect(forecast *report.Report) {
	for _, n := range forecast.Nodes {
		r.restarts[n.Name] = cluster.Filter(n.VMs, func(vm report.VM) bool { return vm.Action == report.VMRestart })
	}
}

// Update takes the latest plan of a node that is being drained.
func (r *Roll) Update(n *plan.Node) {
	r.out[r.position(n.Name)] = Outage{Node: n.Name, Blocked: n.Blocked(), since: r.now, work: n.Work()}
	r.trialPassed = r.trialPassed || n.PassesTrial()
}

// NoteDown counts VMs that a drain has shut down.
func (r *Roll) NoteDown(names ...string) { r.down.Insert(names...) }

// MarkDrained notes that a node's command begins.
func (r *Roll) MarkDrained(node string) {
	r.out[r.position(node)] = Outage{Node: node, Drained: true, since: r.now}
}

// Finish notes that a node has settled, so long after its command began. Zero means that that is unknown.
func (r *Roll) Finish(node string, reboot time.Duration) {
	r.remove(node)
	r.finished = append(r.finished, node)
	if reboot > 0 {
		r.reboots = append(r.reboots, reboot.Seconds())
	}
	// The drains under way may plan again before the next choice, and there may be no next.
	r.prefer = slices.Concat([][]string{slices.Concat(r.prefer[0], []string{node})}, r.prefer[1:])
}

// Fail notes that a node stays out. It no longer counts against the width.
func (r *Roll) Fail(node string) {
	r.remove(node)
	r.failed = append(r.failed, node)
}

// PutBack returns a node on which nothing was done to those that are still to be taken.
func (r *Roll) PutBack(node string) {
	r.remove(node)
	r.pending = slices.Insert(r.pending, 0, node)
}

func (r *Roll) position(node string) int {
	return slices.IndexFunc(r.out, func(o Outage) bool { return o.Node == node })
}

func (r *Roll) remove(node string) {
	r.out = slices.DeleteFunc(r.out, func(o Outage) bool { return o.Node == node })
}

// waits reports whether the ith node that is out can go no further until another is back.
func (r *Roll) waits(i int) bool { return r.out[i].Blocked || r.out[i].work.Waits && i > 0 }

// Returning names the other nodes that are on their way back into service, and so are worth waiting for.
func (r *Roll) Returning(node string) (names []string) {
	for i, o := range r.out {
		if o.Node != node && !r.waits(i) {
			names = append(names, o.Node)
		}
	}
	return names
}

// reboot returns the time from a node's command until it has settled, and what that rests on.
func (r *Roll) reboot() (estimate.Range, string) {
	if len(r.reboots) == 0 {
		return estimate.About(r.RebootTime.Seconds()),
			fmt.Sprintf("an assumed %s for each node's command and reboot", text.Duration(r.RebootTime.Seconds()))
	}
	var mean float64
	for _, seconds := range r.reboots {
		mean += seconds / float64(len(r.reboots))
	}
	return estimate.About(mean), fmt.Sprintf("a measured %s for each node's command and reboot", text.Duration(mean))
}

// Hints returns what the plan of a node has to know. One that is not out is taken to come after all that are.
func (r *Roll) Hints(node string) plan.RollHints {
	h := plan.RollHints{
		Failed: slices.Clone(r.failed),
		Rolled: slices.Clone(r.assumed),
		Prefer: r.prefer,
		Down:   r.down.Clone(),
	}
	h.TrialPassed = r.trialPassed
	side := &h.Earlier
	for _, o := range r.out {
		if o.Node == node {
			side = &h.Later
			continue
		}
		*side = append(*side, r.aged(o))
		h.LaterRestarts = append(h.LaterRestarts, o.work.Restarts...)
		h.Down.Insert(o.work.GoingDown...)
	}
	for _, name := range r.pending {
		if name != node {
			h.LaterRestarts = append(h.LaterRestarts, r.restarts[name]...)
		}
	}
	return h
}

// aged returns an outage as it stands now.
func (r *Roll) aged(o Outage) plan.OutNode {
	reboot, _ := r.reboot()
	out := plan.OutNode{Node: o.Node, Elapsed: r.now.Minus(o.since), Work: o.work}
	if o.Drained {
		out.Remaining = reboot.After(out.Elapsed.Seconds())
	} else {
		out.Remaining = o.work.Timing.End.Plus(reboot).Plus(estimate.Overhead()).Minus(out.Elapsed)
	}
	return out
}
