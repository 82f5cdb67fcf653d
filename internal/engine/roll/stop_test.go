package roll

import (
	"context"
	"errors"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func wantStoppedBy(c *enginetest.Cluster, err error, cause string) {
	c.Helper()
	if !errors.Is(err, run.ErrIncomplete) || err.Error() != cause {
		c.Errorf("got %v, want an incomplete roll and %q", err, cause)
	}
}

// stopAfter returns an Options.Stop that is closed after a while.
func stopAfter(delay time.Duration) <-chan error {
	stop := make(chan error)
	time.AfterFunc(delay, func() { close(stop) })
	return stop
}

func TestAPausedRollFinishesItsCommandsAndPutsBackItsDrains(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		c.CopyTimes = map[string]time.Duration{"b": time.Hour}
		c.Pauses = make(chan string)
		time.AfterFunc(50*time.Second, func() { c.Pauses <- "alice" })
		_, err := m.roll(Options{ID: "june", MaxUnavailable: intstr.FromInt(2)})
		wantStoppedBy(c, err, "paused by alice")
		if !errors.Is(err, ErrPaused) || c.TimesLogged("it finishes n1; it calls off the drain of n2") != 1 {
			c.Errorf("got %v, and the roll did not say what it would do", err)
		}
		m.wantNodes("n1")
		m.wantCordoned()

		c.CopyTimes = nil
		if _, err := m.roll(Options{ID: "june"}); err != nil {
			c.Fatal(err)
		}
		m.wantNodes("n1", "n2", "n3")
	})
}

func TestARollThatIsStoppedBeforeItBeginsChangesNothing(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		stop := make(chan error, 1)
		stop <- errors.New("the window has closed")
		_, err := m.roll(Options{Stop: stop})
		wantStoppedBy(c, err, "the window has closed")
		c.WantWrites("")
	})
}

func TestAStopEndsAPrecheck(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		hangs := func(ctx context.Context, _ string) error { return run.Sleep(ctx, time.Hour) }
		_, err := m.roll(Options{Precheck: hangs, Stop: stopAfter(time.Second)})
		wantStoppedBy(c, err, errAskedToStop.Error())
		c.WantWrites("")
	})
}

func TestAStopLetsAGateFinish(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		slow := func(ctx context.Context, _ string) error { return run.Sleep(ctx, 2*time.Minute) }
		_, err := m.roll(Options{Gate: slow, Stop: stopAfter(2 * time.Minute)})
		wantStoppedBy(c, err, errAskedToStop.Error())
		m.wantNodes("n1")
		m.wantCordoned()
	})
}

// A script that runs something after the roll must not go on once the user has said stop.
func TestAStopDuringTheLastNodeIsStillReported(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		_, err := m.roll(Options{MaxUnavailable: intstr.FromInt(3), Stop: stopAfter(50 * time.Second)})
		wantStoppedBy(c, err, errAskedToStop.Error())
		if len(m.nodes) != 3 {
			c.Errorf("the command ran only on %v", m.nodes)
		}
		m.wantCordoned()
	})
}

func TestAPauseCancelsTheWayHome(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		c.CopyTimes = map[string]time.Duration{"c": 4 * time.Minute}
		c.Pauses = make(chan string, 1)
		time.AfterFunc(8*time.Minute, func() { c.Pauses <- "alice" })
		_, err := m.roll(Options{BringBack: true})
		wantStoppedBy(c, err, "bringing VMs back: interrupted (paused by alice)")
		c.WantWrites("cancel c", "cancel")
	})
}

func TestAStopPutsBackANodeThatAnEarlierRunWasDraining(t *testing.T) {
	for _, commandBegan := range []bool{false, true} {
		withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
			options := Options{ID: "june", InOrder: true, Maintain: m.run}
			c.CopyTimes = map[string]time.Duration{"a": time.Hour}
			if commandBegan {
				c.CopyTimes = nil
				m.failOn = []string{"n1"}
			}
			ctx, terminate := context.WithTimeout(c.Context(), 2*time.Minute)
			defer terminate()
			if _, err := Run(ctx, c.Session(), []string{"n1", "n2", "n3"}, options); err == nil {
				c.Fatal("the first run was not cut short")
			}
			// The second run's drain has something to wait for.
			c.Put(fixture.VM("late", "n1"))
			c.CopyTimes = map[string]time.Duration{"late": time.Hour}
			options.Stop = stopAfter(time.Minute)
			if _, err := m.roll(options); err == nil {
				c.Fatal("the second run did not stop")
			}
			// A node that may be half patched must stay out.
			if cordoned := c.Snapshot().Node("n1").Spec.Unschedulable; cordoned != commandBegan {
				c.Errorf("after a command had begun: %v, it is cordoned: %v", commandBegan, cordoned)
			}
		})
	}
}

func TestARunThatOnlyBringsVMsBackCanBePaused(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		m.mustRoll(Options{ID: "june"})
		c.CopyTimes = map[string]time.Duration{"c": 4 * time.Minute}
		c.Pauses = make(chan string, 1)
		time.AfterFunc(time.Minute, func() { c.Pauses <- "alice" })
		_, err := m.roll(Options{ID: "june", BringBack: true})
		wantStoppedBy(c, err, "bringing VMs back: interrupted (paused by alice)")
		c.WantWrites("cancel c", "cancel")
	})
}
