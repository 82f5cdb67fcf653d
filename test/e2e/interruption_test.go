package e2e

import (
	"context"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/proxy"
)

func (c *cluster) wantN1Unlocked() {
	c.t.Helper()
	_, err := c.Kube.CoordinationV1().Leases("kube-node-lease").Get(c.t.Context(), "vmdrain-n1", metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		c.t.Errorf("the lock of n1 was not released (%v)", err)
	}
}

// wantNextRunAdopts checks that a drain finishes the copy of the busy VM "a", and starts no other.
func (c *cluster) wantNextRunAdopts() {
	c.t.Helper()
	next := c.command("n1").start()
	next.awaitStderr("copying to n2")
	c.letCopyEnd("a")
	next.wait().wantExit(exitOK)
	c.wantRebootable("n1")
	c.wantGuests(ledger.Copy, "a")
	c.wantDowntime()
}

func TestInterruptCancelsMigrationsButNotPostCopy(t *testing.T) {
	inBothProfiles(t, func(t *testing.T, options lab.Options) {
		t.Helper()
		c := newPair(t, options, busyVM("pre"), busyVM("post").With(knob.PostCopy.To(true).OnGuest))

		drain := c.command("n1").start()
		c.awaitCopies(2)
		drain.signal(os.Interrupt)
		for _, write := range drain.wait().wantExit(exitIncomplete).wantOutput("post-copy").
			writes("virtualmachineinstancemigrations") {
			if write.Verb == "delete" && !strings.HasPrefix(write.Name, "vmdrain-pre-") {
				t.Errorf("the migration in post-copy was cancelled: %v", write)
			}
		}
		c.wantN1Unlocked()
		if state := c.guest("pre").Status.MigrationState; !state.Failed {
			t.Errorf("the copy was not aborted: %+v", state)
		}
		c.letCopyEnd("post")
		c.eventually("the post-copy ends", func() bool { return c.running()["post"] == "n2" })
		c.wantHosted("n1", "pre")
		c.wantDowntime()
	})
}

func TestInterruptCancelsTheWayHome(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.VM("a", ""))
	c.vmdrain("n1").wantExit(exitOK)
	c.setGuestKnob("a", knob.CopyTime.To(time.Hour))

	restore := c.command("restore", "n1", "--bring-back").start()
	c.awaitCopies(2)
	restore.signal(os.Interrupt)
	restore.wait().wantExit(exitIncomplete).wantOutput("cancelled, and it still runs on n2")
	if state := c.guest("a").Status.MigrationState; !state.Failed {
		t.Errorf("the copy was not aborted: %+v", state)
	}

	c.letCopyEnd("a")
	c.vmdrain("restore", "n1", "--bring-back").wantExit(exitOK)
	c.wantHosted("n1", "a")
	c.wantDowntime()
}

func TestSecondInterruptExitsAtOnce(t *testing.T) {
	direct := newPair(t, lab.Options{}, busyVM("a"))
	c, faults := direct.proxied()
	drain := c.command("n1").start()
	c.awaitCopies(1)

	faults.SetHook(func(ctx context.Context, request proxy.Request) proxy.Action {
		if request.Verb != "delete" {
			return proxy.Pass()
		}
		drain.signal(os.Interrupt)
		<-ctx.Done()
		return proxy.Drop()
	})
	drain.signal(os.Interrupt)
	drain.wait().wantExit(exitIncomplete).wantOutput("without tidying up")

	direct.shortenLock()
	direct.wantNextRunAdopts()
}

func TestTerminationLeavesCopiesForTheNextRun(t *testing.T) {
	c := newPair(t, lab.Options{}, busyVM("a"))

	drain := c.command("n1", "--restore-on-failure", "-o", "json").start()
	drain.awaitStderr("copying to n2")
	drain.signal(syscall.SIGTERM)
	drain.wait().wantExit(exitIncomplete).wantCause("a", report.ReasonMigrating)
	c.wantN1Unlocked()
	c.wantNextRunAdopts()
}

func TestTimeoutLeavesCopiesForTheNextRun(t *testing.T) {
	c := newPair(t, lab.Options{}, busyVM("a"))

	c.timedOutAt("copying to n2", func(timeout string) *run {
		return c.command("n1", "--timeout="+timeout, "--restore-on-failure", "-o", "json")
	}).wantExit(exitIncomplete).wantCause("a", report.ReasonMigrating).wantOutput("timed out")
	c.wantN1Unlocked()
	if !c.node("n1").Spec.Unschedulable {
		t.Error("a timeout restored the node")
	}
	c.wantNextRunAdopts()
}

func TestSignalsCloseAnOpenBudget(t *testing.T) {
	c, faults := newPair(t, lab.Options{}, fixture.StatefulSet("solo", 1), fixture.Budget("solo")).proxied()
	before := c.baseline()

	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		drain := c.command("n1")
		send := sync.OnceFunc(func() { drain.signal(signal) })
		faults.SetHook(func(_ context.Context, request proxy.Request) proxy.Action {
			if request.Resource != "pods/eviction" {
				return proxy.Pass()
			}
			send()
			return proxy.Refuse(http.StatusTooManyRequests)
		})
		if writes := drain.start().wait().wantExit(exitIncomplete).writes("poddisruptionbudgets"); len(writes) == 0 {
			t.Error("the budget was never opened")
		}
		c.wantBudgetsAsIn(before)
	}
}

func TestInterruptSparesTheVMsThatStillRun(t *testing.T) {
	c, faults := newPair(t, lab.Options{}, stoppedByDrain("a"), stoppedByDrain("b"), stoppedByDrain("c"),
		stoppedByDrain("d")).proxied()
	drain := c.command("n1")
	interrupt := sync.OnceFunc(func() { drain.signal(os.Interrupt) })
	faults.SetHook(func(_ context.Context, request proxy.Request) proxy.Action {
		if request.Resource == "virtualmachines" && request.Name == "a" {
			interrupt()
		}
		return proxy.Pass()
	})

	drain.start().wait().wantExit(exitIncomplete)
	if strategy := *c.vm("d").Spec.RunStrategy; strategy != "Always" {
		t.Errorf("the last VM was made %s after the interrupt", strategy)
	}
}

func TestRestoreSeesTheLastWritesOfTheRunThatItWaitedFor(t *testing.T) {
	c := newPair(t, lab.Options{})
	before := c.baseline()
	held, gate := c.proxied()
	blind, faults := c.proxied()
	drain := held.command("n1")
	restore := blind.command("restore", "n1")
	var cordoning atomic.Bool
	proceed := make(chan struct{})
	gate.SetHook(func(ctx context.Context, request proxy.Request) proxy.Action {
		switch {
		case request.Verb != "patch":
			return proxy.Pass()
		case request.Resource == "leases":
			return proxy.Drop() // A renewal would turn the restore away.
		}
		cordoning.Store(true)
		select {
		case <-proceed:
		case <-ctx.Done():
		}
		return proxy.LoseReply(drain.kill)
	})
	faults.SetHook(func(_ context.Context, request proxy.Request) proxy.Action {
		if request.Verb == "watch" && request.Resource == "nodes" {
			return proxy.Refuse(http.StatusTooManyRequests)
		}
		return proxy.Pass()
	})
	drain.start()
	c.eventually("the drain is about to cordon", cordoning.Load)
	restore.start().awaitStderr("locked by")
	close(proceed)
	drain.wait().wantExit(exitKilled)
	c.kubectl("delete", "lease", "vmdrain-n1", "-n", "kube-node-lease")

	restore.wait().wantExit(exitOK).wantOutput("uncordoned")
	c.wantBaseline(before)
}

func TestRestoreCancelsAKilledRunsMigration(t *testing.T) {
	c := newPair(t, lab.Options{}, busyVM("a"))
	before := c.baseline()
	drain := c.command("n1").start()
	c.awaitCopies(1)
	drain.kill()

	// This is the one test that leaves a dead run's lock as it is.
	lock, err := c.Kube.CoordinationV1().Leases(corev1.NamespaceNodeLease).
		Get(t.Context(), "vmdrain-n1", metav1.GetOptions{})
	c.must(err)
	c.vmdrain("restore", "n1").wantExit(exitOK).wantOutput("locked by")
	if silence := time.Since(lock.Spec.RenewTime.Time); silence < 15*time.Second {
		t.Errorf("the lock was taken over only %v after its last renewal", silence)
	}
	if state := c.guest("a").Status.MigrationState; !state.Failed {
		t.Errorf("the copy was not aborted: %+v", state)
	}
	c.wantHosted("n1", "a")
	c.wantBaseline(before)
	c.wantN1Unlocked()
}

func TestSecondDrainOfANodeIsTurnedAway(t *testing.T) {
	c := newPair(t, lab.Options{}, busyVM("a"))
	first := c.command("n1").start()
	c.awaitCopies(1)

	second := c.vmdrain("n1").wantExit(exitIncomplete).wantOutput("locked by another run: tester")
	if len(second.writes()) != len(second.writes("leases")) {
		t.Errorf("the second run wrote %v", second.writes())
	}
	c.letCopyEnd("a")
	first.wait().wantExit(exitOK)
	c.wantN1Unlocked()
}

func TestRunThatLosesItsLockStopsWorking(t *testing.T) {
	c := newPair(t, lab.Options{}, busyVM("a"), stoppedByDrain("patient"))
	drain := c.command("n1", "--restore-on-failure").start()
	c.awaitCopies(1)

	c.kubectl("patch", "lease", "vmdrain-n1", "-n", "kube-node-lease", "--type=merge", "-p",
		`{"spec":{"holderIdentity":"rival"}}`)
	drain.wait().wantExit(exitIncomplete).wantOutput("lock was taken over")
	if holder := c.kubectl("get", "lease", "vmdrain-n1", "-n", "kube-node-lease", "-o",
		"jsonpath={.spec.holderIdentity}"); holder != "rival" {
		t.Errorf("the lock is held by %q", holder)
	}
	if !c.node("n1").Spec.Unschedulable || c.migrations()[0].DeletionTimestamp != nil {
		t.Error("the run undid work that is now its rival's")
	}
	c.wantDowntime()
}

func TestDrainOutlastsARestartOfTheAPIServer(t *testing.T) {
	c := newPair(t, lab.Options{}, busyVM("a"), fixture.VM("b", "", fixture.Annotated(onDrain, "restart")),
		fixture.StatefulSet("web", 1))
	drain := c.command("n1").start()
	c.awaitCopies(1)

	c.must(c.RestartAPIServer(t.Context()))
	c.letCopyEnd("a")
	drain.wait().wantExit(exitOK)
	c.wantRebootable("n1")
	c.wantHosted("n2", "a", "b")
	c.wantGuests(ledger.Copy, "a")
	c.wantDowntime("b")
}

func TestDrainAndRestoreOutlastAFlakyConnection(t *testing.T) {
	s := newSweep(t)
	flaky, faults := s.proxied()
	faults.SetHook(func(_ context.Context, request proxy.Request) proxy.Action {
		switch {
		case request.Number%13 == 0:
			return proxy.Refuse(http.StatusTooManyRequests)
		case request.Number%19 == 0:
			return proxy.Refuse(http.StatusInternalServerError)
		case request.Write%16 == 4 && request.Resource != "leases":
			return proxy.Refuse(http.StatusUnauthorized)
		case request.Verb == "watch":
			return proxy.CutAfter(1500 * time.Millisecond)
		}
		return proxy.Pass()
	})

	flaky.vmdrain(sweptDrain().args...).wantExit(exitOK)
	s.checkDrained()
	flaky.vmdrain(sweptRestore().args...).wantExit(exitOK)
	s.checkRestored()
}
