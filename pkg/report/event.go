package report

import "time"

// EventType says what kind of change an Event reports.
type EventType string

// The types of Event.
const (
	// EventPlanned carries the Plan that is about to be carried out.
	EventPlanned EventType = "Planned"
	// EventRollPlanned carries the Plan of a whole roll.
	EventRollPlanned EventType = "RollPlanned"
	// EventStep marks the start of a part of the work, such as a node of a roll.
	EventStep EventType = "Step"
	// EventMigrating reports the start of a live migration.
	EventMigrating EventType = "Migrating"
	// EventAction reports any other change made to the cluster.
	EventAction EventType = "Action"
	// EventWaiting says what an object has begun to wait for.
	EventWaiting EventType = "Waiting"
	// EventDone reports that an object has left, or is back.
	EventDone EventType = "Done"
	// EventWarning reports something that has gone wrong, or may.
	EventWarning EventType = "Warning"
	// EventError is the last line of a JSON log if there is no report to give the cause.
	EventError EventType = "Error"
	// EventResult is the last line of a JSON log if the report is printed for a program. It has the verdict.
	EventResult EventType = "Result"
	// EventOutput is a line printed by the command of a roll.
	EventOutput EventType = "Output"
	// EventProgress carries the current Progress, and no message.
	EventProgress EventType = "Progress"
)

// Event is one change of state.
type Event struct {
	Time    time.Time `json:"time"`
	Type    EventType `json:"type"`
	Node    string    `json:"node,omitempty"`
	Object  Object    `json:"object,omitzero"`
	Message string    `json:"message,omitempty"`

	Plan     *Report   `json:"-"`
	Progress *Progress `json:"-"`
}

// Progress is the state of the work on one node.
type Progress struct {
	// Stage names the current work, such as "Migrating VMs".
	Stage string
	// Nodes, VMs and Pods count what is finished. VMs and Pods are this node's.
	Nodes, VMs, Pods Count
	// Estimate is the time that the node still needs, by the same model as a plan's. It is zero while a copy diverges.
	Estimate   time.Duration
	Migrations []Migration
	// Waiting is everything else that is being waited for.
	Waiting []Finding
	// Roll is set, on an Event that has no Node, in the progress of a roll as a whole.
	Roll *RollProgress
}

// RollProgress is the state of a roll.
type RollProgress struct {
	// Out are the nodes that it is working on, in the order in which it took them.
	Out []string
	// Ahead are those that are still in service, and whose VMs it is moving ahead.
	Ahead []string
	// Failed are those that it has given up on.
	Failed []string
	// End is when it is expected to end.
	End time.Time
}

// Count is how many of a number of things are done.
type Count struct {
	Done, Total int
}

// Migration is a live migration in flight.
type Migration struct {
	VM          Object
	MemoryBytes int64
	// Target is empty until the scheduler has chosen.
	Target string
	Phase  string
	Since  time.Time
	// Copy is nil until the launcher's log has told of it, and if the log cannot be read.
	Copy *Copy
}

// Copy is how far a migration has come. Each pass copies what the guest has written during the one before.
type Copy struct {
	// Pass counts from 1.
	Pass int
	// RemainingBytes are those of this pass, so the figure rises when the next begins.
	RemainingBytes int64
	// BytesPerSecond is the speed of the copy, and DirtyBytesPerSecond that at which the guest writes to its memory.
	BytesPerSecond, DirtyBytesPerSecond int64
	// Left is how long the copy would take at those speeds. It is zero if it would not end, and in the first pass,
	// which counts memory that the guest has never used and cannot know how fast the guest writes.
	Left time.Duration
	// Diverging is set while the guest writes about as fast as the copy goes, or faster.
	Diverging bool
	// Stalled is set while the copy moves no data.
	Stalled bool
}
