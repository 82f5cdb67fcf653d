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

type sink struct {
	mu      sync.Mutex
	deliver func(report.Event)
	// once are the events that are not to be repeated.
	once sets.Set[report.Event]
	// standing are, for each node, the holds of its last Progress.
	standing map[string]sets.Set[report.Event]
}

// NewLog returns a Log that delivers to a function, which may be nil.
func NewLog(deliver func(report.Event)) Log {
	if deliver == nil {
		deliver = func(report.Event) {}
	}
	return Log{
		shared: &sink{deliver: deliver, once: sets.New[report.Event](), standing: map[string]sets.Set[report.Event]{}},
	}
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

// Counting returns a Log whose progress shows how many nodes are done.
func (l Log) Counting(nodes report.Count) Log {
	l.nodes = nodes
	return l
}

// Say reports news of an object.
func (l Log) Say(kind report.EventType, object report.Object, format string, args ...any) {
	l.emit(report.Event{Type: kind, Object: object, Message: fmt.Sprintf(format, args...)})
}

// Did reports a change made to an object.
func (l Log) Did(object report.Object, format string, args ...any) {
	l.Say(report.EventAction, object, format, args...)
}

// WarnOnce reports a lasting condition, which every step comes across again.
func (l Log) WarnOnce(object report.Object, format string, args ...any) {
	event := report.Event{
		Type:    report.EventWarning,
		Node:    l.node,
		Object:  object,
		Message: fmt.Sprintf(format, args...),
	}
	l.shared.mu.Lock()
	said := l.shared.once.Has(event)
	l.shared.once.Insert(event)
	l.shared.mu.Unlock()
	if !said {
		l.emit(event)
	}
}

// Planned reports the plan that is about to be carried out.
func (l Log) Planned(kind report.EventType, plan *report.Report, summary string) {
	l.emit(report.Event{Type: kind, Plan: plan, Message: summary})
}

// Progress reports where the work stands, and any hold that is news.
func (l Log) Progress(progress report.Progress, waits []Wait) {
	progress.Nodes = l.nodes
	var events []report.Event
	for _, wait := range waits {
		switch {
		case wait.State == Queued:
			continue
		case wait.Migration != nil:
			progress.Migrations = append(progress.Migrations, *wait.Migration)
		}
		if wait.Migration == nil || wait.Reason != report.ReasonMigrating {
			progress.Waiting = append(progress.Waiting, wait.Finding)
		}
		if kind := report.EventWaiting; !wait.Routine {
			if wait.State == Failed {
				kind = report.EventWarning
			}
			events = append(events, report.Event{Type: kind, Object: wait.Object, Message: wait.Message})
		}
	}
	progress.Estimate = estimate(progress)
	for _, event := range l.news(events) {
		l.emit(event)
	}
	l.emit(report.Event{Type: report.EventProgress, Progress: &progress})
}

// estimate lets what is known of the running copies correct the model's figure.
func estimate(progress report.Progress) time.Duration {
	left := progress.Estimate
	for _, m := range progress.Migrations {
		switch {
		case m.Copy == nil:
		case m.Copy.Diverging:
			return 0
		default:
			left = max(left, m.Copy.Left)
		}
	}
	return left
}

// news returns those of the events that the node's last Progress did not have.
func (l Log) news(events []report.Event) (news []report.Event) {
	l.shared.mu.Lock()
	defer l.shared.mu.Unlock()
	before := l.shared.standing[l.node]
	now := sets.New[report.Event]()
	for _, event := range events {
		if !before.Has(event) && !now.Has(event) {
			news = append(news, event)
		}
		now.Insert(event)
	}
	l.shared.standing[l.node] = now
	return news
}

func (l Log) emit(event report.Event) {
	event.Node = l.node
	l.shared.mu.Lock()
	defer l.shared.mu.Unlock()
	event.Time = time.Now()
	l.shared.deliver(event)
}
