// Package drain empties Kubernetes nodes that run KubeVirt virtual machines. It
// is the library behind kubectl vmdrain, and keeps the same promises.
//
// A Client works on a cluster, and SavedObjects plans from a dump of one. Every method but Status,
// WatchStatus, PauseRoll and Assist returns a Report, even with an error. To stop a call, cancel its
// context: open budgets are closed, and running migrations go on for the next
// call to adopt. To cancel those too, give ErrInterrupted as the cause.
//
// A module that imports this package needs one line in its go.mod, because
// KubeVirt's client requires a version that was never released:
//
//	exclude k8s.io/kube-openapi v0.31.0
package drain

import (
	"context"
	"reflect"
	"time"

	"k8s.io/client-go/rest"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/assistplan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Test for these with errors.Is. Any other error means that nothing was changed,
// beyond closing the budgets that an earlier run left open.
var (
	// ErrBlocked means that the drain cannot work, and that nothing was changed.
	ErrBlocked = engine.ErrBlocked
	// ErrIncomplete means that work remains, and that it is safe to call again.
	ErrIncomplete = engine.ErrIncomplete
	// ErrNotRestored means that something could not be put back. An error can be
	// this and ErrIncomplete at once.
	ErrNotRestored = engine.ErrNotRestored
	// ErrInterrupted, as the cause of a context's cancellation, makes a drain
	// cancel its migrations where that is safe.
	ErrInterrupted = engine.ErrInterrupted
	// ErrPaused comes with ErrIncomplete from a roll that someone has paused.
	ErrPaused = engine.ErrPaused
	// ErrNoLiveRoll means that PauseRoll has found no roll to pause.
	ErrNoLiveRoll = engine.ErrNoLiveRoll
)

// Client drains the nodes of one cluster. It is safe for concurrent use.
type Client struct {
	engine *engine.Engine
}

// NewClient makes no request.
func NewClient(config *rest.Config) (*Client, error) {
	client, err := kube.NewClient(config)
	if err != nil {
		return nil, err
	}
	return &Client{engine: &engine.Engine{Client: client}}, nil
}

// Plan reports what Drain would do, and changes nothing. It returns ErrBlocked if Drain would.
func (c *Client) Plan(ctx context.Context, nodes Nodes, options Options) (*report.Report, error) {
	return c.engine.Plan(ctx, engine.Nodes(nodes), plan.Options(options))
}

// Rehearse is Plan, but also checks the permissions that Drain needs, and has
// the API server judge the plan's requests as dry runs.
func (c *Client) Rehearse(ctx context.Context, nodes Nodes, options Options) (*report.Report, error) {
	return c.engine.ServerDryRun(ctx, engine.Nodes(nodes), plan.Options(options))
}

// Check is Plan for each of the nodes on its own. It returns ErrBlocked if any is blocked.
func (c *Client) Check(ctx context.Context, nodes Nodes, options Options) (*report.Report, error) {
	return c.engine.Check(ctx, engine.Nodes(nodes), plan.Options(options))
}

// Drain cordons the nodes and empties them. A nil error means that they are safe to reboot.
func (c *Client) Drain(ctx context.Context, nodes Nodes, options Options) (*report.Report, error) {
	return c.engine.Drain(ctx, engine.Nodes(nodes), plan.Options(options))
}

// PlanRestore reports what Restore would do, using reads only.
func (c *Client) PlanRestore(ctx context.Context, nodes Nodes, options RestoreOptions) (*report.Report, error) {
	common, choice := options.split()
	return c.engine.PlanRestore(ctx, engine.Nodes(nodes), common, choice)
}

// Restore undoes whatever drains have done to the nodes, finished or not.
func (c *Client) Restore(ctx context.Context, nodes Nodes, options RestoreOptions) (*report.Report, error) {
	common, choice := options.split()
	return c.engine.Restore(ctx, engine.Nodes(nodes), common, choice)
}

// PlanRoll reports the schedule that Roll would follow, and changes nothing. It returns ErrBlocked
// if Roll would, and ErrIncomplete if the schedule leaves nodes out.
func (c *Client) PlanRoll(ctx context.Context, nodes Nodes, options Options, roll RollOptions) (*report.Report, error) {
	return c.engine.PlanRoll(ctx, engine.Nodes(nodes), plan.Options(options), engine.RollOptions(roll))
}

// Roll drains each of the nodes, calls roll.Maintain, waits for the node to come back, and restores it.
// It checks the whole roll first. It returns only once every call of roll's functions has.
func (c *Client) Roll(ctx context.Context, nodes Nodes, options Options, roll RollOptions) (*report.Report, error) {
	return c.engine.Roll(ctx, engine.Nodes(nodes), plan.Options(options), engine.RollOptions(roll))
}

// PauseRoll stops the live roll with an ID, wherever that runs, as RollOptions.Stop would. It returns as soon as the
// roll has answered, and does not wait for it to end. Another roll with the same ID then carries on.
func (c *Client) PauseRoll(ctx context.Context, id string) error {
	_, err := c.engine.PauseRoll(ctx, id)
	return err
}

// PlanRecover reports what Recover would do, and changes nothing. It does not call recovery.Fence.
func (c *Client) PlanRecover(ctx context.Context, node string, recovery RecoverOptions) (*report.Report, error) {
	common, choice := recovery.split()
	return c.engine.PlanRecover(ctx, node, common, choice)
}

// Recover starts a dead node's VMs elsewhere. It returns ErrBlocked for a node that shows a sign
// of life, or that nothing says is off, and ErrIncomplete if the fence fails or a VM does not run.
func (c *Client) Recover(ctx context.Context, node string, recovery RecoverOptions) (*report.Report, error) {
	common, choice := recovery.split()
	return c.engine.Recover(ctx, node, common, choice)
}

// Assist helps the other tools that drain nodes, and restores the nodes after them. It tells
// options.OnEvent of blockers. Once the context has ended it returns nil, or ErrNotRestored if it leaves a
// budget open. The VMs that it was holding then stay held, until the next Assist or a Restore.
// It never cordons or uncordons, and so refuses CordonAfterMigration and RestoreOnFailure.
func (c *Client) Assist(ctx context.Context, options Options, assist AssistOptions) error {
	return c.engine.Assist(ctx, plan.Options(options), assistplan.Options(assist))
}

// Status says which of the nodes are out of service, and who took them out, using reads only.
// The zero Nodes means all of them.
func (c *Client) Status(ctx context.Context, nodes Nodes) (*report.Status, error) {
	return c.engine.Status(ctx, engine.Nodes(nodes), plan.Options{})
}

// WatchStatus calls onChange with the Status at once, and again whenever more than its time has changed. onChange
// must not modify it. While the API server cannot be reached, the last Status stands, with a warning that says so.
// WatchStatus returns the first error of onChange, or nil if the context ends after the first call.
func (c *Client) WatchStatus(ctx context.Context, nodes Nodes, onChange func(*report.Status) error) error {
	var last report.Status
	return c.engine.WatchStatus(ctx, engine.Nodes(nodes), plan.Options{}, func(status *report.Status) error {
		current := *status
		current.Time = time.Time{}
		if reflect.DeepEqual(current, last) {
			return nil
		}
		last = current
		return onChange(status)
	})
}
