package startup_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestVMsStopAndStartInOrderAcrossNodes(t *testing.T) {
	enginetest.With(t, enginetest.Objects(
		enginetest.Stopped("dc", "n1").With(enginetest.Ranked("-1")),
		enginetest.Stopped("app", "n1").With(enginetest.Ranked("10")),
		enginetest.Stopped("sql", "n2").With(enginetest.Ranked("2")), enginetest.Stopped("plain", "n2"),
		enginetest.Stopped("plain2", "n2"),
	), func(c *enginetest.Cluster) {
		c.BootTimes = map[string]time.Duration{
			"dc":     time.Minute,
			"plain":  time.Minute,
			"plain2": 2 * time.Minute,
			"app":    time.Hour,
		}
		c.MustDrain("n1", "n2")
		c.WantWrites("halt app, halt sql, halt plain, halt plain2, halt dc", "halt")
		if _, err := c.Restore("n1", "n2"); err != nil || c.Now().Sub(fixture.Now()) > 5*time.Minute {
			c.Errorf("got %v, or it waited for the last to be Ready", err)
		}
		c.WantMinutes("resume dc 0, resume plain 1, resume plain2 1, resume sql 3, resume app 3", "resume")
	})
}

func TestTheWaitForAVMThatIsNeverReadyEndsWithAWarning(t *testing.T) {
	wantWarning := func(c *enginetest.Cluster, r *report.Report, err error) {
		c.Helper()
		if err != nil ||
			!slices.ContainsFunc(r.Nodes[0].Warnings, func(w string) bool {
				return strings.Contains(w, "default/a was not Ready after 10m")
			}) {
			c.Errorf("got %v and %q", err, r.Nodes[0].Warnings)
		}
	}
	never := map[string]time.Duration{"a": 24 * time.Hour}
	enginetest.With(t,
		enginetest.Objects(enginetest.Restarted("a", "n1", enginetest.Unready), enginetest.Restarted("b", "n1")),
		func(c *enginetest.Cluster) {
			c.BootTimes = never
			r, err := c.Drain(c.Context(), "n1")
			wantWarning(c, r, err)
			c.WantMinutes("restart a 0, restart b 10", "restart")
		})
	enginetest.With(t,
		enginetest.Objects(enginetest.Stopped("a", "n1"), enginetest.Stopped("b", "n1").With(enginetest.Ranked("1"))),
		func(c *enginetest.Cluster) {
			c.BootTimes = never
			c.MustDrain("n1")
			r, err := c.Restore("n1")
			wantWarning(c, r, err)
			c.WantMinutes("resume a 0, resume b 10", "resume")
		})
}

func TestShortRunsAddUpToTheSameWait(t *testing.T) {
	enginetest.With(t,
		enginetest.Objects(enginetest.Restarted("a", "n1", enginetest.Unready), enginetest.Restarted("b", "n1")),
		func(c *enginetest.Cluster) {
			c.BootTimes = map[string]time.Duration{"a": 24 * time.Hour}
			c.Options.Timeout = 3 * time.Minute
			for range 3 {
				if _, err := c.Drain(c.Context(), "n1"); !errors.Is(err, reconcile.TimeoutError(c.Options.Timeout)) {
					c.Fatal(err)
				}
			}
			c.MustDrain("n1")
			c.WantMinutes("restart a 0, restart b 10", "restart")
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
		enginetest.With(t,
			enginetest.Objects(enginetest.Stopped("a", "n1"),
				enginetest.Stopped("b", "n1").With(enginetest.Ranked("1"))), func(c *enginetest.Cluster) {
				c.MustDrain("n1")
				c.Refuse = fake.Refusing("resume a", test.refusal)
				_, err := c.Restore("n1")
				if resumed := c.Writes("resume"); !errors.Is(err, run.ErrNotRestored) || len(resumed) != 1 ||
					resumed[0].After.Round(time.Minute) != test.after {
					c.Errorf("%s: got %v after %v", name, err, resumed)
				}
			})
	}
}
