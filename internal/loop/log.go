package loop

import (
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Log hands Events to the caller, one at a time and never the same one twice.
type Log struct {
	node   string
	nodes  report.Count
	shared *sink
}

type sink struct {
	mu      sync.Mutex
	deliver func(report.Event)
	said    sets.Set[report.Event]
}

// NewLog returns a Log that delivers to a function, which may be nil.
func NewLog(deliver func(report.Event)) Log {
	if deliver == nil {
		deliver = func(report.Event) {}
	}
	return Log{shared: &sink{deliver: deliver, said: sets.New[report.Event]()}}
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

// Planned reports the plan that is about to be carried out.
func (l Log) Planned(kind report.EventType, plan *report.Report, summary string) {
	l.emit(report.Event{Type: kind, Plan: plan, Message: summary})
}

// Progress reports where the work stands, and any hold that is news.
func (l Log) Progress(progress report.Progress, holds []Hold) {
	progress.Nodes = l.nodes
	for _, hold := range holds {
		switch {
		case hold.State == Queued:
			continue
		case hold.Migration != nil:
			progress.Migrations = append(progress.Migrations, *hold.Migration)
		}
		if hold.Migration == nil || hold.Reason != report.ReasonMigrating {
			progress.Waiting = append(progress.Waiting, hold.Finding)
		}
		if kind := report.EventWaiting; !hold.Routine {
			if hold.State == Failed {
				kind = report.EventWarning
			}
			l.Say(kind, hold.Object, "%s", hold.Message)
		}
	}
	l.emit(report.Event{Type: report.EventProgress, Progress: &progress})
}

func (l Log) emit(event report.Event) {
	event.Node = l.node
	l.shared.mu.Lock()
	defer l.shared.mu.Unlock()
	if event.Type != report.EventProgress && event.Type != report.EventOutput {
		if l.shared.said.Has(event) {
			return
		}
		l.shared.said.Insert(event)
	}
	event.Time = time.Now()
	l.shared.deliver(event)
}
