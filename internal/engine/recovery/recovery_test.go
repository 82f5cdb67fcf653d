package recovery

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// withDeadNode has guests on n1, which has been unreachable for a while. A second after the node is tainted, their
// pods are given up and their VMIs fail.
func withDeadNode(t *testing.T, guests []*fixture.Guest, test func(*enginetest.Cluster)) {
	t.Helper()
	objects := enginetest.Objects(fixture.Node("n1", fixture.Unreachable()))
	for _, g := range guests {
		objects = append(objects, g)
	}
	enginetest.With(t, objects, func(c *enginetest.Cluster) {
		giveUpPods := sync.OnceFunc(func() {
			time.Sleep(time.Second)
			for _, g := range guests {
				c.EndGuest(g.VMI.Name, fixture.GuestFails)
				c.Delete(g.Launcher)
			}
		})
		c.Refuse = func(write string) error {
			if write == "mark n1" {
				time.AfterFunc(0, giveUpPods)
			}
			return nil
		}
		test(c)
	})
}

func oneGuest() []*fixture.Guest { return []*fixture.Guest{enginetest.Manual("a", "n1")} }

func recoverN1(c *enginetest.Cluster, options Options) (*report.Report, error) {
	return run.Conclude(Run(c.Context(), c.Session(), "n1", options))
}

// renewLease has n1's kubelet renew its Lease for as long as alive says. The API server dates that if dated is set.
func renewLease(c *enginetest.Cluster, dated bool, alive func() bool) {
	signs := cluster.HeartbeatsOf(c.Snapshot().Node("n1"), nil)
	signs.Lease.Value = c.Now()
	c.Heartbeats = func() cluster.NodeHeartbeats {
		if alive() {
			signs.Lease.Value = c.Now()
		}
		if dated {
			signs.Lease.Written = signs.Lease.Value
		}
		return signs
	}
}

func always() bool { return true }

func wantRefused(c *enginetest.Cluster, r *report.Report, reason report.Reason, words string) {
	c.Helper()
	blockers := r.Nodes[0].Blockers
	if len(blockers) != 1 || blockers[0].Reason != reason || !strings.Contains(blockers[0].Message, words) {
		c.Errorf("got %+v, want %s with %q", blockers, reason, words)
	}
	c.WantWrites("")
}

func TestARecoveryStartsVMsInOrder(t *testing.T) {
	guests := []*fixture.Guest{enginetest.Manual("app", "n1", enginetest.Ranked("1")), enginetest.Manual("db", "n1")}
	withDeadNode(t, guests, func(c *enginetest.Cluster) {
		c.BootTimes = map[string]time.Duration{"db": time.Minute}
		r, err := recoverN1(c, Options{PoweredOff: true})
		if err != nil {
			c.Fatalf("%v: %+v", err, r.Nodes)
		}
		c.WantMinutes("start db 0, start app 1", "start")
		for _, vm := range r.Nodes[0].VMs {
			if !vm.Done || vm.Target != fake.Spare {
				c.Errorf("got %+v", vm)
			}
		}
	})
}

func TestAVMThatCanNeverStartAgainFailsTheRecovery(t *testing.T) {
	guests := append(oneGuest(), enginetest.Manual("bare", "n1").Bare())
	withDeadNode(t, guests, func(c *enginetest.Cluster) {
		r, err := recoverN1(c, Options{PoweredOff: true})
		if !errors.Is(err, run.ErrIncomplete) {
			c.Errorf("got %v", err)
		}
		c.WantRemaining(r, report.ReasonNotRestartable, "lost with the node")
		c.WantWrites("start a", "start")
	})
}

func TestARecoveryNeedsSomeonesWordThatTheNodeIsOff(t *testing.T) {
	withDeadNode(t, oneGuest(), func(c *enginetest.Cluster) {
		r, _ := recoverN1(c, Options{})
		wantRefused(c, r, report.ReasonNotFenced, "nothing proves")
	})
}

func TestANodeWhoseKubeletIsAliveIsNotRecovered(t *testing.T) {
	for _, dated := range []bool{true, false} {
		withDeadNode(t, oneGuest(), func(c *enginetest.Cluster) {
			renewLease(c, dated, always)
			r, _ := recoverN1(c, Options{PoweredOff: true})
			wantRefused(c, r, report.ReasonNodeAlive, "renewed its Lease")
		})
	}
}

func TestAFenceIsBelievedOnlyIfTheNodeFallsSilent(t *testing.T) {
	withDeadNode(t, oneGuest(), func(c *enginetest.Cluster) {
		renewLease(c, true, always)
		r, _ := recoverN1(c, Options{Fence: func(context.Context, string) error { return nil }})
		wantRefused(c, r, report.ReasonNodeAlive, "after the fence")
	})
	withDeadNode(t, oneGuest(), func(c *enginetest.Cluster) {
		powered := true
		renewLease(c, true, func() bool { return powered })
		powerOff := func(context.Context, string) error {
			powered = false
			return nil
		}
		if _, err := recoverN1(c, Options{Fence: powerOff}); err != nil {
			c.Fatal(err)
		}
		if taintedAfter := c.Writes("mark")[0].After; taintedAfter < watchTime {
			c.Errorf("the node was tainted after %s, before it had been watched", taintedAfter)
		}
		c.WantWrites("start a", "start")
	})
}

func TestAFenceThatFailsChangesNothing(t *testing.T) {
	withDeadNode(t, oneGuest(), func(c *enginetest.Cluster) {
		r, err := recoverN1(c, Options{Fence: func(context.Context, string) error { return errors.New("no BMC") }})
		if !errors.Is(err, run.ErrIncomplete) {
			c.Errorf("got %v", err)
		}
		c.WantRemaining(r, report.ReasonCommandFailed, "no BMC")
		c.WantWrites("")
	})
}

// returningNode is a cluster in which n1 comes back while the first plan looks things up.
type returningNode struct {
	*enginetest.Cluster
	returned bool
}

func (c *returningNode) LookUp(context.Context, cluster.Query, time.Time) (bool, error) {
	if c.returned {
		return false, nil
	}
	c.returned = true
	c.Put(fixture.Node("n1"))
	return true, nil
}

func TestAPlanJudgesTheNodeInItsOwnSnapshot(t *testing.T) {
	withDeadNode(t, oneGuest(), func(c *enginetest.Cluster) {
		s := c.Session()
		s.Client = &returningNode{Cluster: c}
		r, err := DryRun(c.Context(), s, "n1", Options{PoweredOff: true})
		if err != nil {
			c.Fatal(err)
		}
		wantRefused(c, r, report.ReasonNodeAlive, "the node is Ready")
	})
}
