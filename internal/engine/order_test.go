package engine

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func ranked(order string) fixture.GuestOption { return fixture.Annotated(plan.OrderAnnotation, order) }

func in(namespace string) fixture.GuestOption { return fixture.LikePod(fixture.InNamespace(namespace)) }

// wantMinutes is wantStory, with the minute of each write after the first.
func (c *fakeCluster) wantMinutes(want string, verbs ...string) {
	c.Helper()
	var got []string
	writes := c.Writes(verbs...)
	for _, w := range writes {
		got = append(got, fmt.Sprint(w.Line, " ", int((w.After-writes[0].After).Round(time.Minute).Minutes())))
	}
	if strings.Join(got, ", ") != want {
		c.Errorf("got  %s\nwant %s", strings.Join(got, ", "), want)
	}
}

func (c *fakeCluster) restore(names ...string) (*report.Report, error) {
	return Conclude(c.worker().newRestore(names, plan.RestoreOptions{}).run(c.Context()))
}

func TestVMsStopAndStartInOrderAcrossNodes(t *testing.T) {
	withCluster(t, objects(
		stopped("dc", "n1").With(ranked("-1")), stopped("app", "n1").With(ranked("10")),
		stopped("sql", "n2").With(ranked("2")), stopped("plain", "n2"), stopped("plain2", "n2"),
	), func(c *fakeCluster) {
		c.BootTimes = map[string]time.Duration{
			"dc":     time.Minute,
			"plain":  time.Minute,
			"plain2": 2 * time.Minute,
			"app":    time.Hour,
		}
		c.mustDrain("n1", "n2")
		c.wantStory("halt app, halt sql, halt plain, halt plain2, halt dc", "halt")
		if _, err := c.restore("n1", "n2"); err != nil || c.Now().Sub(fixture.Now()) > 5*time.Minute {
			c.Errorf("got %v, or it waited for the last to be Ready", err)
		}
		c.wantMinutes("resume dc 0, resume plain 1, resume plain2 1, resume sql 3, resume app 3", "resume")
	})
}

func TestRestartsWaitForTheirNamespaceAndForLowerRanks(t *testing.T) {
	withCluster(t, objects(
		restarted("dc1", "n1", in("ad")), restarted("dc2", "n1", in("ad")), restarted("dns", "n1", in("net")),
		restarted("app", "n1", in("shop"), ranked("1")), stopped("toy", "n1"),
	), func(c *fakeCluster) {
		c.BootTimes = map[string]time.Duration{
			"dc1": time.Minute,
			"dc2": 2 * time.Minute,
			"dns": time.Minute,
			"app": time.Minute,
		}
		c.mustDrain("n1")
		// The first is the trial, and after it the namespaces go side by side.
		c.wantMinutes("restart dc1 0, restart dns 1, restart dc2 1, restart app 3, halt toy 4", "restart", "halt")
	})
}

func TestTheWaitForAVMThatIsNeverReadyEndsWithAWarning(t *testing.T) {
	wantWarning := func(c *fakeCluster, r *report.Report, err error) {
		c.Helper()
		if err != nil ||
			!slices.ContainsFunc(r.Nodes[0].Warnings, func(w string) bool {
				return strings.Contains(w, "default/a was not Ready after 10m")
			}) {
			c.Errorf("got %v and %q", err, r.Nodes[0].Warnings)
		}
	}
	never := map[string]time.Duration{"a": 24 * time.Hour}
	withCluster(t, objects(restarted("a", "n1", unready), restarted("b", "n1")), func(c *fakeCluster) {
		c.BootTimes = never
		r, err := c.drain(c.Context(), "n1")
		wantWarning(c, r, err)
		c.wantMinutes("restart a 0, restart b 10", "restart")
	})
	withCluster(t, objects(stopped("a", "n1"), stopped("b", "n1").With(ranked("1"))), func(c *fakeCluster) {
		c.BootTimes = never
		c.mustDrain("n1")
		r, err := c.restore("n1")
		wantWarning(c, r, err)
		c.wantMinutes("resume a 0, resume b 10", "resume")
	})
}

func TestShortRunsAddUpToTheSameWait(t *testing.T) {
	withCluster(t, objects(restarted("a", "n1", unready), restarted("b", "n1")), func(c *fakeCluster) {
		c.BootTimes = map[string]time.Duration{"a": 24 * time.Hour}
		c.options.Timeout = 3 * time.Minute
		for range 3 {
			if _, err := c.drain(c.Context(), "n1"); !errors.Is(err, reconcile.TimeoutError(c.options.Timeout)) {
				c.Fatal(err)
			}
		}
		c.mustDrain("n1")
		c.wantMinutes("restart a 0, restart b 10", "restart")
	})
}

func TestAVMThatCannotBeStartedKeepsNoOtherOff(t *testing.T) {
	for name, test := range map[string]struct {
		refusal error
		after   time.Duration
	}{
		"refused":        {apierrors.NewBadRequest("no"), 0},
		"always in vain": {apierrors.NewServiceUnavailable("later"), 10 * time.Minute},
	} {
		withCluster(t, objects(stopped("a", "n1"), stopped("b", "n1").With(ranked("1"))), func(c *fakeCluster) {
			c.mustDrain("n1")
			c.Refuse = fake.Refusing("resume a", test.refusal)
			_, err := c.restore("n1")
			if resumed := c.Writes("resume"); !errors.Is(err, ErrNotRestored) || len(resumed) != 1 ||
				resumed[0].After.Round(time.Minute) != test.after {
				c.Errorf("%s: got %v after %v", name, err, resumed)
			}
		})
	}
}

func TestACeilingStopsADrainMidway(t *testing.T) {
	approved := plan.NewReport(report.Drainable)
	approved.DryRun = true
	approved.Nodes = []report.Node{
		{Name: "n1", VMs: []report.VM{{Namespace: fixture.Namespace, Name: "known", Action: report.VMRestart}}},
	}
	for reason, options := range map[report.Reason]plan.Options{
		report.ReasonNotApproved:      {Approved: approved},
		report.ReasonTooManyShutdowns: {MaxShutdowns: new(1)},
	} {
		withCluster(t, objects(restarted("known", "n1"), replica("web", "n1")), func(c *fakeCluster) {
			c.options, c.Refuse = options, func(write string) error {
				if write == "evict web" { // By now nothing shows that a VM has been restarted.
					c.Put(restarted("newcomer", "n1"))
				}
				return nil
			}
			if _, err := c.drain(c.Context(), "n1"); !strings.Contains(fmt.Sprint(err), string(reason)) {
				c.Errorf("got %v, want %s", err, reason)
			}
			if s := c.Snapshot(); plan.Report(s, c.worker().newDrain([]string{"n1"}).plan(s)).Result != report.Blocked {
				c.Errorf("%s: the same command would get further", reason)
			}
			c.wantStory("restart known", "restart")
		})
	}
}

func TestTheReportHasTheRealTimes(t *testing.T) {
	withCluster(t, objects(fixture.VM("a", "n1"), fixture.VM("b", "n1"), fixture.VM("c", "n1"), restarted("d", "n1")),
		func(c *fakeCluster) {
			c.CopyTimes = map[string]time.Duration{"a": time.Minute, "b": 2 * time.Minute, "c": 3 * time.Minute}
			c.FailedCopies = map[string]int{"c": 1}
			n := c.mustDrain("n1").Nodes[0]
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
			if got, want := strings.Join(got, ", "), "a 0+1, b 0+2, c 1+6, d 7+0, migrate 0-7, shutdown 7-7"; got != want {
				c.Errorf("got  %s\nwant %s", got, want)
			}
		})
}

func TestAVMThatWasNotReadyIsWaitedForOnlyIfAnythingLaterDependsOnIt(t *testing.T) {
	for name, test := range map[string]struct {
		other *fixture.Guest
		later []report.VM
		waits bool
	}{
		"nothing follows": {
			stopped("toy", "n1"), []report.VM{{Namespace: "other", Name: "x", Action: report.VMRestart}}, false,
		},
		"a stop of a higher order": {stopped("app", "n1").With(ranked("1")), nil, true},
		"a restart later in a roll": {
			stopped("toy", "n1"),
			[]report.VM{{Namespace: fixture.Namespace, Name: "dc2", Action: report.VMRestart}},
			true,
		},
	} {
		withCluster(t, objects(restarted("dc", "n1", unready), test.other), func(c *fakeCluster) {
			c.BootTimes = map[string]time.Duration{"dc": time.Minute}
			c.hints.LaterRestarts = test.later
			c.mustDrain("n1")
			if c.Now().Sub(fixture.Now()) >= time.Minute != test.waits {
				c.Errorf("%s: it ended after %s", name, c.Now().Sub(fixture.Now()))
			}
		})
	}
}

func TestANodeIsRecordedAsDrainedOnlyUntilThereIsMoreToDo(t *testing.T) {
	withCluster(t, nil, func(c *fakeCluster) {
		c.mustDrain("n1")
		if !undo.OfNode(c.Snapshot(), "n1").Drained {
			c.Error("it is not recorded as drained")
		}
		c.Put(replica("late", "n1"))
		c.Refuse = fake.Refusing("evict late", apierrors.NewBadRequest("no"))
		if _, err := c.drain(c.Context(), "n1"); err == nil || undo.OfNode(c.Snapshot(), "n1").Drained {
			c.Errorf("got %v, or it is still recorded as drained", err)
		}
	})
}
