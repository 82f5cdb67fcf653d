package report

import "time"

// KindStatus is the kind of every Status. Its apiVersion is that of a Report.
const KindStatus = "Status"

// Status says which nodes are out of service, whoever took them out.
type Status struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Time is the API server's, at the reading.
	Time     time.Time    `json:"time"`
	Warnings []string     `json:"warnings"`
	Nodes    []NodeStatus `json:"nodes"`
	// Rolls are those with an ID that have not finished.
	Rolls []RollStatus `json:"rolls"`
}

// State is how a node stands that is not simply in service.
type State string

// The states of a node.
const (
	// StateDraining means that a live run is emptying the node, or restoring it.
	StateDraining State = "draining"
	// StateDrained means that a drain has emptied the node.
	StateDrained State = "drained"
	// StateInterrupted means that a drain began, and that no run is finishing it.
	StateInterrupted State = "interrupted"
	// StateCordoned means that someone else has cordoned the node.
	StateCordoned State = "cordoned"
	// StateForgotten means that the node is in service, but has not been restored.
	StateForgotten State = "forgotten"
	// StateHeld means that the node is still in service, and that assist holds its VMs as an updater takes it.
	StateHeld State = "held"
	// StateStopped means that a shutdown has stopped the node's VMs.
	StateStopped State = "stopped"
	// StateDown means that the node is not Ready, and that vmdrain has not taken it out.
	StateDown State = "down"
)

// NodeStatus is the part of a Status about one node.
type NodeStatus struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	// User, Since and Reason say who took the node out, when and why. Each is empty if the cluster does not tell.
	User   string     `json:"user"`
	Since  *time.Time `json:"since"`
	Reason string     `json:"reason"`
	Ready  bool       `json:"ready"`
	// Holder names the live run that has the node's lock, if one has. Restoring is set if that is a restore.
	Holder    string `json:"holder,omitempty"`
	Restoring bool   `json:"restoring,omitempty"`
	// FailedGate is set if a roll has cordoned the node again, because its gate did not pass.
	FailedGate bool `json:"failedGate,omitempty"`
	// Shutdown is set if it is a shutdown, and no drain, that has taken the node out.
	Shutdown bool `json:"shutdown,omitempty"`
	// VMsLeft and PodsLeft are what a drain with no flags would still have to move.
	VMsLeft  int `json:"vmsLeft"`
	PodsLeft int `json:"podsLeft"`
	// Migrations are those in flight off the node, or back to it in a restore.
	Migrations []MigrationStatus `json:"migrations"`
	// Off are the VMs that the node's maintenance has shut down, and that do not run.
	Off []Finding `json:"off"`
	// OpenBudgets are the budgets that it has relaxed, and not yet put back.
	OpenBudgets []Finding `json:"openBudgets"`
	// SurgedPods are those that it has taken out of their ReplicaSets, and not yet evicted or put back.
	SurgedPods []Finding `json:"surgedPods"`
	// Policies are the VMs for which it has made a temporary MigrationPolicy, and not yet removed it.
	Policies []Finding `json:"policies"`
	// Held are the VMs that assist keeps an updater from evicting. They stay held if assist has ended.
	Held []Finding `json:"held"`
	// VMs are those that ran on a node that is down. It is empty in any other state.
	VMs []Finding `json:"vms"`
}

// MigrationStatus is a live migration in flight.
type MigrationStatus struct {
	Namespace string `json:"namespace"`
	// Name is that of the VM.
	Name        string `json:"name"`
	MemoryBytes int64  `json:"memoryBytes"`
	// Target is empty until the scheduler has chosen.
	Target string    `json:"target"`
	Phase  string    `json:"phase"`
	Since  time.Time `json:"since"`
}

// RollStatus is how far a roll has come.
type RollStatus struct {
	ID       string `json:"id"`
	Finished int    `json:"finished"`
	// Total is zero if the release that ran the roll did not record it.
	Total int `json:"total"`
	// Current are the nodes that it has begun and not finished.
	Current []string `json:"current"`
	// Live is set if a run holds the lock of one of those.
	Live bool `json:"live"`
	// PausedBy names who has paused the roll, for as long as it is still finishing its nodes.
	PausedBy string `json:"pausedBy,omitempty"`
	// ClearedBy are the nodes to restore in order to give the roll up, after which it is no longer listed.
	ClearedBy []string `json:"clearedBy,omitempty"`
}
