package plan

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// webhookPatience is how long a replacement is waited for by a run that never saw its webhook work.
const webhookPatience = 5 * time.Minute

// followWebhooks notes the fail-closed webhooks that lose their last pod to the node's drain.
func (d *drain) followWebhooks(n *Node) {
	var names []string
	for _, hook := range d.services.failClosed {
		if slices.ContainsFunc(hook.backends, func(pod *corev1.Pod) bool {
			return cluster.Ready(pod) && !slices.Contains(d.names, pod.Spec.NodeName)
		}) {
			continue
		}
		for _, pod := range n.Pods {
			if pod.Action == report.PodSkip || !slices.Contains(hook.backends, pod.Object) || n.surges(pod) {
				continue
			}
			if !slices.Contains(names, hook.configuration) {
				names = append(names, hook.configuration)
			}
			if pod.Replaced && cluster.Ready(pod.Object) {
				n.Interrupts = append(n.Interrupts, hook.service)
			}
		}
		ref := report.Object{
			Kind:      string(cluster.KindService),
			Namespace: hook.service.Namespace,
			Name:      hook.service.Name,
		}
		if d.awaitsReplacement(n, hook) &&
			!slices.ContainsFunc(n.Unserved, func(f report.Finding) bool { return f.Object == ref }) {
			n.Unserved = append(n.Unserved, report.Finding{Object: ref, Why: report.Why{
				Reason: report.ReasonWebhookDown,
				Message: "waiting for a Ready pod, without which the fail-closed webhooks of " + hook.configuration +
					" refuse all that they guard",
				Remedies: remedy.Of(remedy.Kubectl("get", "pods", "-n", ref.Namespace)),
			}})
		}
	}
	if len(names) > 0 {
		n.Warn("no node outside this drain serves the fail-closed webhooks of %s: "+
			"what they guard is refused until their pods run again", text.Some(names))
	}
}

// awaitsReplacement reports whether a webhook is down by the drain's doing, and can come back.
func (d *drain) awaitsReplacement(n *Node, hook webhook) bool {
	if n.record == nil || slices.ContainsFunc(hook.backends, cluster.Ready) {
		return false
	}
	interrupted := d.hints.Interrupted.Has(hook.service)
	unschedulable := false
	for _, pod := range hook.backends {
		// An earlier run's eviction shows only in the age of the pod.
		recent := !pod.CreationTimestamp.Time.Before(n.record.Time.Time) &&
			d.snapshot.Now.Sub(pod.CreationTimestamp.Time) < webhookPatience
		switch {
		case cluster.Terminating(pod), slices.Contains(d.names, pod.Spec.NodeName):
		case pod.Spec.NodeName == "" && !d.replaceable(pod):
			unschedulable = true
		case interrupted, recent && cluster.Failing(pod) == nil:
			return true
		}
	}
	return interrupted && !unschedulable // Its replacement has yet to be created.
}
