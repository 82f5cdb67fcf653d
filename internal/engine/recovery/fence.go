package recovery

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/liveness"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// watchTime is how long a node is watched for life. It outlasts the 10 s in which a live kubelet renews its Lease.
const watchTime = 15 * time.Second

// reading is a node as a fresh read has shown it.
type reading struct {
	// node is nil if it has been deleted.
	node  *corev1.Node
	signs cluster.NodeHeartbeats
	// signOfLife says what shows that the node is not dead. It is empty if nothing does.
	signOfLife string
}

// aliveBlocker returns the blocker for a node that is Ready or shows life, and otherwise nil.
func (r reading) aliveBlocker() *report.Why { return liveness.AliveBlocker(r.node, r.signOfLife) }

// readNode reads a node and its heartbeats straight from the API server. It leaves the judgement to the caller.
func readNode(ctx context.Context, s *run.Session, name string) (reading, error) {
	var signs cluster.NodeHeartbeats
	err := s.WithinTimeout(ctx, func(ctx context.Context) error {
		var err error
		signs, err = s.Client.ReadHeartbeats(ctx, name)
		return err
	})
	return reading{node: s.Snapshot().Node(name), signs: signs}, err
}

// checkForLife reads a node, and looks for a recent heartbeat. If the API server has not dated the node's Lease,
// only watching it for a while can tell.
func checkForLife(ctx context.Context, s *run.Session, name string) (reading, error) {
	seen, err := readNode(ctx, s, name)
	if err != nil {
		return reading{}, err
	}
	seen.signOfLife = liveness.SignSince(seen.signs, liveness.SilentSince(seen.node, s.Client.Now()))
	if seen.aliveBlocker() != nil || !liveness.LeaseIsUndated(seen.signs) {
		return seen, nil
	}
	s.Log.For(name).Say(report.EventWaiting, reconcile.NodeRef(name),
		"watching for %s whether its kubelet is alive", watchTime)
	return watchForLife(ctx, s, name, seen)
}

// watchForLife reads a node every second for watchTime, or until it is Ready or a heartbeat differs from those of
// the first reading. It returns the last reading.
func watchForLife(ctx context.Context, s *run.Session, name string, first reading) (reading, error) {
	last := first
	deadline := time.Now().Add(watchTime)
	for last.aliveBlocker() == nil && time.Now().Before(deadline) {
		err := run.Sleep(ctx, time.Second)
		if err != nil {
			return reading{}, run.Incomplete(err)
		}
		last, err = readNode(ctx, s, name)
		if err != nil {
			return reading{}, err
		}
		last.signOfLife = liveness.SignBetween(first.signs, last.signs)
	}
	return last, nil
}

// fence runs the user's command that powers a node off, and returns a reading from after it. A node that showed
// life before is watched for a while, in case the command did nothing.
func fence(
	ctx context.Context, s *run.Session, name string, powerOff func(context.Context, string) error,
) (reading, error) {
	log := s.Log.For(name)
	log.Say(report.EventStep, reconcile.NodeRef(name), "fencing it")
	err := s.WithinTimeout(ctx, func(ctx context.Context) error {
		ctx, cancel := s.Locks.WhileHeld(ctx, name)
		defer cancel()
		return powerOff(ctx, name)
	})
	if err != nil {
		return reading{}, fmt.Errorf("the fence failed: %w", err)
	}
	fencedAt := s.Client.Now()
	seen, err := readNode(ctx, s, name)
	if err != nil {
		return reading{}, err
	}
	// The server's clock is known only to a second.
	seen.signOfLife = liveness.SignSince(seen.signs, fencedAt.Add(time.Second))
	wasAlive := liveness.SignSince(seen.signs, liveness.SilentSince(seen.node, fencedAt)) != "" ||
		liveness.LeaseIsUndated(seen.signs)
	if seen.signOfLife != "" || !wasAlive {
		return seen, nil
	}
	log.Say(report.EventWaiting, reconcile.NodeRef(name),
		"it was alive before the fence; watching for %s whether it still is", watchTime)
	return watchForLife(ctx, s, name, seen)
}

// fenceFailed rewords the blocker of a node that is alive, for one that should have been powered off.
func fenceFailed(alive report.Why) report.Why {
	alive.Message = "after the fence, " + alive.Message
	alive.Remedies = remedy.List(remedy.Advise("check that the command powers this very node off, and leaves it off"))
	return alive
}
