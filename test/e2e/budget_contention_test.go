package e2e

import (
	"context"
	"net/http"
	"os/exec"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/proxy"
)

func TestOperatorThatRevertsABudgetIsNamed(t *testing.T) {
	c, faults := newCluster(t, lab.Options{}).proxied()
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1", fixture.Deployment("solo", 1), fixture.Budget("solo"))
	before := c.budget("default", "solo")
	faults.SetHook(func(ctx context.Context, request proxy.Request) proxy.Action {
		if request.Resource == evictionResource {
			if _, err := c.Kube.PolicyV1().PodDisruptionBudgets("default").Patch(ctx, "solo", types.MergePatchType,
				[]byte(`{"spec":{"minAvailable":1}}`), metav1.PatchOptions{FieldManager: "solo-operator"}); err != nil {
				t.Error(err)
			}
		}
		return proxy.Pass()
	})

	c.vmdrain("n1", "-o", "json").wantExit(exitIncomplete).wantHeldBy(report.ReasonReverted, "solo-operator")
	c.wantDrainedBut("n1", "solo")
	c.wantPutBack(before, 3)
}

func TestAnEditToAnOpenBudgetIsLeftAlone(t *testing.T) {
	// The remedy offers two commands: one keeps the edit, and one puts the original back.
	for verb, wantMinAvailable := range map[string]int{"annotate": 2, "patch": 1} {
		t.Run(verb, func(t *testing.T) {
			c := newCluster(t, lab.Options{})
			c.add(fixture.Nodes("n1", "n2"))
			c.addOn("n1", fixture.Deployment("solo", 1), fixture.Budget("solo"))

			view, evictions := c.stopAt(evictionResource)
			drain := view.command("n1", "-o", "json").start()
			evictions.await()
			c.kubectl("patch", "pdb", "solo", "-p", `{"spec":{"minAvailable":2}}`)
			evictions.open()
			unrestored := drain.wait().wantExit(exitUnrestored).report().Nodes[0].Unrestored
			if len(unrestored) != 1 || unrestored[0].Name != "solo" ||
				unrestored[0].Reason != report.ReasonEditedByOther {
				t.Fatalf("unrestored: %+v", unrestored)
			}
			wantNoDiff(t, "minAvailable after the drain", c.budget("default", "solo").Spec.MinAvailable.IntValue(), 2)

			remedy := exec.CommandContext(t.Context(), "sh", "-c",
				regexp.MustCompile("kubectl "+verb+".*").FindString(unrestored[0].Remedy))
			remedy.Env = c.command().cmd.Env
			if output, err := remedy.CombinedOutput(); err != nil {
				t.Fatalf("%s: %v\n%s", remedy, err, output)
			}
			c.vmdrain("restore", "n1").wantExit(exitOK)
			after := c.budget("default", "solo")
			wantNoDiff(t, "minAvailable after the remedy", after.Spec.MinAvailable.IntValue(), wantMinAvailable)
			wantNoDiff(t, "the annotations", after.Annotations, nil)
		})
	}
}

func TestTwoDrainsTakeTurnsAtABudget(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2", "n3"))
	for node, app := range map[string]string{"n1": "left", "n2": "right"} {
		c.addOn(node, fixture.Deployment(app, 1, fixture.Labels("tier", "web"), knob.StartTime.To(time.Second).OnPod))
	}
	c.add(fixture.Budget("web", fixture.Covers("tier", "web"), fixture.MinAvailable("2")))
	before := c.budget("default", "web")

	view, evictions := c.stopAt(evictionResource)
	first := view.command("n1", "--relax-pdb=default/web").start()
	evictions.await()
	second := c.command("n2", "--relax-pdb=default/web").start()
	second.awaitStderr("the drain of n1 has budget web open")
	c.wantDrainedBut("n2", "right")
	evictions.open()

	first.wait().wantExit(exitOK)
	second.wait().wantExit(exitOK)
	c.wantDrainedBut("n1")
	c.wantDrainedBut("n2")
	wantNoDiff(t, "the fewest Ready pods", c.wantPutBack(before, 2).fewestHealthy(), 1)
}

func TestBudgetIsClosedEvenIfItsRecordIsWiped(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1", fixture.Deployment("solo", 1), fixture.Budget("solo"))
	before := c.budget("default", "solo")

	view, evictions := c.stopAt(evictionResource)
	drain := view.command("n1").start()
	evictions.await()
	c.kubectl("annotate", "pdb", "solo", "vmdrain.io/undo-")
	evictions.open()

	drain.wait().wantExit(exitOK)
	c.wantDrainedBut("n1")
	c.wantPutBack(before, 1)
}

// Some webhooks answer 500 to mean "wait".
func TestBudgetIsClosedAfterEachRefusedEviction(t *testing.T) {
	const refusals = 2
	c, faults := newCluster(t, lab.Options{}).proxied()
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1", fixture.Deployment("solo", 1), fixture.Budget("solo"))
	before := c.budget("default", "solo")
	var attempts atomic.Int32
	faults.SetHook(func(_ context.Context, request proxy.Request) proxy.Action {
		if request.Resource == evictionResource && attempts.Add(1) <= refusals {
			return proxy.Refuse(http.StatusInternalServerError)
		}
		return proxy.Pass()
	})

	c.vmdrain("n1").wantExit(exitOK)
	c.wantDrainedBut("n1")
	c.wantPutBack(before, refusals+1)
}

func TestBudgetIsJudgedAgainWhileWaiting(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1", fixture.Deployment("web", 2, knob.StartTime.To(time.Hour).OnPod), fixture.Budget("web"))

	drain := c.command("n1", "-o", "json").start()
	c.eventually("a replacement has been placed", func() bool { return len(c.podsOn("n2")) == 1 })
	c.must(c.SetKnob(t.Context(), &c.podsOn("n2")[0], knob.CrashLoop.To(true)))

	drain.wait().wantExit(exitIncomplete).wantNoWritesTo(budgetResource).
		wantHeldBy(report.ReasonUnsatisfiable, "not working")
	c.wantDrainedBut("n1", "web")
}
