package shutdown

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func ranked(name, node, order string, grace time.Duration) *fixture.Guest {
	return fixture.VM(name, node, enginetest.Ranked(order), fixture.GracePeriod(int64(grace.Seconds())))
}

// threeRanks has a VM of each order. They stop in the order of their names.
func threeRanks() []cluster.Object {
	return enginetest.Objects(
		ranked("app", "n2", "3", 10*time.Minute), ranked("db", "n1", "2", 5*time.Minute),
		ranked("dns", "n2", "1", time.Minute))
}

// withConsent runs a test in which every VM may be stopped.
func withConsent(t *testing.T, objects []cluster.Object, test func(*enginetest.Cluster)) {
	t.Helper()
	enginetest.With(t, objects, func(c *enginetest.Cluster) {
		c.Options.StopUnmovable = true
		test(c)
	})
}

// shutDown stops the VMs of n1 and n2.
func shutDown(c *enginetest.Cluster, options Options) (*report.Report, error) {
	return run.Conclude(Run(c.Context(), c.Session(), []string{"n1", "n2"}, options))
}

func mustShutDown(c *enginetest.Cluster, options Options) *report.Report {
	c.Helper()
	r, err := shutDown(c, options)
	if err != nil || r.Result != report.Stopped {
		c.Fatalf("%v, after %s: %+v", err, c.WriteLog(), r)
	}
	return r
}

func wantIncomplete(c *enginetest.Cluster, options Options) *report.Report {
	c.Helper()
	r, err := shutDown(c, options)
	if !errors.Is(err, run.ErrIncomplete) {
		c.Fatalf("%v, after %s: %+v", err, c.WriteLog(), r)
	}
	return r
}

func wantWarning(c *enginetest.Cluster, warnings []string, words string) {
	c.Helper()
	if !slices.ContainsFunc(warnings, func(w string) bool { return strings.Contains(w, words) }) {
		c.Errorf("no warning says %q: %q", words, warnings)
	}
}

func TestRanksStopInTurnOverAllNodes(t *testing.T) {
	objects := append(threeRanks(), enginetest.Replica("web", "n1"), fixture.Budget("web"))
	withConsent(t, objects, func(c *enginetest.Cluster) {
		c.ShutdownTimes = map[string]time.Duration{"app": 3 * time.Minute, "db": 2 * time.Minute}
		r := mustShutDown(c, Options{})
		c.WantMinutes("cordon n1 0, cordon n2 0, halt app 0, halt db 3, halt dns 5, mark n1 5, mark n2 5",
			"cordon", "halt", "mark", "evict", "migrate")
		if db := r.Nodes[0].VMs[0]; !db.Done || !db.Off || db.EstimatedSeconds != 300 || int(db.Seconds) != 120 {
			c.Errorf("got %+v", db)
		}
		if r.Estimate.Seconds != 16*60 {
			c.Errorf("got %+v", r.Estimate)
		}
		if node := c.Snapshot().Node("n1"); node.Labels[undo.RemediationLabel] == "" {
			c.Error("a health check may fence the node once it is off")
		}
	})
}

func TestOneRankStopsTogether(t *testing.T) {
	withConsent(t, enginetest.Objects(fixture.VM("a", "n1"), fixture.VM("b", "n1"), fixture.VM("c", "n2")),
		func(c *enginetest.Cluster) {
			c.ShutdownTimes = map[string]time.Duration{"a": time.Second, "b": time.Second, "c": time.Second}
			mustShutDown(c, Options{})
			if halts := c.Writes("halt"); len(halts) != 3 || halts[2].After != halts[0].After {
				c.Errorf("got %v", halts)
			}
		})
}

func TestNothingIsChangedWithoutConsentToEveryVM(t *testing.T) {
	for _, patterns := range [][]string{nil, {"app", "db"}} {
		enginetest.With(t, threeRanks(), func(c *enginetest.Cluster) {
			c.Options.StopVMs = plantest.Names(patterns...)
			if _, err := shutDown(c, Options{SkipBlocked: true}); !errors.Is(err, run.ErrBlocked) {
				c.Errorf("got %v", err)
			}
			c.WantWrites("")
		})
	}
}

func TestABlockerRefusesTheShutdownUnlessItIsSkipped(t *testing.T) {
	batch := ranked("batch", "n1", "9", time.Minute).RunStrategy(virtv1.RunStrategyOnce)
	withConsent(t, enginetest.Objects(batch, fixture.VM("web", "n1")), func(c *enginetest.Cluster) {
		if _, err := shutDown(c, Options{}); !errors.Is(err, run.ErrBlocked) {
			c.Errorf("got %v", err)
		}
		_, err := DryRun(c.Context(), c.Session(), []string{"n1"}, Options{SkipBlocked: true})
		if !errors.Is(err, run.ErrIncomplete) {
			c.Errorf("the dry run ends with %v", err)
		}
		c.WantWrites("")

		r := wantIncomplete(c, Options{SkipBlocked: true})
		c.WantRemaining(r, report.ReasonNotRestartable, "Once")
		c.WantWrites("halt web", "halt", "delete")
		if r.Nodes[1].Result != report.Stopped {
			c.Errorf("got %+v", r.Nodes[1])
		}

		c.Options.DiscardVMs = plantest.Names("batch")
		mustShutDown(c, Options{})
		c.WantWrites("halt web, delete virt-launcher-batch", "halt", "delete")
	})
}

func TestADeadNodeIsSkippedUntouched(t *testing.T) {
	withConsent(t, append(threeRanks(), fixture.Node("n1", fixture.Unreachable())), func(c *enginetest.Cluster) {
		r := wantIncomplete(c, Options{SkipBlocked: true})
		c.WantRemaining(r, report.ReasonNodeUnreachable, "not Ready")
		c.WantWrites("cordon n2, halt app, halt dns, mark n2")
	})
}

func TestANodeThatIsDeletedMeanwhileHoldsUpNoOther(t *testing.T) {
	withConsent(t, threeRanks(), func(c *enginetest.Cluster) {
		c.ShutdownTimes = map[string]time.Duration{"app": time.Minute}
		time.AfterFunc(time.Second, func() { c.Delete(fixture.Node("n1")) })
		r := wantIncomplete(c, Options{})
		c.WantRemaining(r, report.ReasonNodeUnreachable, "deleted")
		c.WantWrites("halt app, halt dns", "halt")
	})
}

func TestEachVMHasItsGracePeriodBeforeThePowerGoes(t *testing.T) {
	withConsent(t, threeRanks(), func(c *enginetest.Cluster) {
		c.ShutdownTimes = map[string]time.Duration{"app": 10 * time.Minute, "db": 5 * time.Minute}
		const left = 11 * time.Minute
		r := mustShutDown(c, Options{Until: time.Now().Add(left)})
		c.WantMinutes("halt app 0, halt db 6, halt dns 10", "halt")
		for i, grace := range []time.Duration{10 * time.Minute, 5 * time.Minute, time.Minute} {
			if halt := c.Writes("halt")[i]; halt.After > left-grace {
				c.Errorf("%s came after %s", halt.Line, halt.After)
			}
		}
		wantWarning(c, r.Warnings, "the order is kept only if")
		wantWarning(c, r.Nodes[0].Warnings, "default/db was asked to stop before its turn")
	})
}

func TestASnapshotIsWaitedForWhileThereIsTimeEvenBeyondTheStallTimeout(t *testing.T) {
	db := ranked("db", "n1", "0", time.Minute).Edit(func(vm *cluster.VM) { vm.Status.SnapshotInProgress = new("s") })
	withConsent(t, enginetest.Objects(db), func(c *enginetest.Cluster) {
		c.Options.StallTimeout = time.Minute
		mustShutDown(c, Options{Until: time.Now().Add(5 * time.Minute)})
		c.WantMinutes("cordon n1 0, cordon n2 0, halt db 4", "cordon", "halt")
	})
}

func TestAVMWhoseNodeIsBrieflyLostIsStillOneThatWeStopped(t *testing.T) {
	withConsent(t, threeRanks(), func(c *enginetest.Cluster) {
		c.ShutdownTimes = map[string]time.Duration{"app": time.Minute, "db": time.Minute}
		ready := func(node *corev1.Node) { node.Status = fixture.Node("n2").Status }
		time.AfterFunc(time.Second, func() { c.ChangeNode("n2", fixture.Unreachable()) })
		time.AfterFunc(10*time.Second, func() { c.ChangeNode("n2", ready) })
		if app := mustShutDown(c, Options{}).Nodes[1].VMs[0]; !app.Off || app.Reason != report.ReasonResumed {
			c.Errorf("got %+v", app)
		}
	})
}

func TestAGuestThatNeverEndsHoldsTheNextRankOnlyForItsGracePeriod(t *testing.T) {
	objects := enginetest.Objects(ranked("app", "n1", "1", 90*time.Second), fixture.VM("db", "n2"))
	withConsent(t, objects, func(c *enginetest.Cluster) {
		c.Options.StallTimeout = 3 * time.Minute
		c.ShutdownTimes = map[string]time.Duration{"app": 24 * time.Hour}
		r := wantIncomplete(c, Options{})
		c.WantMinutes("halt app 0, halt db 2", "halt")
		c.WantRemaining(r, report.ReasonTerminating, "after its grace period")
	})
}

func TestAVMThatCannotBeHaltedHoldsUpNoOther(t *testing.T) {
	withConsent(t, threeRanks(), func(c *enginetest.Cluster) {
		c.Refuse = fake.Refusing("halt db", apierrors.NewBadRequest("a policy forbids it"))
		r := wantIncomplete(c, Options{})
		c.WantRemaining(r, report.ReasonRefused, "a policy forbids it")
		c.WantWrites("halt app, halt dns", "halt")
	})
}

func TestARefusedCordonHoldsNothingUp(t *testing.T) {
	for _, refusal := range []error{
		apierrors.NewBadRequest("it is the last node"),
		apierrors.NewInternalError(errors.New(`admission webhook "nodes" denied the request: it is the last node`)),
	} {
		withConsent(t, threeRanks(), func(c *enginetest.Cluster) {
			c.Refuse = fake.Refusing("cordon n2", refusal)
			r := mustShutDown(c, Options{})
			c.WantWrites("cordon n1, halt app, halt db, halt dns", "cordon", "halt")
			wantWarning(c, r.Nodes[1].Warnings, "it is the last node")
			if len(undo.DownVMs(c.Snapshot(), "n2")) != 2 {
				c.Error("the node does not vouch for its VMs, so no restore would start them")
			}
		})
	}
}

func TestNoVMIsStoppedThatItsNodeHasNoRecordOf(t *testing.T) {
	withConsent(t, threeRanks(), func(c *enginetest.Cluster) {
		c.Refuse = func(write string) error {
			if strings.HasSuffix(write, " n1") {
				return apierrors.NewBadRequest("no edits")
			}
			return nil
		}
		r := wantIncomplete(c, Options{})
		c.WantRemaining(r, report.ReasonRefused, "no edits")
		c.WantWrites("halt app, halt dns", "halt")
	})
}

func TestAVMThatArrivesMeanwhileIsStoppedIfThereIsConsent(t *testing.T) {
	objects := enginetest.Objects(ranked("app", "n2", "1", time.Hour))
	enginetest.With(t, objects, func(c *enginetest.Cluster) {
		c.Options.StopVMs = plantest.Names("app*")
		c.ShutdownTimes = map[string]time.Duration{"app": time.Minute}
		time.AfterFunc(time.Second, func() { c.Put(fixture.VM("app2", "n1"), fixture.VM("other", "n1")) })
		r := wantIncomplete(c, Options{})
		c.WantWrites("halt app, halt app2", "halt")
		c.WantRemaining(r, report.ReasonPowerCut, "no flag allows")
		if len(undo.DownVMs(c.Snapshot(), "n1")) != 1 {
			c.Error("no restore would start app2")
		}
	})
}

func TestAMigrationIsCancelledBeforeItsVMIsStopped(t *testing.T) {
	withConsent(t, enginetest.Objects(fixture.VM("a", "n1")), func(c *enginetest.Cluster) {
		c.CopyTimes = map[string]time.Duration{"a": time.Hour}
		if _, err := c.CreateMigration(c.Context(), fixture.Migration("theirs", "a")); err != nil {
			c.Fatal(err)
		}
		mustShutDown(c, Options{})
		c.WantMinutes("migrate a 0, cancel a 0, halt a 0", "migrate", "cancel", "halt")
	})
}

func TestAVMWhoseMigrationCannotBeCancelledMayGetAway(t *testing.T) {
	withConsent(t, enginetest.Objects(fixture.VM("a", "n1")), func(c *enginetest.Cluster) {
		c.CopyTimes = map[string]time.Duration{"a": time.Minute}
		c.Refuse = fake.Refusing("cancel a", apierrors.NewBadRequest("no"))
		if _, err := c.CreateMigration(c.Context(), fixture.Migration("theirs", "a")); err != nil {
			c.Fatal(err)
		}
		r := mustShutDown(c, Options{})
		c.WantWrites("", "halt", "cancel")
		if a := r.Nodes[0].VMs[0]; a.Action != report.VMMigrate || a.Target != fake.Spare || a.Off {
			c.Errorf("got %+v", a)
		}
	})
}

func TestAReplicaThatIsReplacedOnTheSameNodeIsNotStoppedForEver(t *testing.T) {
	replica := func(name string) *fixture.Guest {
		g := fixture.VM(name, "n1").Bare()
		const kind = "VirtualMachineInstanceReplicaSet"
		g.VMI.OwnerReferences = fixture.Controller("kubevirt.io/v1", kind, new(fixture.Meta(kind, "default", "set")))
		return g
	}
	objects := enginetest.Objects(replica("r1"), replica("r2"), fixture.VM("slow", "n2"))
	withConsent(t, objects, func(c *enginetest.Cluster) {
		c.ShutdownTimes = map[string]time.Duration{"slow": 20 * time.Second}
		time.AfterFunc(5*time.Second, func() { c.Put(replica("r3")) })
		r := wantIncomplete(c, Options{})
		c.WantRemaining(r, report.ReasonReturning, "replica set")
		if deletions := c.Writes("delete"); len(deletions) != 2 {
			c.Errorf("got %v", deletions)
		}
	})
}

func TestAGuestThatCrashesBeforeItsTurnIsRecordedAndLeftOff(t *testing.T) {
	objects := enginetest.Objects(enginetest.Manual("db", "n1"), ranked("app", "n2", "1", time.Hour))
	withConsent(t, objects, func(c *enginetest.Cluster) {
		c.ShutdownTimes = map[string]time.Duration{"app": time.Minute}
		time.AfterFunc(time.Second, func() { c.EndGuest("db", fixture.GuestFails, fixture.PodEnds) })
		r := wantIncomplete(c, Options{})
		c.WantRemaining(r, report.ReasonGuestLost, "off until the node is restored")
		c.WantWrites("record db", "record", "start")

		mustShutDown(c, Options{})
		mustRestoreAll(c)
		c.WantWrites("start db", "start")
	})
}

func TestTheVMsVolumesAreWaitedForEvenByALaterRun(t *testing.T) {
	objects := enginetest.Objects(fixture.VM("db", "n1", fixture.Disk("data")),
		enginetest.Replica("metrics", "n1", fixture.Mounts("tsdb")))
	for _, name := range []string{"data", "tsdb"} {
		objects = append(objects, fixture.BoundVolume(fixture.Volume(name)), fixture.Attachment(name, "n1"))
	}
	withConsent(t, objects, func(c *enginetest.Cluster) {
		c.Options.Timeout = time.Minute
		for range 2 {
			c.WantRemaining(wantIncomplete(c, Options{}), report.ReasonAttached, "detach")
		}
		c.Delete(fixture.Attachment("data", "n1"))
		if attached := mustShutDown(c, Options{}).Nodes[0].Attached; len(attached) != 1 || attached[0].Name != "tsdb" {
			c.Errorf("got %+v", attached)
		}
	})
}

func TestAnInterruptedShutdownStopsNoMoreAndIsCarriedOn(t *testing.T) {
	withConsent(t, threeRanks(), func(c *enginetest.Cluster) {
		c.ShutdownTimes = map[string]time.Duration{"app": 2 * time.Minute}
		ctx, interrupt := context.WithCancelCause(c.Context())
		time.AfterFunc(time.Minute, func() { interrupt(run.ErrInterrupted) })
		r, err := Run(ctx, c.Session(), []string{"n1", "n2"}, Options{})
		if !errors.Is(err, run.ErrInterrupted) {
			c.Errorf("got %v", err)
		}
		c.WantRemaining(r, report.ReasonQueued, "after the VMs of order 3")
		c.WantWrites("halt app", "halt")

		mustShutDown(c, Options{})
		c.WantMinutes("halt app 0, halt db 2, halt dns 2", "halt")
		writes := c.WriteLog()
		mustShutDown(c, Options{})
		c.WantWrites(writes)
	})
}

func TestAShutdownThatIsTakenOverEnds(t *testing.T) {
	withConsent(t, threeRanks(), func(c *enginetest.Cluster) {
		c.ShutdownTimes = map[string]time.Duration{"app": 2 * time.Minute}
		began := time.Now()
		c.LockError = func() error {
			if time.Since(began) > time.Minute {
				return kube.ErrLockLost
			}
			return nil
		}
		if _, err := shutDown(c, Options{}); !errors.Is(err, kube.ErrLockLost) {
			c.Errorf("got %v", err)
		}
		c.WantWrites("halt app", "halt")
	})
}

func TestAMissingPermissionChangesNothing(t *testing.T) {
	withConsent(t, threeRanks(), func(c *enginetest.Cluster) {
		c.CheckPermissions = func(needs []kube.Permission) error {
			if slices.ContainsFunc(needs, func(p kube.Permission) bool { return p.Subresource == "start" }) {
				return kube.ErrMissingPermission
			}
			return nil
		}
		if _, err := shutDown(c, Options{}); !errors.Is(err, kube.ErrMissingPermission) {
			c.Errorf("got %v", err)
		}
		c.WantWrites("")
	})
}

func TestANodeThatIsUncordonedMeanwhileIsCordonedAgain(t *testing.T) {
	withConsent(t, threeRanks(), func(c *enginetest.Cluster) {
		c.ShutdownTimes = map[string]time.Duration{"app": time.Minute}
		uncordon := func(node *corev1.Node) { node.Spec.Unschedulable = false }
		time.AfterFunc(time.Second, func() { c.ChangeNode("n1", uncordon) })
		mustShutDown(c, Options{})
		c.WantWrites("cordon n1, cordon n2, cordon n1", "cordon")
	})
}

func TestEvenARefusedShutdownPutsBackWhatAKilledRunHasLeft(t *testing.T) {
	pdb := fixture.Budget("solo", fixture.MinAvailable("0"))
	pdb.Annotations = map[string]string{undo.Annotation: `{"version":3,"node":"n1","pod":"solo-0",` +
		`"threshold":{"original":{"minAvailable":1},"ours":{"minAvailable":0}}}`}
	objects := enginetest.Objects(fixture.Node("n1", fixture.VouchesForAll()), pdb, fixture.VM("bare", "n1").Bare())
	withConsent(t, objects, func(c *enginetest.Cluster) {
		if _, err := shutDown(c, Options{}); !errors.Is(err, run.ErrBlocked) {
			c.Errorf("got %v", err)
		}
		c.WantWrites("close solo")
	})
}

func TestSlowCordonsKeepNoVMFromItsGracePeriod(t *testing.T) {
	objects := enginetest.Objects(ranked("db", "n1", "0", time.Minute), ranked("web", "n1", "1", time.Second))
	withConsent(t, objects, func(c *enginetest.Cluster) {
		c.Refuse = func(write string) error {
			if strings.HasPrefix(write, "cordon") {
				time.Sleep(time.Minute) // The time is simulated.
			}
			return nil
		}
		mustShutDown(c, Options{Until: time.Now().Add(2*time.Minute + time.Second)})
		c.WantWrites("cordon n1, halt db, cordon n2, halt web", "cordon", "halt")
	})
}
