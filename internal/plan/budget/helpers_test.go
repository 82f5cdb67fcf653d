package budget_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// The node that is drained, and the other one.
const here, there = "n1", "n2"

// A scenario is a cluster in which every pod on the node "here" has to leave.
type scenario struct {
	objects []cluster.Object
	pdb     *budget.PDB

	singleNode bool
	// unreplaced names the pods whose replacement fits nowhere.
	unreplaced []string
	options    plan.Options
	since      time.Time
}

// verdict drains the node "here", and returns the verdict on the scenario's budget.
func (s scenario) verdict(t *testing.T) *budget.Verdict {
	t.Helper()
	objects := append(slices.Clone(s.objects), s.pdb, fixture.Node(here, fixture.VouchesForAll()))
	if !s.singleNode {
		objects = append(objects, fixture.Node(there))
	}
	snapshot := fixture.Snapshot(objects...)
	fits := func(pod *corev1.Pod) bool { return !s.singleNode && !slices.Contains(s.unreplaced, pod.Name) }
	drain := &budget.Drain{
		Node:      here,
		Named:     s.options.RelaxBudgets,
		OnlyNamed: s.options.RelaxOnlyNamed,
		Since:     s.since,
		Fits:      fits,
	}
	drain.WhyNoRoomToSurge = func(*corev1.Pod) string { return "" }
	for _, pod := range snapshot.PodsOn(here) {
		drain.Departures = append(drain.Departures, budget.Departure{Pod: pod, Replaced: fits(pod)})
	}
	for _, v := range budget.NewIndex(snapshot).Judge(drain) {
		if v.PDB == s.pdb {
			return v
		}
	}
	t.Fatalf("budget %s has no verdict", s.pdb.Name)
	return nil
}

// want checks the verdict's action and reason, as in "relax Named", and returns the verdict.
func (s scenario) want(t *testing.T, want string) *budget.Verdict {
	t.Helper()
	v := s.verdict(t)
	if got := fmt.Sprint(v.Action, " ", v.Reason); got != want {
		t.Errorf("got %s (%s), want %s", got, v.Message, want)
	}
	return v
}

// naming returns the options of --relax-pdb for one budget.
func naming(name string) plan.Options {
	return plan.Options{RelaxBudgets: []types.NamespacedName{{Namespace: fixture.Namespace, Name: name}}}
}

// leaving returns the pod "a", on the drained node.
func leaving(options ...fixture.PodOption) *corev1.Pod { return fixture.Pod("a", here, options...) }

// peer returns the pod "b", on the other node.
func peer(options ...fixture.PodOption) *corev1.Pod { return fixture.Pod("b", there, options...) }

// createdAt makes a pod that has not been Ready since.
func createdAt(when time.Time) fixture.PodOption {
	return func(pod *corev1.Pod) {
		pod.CreationTimestamp.Time = when
		fixture.UnreadyFor(fixture.Now().Sub(when))(pod)
	}
}

func remedyOf(why report.Why) string { return remedy.Invocation{}.Text(why.Remedies) }
