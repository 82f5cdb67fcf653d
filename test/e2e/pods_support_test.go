package e2e

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/controlplane"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/proxy"
)

const evictionResource = "pods/eviction"

func wantNoDiff[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// appOf returns the name of a pod's workload, provided that has no hyphen.
func appOf(pod string) string {
	app, _, _ := strings.Cut(pod, "-")
	return app
}

// evictedApps returns the workload of each accepted eviction, in order.
func (r *result) evictedApps() []string {
	var apps []string
	for _, request := range r.writes(evictionResource) {
		if request.Code == http.StatusCreated {
			apps = append(apps, appOf(request.Name))
		}
	}
	return apps
}

func (r *result) wantNoWritesTo(resources ...string) *result {
	r.t.Helper()
	if writes := r.writes(resources...); len(writes) > 0 {
		r.t.Errorf("%s: unwanted writes: %v", r.command, writes)
	}
	return r
}

// wantOnlyLocking checks that a run wrote nothing but its lock.
func (r *result) wantOnlyLocking() *result {
	r.t.Helper()
	if writes := slices.DeleteFunc(r.writes(), func(w controlplane.Request) bool {
		return w.Resource == "leases"
	}); len(writes) > 0 {
		r.t.Errorf("%s: unwanted writes: %v", r.command, writes)
	}
	return r
}

// wantVerdicts checks the first node's budgets, each given as "name action reason".
func (r *result) wantVerdicts(want ...string) *result {
	r.t.Helper()
	var got []string
	for _, b := range r.report().Nodes[0].Budgets {
		got = append(got, b.Name+" "+string(b.Action)+" "+string(b.Reason))
	}
	wantNoDiff(r.t, r.command+": the verdicts", got, want)
	return r
}

// wantPodActions checks the first node's pods, each given as "workload action reason".
func (r *result) wantPodActions(want ...string) {
	r.t.Helper()
	var got []string
	for _, pod := range r.report().Nodes[0].Pods {
		got = append(got, appOf(pod.Name)+" "+string(pod.Action)+" "+string(pod.Reason))
	}
	wantNoDiff(r.t, r.command+": the pods", got, want)
}

// wantHeldBy checks that something remains on the first node for a reason, whose message has a fragment.
func (r *result) wantHeldBy(reason report.Reason, fragment string) *result {
	r.t.Helper()
	if !slices.ContainsFunc(r.report().Nodes[0].Remaining, func(f report.Finding) bool {
		return f.Reason == reason && strings.Contains(f.Message, fragment)
	}) {
		r.t.Errorf("%s: nothing remains with the reason %s and %q", r.command, reason, fragment)
	}
	return r
}

// wantDrainedBut checks that a node is cordoned, and has only pods of the given workloads.
func (c *cluster) wantDrainedBut(node string, apps ...string) {
	c.t.Helper()
	if !c.node(node).Spec.Unschedulable {
		c.t.Errorf("%s is not cordoned", node)
	}
	var left []string
	for _, pod := range c.podsOn(node) {
		left = append(left, pod.Labels[fixture.AppLabel])
	}
	wantNoDiff(c.t, "the pods left on "+node, left, apps)
}

// readyPodsOf returns the pods of a workload that are serving.
func (c *cluster) readyPodsOf(app string) []corev1.Pod {
	c.t.Helper()
	pods, err := c.Kube.CoreV1().Pods("").List(c.t.Context(), metav1.ListOptions{
		LabelSelector: fixture.AppLabel + "=" + app,
	})
	c.must(err)
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp != nil ||
			!slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
				return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
			})
	})
}

// budgetHistory is every version of one budget, oldest first.
type budgetHistory []*policyv1.PodDisruptionBudget

// historySince replays a budget from an earlier version to the present one.
func (c *cluster) historySince(first *policyv1.PodDisruptionBudget) budgetHistory {
	c.t.Helper()
	last := c.budget(first.Namespace, first.Name)
	watcher, err := c.Kube.PolicyV1().PodDisruptionBudgets(first.Namespace).
		Watch(c.t.Context(), metav1.SingleObject(first.ObjectMeta))
	c.must(err)
	defer watcher.Stop()
	history := budgetHistory{first}
	for history[len(history)-1].ResourceVersion != last.ResourceVersion {
		event := <-watcher.ResultChan()
		version, ok := event.Object.(*policyv1.PodDisruptionBudget)
		if !ok {
			c.t.Fatalf("replaying budget %s: %v", first.Name, event)
		}
		history = append(history, version)
	}
	return history
}

// fewestHealthy is the lowest count of Ready pods that the disruption controller saw.
func (h budgetHistory) fewestHealthy() int32 {
	fewest := h[0].Status.CurrentHealthy
	for _, version := range h {
		fewest = min(fewest, version.Status.CurrentHealthy)
	}
	return fewest
}

// wantPutBack checks that a budget is as it was, and has been opened a number of
// times since, never by more than one disruption.
func (c *cluster) wantPutBack(before *policyv1.PodDisruptionBudget, openings int) budgetHistory {
	c.t.Helper()
	history := c.historySince(before)
	after := history[len(history)-1]
	wantNoDiff(c.t, "the spec of "+before.Name, after.Spec, before.Spec)
	wantNoDiff(c.t, "the annotations of "+before.Name, after.Annotations, before.Annotations)
	wantNoDiff(c.t, "the labels of "+before.Name, after.Labels, before.Labels)
	wantNoDiff(c.t, "the edits to "+before.Name, int(after.Generation-before.Generation), 2*openings)
	for _, version := range history {
		if !cmp.Equal(version.Spec, before.Spec) && version.Status.DisruptionsAllowed > 1 {
			c.t.Errorf("budget %s was opened by %d disruptions", before.Name, version.Status.DisruptionsAllowed)
		}
	}
	return history
}

// A turnstile stops a run's writes to one resource, so that a test can act at an exact moment.
type turnstile struct {
	c        *cluster
	arrivals chan proxy.Request
	passes   chan struct{}
	// open lets this and every later request through.
	open func()
}

// stopAt returns a turnstile, and a view of the cluster whose runs go through it.
func (c *cluster) stopAt(resource string) (*cluster, *turnstile) {
	view, faults := c.proxied()
	s := &turnstile{c: c, arrivals: make(chan proxy.Request, 100), passes: make(chan struct{})}
	s.open = sync.OnceFunc(func() { close(s.passes) })
	faults.SetHook(func(ctx context.Context, request proxy.Request) proxy.Action {
		if request.IsWrite() && request.Resource == resource {
			s.arrivals <- request
			select {
			case <-s.passes:
			case <-ctx.Done():
			}
		}
		return proxy.Pass()
	})
	return view, s
}

// await returns the next request, which stays stopped.
func (s *turnstile) await() proxy.Request {
	s.c.t.Helper()
	s.c.eventually("a request arrives", func() bool { return len(s.arrivals) > 0 })
	return <-s.arrivals
}

// pass lets one stopped request through.
func (s *turnstile) pass() { s.passes <- struct{}{} }
