package plan

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// AnnotationBlocker returns the blocker for a node that has the on-drain annotation, or nil. Only "block" means
// anything on a node. Any other value blocks it too, since whoever set it did not expect an ordinary drain.
func AnnotationBlocker(node *corev1.Node) *report.Why {
	value := node.Annotations[lifecycle.OnDrainAnnotation]
	if value == "" {
		return nil
	}
	remove := remedy.Advise("to let it be drained").
		Kubectl("annotate", "node", node.Name, lifecycle.OnDrainAnnotation+"-")
	why := &report.Why{
		Reason:   report.ReasonAnnotated,
		Message:  fmt.Sprintf("the node is annotated %s=%s", lifecycle.OnDrainAnnotation, value),
		Remedies: remedy.List(remove),
	}
	if value != "block" {
		why.Reason = report.ReasonInvalidAnnotation
		why.Message += ", but the only value for a node is block"
	}
	return why
}
