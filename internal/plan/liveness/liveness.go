// Package liveness judges whether a node is dead, before its VMs are started elsewhere. The node's own clock is
// never trusted: a sign of life is a write that the API server has stamped, or a change between two readings.
package liveness

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// recentLife is how long a sign of life counts. virt-handler's heartbeats can be over two minutes apart.
const recentLife = 3 * time.Minute

// SignSince says what has been heard from a node after a moment, or returns "".
func SignSince(signs cluster.NodeHeartbeats, moment time.Time) string {
	const clock = "15:04:05 MST"
	switch {
	case signs.Lease.Written.After(moment):
		return "its kubelet renewed its Lease at " + signs.Lease.Written.UTC().Format(clock)
	case signs.Heartbeat.Written.After(moment):
		return "its virt-handler reported at " + signs.Heartbeat.Written.UTC().Format(clock)
	}
	return ""
}

// SignBetween says what has been heard from a node between two readings, or returns "".
func SignBetween(before, after cluster.NodeHeartbeats) string {
	changed := func(old, now cluster.HeartbeatTime) bool { return !now.Value.IsZero() && !now.Value.Equal(old.Value) }
	switch {
	case changed(before.Lease, after.Lease):
		return "its kubelet has just renewed its Lease"
	case changed(before.Heartbeat, after.Heartbeat):
		return "its virt-handler reported just now"
	}
	return ""
}

// LeaseIsUndated reports whether a node's Lease has no time of writing by the API server's clock. Only watching it can
// then tell whether the kubelet still renews it.
func LeaseIsUndated(signs cluster.NodeHeartbeats) bool {
	return !signs.Lease.Value.IsZero() && signs.Lease.Written.IsZero()
}

// SilentSince returns the moment since which a node must have been silent to count as dead: recentLife ago, or when it
// became unreachable if that is later. The node may be nil.
func SilentSince(node *corev1.Node, now time.Time) time.Time {
	since := now.Add(-recentLife)
	if node != nil && cluster.UnreachableSince(node).After(since) {
		return cluster.UnreachableSince(node)
	}
	return since
}

// AliveBlocker returns the blocker for a node that is Ready, or for which there is a sign of life. Otherwise it is
// nil. The node may be nil.
func AliveBlocker(node *corev1.Node, sign string) *report.Why {
	switch {
	case node != nil && cluster.NodeReady(node):
		return &report.Why{
			Reason:   report.ReasonNodeAlive,
			Message:  "the node is Ready, and a VM that was started elsewhere would run twice on one disk",
			Remedies: remedy.List(remedy.Advise("to empty a live node").WithCommand(remedy.ProgramVMDrain, node.Name)),
		}
	case sign != "":
		return &report.Why{
			Reason:  report.ReasonNodeAlive,
			Message: "the node is not dead: " + sign + ", so its guests may still be writing to their disks",
			Remedies: remedy.List(remedy.Advise("power it off and wait %s, or have --fence power it off",
				text.Duration(recentLife.Seconds()))),
		}
	}
	return nil
}

// NotFencedBlocker returns the blocker for a recovery when nobody has confirmed that the node is off.
func NotFencedBlocker() report.Why {
	return report.Why{
		Reason: report.ReasonNotFenced,
		Flag:   "--powered-off",
		Message: "nothing proves that the node is off: if only its network is down, " +
			"its guests still write to their disks",
		Remedies: remedy.List(
			remedy.Advise("once you have seen that it is powered off").WithFlags("--powered-off"),
			remedy.Advise("or give --fence a command that powers it off"),
		),
	}
}
