package roll

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/nodestatus"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// failingOn returns a gate that passes on every node but one.
func failingOn(broken string) func(context.Context, string) error {
	return func(_ context.Context, node string) error {
		if node == broken {
			return errors.New("no uplink")
		}
		return nil
	}
}

func gated(broken string) Options {
	return Options{ID: "june", Gate: failingOn(broken), SettleTimeout: time.Minute}
}

func (m *maintenance) failGateOfN1() *report.Report {
	m.c.Helper()
	r, err := m.roll(gated("n1"))
	if !errors.Is(err, errNotSettled) {
		m.c.Fatalf("got %v", err)
	}
	m.wantCordoned("n1")
	return r
}

func (m *maintenance) mustRestore(node string) {
	m.c.Helper()
	if _, err := m.c.Restore(node); err != nil {
		m.c.Fatal(err)
	}
}

func TestANodeThatFailsItsGateIsCordonedUntilItIsRestored(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		r := m.failGateOfN1()
		c.WantRemaining(r, report.ReasonSettling, "no uplink")
		c.WantRemaining(r, report.ReasonGateFailed, "cordoned again")
		if status := nodestatus.Of(c.Snapshot(), nil); !status.Nodes[0].FailedGate {
			c.Errorf("the status is %+v", status)
		}
		m.mustRestore("n1")
		m.wantCordoned()
		m.mustRoll(gated(""))
		m.wantNodes("n1", "n2", "n3")
	})
}

func TestAResumedRollLiftsTheCordonOnlyOnceTheGatePasses(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		m.failGateOfN1()
		m.failGateOfN1()
		c.WantWrites("cordon n1, uncordon n1, cordon n1", "cordon", "uncordon")
		m.mustRoll(gated(""))
		m.wantNodes("n1", "n2", "n3")
		m.wantCordoned()
	})
}

func TestAResumedRollKeepsOffAFailedNodeThatSomeoneHasDrained(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		m.failGateOfN1()
		c.MustDrain("n1")
		if _, err := m.roll(gated("")); !errors.Is(err, run.ErrBlocked) {
			c.Errorf("got %v", err)
		}
		m.wantCordoned("n1")
	})
}

func TestANodeIsAvoidedWhileItsGateFailsAndItsVMsAreNamed(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		var tainted bool
		options := gated("n1")
		options.Gate = func(context.Context, string) error {
			tainted = undo.Pending(c.Snapshot().Node("n1"))
			c.Put(fixture.VM("new", "n1"))
			return errors.New("no uplink")
		}
		r, _ := m.roll(options)
		c.WantRemaining(r, report.ReasonGateFailed, "is still there")
		if !tainted {
			c.Error("n1 was the scheduler's favourite")
		}
	})
}

func TestANodeWhoseBudgetsDoNotRecoverIsCordonedOnlyIfItsGateFailsToo(t *testing.T) {
	for broken, cordoned := range map[string][]string{"": nil, "n1": {"n1"}} {
		withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
			osd := fixture.Pod("osd", "n1", fixture.UnreadyFor(0), fixture.Labels("app", "rook-ceph-osd"))
			time.AfterFunc(30*time.Second, func() { c.Put(osd) })
			r, _ := m.roll(gated(broken))
			c.WantRemaining(r, report.ReasonSettling, "this OSD")
			m.wantCordoned(cordoned...)
		})
	}
}

func TestAFailedGateLeavesAnUnreadableRecordAndSaysThatTheNodeIsNotCordoned(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		const garbled = "{"
		options := gated("n1")
		options.Gate = func(context.Context, string) error {
			c.ChangeNode("n1", func(node *corev1.Node) { node.Annotations[undo.Annotation] = garbled })
			return errors.New("no uplink")
		}
		r, err := m.roll(options)
		if !errors.Is(err, errNotSettled) || !strings.Contains(err.Error(), "it could not be cordoned") {
			c.Errorf("got %v", err)
		}
		c.WantRemaining(r, report.ReasonUnreadableRecord, "")
		if got := c.Snapshot().Node("n1").Annotations[undo.Annotation]; got != garbled {
			c.Errorf("the record is now %q", got)
		}
		m.wantCordoned()
	})
}
