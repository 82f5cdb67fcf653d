package guests_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// withSlowDrain has a migration keep the drain of n1 going for a minute.
func withSlowDrain(t *testing.T, guest cluster.Object, test func(*enginetest.Cluster)) {
	t.Helper()
	enginetest.With(t, enginetest.Objects(guest, fixture.VM("slow", "n1"), enginetest.Replica("web", "n1")),
		func(c *enginetest.Cluster) {
			c.CopyTimes = map[string]time.Duration{"slow": time.Minute}
			test(c)
		})
}

func drainFor(c *enginetest.Cluster, limit time.Duration) (*report.Report, error) {
	ctx, cancel := context.WithTimeout(c.Context(), limit)
	defer cancel()
	return c.Drain(ctx, "n1")
}

func TestALostGuestIsStartedOnlyIfItCanAndShouldBe(t *testing.T) {
	for name, test := range map[string]struct {
		guest       *fixture.Guest
		story, says string
	}{
		"a Manual VM": {enginetest.Manual("a", "n1"), "start a", "it has booted again on spare"},
		"a bare VMI":  {enginetest.Manual("a", "n1").Bare(), "", "cannot be started again"},
		"one that runs Once": {
			enginetest.Manual("a", "n1").RunStrategy(virtv1.RunStrategyOnce), "", "cannot be started again",
		},
		"one that was to stop": {
			enginetest.Manual("a", "n1", fixture.Annotated(lifecycle.OnDrainAnnotation, "stop")), "",
			"off until the node is restored",
		},
		"one that would be back": {
			enginetest.Manual("a", "n1", fixture.LikePod(fixture.Tolerates("node.kubernetes.io/unschedulable"))),
			"",
			"off until the node is restored",
		},
	} {
		t.Run(name, func(t *testing.T) {
			withSlowDrain(t, test.guest, func(c *enginetest.Cluster) {
				time.AfterFunc(10*time.Second, func() { c.EndGuest("a", fixture.GuestFails, fixture.PodEnds) })
				r, err := c.Drain(c.Context(), "n1")
				if !errors.Is(err, reconcile.ErrFailed) {
					c.Errorf("got %v", err)
				}
				c.WantRemaining(r, report.ReasonGuestLost, test.says)
				c.WantWrites(test.story, "start", "evict")
			})
		})
	}
}

func TestAVMThatCannotBeBroughtBackFailsEveryRunUntilItMayStayOff(t *testing.T) {
	withSlowDrain(t, enginetest.Manual("a", "n1"), func(c *enginetest.Cluster) {
		c.Refuse = fake.Refusing("start a", apierrors.NewBadRequest("denied by policy"))
		time.AfterFunc(10*time.Second, func() { c.EndGuest("a", fixture.GuestFails, fixture.PodEnds) })
		for _, reason := range []report.Reason{report.ReasonGuestLost, report.ReasonRefused} {
			r, _ := c.Drain(c.Context(), "n1")
			c.WantRemaining(r, reason, "it is still off")
		}
		c.Options.StopUnmovable = true
		c.MustDrain("n1")
	})
}

func TestAGuestWhoseEndIsUndecidedIsTakenUpByTheNextRun(t *testing.T) {
	withSlowDrain(t, enginetest.Manual("a", "n1", fixture.Eviction(virtv1.EvictionStrategyNone)),
		func(c *enginetest.Cluster) {
			time.AfterFunc(time.Second, func() { c.EndGuest("a", fixture.GuestFails) })
			time.AfterFunc(9*time.Second, func() { c.EndGuest("a", fixture.PodEnds) })
			first, _ := drainFor(c, 5*time.Second)
			c.WantRemaining(first, report.ReasonShuttingDown, "waiting for its pod")

			second, _ := c.Drain(c.Context(), "n1")
			c.WantRemaining(second, report.ReasonGuestLost, "it has booted again")
		})
}

func TestAVMThatVanishesBetweenTwoRunsIsNamed(t *testing.T) {
	withSlowDrain(t, fixture.VM("a", "n1").RunStrategy(virtv1.RunStrategyRerunOnFailure), func(c *enginetest.Cluster) {
		_, _ = drainFor(c, 10*time.Second)
		vmi := c.Snapshot().VMIs.Get(fixture.Namespace, "a")
		c.Delete(vmi, c.Snapshot().Launcher(vmi))

		if warnings := c.MustDrain("n1").Nodes[0].Warnings; len(warnings) != 1 ||
			!strings.Contains(warnings[0], "default/a") {
			c.Errorf("got %q", warnings)
		}
		c.WantWrites("", "start")
	})
}

func TestALostGuestIsNotStartedWhileItsNodeIsOpen(t *testing.T) {
	withSlowDrain(t, enginetest.Manual("a", "n1"), func(c *enginetest.Cluster) {
		c.Options.CordonAfterMigration = true
		time.AfterFunc(10*time.Second, func() { c.EndGuest("a", fixture.GuestFails, fixture.PodEnds) })
		_, _ = c.Drain(c.Context(), "n1")
		c.WantWrites("cordon n1, start a", "cordon", "start")
	})
}

func TestAGuestThatDiesComingHomeIsStartedByTheNextRestore(t *testing.T) {
	enginetest.With(t, enginetest.Objects(enginetest.Manual("a", "n1")), func(c *enginetest.Cluster) {
		c.MustDrain("n1")
		bringBack := plan.RestoreOptions{BringBack: true}
		ctx, cancel := context.WithTimeout(c.Context(), fake.CopyTime/2)
		defer cancel()
		if _, err := c.RestoreWith(ctx, bringBack, "n1"); err == nil {
			c.Fatal("the first restore did not time out")
		}
		time.Sleep(fake.CopyTime)
		c.EndGuest("a", fixture.GuestFails, fixture.PodEnds)

		r, err := c.Restore("n1")

		if err != nil ||
			!slices.ContainsFunc(r.Nodes[0].Undone, func(f report.Finding) bool {
				return strings.Contains(f.Message, "lost")
			}) {
			c.Errorf("got %v, and %+v", err, r.Nodes[0])
		}
		c.WantWrites("start a", "start")
	})
}
