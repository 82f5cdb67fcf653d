package shutdown

import (
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine/restore"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// mustRestoreAll restores all nodes, and returns the result of each.
func mustRestoreAll(c *enginetest.Cluster) map[string]report.Result {
	c.Helper()
	r := plan.NewReport(report.Restored)
	if names := restore.AllNodes(c.Snapshot()); len(names) > 0 {
		var err error
		r, err = run.Conclude(restore.Run(c.Context(), c.LockedSession(names...), names, restore.Options{All: true}))
		if err != nil {
			c.Fatalf("%v, after %s: %+v", err, c.WriteLog(), r)
		}
	}
	restore.ListLeftOut(c.Snapshot(), r)
	results := map[string]report.Result{}
	for _, n := range r.Nodes {
		results[n.Name] = n.Result
	}
	return results
}

func wantResults(c *enginetest.Cluster, got, want map[string]report.Result) {
	c.Helper()
	if !maps.Equal(got, want) {
		c.Errorf("got %v, want %v", got, want)
	}
}

func TestTheWayBackUncordonsFirstAndStartsByRisingOrder(t *testing.T) {
	retired := fixture.VM("retired", "").RunStrategy(virtv1.RunStrategyHalted).VM
	withConsent(t, append(threeRanks(), retired), func(c *enginetest.Cluster) {
		mustShutDown(c, Options{})
		c.BootTimes = map[string]time.Duration{"dns": time.Minute, "db": 2 * time.Minute}
		wantResults(c, mustRestoreAll(c), map[string]report.Result{"n1": report.Restored, "n2": report.Restored})
		c.WantMinutes("uncordon n1 0, uncordon n2 0, resume dns 0, resume db 1, resume app 3", "uncordon", "resume")
		wantResults(c, mustRestoreAll(c), nil)
	})
}

func TestTheOrderOutlastsAWebhookThatIsSlowToStart(t *testing.T) {
	withConsent(t, threeRanks(), func(c *enginetest.Cluster) {
		mustShutDown(c, Options{})
		began := time.Now()
		c.Refuse = func(write string) error {
			if strings.HasPrefix(write, "resume") && time.Since(began) < 8*time.Minute {
				return apierrors.NewInternalError(errors.New("failed calling webhook: no endpoints available"))
			}
			return nil
		}
		c.BootTimes = map[string]time.Duration{"dns": 5 * time.Minute}
		mustRestoreAll(c)
		c.WantMinutes("uncordon n1 0, uncordon n2 0, resume dns 8, resume db 13, resume app 13", "uncordon", "resume")
	})
}

func TestNodesThatWereOutBeforeTheShutdownStayOut(t *testing.T) {
	objects := enginetest.Objects(fixture.Node("unchosen"), enginetest.Stopped("gpu", "n1"), fixture.VM("web", "n2"))
	withConsent(t, objects, func(c *enginetest.Cluster) {
		c.MustDrain("n1", "unchosen")
		mustShutDown(c, Options{})
		mustShutDown(c, Options{}) // A second run must not take the first one's cordons for an earlier maintenance.
		leftOut := map[string]report.Result{"n1": report.LeftOut, "unchosen": report.LeftOut}
		want := maps.Clone(leftOut)
		want["n2"] = report.Restored
		wantResults(c, mustRestoreAll(c), want)
		wantResults(c, mustRestoreAll(c), leftOut)
		c.WantWrites("uncordon n2, resume web", "uncordon", "resume")

		if _, err := c.Restore("n1"); err != nil {
			c.Fatal(err)
		}
		c.WantWrites("uncordon n2, resume web, uncordon n1, resume gpu", "uncordon", "resume")
	})
}

func TestWhatTheShutdownStoppedOnANodeThatStaysOutComesBack(t *testing.T) {
	drained := fixture.VM("drained", "n1").VM
	undo.Halt(drained, "n1", "old")
	resident := plantest.Resident("drained")
	resident.Stop = true
	objects := enginetest.Objects(fixture.Node("n1", plantest.Draining(resident)), drained, fixture.VM("left", "n1"))
	withConsent(t, objects, func(c *enginetest.Cluster) {
		mustShutDown(c, Options{})
		wantResults(c, mustRestoreAll(c), map[string]report.Result{"n1": report.LeftOut, "n2": report.Restored})
		c.WantWrites("uncordon n2, resume left", "uncordon", "resume")
	})
}

func TestSomeoneElsesCordonStaysAndItsVMsComeBack(t *testing.T) {
	objects := enginetest.Objects(fixture.Node("n1", fixture.Cordoned()), fixture.VM("a", "n1"))
	withConsent(t, objects, func(c *enginetest.Cluster) {
		mustShutDown(c, Options{})
		wantResults(c, mustRestoreAll(c), map[string]report.Result{"n1": report.Restored, "n2": report.Restored})
		c.WantWrites("uncordon n2, resume a", "uncordon", "resume")
	})
}

func TestTheVMsOfANodeThatNeverReturnsComeBack(t *testing.T) {
	withConsent(t, threeRanks(), func(c *enginetest.Cluster) {
		mustShutDown(c, Options{})
		c.Delete(fixture.Node("n1"))
		mustRestoreAll(c)
		c.WantWrites("resume dns, resume db, resume app", "resume")
	})
}

func TestWithNoShutdownEveryNodeOnRecordIsRestored(t *testing.T) {
	enginetest.With(t, enginetest.Objects(enginetest.Stopped("gpu", "n1")), func(c *enginetest.Cluster) {
		c.MustDrain("n1")
		wantResults(c, mustRestoreAll(c), map[string]report.Result{"n1": report.Restored})
	})
}
