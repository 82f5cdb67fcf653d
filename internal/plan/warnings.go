package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/words"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// warnOfPods says what the evictions will cost.
func (d *drain) warnOfPods(n *Node) {
	var causes, imports []string
	stranded := map[string][]string{}
	for _, pod := range n.Pods {
		name := pod.Ref().String()
		if pod.Action == report.PodSkip {
			continue
		}
		if wantsSuccessor(pod.Object) && !pod.Replaced {
			cause := words.Rejections(pod.Successor.Rejected)
			if stranded[cause] = append(stranded[cause], name); len(stranded[cause]) == 1 {
				causes = append(causes, cause)
			}
			if pod.Message == "" {
				pod.Message = "its replacement will stay Pending (" + cause + ")"
			}
		}
		if isImport(pod.Object) {
			imports = append(imports, name)
		}
	}
	for _, cause := range causes {
		n.warn("the replacement of %s will stay Pending (%s)", words.Some(stranded[cause]), cause)
	}
	if len(imports) > 0 {
		n.warn("a CDI import, upload or clone will start over: %s", words.Some(imports))
	}
	d.warnOfWebhooks(n)
	if len(d.snapshot.Nodes) == 1 {
		n.warn("this is the only node: if it reboots while cordoned, logging in may not work, and the restore needs a kubeconfig with a client certificate")
	}
}

func isImport(pod *corev1.Pod) bool {
	return !cluster.Finished(pod) && slices.Contains([]string{"importer", "cdi-upload-server", "cdi-clone-source"}, pod.Labels["cdi.kubevirt.io"])
}

func (d *drain) warnOfWebhooks(n *Node) {
	var names []string
	for _, hook := range d.services.failClosed {
		survives := slices.ContainsFunc(hook.backends, func(pod *corev1.Pod) bool { return cluster.Ready(pod) && !slices.Contains(d.names, pod.Spec.NodeName) })
		evicted := slices.ContainsFunc(n.Pods, func(pod *Pod) bool { return pod.Action != report.PodSkip && slices.Contains(hook.backends, pod.Object) })
		if evicted && !survives && !slices.Contains(names, hook.configuration) {
			names = append(names, hook.configuration)
		}
	}
	if len(names) > 0 {
		n.warn("no node outside this drain serves the fail-closed webhooks of %s: what they guard is refused until their pods run again", words.Some(names))
	}
}
