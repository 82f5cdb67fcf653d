package eviction

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// evicting is an Evictor at work on n1.
type evicting struct {
	*testing.T
	*fake.Cluster
	*Evictor
}

func withEvictor(t *testing.T, options plan.Options, objects []cluster.Object, test func(evicting)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := fake.New(append(objects, fixture.Node("n1"))...)
		test(evicting{t, c, NewEvictor("n1", c, &options, reconcile.NewLog(nil))})
	})
}

// step is the Evictor's share of one step of a drain.
func (e evicting) step() Result {
	s := e.Snapshot()
	n := plan.New(s, e.options, plan.Hints{}).Drain("n1")[0]
	open := e.CloseUnneeded(e.Context(), s, n.Budgets)
	result := e.Step(e.Context(), s, n, func(*plan.Pod) bool { return true })
	result.Waits = append(result.Waits, open...)
	synctest.Wait()
	return result
}

func (e evicting) stepFor(d time.Duration) (last Result) {
	const interval = 200 * time.Millisecond
	for range d / interval {
		last = e.step()
		time.Sleep(interval)
	}
	return last
}

func (e evicting) budget() *policyv1.PodDisruptionBudget { return e.Snapshot().Budgets[0].DeepCopy() }

func (e evicting) wantStory(want string) {
	e.Helper()
	if got := e.WriteLog(); got != want {
		e.Errorf("got the writes %q, want %q", got, want)
	}
}

// solo is a single replica under a budget that can never be met.
func solo() []cluster.Object {
	pdb := fixture.Budget("solo")
	pdb.Status = policyv1.PodDisruptionBudgetStatus{ExpectedPods: 1, CurrentHealthy: 1, DesiredHealthy: 1}
	return append(fixture.DeploymentWith("solo", fixture.Pod("solo-0", "n1")), pdb)
}

func TestABudgetIsOpenForOneEviction(t *testing.T) {
	withEvictor(t, plan.Options{}, solo(), func(e evicting) {
		e.step()
		relaxed := e.step().Relaxed
		e.wantStory("open solo, evict solo-0, close solo")
		if len(relaxed) != 1 || relaxed[0].Pod != "solo-0" || e.budget().Spec.MinAvailable.IntVal != 1 {
			e.Errorf("got %+v, and the spec %+v", relaxed, e.budget().Spec)
		}
	})
}

func TestABudgetIsClosedWhenItsEvictionIsRefused(t *testing.T) {
	withEvictor(t, plan.Options{}, solo(), func(e evicting) {
		e.Refuse = fake.Refusing("evict solo-0", apierrors.NewBadRequest("no"))
		last := e.stepFor(time.Minute)
		e.wantStory("open solo, close solo")
		if len(last.Relaxed) > 0 || last.Waits[0].State != reconcile.Failed {
			e.Errorf("got %+v", last)
		}
	})
}

func TestABudgetThatIsNeverCountedDoesNotStayOpen(t *testing.T) {
	withEvictor(t, plan.Options{}, solo(), func(e evicting) {
		e.step()
		pdb := e.budget()
		pdb.Generation++
		e.Put(pdb)
		e.stepFor(openLimit - time.Second)
		e.wantStory("open solo")
		e.stepFor(2 * time.Second)
		if closes := e.Writes("close"); len(closes) != 1 || len(e.Writes("evict")) > 0 {
			e.Errorf("got the writes %q", e.WriteLog())
		}
	})
}

func TestABudgetThatKeepsBeingPutBackEndsTheRun(t *testing.T) {
	withEvictor(t, plan.Options{}, solo(), func(e evicting) {
		original := e.budget()
		var last Result
		for range 4 * revertLimit {
			last = e.step()
			e.Put(original.DeepCopy())
		}
		onlyOpened := len(e.Writes("open")) == revertLimit && len(e.Writes("evict")) == 0
		if !onlyOpened || last.Waits[0].Reason != report.ReasonReverted {
			e.Errorf("got the writes %q, and %+v", e.WriteLog(), last.Waits)
		}
	})
}

func TestCloseAll(t *testing.T) {
	for name, test := range map[string]struct {
		change func(evicting, *policyv1.PodDisruptionBudget)
		story  string
		left   int
	}{
		"as we left it": {func(evicting, *policyv1.PodDisruptionBudget) {}, "open solo, close solo", 0},
		"its record wiped": {
			func(_ evicting, pdb *policyv1.PodDisruptionBudget) { undo.Drop(pdb) }, "open solo, close solo", 0,
		},
		"edited since": {
			func(_ evicting, pdb *policyv1.PodDisruptionBudget) { fixture.MinAvailable("7")(pdb) }, "open solo", 1,
		},
		"out of reach": {func(e evicting, _ *policyv1.PodDisruptionBudget) {
			e.Refuse = fake.Refusing("close solo", errors.New("EOF"))
		}, "open solo", 1},
	} {
		t.Run(name, func(t *testing.T) {
			withEvictor(t, plan.Options{}, solo(), func(e evicting) {
				e.step()
				pdb := e.budget()
				test.change(e, pdb)
				e.Put(pdb)
				left := e.CloseAll(e.Context(), e.Snapshot())
				if len(left) != test.left {
					e.Errorf("it could not put back %+v", left)
				}
				e.wantStory(test.story)
			})
		})
	}
}

func TestABudgetThatRefusesIsAskedAgainOnlyNowAndThen(t *testing.T) {
	pdb := fixture.Budget("web")
	pdb.Status = policyv1.PodDisruptionBudgetStatus{
		ExpectedPods:       2,
		CurrentHealthy:     2,
		DesiredHealthy:     1,
		DisruptionsAllowed: 1,
	}
	objects := append(fixture.DeploymentWith("web", fixture.Pod("web-0", "n1"), fixture.Pod("web-1", fake.Spare)), pdb)
	withEvictor(t, plan.Options{}, objects, func(e evicting) {
		asked := 0
		refusal := apierrors.NewTooManyRequests("no", 0)
		refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause}}
		e.Refuse = func(string) error {
			asked++
			return refusal
		}
		e.stepFor(3 * probeInterval)
		if asked != 3 {
			e.Errorf("it was asked %d times in 3 intervals", asked)
		}
	})
}

func TestDisableEvictionDeletes(t *testing.T) {
	withEvictor(t, plan.Options{DisableEviction: true}, solo(), func(e evicting) {
		e.stepFor(time.Second)
		e.wantStory("delete solo-0")
	})
}
