package e2e

import (
	"github.com/google/go-cmp/cmp"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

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
