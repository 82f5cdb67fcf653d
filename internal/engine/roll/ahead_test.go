package roll

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// withVMsOnTheLastNode has nothing on n1 and n2, so that n3 is next in line throughout the roll's second minute.
func withVMsOnTheLastNode(t *testing.T, test func(*enginetest.Cluster, *maintenance), vms ...cluster.Object) {
	t.Helper()
	objects := append(enginetest.Objects(fixture.Node("n3")), vms...)
	enginetest.With(t, objects, func(c *enginetest.Cluster) { test(c, &maintenance{c: c}) })
}

// movedAhead names the VMs that a node's report has as moved ahead.
func movedAhead(n report.Node) (names []string) {
	for _, vm := range n.VMs {
		if vm.Ahead && vm.Done && vm.Seconds > 0 {
			names = append(names, vm.Name)
		}
	}
	return names
}

func TestOnlyMigrationsGoAheadOfTheCordon(t *testing.T) {
	withVMsOnTheLastNode(t, func(c *enginetest.Cluster, m *maintenance) {
		r, err := m.roll(Options{NoReboot: true})
		if err != nil {
			c.Fatal(err)
		}
		c.WantMinutes("cordon n1 0, cordon n2 1, migrate web 1, cordon n3 2, restart db 2, evict api 2",
			"cordon", "migrate", "restart", "evict")
		if got := movedAhead(r.Nodes[2]); !slices.Equal(got, []string{"web"}) || len(r.Nodes[2].VMs) != 2 {
			c.Errorf("n3 has the VMs %+v", r.Nodes[2].VMs)
		}
		if times := c.TimesLogged("migrated from n3"); times != 1 {
			c.Errorf("the move was logged %d times", times)
		}
	}, fixture.VM("web", "n3"), enginetest.Restarted("db", "n3"), enginetest.Replica("api", "n3"))
}

func TestADrainTakesOverAMigrationThatBeganAhead(t *testing.T) {
	withVMsOnTheLastNode(t, func(c *enginetest.Cluster, m *maintenance) {
		c.CopyTimes = map[string]time.Duration{"web": 2 * time.Minute}
		r, err := m.roll(Options{NoReboot: true})
		if err != nil {
			c.Fatal(err)
		}
		c.WantWrites("migrate web", "migrate", "cancel")
		if vm := r.Nodes[2].VMs[0]; !vm.Ahead || vm.Seconds < 120 {
			c.Errorf("got %+v", vm)
		}
	}, fixture.VM("web", "n3"))
}

func TestAMigrationThatFailsAheadIsLeftToTheDrain(t *testing.T) {
	withVMsOnTheLastNode(t, func(c *enginetest.Cluster, m *maintenance) {
		c.FailedCopies = map[string]int{"web": 1}
		r, err := m.roll(Options{NoReboot: true})
		if err != nil {
			c.Fatal(err)
		}
		c.WantMinutes("migrate web 0, migrate web 1", "migrate")
		if vm := r.Nodes[2].VMs[0]; vm.Ahead || !vm.Done {
			c.Errorf("got %+v", vm)
		}
	}, fixture.VM("web", "n3"))
}

func TestVMsMoveAheadOnlyOnceThePrecheckHasPassedAndItRunsAgain(t *testing.T) {
	withVMsOnTheLastNode(t, func(c *enginetest.Cluster, m *maintenance) {
		healthyAt := c.Now().Add(100 * time.Second)
		var mu sync.Mutex
		var passes []time.Time
		precheck := func(_ context.Context, node string) error {
			mu.Lock()
			defer mu.Unlock()
			switch {
			case node != "n3":
				return nil
			case len(passes) == 0 && len(c.Writes("migrate")) > 0:
				c.Error("a VM moved before the precheck had passed")
			case c.Now().Before(healthyAt):
				return errors.New("Ceph is degraded")
			}
			passes = append(passes, c.Now())
			return nil
		}
		r, err := m.roll(Options{NoReboot: true, Precheck: precheck})
		if err != nil || len(passes) != 2 || len(movedAhead(r.Nodes[2])) != 1 {
			c.Errorf("got %v, after passes at %v: %+v", err, passes, r.Nodes[2].VMs)
		}
		if times := c.TimesLogged("do not move ahead until the precheck passes"); times != 1 {
			c.Errorf("the wait was logged %d times", times)
		}
	}, fixture.VM("web", "n3"))
}

func TestARollThatStopsCancelsWhatIsMovingAheadAndReportsWhatHasMoved(t *testing.T) {
	withVMsOnTheLastNode(t, func(c *enginetest.Cluster, m *maintenance) {
		c.CopyTimes = map[string]time.Duration{"slow": time.Hour}
		m.failOn = []string{"n2"}
		r, err := m.roll(Options{NoReboot: true})
		if !errors.Is(err, run.ErrIncomplete) {
			c.Errorf("got %v", err)
		}
		c.WantWrites("cancel slow", "cancel")
		m.wantCordoned("n2")
		if got := movedAhead(r.Nodes[2]); !slices.Equal(got, []string{"quick"}) {
			c.Errorf("n3 has the VMs %+v", r.Nodes[2].VMs)
		}
	}, fixture.VM("quick", "n3"), fixture.VM("slow", "n3"))
}

func TestAGuestThatIsLostAfterMovingAheadIsStartedAndStopsTheRoll(t *testing.T) {
	withVMsOnTheLastNode(t, func(c *enginetest.Cluster, m *maintenance) {
		time.AfterFunc(90*time.Second, func() { c.EndGuest("web", fixture.GuestFails, fixture.PodEnds) })
		r, err := m.roll(Options{NoReboot: true})
		if !errors.Is(err, run.ErrIncomplete) || !run.HasReason(r.Nodes[2].Remaining, report.ReasonGuestLost) {
			c.Errorf("got %v: %+v", err, r.Nodes[2])
		}
		c.WantWrites("start web", "start")
		m.wantNodes("n1", "n2")
		m.wantCordoned()
	}, enginetest.Manual("web", "n3"))
}

// n2 is back, and n3 could be taken, before the guest has been started again.
func TestAGuestThatIsLostAheadStopsTheRollBeforeItIsBack(t *testing.T) {
	withVMsOnTheLastNode(t, func(c *enginetest.Cluster, m *maintenance) {
		time.AfterFunc(119*time.Second, func() { c.EndGuest("web", fixture.GuestFails, fixture.PodEnds) })
		if _, err := m.roll(Options{NoReboot: true}); !errors.Is(err, run.ErrIncomplete) {
			c.Errorf("got %v", err)
		}
		c.WantWrites("cordon n1, cordon n2", "cordon")
		c.WantWrites("start web", "start")
	}, enginetest.Manual("web", "n3"))
}

func TestNothingMovesAheadFromANodeThatIsBlockedMidway(t *testing.T) {
	withVMsOnTheLastNode(t, func(c *enginetest.Cluster, m *maintenance) {
		time.AfterFunc(30*time.Second, func() {
			c.ChangeNode("n3", func(node *corev1.Node) { node.Annotations["vmdrain.io/on-drain"] = "block" })
		})
		if _, err := m.roll(Options{NoReboot: true}); !errors.Is(err, run.ErrIncomplete) {
			c.Errorf("got %v", err)
		}
		c.WantWrites("", "migrate")
	}, fixture.VM("web", "n3"))
}

func TestTheNextRunStartsAGuestThatWasLostAheadWithNoRunToSeeIt(t *testing.T) {
	withVMsOnTheLastNode(t, func(c *enginetest.Cluster, m *maintenance) {
		c.CopyTimes = map[string]time.Duration{"web": time.Hour}
		ctx, terminate := context.WithCancel(c.Context())
		time.AfterFunc(90*time.Second, terminate)
		options := Options{ID: "june", NoReboot: true, InOrder: true, Maintain: m.run}
		if _, err := Run(ctx, c.Session(), []string{"n1", "n2", "n3"}, options); err == nil {
			c.Fatal("the first run was not cut short")
		}
		c.EndGuest("web", fixture.GuestFails, fixture.PodEnds)
		migration := c.Snapshot().Migrations[0].DeepCopy()
		migration.Status.Phase = virtv1.MigrationFailed
		c.Put(migration)

		r, err := m.roll(options)
		if !errors.Is(err, run.ErrIncomplete) || !run.HasReason(r.Nodes[2].Remaining, report.ReasonGuestLost) {
			c.Errorf("got %v: %+v", err, r.Nodes)
		}
		c.WantWrites("migrate web, start web", "migrate", "cancel", "start")
	}, enginetest.Manual("web", "n3"))
}

func TestTheEndOfARollCancelsNoMigrationOfAnotherDrain(t *testing.T) {
	withVMsOnTheLastNode(t, func(c *enginetest.Cluster, m *maintenance) {
		c.CopyTimes = map[string]time.Duration{"web": 5 * time.Minute}
		m.failOn = []string{"n2"}
		var byHand sync.WaitGroup
		byHand.Go(func() {
			time.Sleep(90 * time.Second)
			if _, err := c.Drain(c.Context(), "n3"); err != nil {
				c.Error(err)
			}
		})
		if _, err := m.roll(Options{NoReboot: true}); err == nil {
			c.Error("the roll did not stop")
		}
		byHand.Wait()
		c.WantWrites("migrate web", "migrate", "cancel")
	}, fixture.VM("web", "n3"))
}

func TestALaterRunDoesNotCallALostGuestMigrated(t *testing.T) {
	withVMsOnTheLastNode(t, func(c *enginetest.Cluster, m *maintenance) {
		time.AfterFunc(90*time.Second, func() { c.EndGuest("web", fixture.GuestFails, fixture.PodEnds) })
		options := Options{ID: "june", NoReboot: true}
		if _, err := m.roll(options); err == nil {
			c.Fatal("the first run did not stop")
		}
		r, err := m.roll(options)
		if vms := r.Nodes[2].VMs; err != nil || len(vms) != 1 || vms[0].Action != report.VMRestart {
			c.Errorf("got %v: %+v", err, vms)
		}
	}, enginetest.Manual("web", "n3"))
}
