package shutdown

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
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
			if strings.HasPrefix(write, "resume") && time.Since(began) < 2*time.Minute {
				return apierrors.NewInternalError(errors.New("failed calling webhook: no endpoints available"))
			}
			return nil
		}
		c.Options.StallTimeout = 3 * time.Minute
		c.BootTimes = map[string]time.Duration{"dns": 2 * time.Minute}
		mustRestoreAll(c)
		c.WantMinutes("uncordon n1 0, uncordon n2 0, resume dns 2, resume db 4, resume app 4", "uncordon", "resume")
	})
}

// unschedulable makes a pod one that no node takes.
func unschedulable(pod *corev1.Pod) {
	pod.Spec.NodeName = ""
	pod.Status = corev1.PodStatus{Phase: corev1.PodPending, Conditions: []corev1.PodCondition{{
		Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable,
	}}}
}

func TestTheOrderOutlastsAKubeVirtThatHasNoNodeYet(t *testing.T) {
	withConsent(t, append(threeRanks(), fixture.Node("n2", fixture.Cordoned())), func(c *enginetest.Cluster) {
		mustShutDown(c, Options{})
		api := fixture.Pod("api", "n1", fixture.InNamespace("kubevirt"), fixture.Labels(virtv1.AppLabel, "virt-api"))
		pending := api.DeepCopy()
		unschedulable(pending)
		c.Put(pending)
		time.AfterFunc(2*time.Minute, func() { c.Put(api) })
		c.Options.StallTimeout = 3 * time.Minute
		c.BootTimes = map[string]time.Duration{"dns": 2 * time.Minute}
		mustRestoreAll(c)
		c.WantMinutes("uncordon n1 0, resume dns 2, resume db 4, resume app 4", "uncordon", "resume")
	})
}

func TestAVMThatNeedsANodeThatStaysOutIsNamed(t *testing.T) {
	objects := enginetest.Objects(fixture.Node("n1", plantest.Draining()), fixture.VM("gpu", "n1"))
	withConsent(t, objects, func(c *enginetest.Cluster) {
		mustShutDown(c, Options{})
		// An earlier restore has started it, and its pod has found no node.
		waiting := fixture.VM("gpu", "")
		waiting.VMI.Status.Phase = virtv1.Scheduling
		unschedulable(waiting.Launcher)
		undo.MarkStart(waiting.VM, "n1", "old")
		c.Put(waiting)

		names := restore.AllNodes(c.Snapshot())
		r, err := run.Conclude(restore.Run(c.Context(), c.LockedSession(names...), names, restore.Options{All: true}))
		left := r.Nodes[slices.Index(names, "n1")].Unrestored
		if !errors.Is(err, run.ErrNotRestored) || !run.HasReason(left, report.ReasonOtherMaintenance) {
			c.Errorf("got %v, and %+v", err, left)
		}
		c.WantWrites("uncordon n2", "uncordon")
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

func TestAVMThatLostPowerBeforeItsTurnComesBack(t *testing.T) {
	for name, node := range map[string]*corev1.Node{
		"in service": fixture.Node("n1"),
		"out before": fixture.Node("n1", plantest.Draining()),
	} {
		t.Run(name, func(t *testing.T) {
			objects := enginetest.Objects(node, enginetest.Manual("db", "n1"), ranked("app", "n2", "1", time.Hour))
			withConsent(t, objects, func(c *enginetest.Cluster) {
				c.ShutdownTimes = map[string]time.Duration{"app": 2 * time.Minute}
				c.Options.Timeout = time.Minute
				wantIncomplete(c, Options{})
				c.Options.Timeout = 0
				c.ChangeNode("n1", func(node *corev1.Node) { node.Status.NodeInfo.BootID = "after the cut" })
				time.AfterFunc(5*time.Minute, func() { c.EndGuest("db", fixture.GuestFails, fixture.PodEnds) })
				mustRestoreAll(c)
				c.WantWrites("start db", "start")
			})
		})
	}
}

func TestAShutdownThatIsCalledOffWaitsForNoVMThatStillRuns(t *testing.T) {
	objects := enginetest.Objects(enginetest.Manual("db", "n1"), ranked("app", "n2", "1", time.Hour))
	withConsent(t, objects, func(c *enginetest.Cluster) {
		c.ShutdownTimes = map[string]time.Duration{"app": 2 * time.Minute}
		c.Options.Timeout = time.Minute
		wantIncomplete(c, Options{})
		c.Options.Timeout = 0
		wantResults(c, mustRestoreAll(c), map[string]report.Result{"n1": report.Restored, "n2": report.Restored})
		c.WantWrites("halt app, resume app", "halt", "resume", "start")
	})
}

func TestANodeThatIsDrainedBetweenTwoShutdownsStaysOut(t *testing.T) {
	withConsent(t, enginetest.Objects(), func(c *enginetest.Cluster) {
		mustShutDown(c, Options{})
		c.MustDrain("n1")
		mustShutDown(c, Options{})
		wantResults(c, mustRestoreAll(c), map[string]report.Result{"n1": report.LeftOut, "n2": report.Restored})
	})
}

func TestARecordThatNamesNoPossibleNodeIsLeftAlone(t *testing.T) {
	forged := fixture.VM("forged", "").VM
	undo.Halt(forged, strings.Repeat("a", 250), "old")
	withConsent(t, append(threeRanks(), forged), func(c *enginetest.Cluster) {
		mustShutDown(c, Options{})
		wantResults(c, mustRestoreAll(c), map[string]report.Result{"n1": report.Restored, "n2": report.Restored})
	})
}
