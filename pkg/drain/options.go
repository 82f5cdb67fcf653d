package drain

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Nodes chooses nodes either by name or by label.
type Nodes struct {
	Names    []string
	Selector labels.Selector
}

// Options say what a drain may do. The zero value is safe, and is what the
// command line does with no flags. Later releases may add fields.
type Options struct {
	// RestartUnmovable lets a VM that cannot live-migrate be rebooted on another node.
	RestartUnmovable bool
	// StopUnmovable lets such a VM be stopped until the node is restored. With
	// both set, a VM is restarted if it fits elsewhere.
	StopUnmovable bool
	// RestartVMs and StopVMs are RestartUnmovable and StopUnmovable for some VMs alone. A namespace
	// or a name may be a pattern, as for path.Match. One that matches no VM is an error.
	RestartVMs, StopVMs []types.NamespacedName
	// MaxShutdowns blocks a drain that would restart or stop more VMs. Nil means no limit.
	MaxShutdowns *int
	// Approved is a plan of these nodes. No VM is shut down and no budget is opened beyond it.
	// It only limits: options such as StopVMs are still needed.
	Approved *report.Report
	// DiscardVMs may be shut down although they can never be started again.
	DiscardVMs []types.NamespacedName
	// MigrateAll also live-migrates the VMs whose eviction strategy is None.
	MigrateAll bool
	// TargetSelector limits the nodes that may receive migrations.
	TargetSelector labels.Selector
	// MakeRoom first live-migrates other nodes' VMs out of the way of a VM that has no target for lack of room.
	MakeRoom bool
	// FailoverNodes blocks a drain if, with its nodes out, so many more could not die without leaving VMs with nowhere
	// to boot. FailoverLabel asks the same of all the nodes with any one value of that label. Set at most one.
	FailoverNodes int
	FailoverLabel string
	// BestEffort also tries the migrations that the plan expects to fail, after all the others.
	BestEffort bool
	// Parallel is the number of migrations in flight, over all the nodes. Zero means KubeVirt's limits.
	Parallel int
	// Attempts is how often a VM's migration is tried. Zero means 3, except that a copy which ran out
	// of time is then not repeated unchanged.
	Attempts int
	// MigrationTimeout cancels a copy that has taken longer, unless it is in post-copy. Zero leaves that to KubeVirt.
	MigrationTimeout time.Duration
	// AutoConverge lets KubeVirt throttle a guest whose copy has run out of time before.
	AutoConverge bool

	// Force evicts pods that have no controller.
	Force bool
	// DeleteEmptyDirData evicts pods that have an emptyDir.
	DeleteEmptyDirData bool
	// ExpendableNamespaces have Force and DeleteEmptyDirData for themselves. Each may be a pattern, as for path.Match.
	ExpendableNamespaces []string
	// RefuseDaemonSets makes a DaemonSet's pod a blocker, rather than skipping it.
	RefuseDaemonSets bool
	// PodSelector limits the pods to evict. It never applies to VMs.
	PodSelector labels.Selector
	// GracePeriodSeconds overrides the pods' own. It never applies to VMs.
	GracePeriodSeconds *int64
	// DisableEviction deletes pods, which ignores their budgets. It never applies to VMs.
	DisableEviction bool
	// SkipWaitForDeleteTimeout skips pods whose deletion is overdue by this much. Zero skips none.
	SkipWaitForDeleteTimeout time.Duration
	// Overlap evicts ordinary pods while VMs migrate, where that can cost no VM its room.
	Overlap bool

	// RelaxOnlyNamed opens no budget but those in RelaxBudgets.
	RelaxOnlyNamed bool
	// RelaxBudgets may be opened, even if they are safety locks.
	RelaxBudgets []types.NamespacedName
	// Surge starts a pod's replacement first, instead of opening its budget, if its Deployment can run twice.
	Surge bool

	// CordonAfterMigration leaves the node open until its VMs have migrated.
	CordonAfterMigration bool
	// Taint is added once the node is empty, and removed by a restore.
	Taint *corev1.Taint
	// Reason is recorded on the node.
	Reason string
	// RestoreOnFailure restores the nodes after a failure or ErrInterrupted, but not
	// after a timeout or any other cancellation.
	RestoreOnFailure bool

	// Timeout bounds the work on each node. Zero means no limit.
	Timeout time.Duration
	// StallTimeout bounds any wait without progress. Zero means 10 minutes, and less means no limit.
	StallTimeout time.Duration
	// ChunkSize is the number of objects in a page of a list. Zero means 500, and less means no paging.
	ChunkSize int64
	// OnEvent is told of progress, one event at a time. The work waits for it to return.
	OnEvent func(report.Event)
}

// RollOptions say how a roll goes from node to node. Later releases may add fields.
type RollOptions struct {
	// Maintain patches and reboots a drained node. It need not wait for the reboot. It is called for
	// several nodes at once, and its context ends with the roll, or if another run takes the node over.
	Maintain func(ctx context.Context, node string) error
	// Precheck is called until it returns nil before a node is touched, and Gate once a node is back. Either
	// may be nil. Precheck is also called, while other nodes are out, before a node's VMs are moved ahead.
	Precheck, Gate func(ctx context.Context, node string) error
	// Stop, once it is closed or delivers a cause, stops the roll in good order. The roll calls Maintain for no
	// further node, finishes those for which it has, and puts back those that it was still draining. It then
	// returns ErrIncomplete, which wraps the cause. Cancelling the context interrupts it at once instead.
	Stop <-chan error

	// ID, if set, is noted on the nodes, so that another roll with this ID carries on where this one stopped.
	ID string
	// NoReboot says that Maintain does not reboot the node.
	NoReboot bool
	// SettleTimeout bounds the precheck, and the wait for a node after Maintain. Zero means an hour, and less
	// means no limit.
	SettleTimeout time.Duration

	// MaxUnavailable is the most nodes that may be out at once: a number, or a
	// percentage of the roll's nodes, which is rounded down. It is never less than 1.
	MaxUnavailable intstr.IntOrString
	// InOrder takes the nodes in the order in which they are named.
	InOrder bool
	// Until, if set, keeps a node from being started that is not expected to be back by then.
	Until time.Time
	// RebootTime is assumed for Maintain and the wait after it, until the roll has
	// measured one. Zero means 10 minutes, or with NoReboot no time.
	RebootTime time.Duration
	// SkipBlocked leaves out the nodes that cannot be drained, and ends with ErrIncomplete.
	SkipBlocked bool
	// MaxFailures is how many nodes may fail before the roll stops. They stay out, beyond MaxUnavailable.
	MaxFailures int

	// BringBack migrates each VM, at the end, to the node on which it ran before the roll.
	BringBack bool
}

// RestoreOptions say what a restore does beyond undoing. Later releases may add fields.
type RestoreOptions struct {
	// Uncordon lifts a cordon that is someone else's.
	Uncordon bool
	// BringBack migrates home the VMs that left.
	BringBack bool
	// TakeOver takes the nodes' locks from a live run, which then stops with ErrIncomplete.
	TakeOver bool

	// The rest are as in Options.
	Parallel, Attempts    int
	Timeout, StallTimeout time.Duration
	MigrationTimeout      time.Duration
	ChunkSize             int64
	OnEvent               func(report.Event)
}

// split returns the options that every command has, and those of a restore alone.
func (o RestoreOptions) split() (plan.Options, plan.RestoreOptions) {
	common := plan.Options{
		Parallel:         o.Parallel,
		Attempts:         o.Attempts,
		MigrationTimeout: o.MigrationTimeout,
		Timeout:          o.Timeout,
		StallTimeout:     o.StallTimeout,
		ChunkSize:        o.ChunkSize,
		OnEvent:          o.OnEvent,
	}
	return common, plan.RestoreOptions{Uncordon: o.Uncordon, BringBack: o.BringBack, TakeOver: o.TakeOver}
}

// AssistOptions say whose drains are assisted. Later releases may add fields.
type AssistOptions struct {
	// Selector chooses the nodes. Nil means all of them.
	Selector labels.Selector
	// OnCordon takes any cordon but vmdrain's own for the start of a drain, and not only that of a known tool.
	OnCordon bool
}

// RecoverOptions say how a node is known to be off. Later releases may add fields.
type RecoverOptions struct {
	// PoweredOff confirms that the node is powered off, and stays off.
	PoweredOff bool
	// Fence, if set, must power the node off and return nil. Only a sign of life after that counts.
	Fence func(ctx context.Context, node string) error

	// The rest are as in Options.
	Timeout, StallTimeout time.Duration
	ChunkSize             int64
	OnEvent               func(report.Event)
}

// split returns the options that every command has, and those of a recovery alone.
func (o RecoverOptions) split() (plan.Options, engine.RecoverOptions) {
	common := plan.Options{Timeout: o.Timeout, StallTimeout: o.StallTimeout, ChunkSize: o.ChunkSize, OnEvent: o.OnEvent}
	return common, engine.RecoverOptions{PoweredOff: o.PoweredOff, Fence: o.Fence}
}
