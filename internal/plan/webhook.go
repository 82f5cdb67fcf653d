package plan

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// webhookPatience is how long a replacement is waited for by a run that never saw its webhook work.
const webhookPatience = 5 * time.Minute

// webhookCheck finds the fail-closed webhooks that lose their last pod to a drain.
type webhookCheck struct {
	snapshot *cluster.Snapshot
	forecast *fit.Forecast
	draining []string
	// interrupted are the Services whose last pod this run has set out to evict.
	interrupted sets.Set[types.NamespacedName]
}

// check warns of the webhooks that a node's drain takes down, lists those that will come back on another node, and
// lists those that the drain has to wait for now.
func (c webhookCheck) check(n *Node, hooks []webhook) {
	var configurations []string
	for _, hook := range hooks {
		if c.isServedElsewhere(hook) {
			continue
		}
		for _, pod := range evictedBackends(n, hook) {
			if !slices.Contains(configurations, hook.configuration) {
				configurations = append(configurations, hook.configuration)
			}
			if pod.Replaced && cluster.Ready(pod.Object) {
				n.InterruptedWebhooks = append(n.InterruptedWebhooks, hook.service)
			}
		}
		if c.waitsForReplacement(n, hook) {
			addWebhookWait(n, hook)
		}
	}
	if len(configurations) > 0 {
		n.Warn("no node outside this drain serves the fail-closed webhooks of %s: "+
			"what they guard is refused until their pods run again", text.ShortList(configurations))
	}
}

// isServedElsewhere reports whether a webhook has a Ready pod on a node that is not being drained.
func (c webhookCheck) isServedElsewhere(hook webhook) bool {
	return slices.ContainsFunc(hook.backends, func(pod *corev1.Pod) bool {
		return cluster.Ready(pod) && !slices.Contains(c.draining, pod.Spec.NodeName)
	})
}

// evictedBackends returns a webhook's pods that leave a node before their replacement is Ready.
func evictedBackends(n *Node, hook webhook) []*Pod {
	return cluster.Filter(n.Pods, func(pod *Pod) bool {
		if !pod.leaves() || !slices.Contains(hook.backends, pod.Object) {
			return false
		}
		surged := slices.ContainsFunc(n.Budgets, func(v *budget.Verdict) bool {
			return v.Action == report.BudgetSurge && v.Covers(pod.Object)
		})
		return !surged
	})
}

// waitsForReplacement reports whether a webhook is down by the doing of a node's drain, and can come back.
func (c webhookCheck) waitsForReplacement(n *Node, hook webhook) bool {
	if n.record == nil || slices.ContainsFunc(hook.backends, cluster.Ready) {
		return false
	}
	interrupted := c.interrupted.Has(hook.service)
	unschedulable := false
	for _, pod := range hook.backends {
		if cluster.Terminating(pod) || slices.Contains(c.draining, pod.Spec.NodeName) {
			continue
		}
		if pod.Spec.NodeName == "" && !replacementMayFit(c.snapshot, c.forecast, pod) {
			unschedulable = true
			continue
		}
		if interrupted || c.isRecentReplacement(pod, n.record.Time.Time) {
			return true
		}
	}
	return interrupted && !unschedulable // Its replacement has yet to be created.
}

// isRecentReplacement reports whether a pod was created lately, after a drain began, and is not failing. An earlier
// run's eviction shows only in that.
func (c webhookCheck) isRecentReplacement(pod *corev1.Pod, drainBegan time.Time) bool {
	created := pod.CreationTimestamp.Time
	recent := !created.Before(drainBegan) && c.snapshot.Now.Sub(created) < webhookPatience
	return recent && cluster.FailingContainer(pod) == nil
}

// addWebhookWait has a node's drain wait for a webhook's Service, unless it does so already.
func addWebhookWait(n *Node, hook webhook) {
	service := report.Object{
		Kind:      string(cluster.KindService),
		Namespace: hook.service.Namespace,
		Name:      hook.service.Name,
	}
	if slices.ContainsFunc(n.WebhooksDown, func(f report.Finding) bool { return f.Object == service }) {
		return
	}
	why := report.Why{
		Reason: report.ReasonWebhookDown,
		Message: "waiting for a Ready pod, without which the fail-closed webhooks of " + hook.configuration +
			" refuse all that they guard",
		Remedies: remedy.List(remedy.Kubectl("get", "pods", "-n", service.Namespace)),
	}
	n.WebhooksDown = append(n.WebhooksDown, report.Finding{Object: service, Why: why})
}
