package engine

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// fenceWatch outlasts the 10 s in which a live kubelet renews its Lease.
const fenceWatch = 15 * time.Second

// takePulse reads a node and its Lease afresh.
func (s *session) takePulse(ctx context.Context, name string) (node *corev1.Node, pulse plan.Pulse, err error) {
	err = s.prepare(ctx, func(ctx context.Context) (err error) {
		if pulse.Lease, err = s.live.NodeLeaseRenewed(ctx, name); err != nil {
			return err
		}
		return s.live.Refresh(ctx, cluster.KindNode, where("metadata.name", name))
	})
	if err != nil {
		return nil, pulse, err
	}
	snapshot := s.live.Snapshot()
	if err := requireNodes(snapshot, []string{name}); err != nil {
		return nil, pulse, err
	}
	node = snapshot.Node(name)
	pulse.Heartbeat, s.judged = cluster.Heartbeat(node), node
	return node, pulse, nil
}

// fence powers a node off. If that had shown life, it watches for more, and returns the blocker for any.
func (s *session) fence(ctx context.Context, name string, powerOff func(context.Context, string) error) (*report.Why, error) {
	log := s.log.For(name)
	log.Say(report.EventStep, reconcile.NodeRef(name), "fencing it")
	if err := s.prepare(ctx, func(ctx context.Context) error {
		ctx, cancel := s.locks.WhileHeld(ctx, name)
		defer cancel()
		return powerOff(ctx, name)
	}); err != nil {
		return nil, fmt.Errorf("the fence failed: %w", err)
	}
	fenced := s.live.Now()
	node, first, err := s.takePulse(ctx, name)
	if err != nil {
		return nil, err
	}
	// The server's clock is known to a second. A later change counts whatever the node's clock says.
	sign, watch := first.After(plan.Pulse{}.NoSooner(fenced.Add(time.Second))), time.Duration(0)
	if sign == "" && first.After(plan.Silence(node, fenced)) != "" {
		watch = fenceWatch
		log.Say(report.EventWaiting, reconcile.NodeRef(name), "it was alive before the fence; watching for %s whether it still is", watch)
	}
	for end := time.Now().Add(watch); plan.Alive(node, sign) == nil && time.Now().Before(end); {
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(time.Second):
		}
		var pulse plan.Pulse
		if node, pulse, err = s.takePulse(ctx, name); err != nil {
			return nil, err
		}
		sign = pulse.After(first)
	}
	alive := plan.Alive(node, sign)
	if alive != nil {
		alive.Message, alive.Ways = "after the fence, "+alive.Message, remedy.Of(remedy.Say("check that the command powers this very node off, and leaves it off"))
	}
	return alive, nil
}

func (n *nodeRestore) fenced(s *cluster.Snapshot) bool {
	return undo.OfNode(s, n.name).Fenced(s.Node(n.name))
}

func (n *nodeRestore) unfenced(s *cluster.Snapshot) bool { return !n.fenced(s) }

func (n *nodeRestore) findFence(s *cluster.Snapshot) []change {
	if !n.fenced(s) {
		return nil
	}
	return []change{{warning: "the node was fenced: the restore waits until it is Ready with a new boot ID, and then removes the taint"}}
}

func (n *nodeRestore) awaitBoot(_ context.Context, s *cluster.Snapshot) []reconcile.Hold {
	if !n.fenced(s) {
		n.found[kindFence] = nil
		return nil
	}
	if cluster.NodeReady(s.Node(n.name)) {
		return []reconcile.Hold{neverOff(n.ref(), reconcile.Waiting)}
	}
	return []reconcile.Hold{reconcile.On(n.ref(), reconcile.Waiting, report.ReasonFenced, "it was fenced, and keeps the out-of-service taint until it is Ready with a new boot ID").
		Remedied(remedy.Say("power it on or, if it is gone for good").Kubectl("delete", "node", n.name).Restore(n.name))}
}

func neverOff(node report.Object, state reconcile.State) reconcile.Hold {
	return reconcile.On(node, state, report.ReasonFenced, "it is Ready but has not rebooted, so it never was off and its old guests may still run; the out-of-service taint stays").
		Remedied(remedy.Say("power it off at once, check the disks of its VMs, and then power it on"))
}
