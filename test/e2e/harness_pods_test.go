package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/controlplane"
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
	writes := slices.DeleteFunc(r.writes(), func(w controlplane.Request) bool { return w.Resource == "leases" })
	if len(writes) > 0 {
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
	matches := func(f report.Finding) bool { return f.Reason == reason && strings.Contains(f.Message, fragment) }
	if !slices.ContainsFunc(r.report().Nodes[0].Remaining, matches) {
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
