package plan

import (
	"fmt"
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// preempts explains why a new pod, the subject of the sentence, must not be asked for: nobody has given up the
// VMs that it would push out.
func (d *drain) preempts(subject string, preemption *fit.Preemption) report.Why {
	names := make([]string, len(preemption.Launchers))
	for i, pod := range preemption.Launchers {
		// A launcher that is only forecast has no VMI, and is named after its VM.
		name := strings.TrimPrefix(pod.Name, "virt-launcher-")
		if vmi := d.snapshot.VMIOf(pod); vmi != nil {
			name = vmi.Name
		}
		names[i] = pod.Namespace + "/" + name
	}
	return report.Why{
		Reason: report.ReasonPreemption,
		Message: fmt.Sprintf(
			"%s fits only if the scheduler preempts VM %s on %s, which has a lower priority and would be powered off",
			subject, text.Some(names), preemption.Node),
		Remedies: remedy.Of(remedy.Say("make room on %s, or have the owner of VM %s stop it",
			preemption.Node, text.Some(names))),
	}
}
