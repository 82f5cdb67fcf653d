package drain_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine/drain"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// rounds counts the migrations that began in each fake.CopyTime.
func rounds(c *enginetest.Cluster) (counts []int) {
	for _, w := range c.Writes("migrate") {
		for len(counts) <= int(w.After/fake.CopyTime) {
			counts = append(counts, 0)
		}
		counts[len(counts)-1]++
	}
	return counts
}

// toleratesFor makes a guest outlast the taint "going" by a while.
func toleratesFor(d time.Duration) fixture.GuestOption {
	return fixture.Spec(func(spec *virtv1.VirtualMachineInstanceSpec) {
		spec.Tolerations = []corev1.Toleration{
			{
				Key:               "going",
				Operator:          corev1.TolerationOpExists,
				Effect:            corev1.TaintEffectNoExecute,
				TolerationSeconds: new(int64(d.Seconds())),
			},
		}
	})
}

func TestNoNodeBeginsAPhaseBeforeTheOthersHaveEndedTheLast(t *testing.T) {
	enginetest.With(t, enginetest.Objects(
		enginetest.Restarted("old", "n1"), enginetest.Replica("web", "n1"),
		enginetest.Replica("dns", "n1", fixture.Priority(2_000_000_000)),
		fixture.VM("db", "n2"), enginetest.Stopped("pinned", "n2"), enginetest.Replica("shop", "n2"),
	), func(c *enginetest.Cluster) {
		r := c.MustDrain("n1", "n2")
		c.WantWrites("cordon n1, cordon n2, migrate db, restart old, halt pinned, evict web, evict shop, evict dns",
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
			all := enginetest.Objects(fixture.Node("n3"))
			for _, node := range test.nodes {
				for i := range 4 {
					all = append(all, fixture.VM(fmt.Sprint("vm", i, node), node))
				}
			}
			enginetest.With(t, all, func(c *enginetest.Cluster) {
				c.Options.Parallel = test.parallel
				c.MustDrain(test.nodes...)
				if got := rounds(c); !slices.Equal(got, test.want) {
					c.Errorf("got rounds of %v migrations, want %v", got, test.want)
				}
			})
		})
	}
}

func TestThreatenedVMsGoFirstOnAnyNode(t *testing.T) {
	enginetest.With(t, enginetest.Objects(
		fixture.Node("n3", fixture.Taint("going", "", corev1.TaintEffectNoExecute)),
		fixture.VM("large", "n1", fixture.Memory("64Gi")),
		fixture.VM("small", "n3", toleratesFor(time.Minute)),
		enginetest.Restarted("old", "n3", toleratesFor(time.Minute)),
	), func(c *enginetest.Cluster) {
		c.Options.Parallel = 1
		c.MustDrain("n1", "n3")
		c.WantWrites("migrate small, restart old, migrate large", "migrate", "restart")
	})
}

func TestAFailedMigrationKeepsEverythingElseUp(t *testing.T) {
	enginetest.With(t,
		enginetest.Objects(enginetest.Restarted("old", "n1"), enginetest.Replica("web", "n1"), fixture.VM("db", "n2")),
		func(c *enginetest.Cluster) {
			c.FailedCopies = map[string]int{"db": 9}
			c.Options.Attempts = 2
			r, err := c.Drain(c.Context(), "n1", "n2")
			c.WantWrites("migrate db, migrate db, settle db, settle db", "migrate", "settle", "restart", "halt",
				"evict")
			if left := r.Nodes[1].Remaining; !errors.Is(err, reconcile.ErrFailed) || len(left) != 1 ||
				left[0].Reason != report.ReasonMigrationFailed {
				c.Errorf("got %v, and %+v", err, left)
			}
		})
}

func TestWhatEndsADrainDecidesWhatBecomesOfItsMigrations(t *testing.T) {
	for cause, want := range map[error]string{
		run.ErrInterrupted:       "migrate a, migrate b, cancel a, cancel b",
		context.DeadlineExceeded: "migrate a, migrate b",
	} {
		enginetest.With(t, enginetest.Objects(fixture.VM("a", "n1"), fixture.VM("b", "n2")),
			func(c *enginetest.Cluster) {
				ctx, cancel := context.WithTimeoutCause(c.Context(), fake.CopyTime/2, cause)
				defer cancel()
				if _, err := c.Drain(ctx, "n1", "n2"); !errors.Is(err, cause) {
					c.Errorf("got %v, want %v", err, cause)
				}
				c.WantWrites(want, "migrate", "cancel")
			})
	}
}

func TestEachNodeHasItsOwnTimeout(t *testing.T) {
	const copyTime = time.Minute
	// With one slot the nodes take turns, and neither pays for the other's.
	for timeout, want := range map[time.Duration]error{
		copyTime * 3 / 2: nil,
		copyTime / 2:     context.DeadlineExceeded,
	} {
		enginetest.With(t, enginetest.Objects(fixture.VM("a", "n1"), fixture.VM("b", "n2")),
			func(c *enginetest.Cluster) {
				c.Options.Parallel = 1
				c.CopyTimes = map[string]time.Duration{"a": copyTime, "b": copyTime}
				c.Options.Timeout = timeout
				if _, err := c.Drain(c.Context(), "n1", "n2"); !errors.Is(err, want) {
					c.Errorf("with a timeout of %s got %v, want %v", timeout, err, want)
				}
			})
	}
}

func TestNothingStartsWithoutTheLock(t *testing.T) {
	const outage = 5 * time.Second
	for state, want := range map[error]error{kube.ErrLockStale: nil, kube.ErrLockLost: kube.ErrLockLost} {
		enginetest.With(t, enginetest.Objects(fixture.VM("a", "n1")), func(c *enginetest.Cluster) {
			c.LockError = func() error {
				if c.Now().Sub(fixture.Now()) < outage {
					return state
				}
				return nil
			}
			_, err := c.Drain(c.Context(), "n1")
			if writes := c.Writes(); !errors.Is(err, want) || len(writes) > 0 && writes[0].After < outage {
				c.Errorf("after %q got %v, and the writes %v", state, err, writes)
			}
		})
	}
}

func TestWhatArrivesDuringADrainLeavesToo(t *testing.T) {
	enginetest.With(t, enginetest.Objects(fixture.VM("a", "n1")), func(c *enginetest.Cluster) {
		time.AfterFunc(fake.CopyTime/2, func() { c.Put(fixture.VM("late", "n1"), enginetest.Replica("web", "n1")) })
		c.MustDrain("n1")
		c.WantWrites("migrate a, migrate late, evict web", "migrate", "evict")
	})
}

func TestACordonThatIsLiftedIsPutBack(t *testing.T) {
	enginetest.With(t, enginetest.Objects(fixture.VM("a", "n1")), func(c *enginetest.Cluster) {
		time.AfterFunc(fake.CopyTime/2, func() {
			node := c.Snapshot().Node("n1").DeepCopy()
			node.Spec.Unschedulable = false
			c.Put(node)
		})
		c.MustDrain("n1")
		c.WantWrites("cordon n1, migrate a, cordon n1", "cordon", "migrate")
	})
}

func TestASignalEndsAStepBetweenTwoNodes(t *testing.T) {
	enginetest.With(t, nil, func(c *enginetest.Cluster) {
		ctx, cancel := context.WithCancelCause(c.Context())
		c.Refuse = func(string) error { cancel(run.ErrInterrupted); return nil }
		if _, err := c.Drain(ctx, "n1", "n2"); !errors.Is(err, run.ErrInterrupted) {
			c.Errorf("got %v", err)
		}
		c.WantWrites("cordon n1")
	})
}

func TestOverlap(t *testing.T) {
	for name, test := range map[string]struct {
		overlap bool
		evicted time.Duration
	}{"without": {false, fake.CopyTime}, "with": {true, 0}} {
		t.Run(name, func(t *testing.T) {
			enginetest.With(t,
				enginetest.Objects(fixture.VM("a", "n1"), enginetest.Replica("web", "n1"),
					enginetest.Replica("dns", "n1", fixture.Priority(2000000000))), func(c *enginetest.Cluster) {
					c.Options.Overlap = test.overlap
					c.MustDrain("n1")
					c.WantWrites("evict web, evict dns", "evict")
					if w := c.Writes("evict"); w[0].After.Truncate(fake.CopyTime) != test.evicted ||
						w[1].After < fake.CopyTime {
						c.Errorf("got %v", w)
					}
				})
		})
	}
}

func TestATemporaryPolicyGoesAsSoonAsItsVMHasLeft(t *testing.T) {
	enginetest.With(t, enginetest.Objects(fixture.VM("busy", "n1"), fixture.VM("slow", "n1")),
		func(c *enginetest.Cluster) {
			c.Busy = map[string]bool{"busy": true}
			c.CopyTimes = map[string]time.Duration{"slow": 3 * time.Minute}
			c.Options.AutoConverge = true
			c.MustDrain("n1")
			c.WantWrites("allow auto-converge, label busy, unlabel busy, forbid auto-converge", "allow", "label",
				"unlabel",
				"forbid")
			if removed := c.Writes("forbid")[0].After; removed > time.Minute {
				c.Errorf("it stayed for %v", removed)
			}
		})
}

func TestAPodThatCannotBePutBackIsReported(t *testing.T) {
	enginetest.With(t, enginetest.Objects(enginetest.Replica("web", "n1"), fixture.Budget("web")),
		func(c *enginetest.Cluster) {
			c.Refuse = fake.Refusing("return web", errors.New("the webhook is down"))
			c.Options.Surge = true
			if r, err := c.Drain(c.Context(), "n1"); err == nil || len(r.Nodes[0].Unrestored) != 1 ||
				r.Nodes[0].Unrestored[0].Name != "web" {
				c.Errorf("got %v: %+v", err, r.Nodes)
			}
			c.WantWrites("surge web", "surge", "evict", "open")
		})
}

func TestALimitOnShutdownsStopsADrainMidway(t *testing.T) {
	approved := plan.NewReport(report.Drainable)
	approved.DryRun = true
	approved.Nodes = []report.Node{
		{Name: "n1", VMs: []report.VM{{Namespace: fixture.Namespace, Name: "known", Action: report.VMRestart}}},
	}
	for reason, options := range map[report.Reason]plan.Options{
		report.ReasonNotApproved:      {Approved: approved},
		report.ReasonTooManyShutdowns: {MaxShutdowns: new(1)},
	} {
		enginetest.With(t, enginetest.Objects(enginetest.Restarted("known", "n1"), enginetest.Replica("web", "n1")),
			func(c *enginetest.Cluster) {
				c.Options = options
				c.Refuse = func(write string) error {
					if write == "evict web" { // By now nothing shows that a VM has been restarted.
						c.Put(enginetest.Restarted("newcomer", "n1"))
					}
					return nil
				}
				if _, err := c.Drain(c.Context(), "n1"); !strings.Contains(fmt.Sprint(err), string(reason)) {
					c.Errorf("got %v, want %s", err, reason)
				}
				if again, _ := drain.DryRun(c.Context(), c.Session(), []string{"n1"}); again.Result != report.Blocked {
					c.Errorf("%s: the same command would get further", reason)
				}
				c.WantWrites("restart known", "restart")
			})
	}
}

func TestTheReportHasTheRealTimes(t *testing.T) {
	enginetest.With(t,
		enginetest.Objects(fixture.VM("a", "n1"), fixture.VM("b", "n1"), fixture.VM("c", "n1"),
			enginetest.Restarted("d", "n1")),
		func(c *enginetest.Cluster) {
			c.CopyTimes = map[string]time.Duration{"a": time.Minute, "b": 2 * time.Minute, "c": 3 * time.Minute}
			c.FailedCopies = map[string]int{"c": 1}
			n := c.MustDrain("n1").Nodes[0]
			var got []string
			for _, vm := range n.VMs {
				got = append(got,
					fmt.Sprintf("%s %.0f+%.0f", vm.Name, vm.StartedAt.Sub(n.VMs[0].StartedAt).Minutes(), vm.Seconds/60))
				if vm.EstimatedSeconds == 0 || vm.Remedy != "" || vm.Remedies != "" {
					c.Errorf("got %+v", vm)
				}
			}
			for _, span := range n.Timeline {
				got = append(got, fmt.Sprintf("%s %.0f-%.0f", span.Stage, span.Start/60, span.End/60))
			}
			const want = "a 0+1, b 0+2, c 1+6, d 7+0, migrate 0-7, shutdown 7-7"
			if got := strings.Join(got, ", "); got != want {
				c.Errorf("got  %s\nwant %s", got, want)
			}
		})
}

func TestANodeIsRecordedAsDrainedOnlyUntilThereIsMoreToDo(t *testing.T) {
	enginetest.With(t, nil, func(c *enginetest.Cluster) {
		c.MustDrain("n1")
		if !undo.OfNode(c.Snapshot(), "n1").Drained {
			c.Error("it is not recorded as drained")
		}
		c.Put(enginetest.Replica("late", "n1"))
		c.Refuse = fake.Refusing("evict late", apierrors.NewBadRequest("no"))
		if _, err := c.Drain(c.Context(), "n1"); err == nil || undo.OfNode(c.Snapshot(), "n1").Drained {
			c.Errorf("got %v, or it is still recorded as drained", err)
		}
	})
}
