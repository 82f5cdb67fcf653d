package roll

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/schedule"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// nodeRoll is the maintenance of one node in a roll. It has a session of its own, for the node's lock and timeout.
type nodeRoll struct {
	*run.NodeTask
	roll *roll
	// number is the node's position among those that the roll has taken, from 1.
	number int
	// callOff ends the node's maintenance, unless its command has begun.
	callOff context.CancelCauseFunc

	// record says how far the node has come. With a roll ID, it is stored on the node for a later run.
	record *undo.Roll
	result report.Node
	// clusterWarnings are those of its drain that concern the whole cluster.
	clusterWarnings []string
	// whenSkipped is the node's earlier maintenance in this run, if that was skipped midway.
	whenSkipped *nodeRoll
	// touched is set once the node may have been changed.
	touched bool
	// commandBeganAt is zero if that was in an earlier run. rebootTime is from then until the node had settled.
	commandBeganAt time.Time
	rebootTime     time.Duration
	// settleTimeUsed is how much of the settle timeout has been used.
	settleTimeUsed time.Duration

	// The roll's mutex guards these. budgets are those over what the node's drain moves.
	budgets sets.Set[string]
	failure error
	// gateIsFailing is set while the last run of its gate has failed.
	gateIsFailing bool
	// skipped is the blocker for which it was called off, if it has been annotated since it was taken.
	skipped report.Why
}

// newNode returns the maintenance of a node that the schedule has out. Hold the mutex.
func (r *roll) newNode(name string) *nodeRoll {
	session := r.Fork(r.Session.Log.For(name).WithNodeCount(r.countFinished()), r.started)
	over := len(r.schedule.Finished()) + len(r.schedule.Failed())
	outBefore := slices.IndexFunc(r.schedule.Out(), func(out schedule.Outage) bool { return out.Node == name })
	n := &nodeRoll{
		NodeTask: session.NewTask(name),
		roll:     r,
		number:   over + outBefore + 1,
		budgets:  sets.New[string](),
		result:   plan.NewNodeReport(name, report.Incomplete),
	}
	n.Timeout = 0 // The timeout is for the node's drain and its restore, which have tasks of their own.
	if i := slices.Index(namesOf(r.planned.Nodes), name); i >= 0 {
		n.result.Estimate = r.planned.Nodes[i].Estimate
	}
	return n
}

// run takes the node through the stages that it has left, and stores its progress after each. It holds the node's
// lock throughout, so that nobody restores the node under the command. beforeCommand is ctx, but also ends when
// the roll calls the node off; only what comes before the command heeds it.
func (n *nodeRoll) run(ctx, beforeCommand context.Context) error {
	defer n.Close(ctx)
	defer func() { n.result.Timeline = append(n.result.Timeline, n.Timeline.Close()...) }()
	if err := n.begin(ctx, beforeCommand); err != nil {
		return err
	}
	defer n.saveHistory(ctx)
	for n.record.Stage != undo.StageFinished {
		if err := n.runStage(ctx, beforeCommand); err != nil {
			return err
		}
		n.record = nextStage(n.record)
		if err := n.saveRecord(ctx); err != nil {
			return err
		}
	}
	if !n.commandBeganAt.IsZero() {
		n.rebootTime = time.Since(n.commandBeganAt)
	}
	return nil
}

func (n *nodeRoll) runStage(ctx, beforeCommand context.Context) error {
	switch n.record.Stage {
	case undo.StageMaintain:
		return n.drainAndRunCommand(ctx, beforeCommand)
	case undo.StageReturn:
		return n.awaitReturnAndRestore(ctx)
	default:
		return n.settle(ctx)
	}
}

// begin runs the precheck if the node is still in service, locks the node, and finds how far it has come.
func (n *nodeRoll) begin(ctx, beforeCommand context.Context) error {
	s := n.Snapshot()
	if node := s.Node(n.Name); node != nil && n.roll.rules.Stage(node) == undo.StageMaintain {
		ctx = beforeCommand
		// A check of the cluster's health might never pass while the node is out.
		if !undo.InMaintenance(s, node) {
			if err := n.precheck(ctx); err != nil {
				return err
			}
		}
	}
	n.roll.locked(func() { n.roll.underway = true })
	position := fmt.Sprintf("node %d of %d", n.number, len(n.roll.names))
	n.Log.Say(report.EventStep, n.Ref(), "%s", position)
	n.RestartTimeout()
	request := kube.LockRequest{Purpose: cluster.LockDrain, Note: position + " of a roll"}
	if err := n.Lock(ctx, request, n.Name); err != nil {
		return err
	}
	if err := n.loadRecord(n.Snapshot()); err != nil {
		return err
	}
	if n.record.Stage != undo.StageMaintain {
		n.touched = true
		n.Timeline.Enter(report.StageMaintain)
	}
	return nil
}

// precheck waits for the user's precheck to pass, if there is one. That may take long, so it then asks the schedule
// whether the node may still go.
func (n *nodeRoll) precheck(ctx context.Context) error {
	options := n.roll.options
	if options.Precheck == nil {
		return nil
	}
	err := n.awaitCheck(ctx, "precheck", report.ReasonPrecheck, options.Precheck)
	n.settleTimeUsed = 0 // The settling gets the whole timeout again.
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w within %s", errPrecheck, options.SettleTimeout)
	}
	if err != nil {
		return err
	}
	s := n.Snapshot()
	var mayGo bool
	n.roll.locked(func() { mayGo = n.roll.schedule.Recheck(s, n.Name) })
	if !mayGo {
		return errNotNow
	}
	return nil
}
