package reconcile

import (
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Log hands Events to the caller, one at a time.
type Log struct {
	node   string
	nodes  report.Count
	shared *sink
}

// sink is what a Log shares with those that For and WithNodeCount derive from it.
type sink struct {
	mu      sync.Mutex
	deliver func(report.Event)
	// warned are the events of WarnOnce that have been delivered.
	warned sets.Set[report.Event]
	// lastWaits are, for each node, the events for the waits of its last Progress.
	lastWaits map[string]sets.Set[report.Event]
}

// NewLog returns a Log that delivers to a function, which may be nil.
func NewLog(deliver func(report.Event)) Log {
	if deliver == nil {
		deliver = func(report.Event) {}
	}
	return Log{shared: &sink{
		deliver:   deliver,
		warned:    sets.New[report.Event](),
		lastWaits: map[string]sets.Set[report.Event]{},
	}}
}

// Fork returns a Log that delivers to the same place, and remembers nothing that this one has said.
func (l Log) Fork() Log {
	return NewLog(func(event report.Event) { l.For(event.Node).emit(event) }).For(l.node)
}

// For returns a Log for the work on a node.
func (l Log) For(node string) Log {
	l.node = node
	return l
}

// WithNodeCount returns a Log whose progress shows how many nodes are done.
func (l Log) WithNodeCount(nodes report.Count) Log {
	l.nodes = nodes
	return l
}

// Say reports an event about an object.
func (l Log) Say(kind report.EventType, object report.Object, format string, args ...any) {
	l.emit(report.Event{Type: kind, Object: object, Message: fmt.Sprintf(format, args...)})
}

// Did reports a change made to an object.
func (l Log) Did(object report.Object, format string, args ...any) {
	l.Say(report.EventAction, object, format, args...)
}

// WarnOnce reports a warning unless it has been reported before. It is for a condition that every step finds again.
func (l Log) WarnOnce(object report.Object, format string, args ...any) {
	event := report.Event{
		Type:    report.EventWarning,
		Node:    l.node,
		Object:  object,
		Message: fmt.Sprintf(format, args...),
	}
	l.shared.mu.Lock()
	alreadyWarned := l.shared.warned.Has(event)
	l.shared.warned.Insert(event)
	l.shared.mu.Unlock()
	if !alreadyWarned {
		l.emit(event)
	}
}

// Planned reports the plan that is about to be carried out.
func (l Log) Planned(kind report.EventType, plan *report.Report, summary string) {
	l.emit(report.Event{Type: kind, Plan: plan, Message: summary})
}

// Progress reports where the work stands. Before that, it reports each wait that is new and not routine.
func (l Log) Progress(progress report.Progress, waits []Wait) {
	progress.Nodes = l.nodes
	var events []report.Event
	for _, wait := range waits {
		if wait.State == Queued {
			continue
		}
		if wait.Migration != nil {
			progress.Migrations = append(progress.Migrations, *wait.Migration)
		}
		migratingNormally := wait.Migration != nil && wait.Reason == report.ReasonMigrating
		if !migratingNormally {
			progress.Waiting = append(progress.Waiting, wait.Finding)
		}
		if !wait.Routine {
			events = append(events, eventFor(wait))
		}
	}
	progress.Estimate = timeLeft(progress)
	for _, event := range l.replaceLastWaits(events) {
		l.emit(event)
	}
	l.emit(report.Event{Type: report.EventProgress, Progress: &progress})
}

func eventFor(wait Wait) report.Event {
	event := report.Event{Type: report.EventWaiting, Object: wait.Object, Message: wait.Message}
	if wait.State == Failed {
		event.Type = report.EventWarning
	}
	return event
}

// timeLeft returns the plan's estimate, or the time that a running copy needs if that is longer.
// It returns zero, for unknown, if a copy is not converging.
func timeLeft(progress report.Progress) time.Duration {
	left := progress.Estimate
	for _, migration := range progress.Migrations {
		if migration.Copy == nil {
			continue
		}
		if migration.Copy.Diverging {
			return 0
		}
		left = max(left, migration.Copy.Left)
	}
	return left
}

// replaceLastWaits stores the events of the node's Progress, and returns those that the one before did not have.
func (l Log) replaceLastWaits(events []report.Event) (added []report.Event) {
	l.shared.mu.Lock()
	defer l.shared.mu.Unlock()
	previous := l.shared.lastWaits[l.node]
	current := sets.New[report.Event]()
	for _, event := range events {
		if !previous.Has(event) && !current.Has(event) {
			added = append(added, event)
		}
		current.Insert(event)
	}
	l.shared.lastWaits[l.node] = current
	return added
}

// emit stamps an event with the node and the time, and delivers it.
func (l Log) emit(event report.Event) {
	event.Node = l.node
	l.shared.mu.Lock()
	defer l.shared.mu.Unlock()
	event.Time = time.Now()
	l.shared.deliver(event)
}
