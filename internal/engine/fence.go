package engine

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/liveness"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// fenceWatch outlasts the 10 s in which a live kubelet renews its Lease.
const fenceWatch = 15 * time.Second

// nodeReading is a node as a fresh read has shown it.
type nodeReading struct {
	// node is nil if it has been deleted.
	node  *corev1.Node
	signs cluster.LifeSigns
}

func (s *session) readNode(ctx context.Context, name string) (nodeReading, error) {
	var reading nodeReading
	err := s.prepare(ctx, func(ctx context.Context) (err error) {
		reading.signs, err = s.live.ReadLifeSigns(ctx, name)
		return err
	})
	reading.node = s.live.Snapshot().Node(name)
	return reading, err
}

// watchForLife reads a node again and again for a while, or until it shows life. It returns the last reading,
// and that sign or "".
func (s *session) watchForLife(
	ctx context.Context, name string, first nodeReading,
) (last nodeReading, sign string, err error) {
	last = first
	for end := time.Now().Add(fenceWatch); liveness.AliveBlocker(last.node, sign) == nil && time.Now().Before(end); {
		select {
		case <-ctx.Done():
			return last, "", incomplete(context.Cause(ctx))
		case <-time.After(time.Second):
		}
		last, err = s.readNode(ctx, name)
		if err != nil {
			return last, "", err
		}
		sign = liveness.SignBetween(first.signs, last.signs)
	}
	return last, sign, nil
}

// lookForLife returns a fresh reading of a node, and the sign that it is not dead or "".
func (s *session) lookForLife(ctx context.Context, name string) (nodeReading, string, error) {
	reading, err := s.readNode(ctx, name)
	if err != nil {
		return reading, "", err
	}
	sign := liveness.SignSince(reading.signs, liveness.SilentSince(reading.node, s.live.Now()))
	if liveness.AliveBlocker(reading.node, sign) != nil || !liveness.LeaseIsUndated(reading.signs) {
		return reading, sign, nil
	}
	s.log.For(name).Say(report.EventWaiting, reconcile.NodeRef(name), "watching for %s whether its kubelet is alive",
		fenceWatch)
	return s.watchForLife(ctx, name, reading)
}

// fence powers a node off. If that had shown life, it watches for more. It returns the last reading, and the
// blocker for any life.
func (s *session) fence(
	ctx context.Context, name string, powerOff func(context.Context, string) error,
) (nodeReading, *report.Why, error) {
	log := s.log.For(name)
	log.Say(report.EventStep, reconcile.NodeRef(name), "fencing it")
	if err := s.prepare(ctx, func(ctx context.Context) error {
		ctx, cancel := s.locks.WhileHeld(ctx, name)
		defer cancel()
		return powerOff(ctx, name)
	}); err != nil {
		return nodeReading{}, nil, fmt.Errorf("the fence failed: %w", err)
	}
	fenced := s.live.Now()
	reading, err := s.readNode(ctx, name)
	if err != nil {
		return reading, nil, err
	}
	// The server's clock is known to a second.
	sign := liveness.SignSince(reading.signs, fenced.Add(time.Second))
	wasAlive := liveness.SignSince(reading.signs, liveness.SilentSince(reading.node, fenced)) != "" ||
		liveness.LeaseIsUndated(reading.signs)
	if sign == "" && wasAlive {
		log.Say(report.EventWaiting, reconcile.NodeRef(name),
			"it was alive before the fence; watching for %s whether it still is", fenceWatch)
		reading, sign, err = s.watchForLife(ctx, name, reading)
		if err != nil {
			return reading, nil, err
		}
	}
	alive := liveness.AliveBlocker(reading.node, sign)
	if alive != nil {
		alive.Message = "after the fence, " + alive.Message
		alive.Remedies = remedy.Of(remedy.Say("check that the command powers this very node off, and leaves it off"))
	}
	return reading, alive, nil
}

func (n *nodeRestore) fenced(s *cluster.Snapshot) bool {
	return undo.OfNode(s, n.name).Fenced(s.Node(n.name))
}

func (n *nodeRestore) unfenced(s *cluster.Snapshot) bool { return !n.fenced(s) }

func (n *nodeRestore) findFence(s *cluster.Snapshot) []change {
	if !n.fenced(s) {
		return nil
	}
	return []change{
		{
			warning: "the node was fenced: the restore waits until it is Ready with a new boot ID, " +
				"and then removes the taint",
		},
	}
}

func (n *nodeRestore) awaitBoot(_ context.Context, s *cluster.Snapshot) []reconcile.Wait {
	if !n.fenced(s) {
		n.found[kindFence] = nil
		return nil
	}
	if cluster.NodeReady(s.Node(n.name)) {
		return []reconcile.Wait{neverOff(n.ref(), reconcile.Waiting)}
	}
	return []reconcile.Wait{reconcile.WaitFor(n.ref(), reconcile.Waiting, report.ReasonFenced,
		"it was fenced, and keeps the out-of-service taint until it is Ready with a new boot ID").
		WithRemedy(remedy.Say("power it on or, if it is gone for good").Kubectl("delete", "node", n.name).
			Restore(n.name))}
}

func neverOff(node report.Object, state reconcile.State) reconcile.Wait {
	return reconcile.WaitFor(node, state, report.ReasonFenced,
		"it is Ready but has not rebooted, so it never was off and its old guests may still run; "+
			"the out-of-service taint stays").
		WithRemedy(remedy.Say("power it off at once, check the disks of its VMs, and then power it on"))
}
