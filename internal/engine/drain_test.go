package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestNoNodeBeginsAPhaseBeforeTheOthersHaveEndedTheLast(t *testing.T) {
	withCluster(t, objects(
		restarted("old", "n1"), replica("web", "n1"), replica("dns", "n1", fixture.Priority(2_000_000_000)),
		fixture.VM("db", "n2"), stopped("pinned", "n2"), replica("shop", "n2"),
	), func(c *fakeCluster) {
		r := c.mustDrain("n1", "n2")
		c.wantStory("cordon n1, cordon n2, migrate db, restart old, halt pinned, evict web, evict shop, evict dns",
			"cordon", "migrate", "restart", "halt", "evict")
		if at := c.Writes("restart")[0].After; at < fake.CopyTime {
			c.Errorf("a VM went down after %s, while another was copying", at)
		}
		if r.Nodes[0].Result != report.Drained || r.Nodes[1].Result != report.Drained {
			c.Errorf("got %+v", r.Nodes)
		}
	})
}

func TestNodesShareTheMigrationSlots(t *testing.T) {
	for name, test := range map[string]struct {
		parallel int
		nodes    []string
		want     []int
	}{
		"one node has KubeVirt's two":   {0, []string{"n1"}, []int{2, 2}},
		"two nodes have two each":       {0, []string{"n1", "n2"}, []int{4, 4}},
		"three have the cluster's five": {0, []string{"n1", "n2", "n3"}, []int{5, 5, 2}},
		"the user's number is for all":  {3, []string{"n1", "n2"}, []int{3, 3, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			all := objects(fixture.Node("n3"))
			for _, node := range test.nodes {
				for i := range 4 {
					all = append(all, fixture.VM(fmt.Sprint("vm", i, node), node))
				}
			}
			withCluster(t, all, func(c *fakeCluster) {
				c.options.Parallel = test.parallel
				c.mustDrain(test.nodes...)
				if got := c.rounds(); !slices.Equal(got, test.want) {
					c.Errorf("got rounds of %v migrations, want %v", got, test.want)
				}
			})
		})
	}
}

func TestThreatenedVMsGoFirstOnAnyNode(t *testing.T) {
	withCluster(t, objects(
		fixture.Node("n3", fixture.Taint("going", "", corev1.TaintEffectNoExecute)),
		fixture.VM("large", "n1", fixture.Memory("64Gi")),
		fixture.VM("small", "n3", toleratesFor(time.Minute)), restarted("old", "n3", toleratesFor(time.Minute)),
	), func(c *fakeCluster) {
		c.options.Parallel = 1
		c.mustDrain("n1", "n3")
		c.wantStory("migrate small, restart old, migrate large", "migrate", "restart")
	})
}

func TestAFailedMigrationKeepsEverythingElseUp(t *testing.T) {
	withCluster(t, objects(restarted("old", "n1"), replica("web", "n1"), fixture.VM("db", "n2")), func(c *fakeCluster) {
		c.FailedCopies = map[string]int{"db": 9}
		c.options.Attempts = 2
		r, err := c.drain(c.Context(), "n1", "n2")
		c.wantStory("migrate db, migrate db, settle db, settle db", "migrate", "settle", "restart", "halt", "evict")
		if left := r.Nodes[1].Remaining; !errors.Is(err, reconcile.ErrFailed) || len(left) != 1 ||
			left[0].Reason != report.ReasonMigrationFailed {
			c.Errorf("got %v, and %+v", err, left)
		}
	})
}

func TestWhatEndsADrainDecidesWhatBecomesOfItsMigrations(t *testing.T) {
	for cause, want := range map[error]string{
		ErrInterrupted:           "migrate a, migrate b, cancel a, cancel b",
		context.DeadlineExceeded: "migrate a, migrate b",
	} {
		withCluster(t, objects(fixture.VM("a", "n1"), fixture.VM("b", "n2")), func(c *fakeCluster) {
			ctx, cancel := context.WithTimeoutCause(c.Context(), fake.CopyTime/2, cause)
			defer cancel()
			if _, err := c.drain(ctx, "n1", "n2"); !errors.Is(err, cause) {
				c.Errorf("got %v, want %v", err, cause)
			}
			c.wantStory(want, "migrate", "cancel")
		})
	}
}

func TestEachNodeHasItsOwnTimeout(t *testing.T) {
	// With one slot the nodes take turns, and neither pays for the other's.
	for timeout, want := range map[time.Duration]error{
		fake.CopyTime * 3 / 2: nil,
		fake.CopyTime / 2:     context.DeadlineExceeded,
	} {
		withCluster(t, objects(fixture.VM("a", "n1"), fixture.VM("b", "n2")), func(c *fakeCluster) {
			c.options.Parallel = 1
			c.options.Timeout = timeout
			if _, err := c.drain(c.Context(), "n1", "n2"); !errors.Is(err, want) {
				c.Errorf("with a timeout of %s got %v, want %v", timeout, err, want)
			}
		})
	}
}

func TestNothingStartsWithoutTheLock(t *testing.T) {
	const outage = 5 * time.Second
	for state, want := range map[error]error{kube.ErrLockStale: nil, kube.ErrLockLost: kube.ErrLockLost} {
		withCluster(t, objects(fixture.VM("a", "n1")), func(c *fakeCluster) {
			c.lockError = func() error {
				if c.Now().Sub(fixture.Now()) < outage {
					return state
				}
				return nil
			}
			_, err := c.drain(c.Context(), "n1")
			if writes := c.Writes(); !errors.Is(err, want) || len(writes) > 0 && writes[0].After < outage {
				c.Errorf("after %q got %v, and the writes %v", state, err, writes)
			}
		})
	}
}

func TestWhatArrivesDuringADrainLeavesToo(t *testing.T) {
	withCluster(t, objects(fixture.VM("a", "n1")), func(c *fakeCluster) {
		time.AfterFunc(fake.CopyTime/2, func() { c.Put(fixture.VM("late", "n1"), replica("web", "n1")) })
		c.mustDrain("n1")
		c.wantStory("migrate a, migrate late, evict web", "migrate", "evict")
	})
}

func TestACordonThatIsLiftedIsPutBack(t *testing.T) {
	withCluster(t, objects(fixture.VM("a", "n1")), func(c *fakeCluster) {
		time.AfterFunc(fake.CopyTime/2, func() {
			node := c.Snapshot().Node("n1").DeepCopy()
			node.Spec.Unschedulable = false
			c.Put(node)
		})
		c.mustDrain("n1")
		c.wantStory("cordon n1, migrate a, cordon n1", "cordon", "migrate")
	})
}

func TestASignalEndsAStepBetweenTwoNodes(t *testing.T) {
	withCluster(t, nil, func(c *fakeCluster) {
		ctx, cancel := context.WithCancelCause(c.Context())
		c.Refuse = func(string) error { cancel(ErrInterrupted); return nil }
		if _, err := c.drain(ctx, "n1", "n2"); !errors.Is(err, ErrInterrupted) {
			c.Errorf("got %v", err)
		}
		c.wantStory("cordon n1")
	})
}

func TestOverlap(t *testing.T) {
	for name, test := range map[string]struct {
		overlap bool
		evicted time.Duration
	}{"without": {false, fake.CopyTime}, "with": {true, 0}} {
		t.Run(name, func(t *testing.T) {
			withCluster(t,
				objects(fixture.VM("a", "n1"), replica("web", "n1"),
					replica("dns", "n1", fixture.Priority(2000000000))), func(c *fakeCluster) {
					c.options.Overlap = test.overlap
					c.mustDrain("n1")
					c.wantStory("evict web, evict dns", "evict")
					if w := c.Writes("evict"); w[0].After.Truncate(fake.CopyTime) != test.evicted ||
						w[1].After < fake.CopyTime {
						c.Errorf("got %v", w)
					}
				})
		})
	}
}

func TestATemporaryPolicyGoesAsSoonAsItsVMHasLeft(t *testing.T) {
	withCluster(t, objects(fixture.VM("busy", "n1"), fixture.VM("slow", "n1")), func(c *fakeCluster) {
		c.Busy = map[string]bool{"busy": true}
		c.CopyTimes = map[string]time.Duration{"slow": time.Hour}
		c.options.AutoConverge = true
		c.mustDrain("n1")
		c.wantStory("allow auto-converge, label busy, unlabel busy, forbid auto-converge", "allow", "label", "unlabel",
			"forbid")
		if removed := c.Writes("forbid")[0].After; removed > time.Minute {
			c.Errorf("it stayed for %v", removed)
		}
	})
}

func TestAPodThatCannotBePutBackIsReported(t *testing.T) {
	withCluster(t, objects(replica("web", "n1"), fixture.Budget("web")), func(c *fakeCluster) {
		c.Refuse = fake.Refusing("return web", errors.New("the webhook is down"))
		c.options.Surge = true
		if r, err := c.drain(c.Context(), "n1"); err == nil || len(r.Nodes[0].Unrestored) != 1 ||
			r.Nodes[0].Unrestored[0].Name != "web" {
			c.Errorf("got %v: %+v", err, r.Nodes)
		}
		c.wantStory("surge web", "surge", "evict", "open")
	})
}
