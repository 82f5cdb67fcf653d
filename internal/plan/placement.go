package plan

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// mayFit reports whether a pod has a node, or the forecast cannot tell.
func mayFit(p fit.Placement) bool { return p.Node != "" || p.Uncertain != "" }

// replacementMayFit reports whether a pod like this one may find a node.
func replacementMayFit(s *cluster.Snapshot, forecast *fit.Forecast, pod *corev1.Pod) bool {
	return mayFit(forecast.Try(fit.Request{Prediction: fit.PredictReplacement(s, pod)}))
}

// describeRejections says in one line why nodes refuse a pod.
func describeRejections(rejected []report.Rejection) string {
	if len(rejected) == 0 {
		return "there is no other node"
	}
	parts := make([]string, len(rejected))
	for i, r := range rejected {
		parts[i] = text.ShortList(r.Nodes) + ": " + r.Message
	}
	return strings.Join(parts, "; ")
}

// vmOfLauncher names the VM of a launcher. One that is only forecast has no VMI, and is named after its VM.
func vmOfLauncher(s *cluster.Snapshot, pod *corev1.Pod) types.NamespacedName {
	if vmi := s.VMIOf(pod); vmi != nil {
		return types.NamespacedName{Namespace: vmi.Namespace, Name: vmi.Name}
	}
	return types.NamespacedName{Namespace: pod.Namespace, Name: strings.TrimPrefix(pod.Name, "virt-launcher-")}
}

// preemptionBlocker explains why a new pod must not be asked for: it would push out VMs that nobody has given up.
// subject is what the message calls that pod.
func preemptionBlocker(s *cluster.Snapshot, subject string, preemption *fit.Preemption) report.Why {
	names := make([]string, len(preemption.Launchers))
	for i, pod := range preemption.Launchers {
		names[i] = vmOfLauncher(s, pod).String()
	}
	victims := text.ShortList(names)
	fix := remedy.Advise("make room on %s, or have the owner of VM %s stop it", preemption.Node, victims)
	return report.Why{
		Reason: report.ReasonPreemption,
		Message: fmt.Sprintf("%s fits only if the scheduler preempts VM %s on %s, "+
			"which has a lower priority and would be powered off", subject, victims, preemption.Node),
		Remedies: remedy.List(fix),
	}
}
