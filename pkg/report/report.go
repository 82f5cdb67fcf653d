// Package report defines what vmdrain tells its callers: the Report that ends
// every command, and the Events on the way there.
//
// The JSON form of these types is a contract. Later releases may add fields,
// reasons and event types, and never remove or rename one.
package report

import (
	"slices"
	"time"
)

// The apiVersion and kind of every Report.
const (
	APIVersion = "vmdrain.io/v1"
	Kind       = "Report"
)

// Result is the outcome of a command, or of its work on one node.
type Result string

// The possible results.
const (
	// Drainable means that the plan found no blocker.
	Drainable Result = "drainable"
	// Blocked means that the drain cannot work, and that nothing was changed.
	Blocked Result = "blocked"
	// Drained means that the node is safe to reboot.
	Drained Result = "drained"
	// Incomplete means that work remains, and that it is safe to run again.
	Incomplete Result = "incomplete"
	// Restored means that every change was put back.
	Restored Result = "restored"
	// Recovered means that every VM of a dead node runs elsewhere.
	Recovered Result = "recovered"
	// Stopped means that a shutdown has left no guest running, and that their volumes have detached.
	Stopped Result = "stopped"
	// LeftOut means that a restore of all nodes has not put this one back, since it was out before the shutdown.
	LeftOut Result = "leftOut"
	// Error means bad options or input, no connection, or a missing permission.
	Error Result = "error"
)

// Command is what a Report comes from.
type Command string

// The commands that end in a Report.
const (
	CommandDrain    Command = "drain"
	CommandCheck    Command = "check"
	CommandRoll     Command = "roll"
	CommandRestore  Command = "restore"
	CommandRecover  Command = "recover"
	CommandShutdown Command = "shutdown"
)

// Report is a plan, or the account of what became of one.
type Report struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	DryRun     bool   `json:"dryRun"`
	Result     Result `json:"result"`
	// Error says why the result is Error or Incomplete.
	Error string `json:"error,omitempty"`
	// Warnings are about the input as a whole, such as a kind missing from it.
	Warnings []string `json:"warnings"`
	// Nodes are in the order in which they are drained.
	Nodes []Node `json:"nodes"`

	// Command is empty if the command line could not be read.
	Command Command `json:"command,omitempty"`
	// Context names the cluster, by the kubeconfig context that was used. It is empty for saved objects,
	// if no kubeconfig was used, and in a call from Go.
	Context string `json:"context,omitempty"`
	// PlannedAt is when the plan was made. A run keeps that of its first plan.
	PlannedAt time.Time `json:"plannedAt,omitzero"`
	// Arguments are the words of the command line after the program's name, with "REDACTED" in place of
	// each secret. A call from Go has none.
	Arguments []string `json:"arguments,omitempty"`
	// Estimate is for all the nodes. A run keeps that of its plan.
	Estimate Estimate `json:"estimate,omitzero"`
	// User is the one who started a run, by the API server's name.
	User string `json:"user,omitempty"`
	Period
	// Memory has every node of the cluster, since the VMs go to those that are not drained.
	Memory []Memory `json:"memory,omitempty"`
	// Schedule is set for a roll. A run keeps that of its plan.
	Schedule *Schedule `json:"schedule,omitempty"`
	// BringBack has the VMs that a roll has migrated home at its end or, in a plan, would.
	BringBack []Move `json:"bringBack,omitempty"`
}

// Move is the live migration of a VM from one node to another.
type Move struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	From      string `json:"from"`
	To        string `json:"to"`
}

// Memory is how much of a node's memory its pods request, those of VMs included.
type Memory struct {
	Node             string `json:"node"`
	AllocatableBytes int64  `json:"allocatableBytes"`
	BeforeBytes      int64  `json:"beforeBytes"`
	// AfterBytes is, in a check, the most that the drain of any one node leads to.
	AfterBytes int64 `json:"afterBytes"`
}

// Node is the part of a Report about one node.
type Node struct {
	Name     string   `json:"name"`
	Result   Result   `json:"result"`
	Warnings []string `json:"warnings"`
	// Blockers concern the node itself. VMs, pods and budgets carry their own;
	// AllBlockers has them together.
	Blockers []Finding `json:"blockers,omitempty"`
	VMs      []VM      `json:"vms"`
	Pods     []Pod     `json:"pods"`
	Budgets  []Budget  `json:"budgets"`
	// Remaining says, for each object that an incomplete run left on the node, why it is still there.
	Remaining []Finding `json:"remaining,omitempty"`
	// Undone lists what a restore put back or, in a dry run, would put back.
	Undone []Finding `json:"undone,omitempty"`
	// Unrestored lists what could not be put back.
	Unrestored []Finding `json:"unrestored,omitempty"`
	// Attached lists the volumes that a shutdown leaves attached to the node, or would.
	Attached []Finding `json:"attached,omitempty"`

	// InMaintenance is set if an earlier drain had the node out when the plan was made.
	InMaintenance bool `json:"inMaintenance,omitempty"`
	// NotReady is set if the node was not Ready when the plan was made.
	NotReady bool `json:"notReady,omitempty"`
	// Estimate runs from the start of the work on this node to its end.
	Estimate Estimate `json:"estimate,omitzero"`
	Timeline []Span   `json:"timeline,omitempty"`
	// MakeRoom has the other nodes' VMs that have been migrated out of the way of this node's or, in a plan, would be.
	MakeRoom []Move `json:"makeRoom,omitempty"`
	// Failover is set if a margin was asked for. A run keeps that of its plan.
	Failover *Failover `json:"failover,omitempty"`
}

// Failover says whether, with a node out, more nodes could die and their VMs still boot elsewhere.
type Failover struct {
	// Asked is the number of nodes that may die, or the label whose nodes of one value may.
	Asked string `json:"asked"`
	// Holds is false if a failure has been found that is certain to strand VMs.
	Holds bool `json:"holds"`
	// Worst are the nodes of the failure that strands the most VMs, and Stranded names those as "namespace/name".
	// Both are empty if the margin holds.
	Worst    []string `json:"worst"`
	Stranded []string `json:"stranded"`
	// Tied names the VMs that only their own node can run. They do not count.
	Tied []string `json:"tied"`
	// ShortAlready is set if the margin would not hold with the node in service either.
	ShortAlready bool `json:"shortAlready,omitempty"`
	// CutShort is set if some failures were not judged for certain. One of those may strand VMs, or more of them.
	CutShort bool `json:"cutShort,omitempty"`
}

// AllBlockers returns everything that stands in the way of the node's drain: its
// own Blockers, and then the blocked VMs, budgets and pods.
func (n Node) AllBlockers() []Finding {
	found := slices.Clone(n.Blockers)
	for _, vm := range n.VMs {
		if vm.Action == VMBlocked {
			found = append(found, Finding{Object: vm.Ref(), Why: vm.Why})
		}
	}
	for _, budget := range n.Budgets {
		if budget.Action == BudgetBlocked {
			found = append(found, Finding{Object: budget.Ref(), Why: budget.Why})
		}
	}
	for _, pod := range n.Pods {
		if pod.Action == PodBlocked {
			object := Object{Kind: KindPod, Namespace: pod.Namespace, Name: pod.Name}
			found = append(found, Finding{Object: object, Why: pod.Why})
		}
	}
	return found
}

// Object names something in the cluster.
type Object struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// String returns "namespace/name", or the bare name if there is no namespace.
func (o Object) String() string {
	if o.Namespace == "" {
		return o.Name
	}
	return o.Namespace + "/" + o.Name
}

// The kinds of Object.
const (
	KindNode   = "Node"
	KindVM     = "VirtualMachine"
	KindPod    = "Pod"
	KindBudget = "PodDisruptionBudget"
	KindVolume = "PersistentVolume"
)

// Why explains a decision: a code for scripts, and words for people.
type Why struct {
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
	// Remedy says what can be done about it, with one line for each choice.
	Remedy string `json:"remedy"`
	// Flag is what to add to the command line to lift a blocker, if anything would.
	// If that takes two flags, a space separates them.
	Flag string `json:"flag,omitempty"`
	// Remedies is what Remedy is worded from. It is for vmdrain's own use.
	Remedies Remedies `json:"-"`
}

// Remedies is an opaque encoding of remedies that have not been worded yet. It is a
// string so that Why stays comparable. Its format may change: read Why.Remedy instead.
type Remedies string

// Finding is a statement about one object.
type Finding struct {
	Object
	Why
}

// String returns "namespace/name: message".
func (f Finding) String() string { return f.Object.String() + ": " + f.Message }

// VMAction is what a drain does with a virtual machine.
type VMAction string

// The possible actions on a VM.
const (
	// VMMigrate moves the running guest to another node.
	VMMigrate VMAction = "migrate"
	// VMRestart shuts the guest down and boots it on another node.
	VMRestart VMAction = "restart"
	// VMStop shuts the guest down until the node is restored.
	VMStop VMAction = "stop"
	// VMHandover asks the VM's external controller to move it.
	VMHandover VMAction = "handover"
	// VMBlocked means that the VM stands in the way of the drain.
	VMBlocked VMAction = "blocked"
)

// VM is the decision about one virtual machine.
type VM struct {
	Namespace string   `json:"namespace"`
	Name      string   `json:"name"`
	Action    VMAction `json:"action"`
	// Target is the forecast node in a plan, and the real one once the VM has left.
	Target string `json:"target"`
	Why
	// MemoryBytes is the guest's memory, which a migration has to copy.
	MemoryBytes int64 `json:"memoryBytes"`
	// Rejected says why the other nodes cannot take a VM that has no target.
	Rejected []Rejection `json:"rejected"`
	// Done is set once the VM has left the node.
	Done bool `json:"done,omitempty"`
	// Off is set if the VM was shut down, and was not running when the run ended.
	Off bool `json:"off,omitempty"`
	// Ahead is set if a roll migrates the VM, or has begun to, before its node is cordoned.
	Ahead bool `json:"ahead,omitempty"`

	// Order is the VM's vmdrain.io/order annotation.
	Order int `json:"order,omitempty"`
	// EstimatedSeconds is how long its migration, restart or shutdown should take once it has begun.
	EstimatedSeconds float64 `json:"estimatedSeconds,omitempty"`
	// Seconds is how long that really took, retries included.
	Seconds float64 `json:"seconds,omitempty"`
	Period
}

// Ref names the VM.
func (vm VM) Ref() Object { return Object{Kind: KindVM, Namespace: vm.Namespace, Name: vm.Name} }

// PodAction is what a drain does with a pod that is not part of a VM.
type PodAction string

// The possible actions on a pod.
const (
	PodEvict   PodAction = "evict"
	PodSkip    PodAction = "skip"
	PodBlocked PodAction = "blocked"
)

// Pod is the decision about one pod.
type Pod struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Action    PodAction `json:"action"`
	Why
	// Done is set once the pod has left the node.
	Done bool `json:"done,omitempty"`
	// Stranded is set if its replacement has nowhere to run until the node is restored.
	Stranded bool `json:"stranded,omitempty"`
	// Overlaps is set if the plan lets it go while VMs still migrate.
	Overlaps bool `json:"overlaps,omitempty"`
}

// BudgetAction is what a drain does about a PodDisruptionBudget.
type BudgetAction string

// The possible actions on a budget.
const (
	// BudgetRespect evicts as fast as the budget allows.
	BudgetRespect BudgetAction = "respect"
	// BudgetWait waits for the owner of a safety lock to open it.
	BudgetWait BudgetAction = "wait"
	// BudgetRelax opens the budget for one eviction at a time.
	BudgetRelax BudgetAction = "relax"
	// BudgetSurge leaves the budget alone, and starts each pod's replacement before evicting it.
	BudgetSurge BudgetAction = "surge"
	// BudgetBlocked means that the budget stands in the way of the drain.
	BudgetBlocked BudgetAction = "blocked"
)

// Budget is the decision about one PodDisruptionBudget.
type Budget struct {
	Namespace string       `json:"namespace"`
	Name      string       `json:"name"`
	Action    BudgetAction `json:"action"`
	Why
	// Pods names the pods on the node that the budget covers.
	Pods []string `json:"pods"`
	// Opened is set once the run has opened the budget and evicted a pod through it.
	Opened bool `json:"opened,omitempty"`
}

// Ref names the budget.
func (b Budget) Ref() Object { return Object{Kind: KindBudget, Namespace: b.Namespace, Name: b.Name} }
