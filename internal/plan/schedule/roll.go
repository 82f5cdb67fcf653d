// Package schedule decides the order of a roll's nodes and how many go at once, and forecasts the whole roll. Like
// package plan, on which it builds, it is pure.
//
// A node of a roll is pending, then out from its cordon until it has settled after its reboot, and then finished or
// failed.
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
	// ID names the roll in the nodes' records.
	ID string
	// Width is the most nodes that may be out at once.
	Width int
	// Window is the time from the roll's start by which every node has to be back. Nil means any time.
	Window *time.Duration
	// RebootTime is assumed for a node's command, reboot and settling until one has been measured.
	RebootTime time.Duration
	// NoReboot is set if the command does not reboot the node.
	NoReboot bool
	// InOrder keeps the nodes in the order in which they were named.
	InOrder bool
	// SkipBlocked leaves blocked nodes out, and goes on with the others.
	SkipBlocked bool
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
	// deferred are those of them that are looked at last: they could not have gone even alone, or took others' room.
	deferred []string
	// urgent are looked at first, in this order, since a forecast found no room for their VMs when they went later.
	// The list is only ever replaced.
	urgent []string
	// drainableAlone are those that had to wait for others, and could then have gone alone.
	drainableAlone sets.Set[string]
	// out are in the order in which they were taken out.
	out              []Outage
	finished, failed []string
	// assumedBack are the finished nodes that are back only in a forecast.
	assumedBack []string

	// down are the VMs that the roll has shut down, as "namespace/name".
	down sets.Set[string]
	// restarts has the VMs that each node was first forecast to restart.
	restarts map[string][]report.VM
	// restartSucceeded is set once a restarted VM has come back.
	restartSucceeded bool
	// prefer is where VMs should go. Its first group has the nodes that the roll will not touch again.
	prefer [][]string
	// demands are what the pending nodes' VMs will need, as of the last choice.
	demands *plan.Demands
	// rebootSeconds are the times that the finished nodes took from their command on.
	rebootSeconds []float64
	// headStarts is nil unless this is the copy on which a forecast is run.
	headStarts *headStarts
	// lackingRoom has the refusals for lack of room since a node last came back. It is nil unless this is such a copy:
	// in a real cluster, room may come free at any time.
	lackingRoom map[string]*Refusal
	// initialRecords has the undo record that each pending node may have without counting as someone else's. It
	// never changes.
	initialRecords map[string]string
}

// NewRoll picks a roll up where the nodes' records say that it stands. Those that are past their command are out.
func NewRoll(s *cluster.Snapshot, names []string, rules Rules, options *plan.Options) *Roll {
	r := &Roll{Rules: rules, options: options, down: sets.New[string](), restarts: map[string][]report.VM{}}
	r.drainableAlone = sets.New[string]()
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
			work := plan.Work{Shutdowns: plan.RecordedShutdowns(s, name)}
			r.out = append(r.out, Outage{Node: name, Drained: true, work: work})
		}
	}
	r.initialRecords = r.findInitialRecords(s)
	r.prefer = r.preferredTargets(s, r.pending, 0)
	return r
}

// Stage returns what the roll has to do next on a node. That is what its roll record says, unless the waits after
// its command have been overtaken by events, and it has to be drained again.
func (r Rules) Stage(node *corev1.Node) undo.Stage {
	place := undo.PlaceIn(node, r.ID)
	if place == nil {
		return undo.StageMaintain
	}
	record, _ := undo.ReadNode(node)
	if place.Stage != undo.StageFinished && place.IsOvertakenBy(record) {
		return undo.StageMaintain // It has been restored and drained again, and is refused until that is over.
	}
	if place.Stage != undo.StageReturn {
		return place.Stage
	}
	inService := !node.Spec.Unschedulable || node.Annotations[undo.Annotation] == ""
	missedReboot := !r.NoReboot && node.Status.NodeInfo.BootID == place.Boot.ID
	if inService && missedReboot {
		return undo.StageMaintain // It may run VMs again.
	}
	return undo.StageReturn
}

// Clone returns a copy that can be changed without changing the roll.
func (r *Roll) Clone() *Roll {
	c := *r
	c.pending = slices.Clone(r.pending)
	c.deferred = slices.Clone(r.deferred)
	c.drainableAlone = r.drainableAlone.Clone()
	c.out = slices.Clone(r.out)
	c.finished = slices.Clone(r.finished)
	c.failed = slices.Clone(r.failed)
	c.assumedBack = slices.Clone(r.assumedBack)
	c.down = r.down.Clone()
	c.restarts = maps.Clone(r.restarts)
	c.rebootSeconds = slices.Clone(r.rebootSeconds)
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

// SetElapsed sets the time since the start.
func (r *Roll) SetElapsed(now time.Duration) { r.now = estimate.Exactly(now.Seconds()) }

// ExpectRestarts takes note of the restarts that a forecast has on the nodes to come.
func (r *Roll) ExpectRestarts(forecast *report.Report) {
	for _, n := range forecast.Nodes {
		r.restarts[n.Name] = cluster.Filter(n.VMs, func(vm report.VM) bool { return vm.Action == report.VMRestart })
	}
}

// Update takes note of the latest plan of a node that is out, and is being drained.
func (r *Roll) Update(n *plan.Node) {
	i := r.indexOfOut(n.Name)
	work := n.Work()
	work.Shutdowns = n.Shutdowns(r.out[i].work.Shutdowns)
	r.out[i] = Outage{Node: n.Name, InMaintenance: n.InMaintenance, Blocked: n.Blocked(), since: r.now, work: work}
	if n.HasCompletedRestart() {
		r.restartSucceeded = true
	}
}

// CountShutdowns counts VMs that a drain has shut down, given as "namespace/name".
func (r *Roll) CountShutdowns(names ...string) { r.down.Insert(names...) }

// MarkDrained notes that a node's drain is over, and its command begins.
func (r *Roll) MarkDrained(node string) {
	i := r.indexOfOut(node)
	work := plan.Work{Shutdowns: plan.StillDownAfterDrain(r.out[i].work.Shutdowns)}
	r.out[i] = Outage{Node: node, Drained: true, since: r.now, work: work}
}

// Finish notes that a node has settled. reboot is the time since its command began, or zero if that is unknown.
func (r *Roll) Finish(node string, reboot time.Duration) {
	r.removeFromOut(node)
	r.finished = append(r.finished, node)
	if reboot > 0 {
		r.rebootSeconds = append(r.rebootSeconds, reboot.Seconds())
	}
	// The node is a best target from now on, since the drains under way may plan again before the next choice. The
	// groups are copied, since clones and hints share them.
	r.prefer = slices.Clone(r.prefer)
	r.prefer[0] = append(slices.Clone(r.prefer[0]), node)
}

// Fail notes that a node stays out of service. It no longer counts against the width.
func (r *Roll) Fail(node string) {
	r.removeFromOut(node)
	r.failed = append(r.failed, node)
}

// Requeue moves a node that is out to the front of the pending ones. Its command must not have begun.
func (r *Roll) Requeue(node string) {
	r.removeFromOut(node)
	r.pending = slices.Insert(r.pending, 0, node)
}

// takeOut moves a node from pending to out, with its plan.
func (r *Roll) takeOut(n *plan.Node) {
	r.removeFromPending(n.Name)
	r.out = append(r.out, Outage{Node: n.Name})
	r.Update(n)
	if r.headStarts != nil {
		r.headStarts.noteTaken(n, r.now)
	}
}

func (r *Roll) removeFromPending(node string) {
	r.pending = without(r.pending, node)
	r.deferred = without(r.deferred, node)
}

func (r *Roll) removeFromOut(node string) {
	r.out = slices.DeleteFunc(r.out, func(o Outage) bool { return o.Node == node })
	clear(r.lackingRoom)
}

func (r *Roll) indexOfOut(node string) int {
	return slices.IndexFunc(r.out, func(o Outage) bool { return o.Node == node })
}

// without returns a copy of some names that lacks one.
func without(names []string, name string) []string {
	return cluster.Filter(names, func(other string) bool { return other != name })
}

// rebootTime returns the time from a node's command until it has settled.
func (r *Roll) rebootTime() estimate.Range { return estimate.About(r.usualRebootSeconds()) }

// usualRebootSeconds returns the mean of the times that have been measured, or else the assumed one.
func (r *Roll) usualRebootSeconds() float64 {
	if len(r.rebootSeconds) > 0 {
		return mean(r.rebootSeconds)
	}
	return r.RebootTime.Seconds()
}

// rebootBasis says, for the user, where rebootTime comes from.
func (r *Roll) rebootBasis() string {
	source := "an assumed"
	if len(r.rebootSeconds) > 0 {
		source = "a measured"
	}
	return fmt.Sprintf("%s %s for each node's command and reboot", source, text.Duration(r.usualRebootSeconds()))
}

func mean(values []float64) float64 {
	var result float64
	for _, value := range values {
		result += value / float64(len(values))
	}
	return result
}
