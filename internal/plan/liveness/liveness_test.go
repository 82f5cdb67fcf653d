package liveness

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestSignsOfLife(t *testing.T) {
	type signs = cluster.NodeHeartbeats
	ago := func(seconds int) time.Time { return fixture.Now().Add(-time.Duration(seconds) * time.Second) }
	written := func(seconds int) cluster.HeartbeatTime {
		return cluster.HeartbeatTime{Value: ago(seconds), Written: ago(seconds)}
	}
	const unknown, notReady = corev1.ConditionUnknown, corev1.ConditionFalse
	for name, test := range map[string]struct {
		status corev1.ConditionStatus
		since  time.Time
		signs  signs
		alive  bool
	}{
		"none ever":                {unknown, ago(10), signs{}, false},
		"both before the NotReady": {unknown, ago(10), signs{Lease: written(50), Heartbeat: written(10)}, false},
		"a Lease after it":         {unknown, ago(100), signs{Lease: written(99)}, true},
		"a heartbeat after it":     {unknown, ago(600), signs{Heartbeat: written(179)}, true},
		"after it, but long ago":   {unknown, ago(600), signs{Lease: written(181), Heartbeat: written(180)}, false},
		"a NotReady with no time":  {unknown, time.Time{}, signs{Lease: written(60)}, true},
		"alive, with a slow clock": {
			unknown, ago(60), signs{Lease: cluster.HeartbeatTime{Value: ago(600), Written: ago(5)}}, true,
		},
		"dead, with a fast clock": {
			unknown, ago(10), signs{Lease: cluster.HeartbeatTime{Value: ago(-600), Written: ago(60)}}, false,
		},
		"NotReady by a fast clock": {notReady, ago(-600), signs{Lease: written(5)}, true},
	} {
		node := fixture.Node("n1", fixture.Unreachable())
		node.Status.Conditions[0].Status = test.status
		node.Status.Conditions[0].LastTransitionTime.Time = test.since
		why := AliveBlocker(node, SignSince(test.signs, SilentSince(node, fixture.Now())))
		if (why != nil) != test.alive {
			t.Errorf("%s: got %+v", name, why)
		}
	}
	if AliveBlocker(fixture.Node("n1"), "") == nil {
		t.Error("a node that is Ready is taken for dead")
	}
	if SignBetween(signs{Lease: written(5)}, signs{Lease: written(600)}) == "" {
		t.Error("a change by a clock that was set back is no sign of life")
	}
}
