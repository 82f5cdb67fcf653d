package assist

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/nodestatus"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// unprotected is a VM that a drain migrates, and that an eviction powers off.
func unprotected(name string) *fixture.Guest {
	return enginetest.Restarted(name, "n1", plantest.OnDrain("migrate"))
}

func TestAVMIsHeldFromKuredsLockUntilItHasMigrated(t *testing.T) {
	verbs := []string{"hold", "release", "migrate"}
	withAssist(t, enginetest.Objects(unprotected("a"), fixture.VM("elsewhere", "n2")), func(c *enginetest.Cluster) {
		kured(c, kuredWants)
		c.WantWrites("", verbs...)
		c.Put(fixture.Kured("n1"))
		time.Sleep(time.Second)
		c.WantWrites("hold a", verbs...)
		status := nodestatus.Of(c.Snapshot(), nil).Nodes
		if len(status) != 1 || status[0].State != report.StateHeld || len(status[0].Held) != 1 {
			c.Errorf("got the status %+v", status)
		}
		kured(c, kuredDrains)
		c.WantWrites("hold a, migrate a, release a", verbs...)
	})
}

func TestAVMThatIsToRestartAnywayIsHeldOnlyUntilAPlanShowsThat(t *testing.T) {
	withAssist(t, enginetest.Objects(enginetest.Restarted("a", "n1")), func(c *enginetest.Cluster) {
		kured(c, kuredLocks)
		time.Sleep(5 * time.Minute)
		c.WantWrites("hold a, release a", "hold", "release", "restart")
	})
}

func TestAHoldEndsWhenTheUpdaterGivesUp(t *testing.T) {
	withAssist(t, enginetest.Objects(unprotected("a")), func(c *enginetest.Cluster) {
		kured(c, kuredLocks)
		kured(c, kuredWants)
		c.WantWrites("hold a, release a", "hold", "release", "migrate")
	})
}

func TestACopyThatIsLongerThanOneOfKuredsTriesCompletes(t *testing.T) {
	withAssist(t, enginetest.Objects(unprotected("a")), func(c *enginetest.Cluster) {
		c.CopyTimes = map[string]time.Duration{"a": 50 * time.Second}
		kured(c, kuredDrains)
		kured(c, kuredWants)
		c.WantWrites("migrate a", "migrate", "cancel")
		if c.TimesLogged("kured is taking it") != 1 || c.TimesLogged("kured has let go of it") != 1 {
			c.Error("the log does not say what kured has done")
		}
	})
}

func TestAnUpdaterThatIsTooQuickIsNamed(t *testing.T) {
	const warning = "kured has evicted it before it could be held > give kured --drain-delay"
	objects := enginetest.Objects(unprotected("early"), enginetest.Restarted("released", "n1"))
	withAssist(t, objects, func(c *enginetest.Cluster) {
		c.EndGuest("early", fixture.PodEvicted)
		kured(c, kuredLocks)
		c.EndGuest("released", fixture.PodEvicted)
		time.Sleep(time.Second)
		if times := c.TimesLogged(warning); times != 1 {
			c.Errorf("it warned %d times", times)
		}
	})
}

func TestAHoldFollowsALockAtOnceEvenJustAfterAStep(t *testing.T) {
	withAssist(t, enginetest.Objects(unprotected("a")), func(c *enginetest.Cluster) {
		c.ChangeNode("n1", fixture.MarkedByKured())
		synctest.Wait()
		c.Put(fixture.Kured("n1"))
		synctest.Wait() // No simulated time passes, so assist cannot have waited for any timer.
		c.WantWrites("hold a", "hold")
	})
}

func TestAHoldOutlastsALockThatExpiresWhileKuredDrains(t *testing.T) {
	withAssist(t, enginetest.Objects(enginetest.Restarted("a", "n1").Bare()), func(c *enginetest.Cluster) {
		set := fixture.Kured()
		set.Annotations = map[string]string{
			fixture.KuredLock: `{"nodeID":"n1","created":"2026-03-01T12:00:00Z","TTL":60000000000}`,
		}
		c.ChangeNode("n1", fixture.Cordoned())
		c.Put(set)
		time.Sleep(3 * time.Minute)
		c.WantWrites("hold a", "hold", "release")
		kured(c, kuredIsDone)
		c.WantWrites("hold a, release a", "hold", "release")
	})
}

func TestAVMThatWasToMigrateStaysHeldWhenItsTargetHasGone(t *testing.T) {
	guest := enginetest.Restarted("a", "n1").Edit(func(vm *cluster.VM) { vm.Spec.Template.Spec.EvictionStrategy = nil })
	withAssist(t, enginetest.Objects(guest), func(c *enginetest.Cluster) {
		kured(c, kuredLocks)
		c.ChangeNode("n2", fixture.Cordoned())
		c.ChangeNode(fake.Spare, fixture.Cordoned())
		kured(c, kuredDrains)
		c.WantWrites("hold a", "hold", "release")
	})
}

func TestTooManyShutdownsHoldUpNoMigration(t *testing.T) {
	objects := enginetest.Objects(unprotected("a"), enginetest.Restarted("b", "n1"))
	enginetest.With(t, objects, func(c *enginetest.Cluster) {
		c.Options.MaxShutdowns = new(0)
		defer startAssist(c)()
		kured(c, kuredDrains)
		c.WantWrites("migrate a, release a", "migrate", "restart", "release")
	})
}

func TestAHoldOutlastsAssistUntilARestore(t *testing.T) {
	enginetest.With(t, enginetest.Objects(enginetest.Restarted("a", "n1").Bare()), func(c *enginetest.Cluster) {
		stop := startAssist(c)
		kured(c, kuredDrains)
		stop()
		c.WantWrites("hold a", "hold", "release")
		if c.TimesLogged("still holding 1 VM (default/a)") != 1 {
			c.Error("it did not say so as it ended")
		}
		if _, err := c.Restore("n1"); err != nil {
			c.Error(err)
		}
		c.WantWrites("hold a, release a", "hold", "release")
	})
}

func TestTheHoldsOfADeletedNodeAreReleased(t *testing.T) {
	withAssist(t, enginetest.Objects(unprotected("a")), func(c *enginetest.Cluster) {
		kured(c, kuredLocks)
		c.Delete(c.Snapshot().Node("n1"))
		time.Sleep(time.Second)
		c.WantWrites("hold a, release a", "hold", "release")
	})
}

func TestWithoutTheRoleNothingIsHeldAndThatIsSaidOnce(t *testing.T) {
	enginetest.With(t, enginetest.Objects(unprotected("a")), func(c *enginetest.Cluster) {
		c.CheckPermissions = func(needs []kube.Permission) error {
			createsBudgets := func(p kube.Permission) bool {
				return p.Verb == "create" && p.Resource == "poddisruptionbudgets"
			}
			if slices.ContainsFunc(needs, createsBudgets) {
				return fmt.Errorf("%w to create them", kube.ErrMissingPermission)
			}
			return nil
		}
		defer startAssist(c)()
		kured(c, kuredDrains)
		c.WantWrites("migrate a", "hold", "migrate")
		if times := c.TimesLogged("vmdrain-hold"); times != 1 {
			c.Errorf("the role was named %d times", times)
		}
	})
}

func TestMaxShutdownsCountsOverTheUpdatersTries(t *testing.T) {
	onlyOnN1 := fixture.LikePod(fixture.Selects(corev1.LabelHostname, "n1"))
	for name, betweenTries := range map[string]kuredState{"with kured's mark": kuredWants, "without": kuredIsDone} {
		guest := enginetest.Restarted("a", "n1", onlyOnN1)
		enginetest.With(t, enginetest.Objects(guest), func(c *enginetest.Cluster) {
			c.Options.StopUnmovable = true
			c.Options.MaxShutdowns = new(1)
			try := func() {
				defer startAssist(c)() // The count has to outlast it.
				state := kuredDrains
				state.marked = betweenTries.marked
				kured(c, state)
				kured(c, betweenTries)
				bootOnN1(c, "a")
			}
			try()
			try()
			if got := len(c.Writes("halt")); got != 1 || c.TimesLogged("TooManyShutdowns") != 1 {
				c.Errorf("%s: after two tries, got the writes %s", name, c.WriteLog())
			}
			c.ChangeNode("n1", func(node *corev1.Node) { node.Status.NodeInfo.BootID = "boot-1" })
			try()
			if got := len(c.Writes("halt")); got != 2 {
				c.Errorf("%s: in the next update, got the writes %s", name, c.WriteLog())
			}
		})
	}
}

// bootOnN1 puts a VM on n1, since the fake starts every VM on its spare node.
func bootOnN1(c *enginetest.Cluster, name string) {
	s := c.Snapshot()
	vmi := s.VMIs.Get(fixture.Namespace, name)
	pod := s.Launcher(vmi).DeepCopy()
	pod.Spec.NodeName = "n1"
	vmi = vmi.DeepCopy()
	vmi.Status.NodeName = "n1"
	c.Put(vmi, pod)
}

func TestATargetIsWaitedForButNotForEver(t *testing.T) {
	noHandler := fixture.NodeLabels(virtv1.NodeSchedulable, "false")
	rebooting := fixture.Node("n2", fixture.MachineConfig("desiredDrain", "drain-new"), fixture.Cordoned(), noHandler)
	for want, afterwards := range map[string]cluster.Object{"migrate a": fixture.Node("n2"), "halt a": rebooting} {
		enginetest.With(t, enginetest.Objects(fixture.VM("a", "n1"), rebooting), func(c *enginetest.Cluster) {
			c.Delete(c.Snapshot().Node(fake.Spare))
			c.Options.StopUnmovable = true
			c.Options.StallTimeout = time.Minute
			defer startAssist(c)()
			kured(c, kuredDrains)
			c.WantWrites("", "migrate", "halt")
			c.Put(afterwards)
			time.Sleep(time.Minute)
			c.WantWrites(want, "migrate", "halt")
		})
	}
}

func TestAVMIsSentToANodeThatTheUpdaterHasFinished(t *testing.T) {
	due := fixture.Node(fake.Spare, fixture.MarkedByKured())
	withAssist(t, enginetest.Objects(fixture.VM("a", "n1"), due), func(c *enginetest.Cluster) {
		kured(c, kuredDrains)
		if got := c.Snapshot().VMIs.Get(fixture.Namespace, "a").Status.NodeName; got != "n2" {
			c.Errorf("it went to %s", got)
		}
	})
}
