package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kballard/go-shellquote"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

func TestRollMovesEachVMOnce(t *testing.T) {
	f := newFleet(t, 8, 6, 4, 2, 1)
	order := []string{"n5", "n4", "n3", "n2", "n1"}
	wantReport := func(r *result, want report.Result) {
		t.Helper()
		rep := r.wantExit(exitOK).report()
		var names []string
		moves := 0
		for _, n := range rep.Nodes {
			names = append(names, n.Name)
			moves += len(n.VMs)
		}
		if rep.Result != want || !slices.Equal(names, order) || moves != 22 {
			t.Errorf("%s, with %d moves in the order %v", rep.Result, moves, names)
		}
	}

	plan := f.roll("true", "--dry-run", "--id=a").start().wait()
	wantReport(plan, report.Drainable)
	if writes := plan.writes(); len(writes) > 0 || !plan.report().DryRun {
		t.Errorf("no dry run: it wrote %v", writes)
	}
	f.wantMaintained()

	rolled := f.roll(`echo "patched $VMDRAIN_NODE"; printf unfinished >&2`, "--no-reboot").start().wait()
	wantReport(rolled, report.Restored)
	f.wantMaintained(order...)
	f.wantRolled(22)
	if !strings.Contains(rolled.stderr, "patched n3") || strings.Contains(rolled.stdout, "patched") {
		t.Error("the command's output belongs on stderr alone")
	}
}

func TestRollThatCannotFinishChangesNothing(t *testing.T) {
	f := newFleet(t, 1, 1)
	f.addOn("n2", fixture.VM("pinned", "", knob.NotMigratable.To("HostDeviceNotLiveMigratable").OnGuest))

	r := f.roll("true", "--id=a").start().wait().wantExit(exitBlocked)
	if nodes := r.report().Nodes; nodes[0].Result != report.Drainable || nodes[1].Result != report.Blocked {
		t.Errorf("want only the second node blocked: %+v", nodes)
	}
	missing := f.vmdrain("roll", "n1", "--", filepath.Join(t.TempDir(), "absent")).wantExit(exitError).
		wantOutput("cannot run")
	if writes := append(r.writes(), missing.writes()...); len(writes) > 0 {
		t.Errorf("it wrote %v", writes)
	}
	f.wantMaintained()
}

func TestRollWaitsForANodeToComeBack(t *testing.T) {
	f := newFleet(t, 0, 2)
	f.add(fixture.VirtHandler(), fixture.DaemonSet("agent"))
	f.must(f.SetNodeKnob(t.Context(), "n1", knob.HandlerDelay.To(time.Hour)))

	r := f.roll(rebootScript, "--taint=example.com/patching=true:NoExecute").start()
	r.awaitStderr("waiting for a heartbeat")
	n1 := f.node("n1")
	isNoExecute := func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectNoExecute }
	if !n1.Spec.Unschedulable || slices.ContainsFunc(n1.Spec.Taints, isNoExecute) {
		t.Errorf("while its handler is away, n1 must be cordoned and free of our taint: %+v", n1.Spec)
	}
	handlerBack := time.Now()
	f.must(f.SetNodeKnob(t.Context(), "n1", knob.HandlerDelay.To(time.Second)))

	for _, write := range r.wait().wantExit(exitOK).writes("virtualmachineinstancemigrations") {
		if write.Time.Before(handlerBack) {
			t.Errorf("before n1 was back: %v", write)
		}
	}
	f.wantMaintained("n1", "n2")
	f.wantRolled(2)
	if pods := f.podsOn("n2"); len(pods) != 2 {
		t.Errorf("n2 has %d pods, want those of both DaemonSets", len(pods))
	}
}

func TestRollCarriesOn(t *testing.T) {
	// Each case stops a roll at some stage of its first node.
	for _, test := range []struct {
		name       string
		stop       func(*fleet)
		maintained []string
	}{
		{"killed while draining", func(f *fleet) {
			f.kubectl("annotate", "vmi", "n1-vm0", string(knob.CopyTime)+"=2s")
			r := f.roll("true", "--id=a").start()
			f.eventually("a migration exists", func() bool { return len(f.migrations()) > 0 })
			r.kill()
		}, []string{"n1", "n2"}},
		{"killed during the command", func(f *fleet) {
			f.roll(killScript, "--id=a").start().wait().wantExit(exitKilled)
		}, []string{"n1", "n1", "n2"}},
		{"killed during the reboot", func(f *fleet) {
			r := f.roll("true", "--id=a").start()
			r.awaitStderr("waiting for it to reboot")
			r.kill()
			f.must(f.SetNodeKnob(f.t.Context(), "n1", knob.Reboot.To(time.Second)))
		}, []string{"n1", "n2"}},
		{"killed at the gate", func(f *fleet) {
			f.roll("true", "--id=a", "--no-reboot", "--gate", shellquote.Join("sh", "-c", killScript)).start().wait().
				wantExit(exitKilled)
		}, []string{"n1", "n2"}},
		{"terminated during the command", func(f *fleet) {
			r := f.roll("echo working; exec sleep 100", "--id=a").start()
			r.awaitStderr("n1 | working")
			r.signal(syscall.SIGTERM)
			wantRollStoppedBy(f.t, r.wait(), report.ReasonCommandFailed, "terminated")
		}, []string{"n1", "n1", "n2"}},
		{"the command fails", func(f *fleet) {
			wantRollStoppedBy(f.t, f.roll("exit 7", "--id=a").start().wait(), report.ReasonCommandFailed,
				"exit status 7")
			if !f.node("n1").Spec.Unschedulable {
				f.t.Error("a node whose command failed is back in service")
			}
		}, []string{"n1", "n1", "n2"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := newFleet(t, 1, 2)
			test.stop(f)
			// This spares the wait for a dead run's locks, which has tests of its own.
			f.kubectl("delete", "leases", "-l", lockLabel, "-n", corev1.NamespaceNodeLease)

			f.roll(rebootScript, "--id=a").start().wait().wantExit(exitOK)
			if writes := f.roll(rebootScript, "--id=a").start().wait().wantExit(exitOK).wantOutput("skipping 2 nodes").
				writes(); len(writes) > 0 {
				t.Errorf("a finished roll wrote %v", writes)
			}
			f.wantMaintained(test.maintained...)
			f.wantRolled(4)
		})
	}
}

func TestRollDrainsAgainANodeThatIsBackWithItsOldBootID(t *testing.T) {
	f := newFleet(t, 1, 0).over("n1")
	first := f.roll("true", "--id=a").start()
	first.awaitStderr("waiting for it to reboot")
	first.signal(syscall.SIGTERM)
	first.wait().wantExit(exitIncomplete)
	f.vmdrain("restore", "n1", "--bring-back").wantExit(exitOK)
	f.wantHosted("n1", "n1-vm0")

	f.roll(rebootScript, "--id=a").start().wait().wantExit(exitOK)
	f.wantMaintained("n1", "n1")
	f.wantRolled(3)
}

func TestRollSettlesBeforeTheNextNode(t *testing.T) {
	f := newFleet(t, 0, 1)
	open := filepath.Join(t.TempDir(), "open")
	gate := "--gate=" + shellquote.Join("sh", "-c", `echo "$VMDRAIN_NODE is degraded"; test -e "$0"`, open)

	timeOutAt := func(fragment string, flags ...string) *result {
		t.Helper()
		return f.timedOutAt(fragment, func(timeout string) *run {
			return f.roll("true", append(flags, "--id=a", "--settle-timeout="+timeout)...)
		})
	}
	wantRollStoppedBy(t, timeOutAt("to reboot"), report.ReasonSettling, "to reboot")
	timeOutAt("n1 is degraded", "--no-reboot", gate).wantExit(exitIncomplete).
		wantOutcomes("n1 incomplete Settling GateFailed", "n2 drainable")

	r := f.roll("true", "--id=a", "--no-reboot", gate).start()
	r.awaitStderr("n1 is degraded")
	f.wantMaintained("n1")
	wantNoDiff(t, "the nodes that are out", f.nodesWhere(isOut), []string{"n1"})
	f.must(os.WriteFile(open, nil, 0o600))
	r.wait().wantExit(exitOK)
	f.wantMaintained("n1", "n2")
	f.wantRolled(1)
}

func TestRollWaitsForBudgetsThatWereHealthy(t *testing.T) {
	f := newFleet(t, 0, 1)
	f.addOn("n1", fixture.Deployment("slow", 1, knob.StartTime.To(time.Hour).OnPod), fixture.Budget("slow"))
	f.add(fixture.Budget("never-healthy"))

	r := f.roll("true", "--no-reboot").start()
	r.awaitStderr("waiting for it to be healthy again")
	f.wantMaintained("n1")
	f.kubectl("annotate", "pods", "--overwrite", "-l", fixture.AppLabel+"=slow", string(knob.StartTime)+"=0s")
	f.eventually("the second node is drained", func() bool { return len(f.podsOn("n2")) == 0 })
	f.eventually("the pod is replaced again", func() bool { return len(f.podsOn("n1")) == 2 })
	f.kubectl("annotate", "pods", "--overwrite", "-l", fixture.AppLabel+"=slow", string(knob.StartTime)+"=0s")
	r.wait().wantExit(exitOK)
	f.wantMaintained("n1", "n2")
	f.wantRolled(1)
}

func TestRollRestoresAfterAFailedCommandIfAsked(t *testing.T) {
	f := newFleet(t, 0, 1)
	wantRollStoppedBy(t, f.roll("exit 7", "--no-reboot", "--restore-on-failure").start().wait(),
		report.ReasonCommandFailed, "exit status 7")
	f.wantMaintained("n1")
	f.wantRolled(0)
}

func TestRefusedRollClosesAKilledRunsBudget(t *testing.T) {
	direct := newPair(t, lab.Options{}, fixture.StatefulSet("solo", 1), fixture.Budget("solo"))
	before := direct.baseline()
	view, evictions := direct.stopAt(evictionResource)
	killed := view.command("n1").start()
	evictions.await()
	killed.kill()
	killed.wait()
	direct.shortenLock()

	direct.vmdrain("roll", "n1", "--relax-pdbs=never", "--", "true").wantExit(exitBlocked)
	direct.wantBudgetsAsIn(before)
	direct.wantN1Unlocked()
}

func TestRollForgetsWhatWasHealthyOnceANodeIsRestored(t *testing.T) {
	f := newFleet(t, 0, 0).over("n1")
	f.addOn("n2", fixture.Deployment("app", 1), fixture.Budget("app", fixture.MinAvailable("1")))
	healthy := func() int32 { return f.budget(metav1.NamespaceDefault, "app").Status.CurrentHealthy }
	f.eventually("the application is up", func() bool { return healthy() == 1 })
	f.roll("exit 7", "--id=a", "--restore-on-failure").start().wait().wantExit(exitIncomplete)

	f.kubectl("annotate", "pods", "-l", fixture.AppLabel+"=app", string(knob.NeverReady)+"=true")
	f.eventually("the application is down", func() bool { return healthy() == 0 })
	f.roll("true", "--id=a", "--no-reboot", "--settle-timeout=10s").start().wait().wantExit(exitOK)
}
