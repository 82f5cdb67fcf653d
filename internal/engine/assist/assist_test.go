package assist

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/assistplan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// withAssist runs a test while assist is running.
func withAssist(t *testing.T, objects []cluster.Object, test func(*enginetest.Cluster)) {
	t.Helper()
	enginetest.With(t, objects, func(c *enginetest.Cluster) {
		defer startAssist(c)()
		test(c)
	})
}

// startAssist runs assist until the function that it returns is called.
func startAssist(c *enginetest.Cluster) (stop func()) {
	ctx, cancel := context.WithCancel(c.Context())
	session := c.Session()
	ended := make(chan error)
	invocation := remedy.Invocation{Args: []string{"assist"}, Connection: []string{"--context=lab"}}
	go func() { ended <- Run(ctx, session, assistplan.Options{}, invocation) }()
	synctest.Wait()
	return func() {
		cancel()
		if err := <-ended; err != nil {
			c.Errorf("assist ended with %v", err)
		}
	}
}

// kuredState is how far kured has come with n1.
type kuredState struct{ marked, locked, cordoned bool }

var (
	kuredIsDone = kuredState{}
	kuredWants  = kuredState{marked: true}
	kuredLocks  = kuredState{marked: true, locked: true}
	kuredDrains = kuredState{marked: true, locked: true, cordoned: true}
)

// kured puts n1 into a state, and lets half a minute of simulated time pass.
func kured(c *enginetest.Cluster, state kuredState) {
	if state.locked {
		c.Put(fixture.Kured("n1"))
	} else {
		c.Put(fixture.Kured())
	}
	synctest.Wait() // The fake has no preconditions, so assist must not be editing the node.
	c.ChangeNode("n1", func(node *corev1.Node) {
		node.Spec.Unschedulable = state.cordoned
		delete(node.Annotations, fixture.KuredMark)
		if state.marked {
			fixture.MarkedByKured()(node)
		}
	})
	time.Sleep(30 * time.Second)
}

func TestAssistDrainsAndRestoresButLeavesTheCordonToTheUpdater(t *testing.T) {
	guests := enginetest.Objects(fixture.VM("a", "n1"), enginetest.Stopped("b", "n1"))
	verbs := []string{"cordon", "uncordon", "migrate", "halt", "resume"}
	withAssist(t, guests, func(c *enginetest.Cluster) {
		kured(c, kuredWants)
		c.WantWrites("", verbs...)
		kured(c, kuredDrains)
		c.WantWrites("migrate a, halt b", verbs...)
		if record := undo.OfNode(c.Snapshot(), "n1"); !record.Drained || record.Reason != "beside kured" {
			c.Errorf("got the record %+v", record)
		}
		kured(c, kuredIsDone)
		c.WantWrites("migrate a, halt b, resume b", verbs...)
		if got := c.Snapshot().Node("n1").Annotations; got[undo.Annotation] != "" || got[undo.NoteAnnotation] != "" {
			c.Errorf("the node still has %v", got)
		}
	})
}

func TestACordonIsNoDrainUnlessAnUpdaterIsTakingTheNode(t *testing.T) {
	withAssist(t, enginetest.Objects(fixture.VM("a", "n1")), func(c *enginetest.Cluster) {
		kured(c, kuredState{cordoned: true})
		c.WantWrites("")
		kured(c, kuredState{marked: true, cordoned: true})
		c.WantWrites("", "migrate")
	})
}

func TestAVMThatTheUpdaterTakesDownIsStartedElsewhere(t *testing.T) {
	for name, test := range map[string]struct {
		steps []fixture.EndingStep
		want  string
	}{
		"evicted":     {[]fixture.EndingStep{fixture.PodEvicted, fixture.GuestEnds}, "start a"},
		"deleted":     {[]fixture.EndingStep{fixture.PodDeleted, fixture.GuestEnds}, "start a"},
		"powered off": {[]fixture.EndingStep{fixture.GuestEnds, fixture.PodEnds}, ""},
	} {
		guest := fixture.VM("a", "n1").RunStrategy(virtv1.RunStrategyRerunOnFailure)
		// The node's annotation blocks assist's own drain, so that the updater gets to the VM first.
		blocked := fixture.Node("n1", plantest.NodeAnnotation(lifecycle.OnDrainAnnotation, "block"))
		t.Run(name, func(t *testing.T) {
			withAssist(t, enginetest.Objects(guest, blocked), func(c *enginetest.Cluster) {
				kured(c, kuredDrains)
				c.EndGuest("a", test.steps...)
				c.Delete(guest.VMI, guest.Launcher)
				time.Sleep(10 * time.Second)
				c.WantWrites(test.want, "start", "restart", "migrate")
			})
		})
	}
}

func TestAVMThatGoesDownWithItsNodeIsStarted(t *testing.T) {
	for name, goDown := range map[string]func(*enginetest.Cluster){
		"the kubelet shuts it down": func(c *enginetest.Cluster) {
			c.ChangeNode("n1", fixture.ShuttingDown())
			c.EndGuest("a", fixture.GuestEnds, fixture.PodEnds)
			time.Sleep(time.Minute)
			c.ChangeNode("n1", func(node *corev1.Node) { node.Status = fixture.Node("n1").Status })
		},
		"the node is deleted": func(c *enginetest.Cluster) {
			c.Delete(c.Snapshot().Node("n1"))
			time.Sleep(time.Minute)
			c.EndGuest("a", fixture.PodDeleted, fixture.GuestFails, fixture.PodEnds)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withAssist(t, enginetest.Objects(enginetest.Manual("a", "n1")), func(c *enginetest.Cluster) {
				kured(c, kuredWants)
				goDown(c)
				time.Sleep(10 * time.Second)
				c.WantWrites("start a", "start")
			})
		})
	}
}

func TestKarpentersDrainIsAssistedWithNoCordon(t *testing.T) {
	withAssist(t, enginetest.Objects(fixture.VM("a", "n1")), func(c *enginetest.Cluster) {
		c.ChangeNode("n1", fixture.Taint("karpenter.sh/disrupted", "", corev1.TaintEffectNoSchedule))
		time.Sleep(time.Minute)
		c.WantWrites("", "migrate")
		c.ChangeNode("n1", fixture.NodeDeleted())
		time.Sleep(time.Minute)
		c.WantWrites("migrate a", "migrate", "cordon")
		if c.TimesLogged("restored") > 0 {
			c.Error("the node was taken to be back in service")
		}
	})
}

func TestABlockerIsLoggedOnceAndHoldsUpNoMigration(t *testing.T) {
	blocker := fixture.VM("gpu", "n1", fixture.LikePod(fixture.Selects(corev1.LabelHostname, "n1")))
	objects := enginetest.Objects(fixture.VM("a", "n1"), blocker, enginetest.Restarted("b", "n1"),
		fixture.Pod("unmanaged", "n1"))
	verbs := []string{"migrate", "restart", "evict"}
	withAssist(t, objects, func(c *enginetest.Cluster) {
		kured(c, kuredDrains)
		const offer = "kubectl vmdrain assist -l kubernetes.io/hostname=n1 --context=lab --stop-vm=default/gpu"
		if c.TimesLogged("it holds up n1") != 1 || c.TimesLogged(offer) != 1 {
			c.Errorf("the blocker was logged %d times, or with another command", c.TimesLogged("it holds up n1"))
		}
		c.WantWrites("migrate a", verbs...)
		c.Delete(blocker)
		time.Sleep(10 * time.Second)
		c.WantWrites("migrate a, restart b", verbs...)
	})
}

// snapshotCounter counts the snapshots that are taken of a cluster.
type snapshotCounter struct {
	*enginetest.Cluster
	taken atomic.Int32
}

func (c *snapshotCounter) Snapshot() *cluster.Snapshot {
	c.taken.Add(1)
	return c.Cluster.Snapshot()
}

func TestAnIdleAssistTakesOneSnapshotAMinute(t *testing.T) {
	marked := fixture.Node("n1", fixture.MarkedByKured())
	enginetest.With(t, enginetest.Objects(marked, enginetest.Manual("a", "n1")), func(c *enginetest.Cluster) {
		counter := &snapshotCounter{Cluster: c}
		// The count begins and ends between two of its minutes, since timers of the same instant fire in any order.
		const begin = 90 * time.Second
		ctx, cancel := context.WithTimeout(c.Context(), begin+10*time.Minute)
		defer cancel()
		go func() {
			time.Sleep(begin)
			counter.taken.Store(0)
			for ctx.Err() == nil {
				c.ChangeNode("n2", plantest.NodeAnnotation(virtv1.VirtHandlerHeartbeat, c.Now().Format(time.RFC3339)))
				c.Put(fixture.Pod("busy", "n1"))
				_ = run.Sleep(ctx, time.Second)
			}
		}()
		session := run.NewSession(counter, plan.Options{}, reconcile.NewLog(nil))
		if err := Run(ctx, session, assistplan.Options{}, remedy.Invocation{}); err != nil {
			c.Error(err)
		}
		if got := counter.taken.Load(); got > 12 {
			c.Errorf("it took %d in ten minutes", got)
		}
	})
}

func TestThePauseBetweenJobsGrowsOnlyAfterWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		js := jobs{action: assistplan.Drain}
		pauseAfter := func(worked bool) time.Duration {
			js.running = &job{action: assistplan.Drain, worked: worked, done: make(chan struct{})}
			close(js.running.done)
			js.collect()
			return time.Until(js.nextAt)
		}
		var got []time.Duration
		for _, worked := range []bool{false, true, true, true, false, true} {
			got = append(got, pauseAfter(worked))
		}
		want := []time.Duration{minPause, minPause, 2 * minPause, 4 * minPause, minPause, 8 * minPause}
		if !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		js.setAction(assistplan.Restore)
		if !js.due() {
			t.Error("a restore has to wait for the pause after a drain")
		}
	})
}

func TestWhichJobsANewActionCancels(t *testing.T) {
	for _, test := range []struct {
		running, needed assistplan.Action
		cancelled       bool
	}{
		{assistplan.Drain, assistplan.Drain, false},
		{assistplan.Drain, assistplan.Restore, true},
		{assistplan.Drain, assistplan.Watch, true},
		{assistplan.Restore, assistplan.Drain, true},
		{assistplan.Restore, assistplan.Nothing, false},
	} {
		ctx, cancel := context.WithCancelCause(t.Context())
		js := jobs{action: test.running, running: &job{action: test.running, cancel: cancel}}
		js.setAction(test.needed)
		if cancelled := ctx.Err() != nil; cancelled != test.cancelled {
			t.Errorf("%+v: cancelled is %v", test, cancelled)
		}
		cancel(nil)
	}
}

func TestTheLockOfAKilledAssistIsRemovedWithEverLongerPauses(t *testing.T) {
	lease := &coordinationv1.Lease{
		ObjectMeta: fixture.Meta(cluster.KindLease, corev1.NamespaceNodeLease, cluster.LockName("n1")),
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("robot on pod-1, " + assistplan.LockNote)},
	}
	lease.Labels = map[string]string{cluster.LockLabel: string(cluster.LockDrain)}
	withAssist(t, nil, func(c *enginetest.Cluster) {
		var attempts atomic.Int32
		c.Refuse = func(string) error {
			if attempts.Add(1) <= 6 {
				return errors.New("denied by policy")
			}
			return nil
		}
		c.Put(lease)
		time.Sleep(time.Minute)
		if got := attempts.Load(); got != 5 {
			c.Errorf("it tried %d times in a minute", got)
		}
		time.Sleep(2 * time.Minute)
		if left := c.Snapshot().Leases; len(left) > 0 || c.TimesLogged("restored") > 0 {
			c.Errorf("%v is left, or the node was restored", left)
		}
		c.WantWrites("")
	})
}
