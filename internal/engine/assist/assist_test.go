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
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/assistplan"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

const kuredMark = "weave.works/kured-reboot-in-progress"

// withAssist runs a test while assist is running.
func withAssist(t *testing.T, objects []cluster.Object, test func(*enginetest.Cluster)) {
	t.Helper()
	enginetest.With(t, objects, func(c *enginetest.Cluster) {
		ctx, cancel := context.WithCancel(c.Context())
		session := c.Session()
		ended := make(chan error)
		go func() { ended <- Run(ctx, session, assistplan.Options{}, remedy.Invocation{}) }()
		test(c)
		cancel()
		if err := <-ended; err != nil {
			c.Errorf("assist ended with %v", err)
		}
	})
}

// kured sets its mark and its cordon on n1, and lets half a minute of simulated time pass.
func kured(c *enginetest.Cluster, marked, cordoned bool) {
	c.ChangeNode("n1", func(node *corev1.Node) {
		node.Spec.Unschedulable = cordoned
		delete(node.Annotations, kuredMark)
		if marked {
			node.Annotations[kuredMark] = "now"
		}
	})
	time.Sleep(30 * time.Second)
}

func TestAssistDrainsAndRestoresButLeavesTheCordonToTheUpdater(t *testing.T) {
	guests := enginetest.Objects(fixture.VM("a", "n1"), enginetest.Stopped("b", "n1"))
	verbs := []string{"cordon", "uncordon", "migrate", "halt", "resume"}
	withAssist(t, guests, func(c *enginetest.Cluster) {
		kured(c, true, false)
		c.WantWrites("", verbs...)
		kured(c, true, true)
		c.WantWrites("migrate a, halt b", verbs...)
		if record := undo.OfNode(c.Snapshot(), "n1"); !record.Drained || record.Reason != "beside kured" {
			c.Errorf("got the record %+v", record)
		}
		kured(c, false, false)
		c.WantWrites("migrate a, halt b, resume b", verbs...)
		if got := c.Snapshot().Node("n1").Annotations; got[undo.Annotation] != "" || got[undo.NoteAnnotation] != "" {
			c.Errorf("the node still has %v", got)
		}
	})
}

func TestACordonWithNoUpdatersMarkIsLeftAlone(t *testing.T) {
	withAssist(t, enginetest.Objects(fixture.VM("a", "n1")), func(c *enginetest.Cluster) {
		kured(c, false, true)
		c.WantWrites("")
	})
}

func TestAVMThatTheUpdaterEvictsIsStartedElsewhere(t *testing.T) {
	guest := enginetest.Manual("a", "n1", fixture.Eviction(virtv1.EvictionStrategyNone))
	// The pod with no controller blocks assist's own drain, so that the updater gets to the VM first.
	withAssist(t, enginetest.Objects(guest, fixture.Pod("unmanaged", "n1")), func(c *enginetest.Cluster) {
		kured(c, true, true)
		c.EndGuest("a", fixture.PodEvicted, fixture.GuestEnds)
		c.Delete(guest.Launcher)
		time.Sleep(10 * time.Second)
		c.WantWrites("start a", "start", "restart")
	})
}

func TestABlockerIsLoggedOnceAndTheDrainFollowsWhenItIsLifted(t *testing.T) {
	blocker := fixture.Pod("unmanaged", "n1")
	withAssist(t, enginetest.Objects(fixture.VM("a", "n1"), blocker), func(c *enginetest.Cluster) {
		kured(c, true, true)
		if times := c.TimesLogged("it holds up n1"); times != 1 {
			c.Errorf("the blocker was logged %d times", times)
		}
		c.WantWrites("", "migrate")
		c.Delete(blocker)
		time.Sleep(10 * time.Second)
		c.WantWrites("migrate a", "migrate")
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
