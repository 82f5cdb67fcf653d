package engine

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
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// manual is the guest "a" on n1, which has run for a day, and which nothing starts again by itself.
func manual(options ...fixture.GuestOption) *fixture.Guest {
	g := fixture.VM("a", "n1", options...).RunStrategy(virtv1.RunStrategyManual)
	g.VMI.Status.PhaseTransitionTimestamps = []virtv1.VirtualMachineInstancePhaseTransitionTimestamp{
		{Phase: virtv1.Running},
	}
	g.VMI.Status.PhaseTransitionTimestamps[0].PhaseTransitionTimestamp.Time = fixture.Now().Add(-24 * time.Hour)
	return g
}

// happen makes each of the writes on the way down of the guest "a".
func (c *fakeCluster) happen(happenings ...fixture.Happening) {
	s := c.Snapshot()
	vmi := s.VMIs.Get(fixture.Namespace, "a")
	pod := s.Launcher(vmi)
	for _, happen := range happenings {
		vmi = vmi.DeepCopy()
		pod = pod.DeepCopy()
		c.Put(happen(vmi, pod, c.Now()))
	}
}

// withSlowDrain has a migration keep the drain of n1 going for a minute.
func withSlowDrain(t *testing.T, guest cluster.Object, test func(*fakeCluster)) {
	t.Helper()
	withCluster(t, objects(guest, fixture.VM("slow", "n1"), replica("web", "n1")), func(c *fakeCluster) {
		c.CopyTimes = map[string]time.Duration{"slow": time.Minute}
		test(c)
	})
}

func (c *fakeCluster) drainFor(limit time.Duration) (*report.Report, error) {
	ctx, cancel := context.WithTimeout(c.Context(), limit)
	defer cancel()
	return c.drain(ctx, "n1")
}

func wantRemaining(t *testing.T, r *report.Report, reason report.Reason, words string) {
	t.Helper()
	if !slices.ContainsFunc(r.Nodes[0].Remaining, func(f report.Finding) bool {
		return f.Reason == reason && strings.Contains(f.Message, words)
	}) {
		t.Errorf("nothing is held for %s with %q: %+v", reason, words, r.Nodes[0].Remaining)
	}
}

func TestALostGuestIsStartedOnlyIfItCanAndShouldBe(t *testing.T) {
	for name, test := range map[string]struct {
		guest       *fixture.Guest
		story, says string
	}{
		"a Manual VM":        {manual(), "start a", "it has booted again on spare"},
		"a bare VMI":         {manual().Bare(), "", "cannot be started again"},
		"one that runs Once": {manual().RunStrategy(virtv1.RunStrategyOnce), "", "cannot be started again"},
		"one that was to stop": {
			manual(fixture.Annotated(lifecycle.OnDrainAnnotation, "stop")), "", "off until the node is restored",
		},
		"one that would be back": {
			manual(fixture.LikePod(fixture.Tolerates("node.kubernetes.io/unschedulable"))),
			"",
			"off until the node is restored",
		},
	} {
		t.Run(name, func(t *testing.T) {
			withSlowDrain(t, test.guest, func(c *fakeCluster) {
				time.AfterFunc(10*time.Second, func() { c.happen(fixture.GuestFails, fixture.PodEnds) })
				r, err := c.drain(c.Context(), "n1")
				if !errors.Is(err, reconcile.ErrFailed) {
					c.Errorf("got %v", err)
				}
				wantRemaining(c.T, r, report.ReasonGuestLost, test.says)
				c.wantStory(test.story, "start", "evict")
			})
		})
	}
}

func TestAVMThatCannotBeBroughtBackFailsEveryRunUntilItMayStayOff(t *testing.T) {
	withSlowDrain(t, manual(), func(c *fakeCluster) {
		c.Refuse = fake.Refusing("start a", apierrors.NewBadRequest("denied by policy"))
		time.AfterFunc(10*time.Second, func() { c.happen(fixture.GuestFails, fixture.PodEnds) })
		for _, reason := range []report.Reason{report.ReasonGuestLost, report.ReasonRefused} {
			r, _ := c.drain(c.Context(), "n1")
			wantRemaining(c.T, r, reason, "it is still off")
		}
		c.options.StopUnmovable = true
		c.mustDrain("n1")
	})
}

func TestAGuestWhoseEndIsUndecidedIsTakenUpByTheNextRun(t *testing.T) {
	withSlowDrain(t, manual(fixture.Eviction(virtv1.EvictionStrategyNone)), func(c *fakeCluster) {
		time.AfterFunc(time.Second, func() { c.happen(fixture.GuestFails) })
		time.AfterFunc(9*time.Second, func() { c.happen(fixture.PodEnds) })
		first, _ := c.drainFor(5 * time.Second)
		wantRemaining(c.T, first, report.ReasonShuttingDown, "waiting for its pod")

		second, _ := c.drain(c.Context(), "n1")
		wantRemaining(c.T, second, report.ReasonGuestLost, "it has booted again")
	})
}

func TestAVMThatVanishesBetweenTwoRunsIsNamed(t *testing.T) {
	withSlowDrain(t, fixture.VM("a", "n1").RunStrategy(virtv1.RunStrategyRerunOnFailure), func(c *fakeCluster) {
		_, _ = c.drainFor(10 * time.Second)
		vmi := c.Snapshot().VMIs.Get(fixture.Namespace, "a")
		c.Delete(vmi, c.Snapshot().Launcher(vmi))

		if warnings := c.mustDrain("n1").Nodes[0].Warnings; len(warnings) != 1 ||
			!strings.Contains(warnings[0], "default/a") {
			c.Errorf("got %q", warnings)
		}
		c.wantStory("", "start")
	})
}

func TestALostGuestIsNotStartedWhileItsNodeIsOpen(t *testing.T) {
	withSlowDrain(t, manual(), func(c *fakeCluster) {
		c.options.CordonAfterMigration = true
		time.AfterFunc(10*time.Second, func() { c.happen(fixture.GuestFails, fixture.PodEnds) })
		_, _ = c.drain(c.Context(), "n1")
		c.wantStory("cordon n1, start a", "cordon", "start")
	})
}

func TestAGuestThatDiesComingHomeIsStartedByTheNextRestore(t *testing.T) {
	withCluster(t, objects(manual()), func(c *fakeCluster) {
		c.mustDrain("n1")
		bringBack := plan.RestoreOptions{BringBack: true}
		ctx, cancel := context.WithTimeout(c.Context(), fake.CopyTime/2)
		defer cancel()
		if _, err := c.worker().newRestore([]string{"n1"}, bringBack).run(ctx); err == nil {
			c.Fatal("the first restore did not time out")
		}
		time.Sleep(fake.CopyTime)
		c.happen(fixture.GuestFails, fixture.PodEnds)

		r, err := c.worker().newRestore([]string{"n1"}, plan.RestoreOptions{}).run(c.Context())

		if err != nil ||
			!slices.ContainsFunc(r.Nodes[0].Undone, func(f report.Finding) bool {
				return strings.Contains(f.Message, "lost")
			}) {
			c.Errorf("got %v, and %+v", err, r.Nodes[0])
		}
		c.wantStory("start a", "start")
	})
}
