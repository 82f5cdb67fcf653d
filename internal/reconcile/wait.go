package reconcile

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// State says what may be expected of a Wait.
type State int

const (
	// Queued objects only wait for other objects to go first, which is not reported.
	Queued State = iota
	// Waiting objects depend on something that may never happen.
	Waiting
	// Working objects are in a copy or a grace period, which has its own limit.
	Working
	// Failed objects will get no further in this run.
	Failed
)

// Wait is an object that is not yet where it should be, and why.
type Wait struct {
	report.Finding
	State State
	// Routine waits are shown while they last, but are not worth a line in a log.
	Routine bool
	// Migration is set while one is in flight.
	Migration *report.Migration
	// WebhookDown is set if a request has failed because an admission webhook did not answer.
	WebhookDown bool

	// denied marks a failure that is down to credentials or permissions.
	denied bool
}

// WaitFor returns a Wait with a formatted message.
func WaitFor(object report.Object, state State, reason report.Reason, format string, args ...any) Wait {
	return WaitBecause(object, state, report.Why{Reason: reason, Message: fmt.Sprintf(format, args...)})
}

// WaitBecause returns a Wait for a reason that is already worded.
func WaitBecause(object report.Object, state State, why report.Why) Wait {
	return Wait{Finding: report.Finding{Object: object, Why: why}, State: state}
}

// WithRemedy returns a copy that says what the user can do about it.
func (w Wait) WithRemedy(remedies ...remedy.Remedy) Wait {
	w.Remedies = remedy.List(remedies...)
	return w
}

// Quiet returns a copy that is marked as Routine.
func (w Wait) Quiet() Wait {
	w.Routine = true
	return w
}

// RequestFailed returns the Wait for a request that failed while doing something.
// Its state is Waiting if another try may succeed, and Failed otherwise.
func RequestFailed(object report.Object, doing string, err error) Wait {
	switch {
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		// The object has changed, and the next snapshot will show how.
		return WaitFor(object, Waiting, report.ReasonAPIError, "%s: %v", doing, err).Quiet()
	case kube.Transient(err):
		wait := WaitFor(object, Waiting, report.ReasonAPIError, "%s: %v; trying again", doing, err)
		wait.WebhookDown = kube.WebhookDown(err)
		return wait
	}
	wait := WaitFor(object, Failed, report.ReasonRefused, "%s: %v", doing, err)
	if apierrors.IsUnauthorized(err) {
		wait = wait.WithRemedy(remedy.Advise("log in again, since the API server no longer accepts these credentials"))
	}
	wait.denied = apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err)
	return wait
}

// graceMargin is the time that a kubelet may take, after a grace period, to clear a pod away.
const graceMargin = 10 * time.Second

// WaitForDeletion returns the Wait for an object that has to wait until a terminating pod is gone.
func WaitForDeletion(object report.Object, pod *corev1.Pod, now time.Time) Wait {
	wait := WaitFor(object, Working, report.ReasonTerminating, "shutting down").Quiet()
	if now.After(pod.DeletionTimestamp.Add(graceMargin)) {
		wait = WaitFor(object, Waiting, report.ReasonTerminating,
			"pod %s is still there after its grace period", pod.Name).
			WithRemedy(remedy.KubectlDescribe("pod", pod.Namespace, pod.Name))
	}
	if len(pod.Finalizers) > 0 {
		wait.Message += "; finalizers: " + strings.Join(pod.Finalizers, ", ")
	}
	return wait
}

// Ref names an object of one of the report's kinds.
func Ref(kind string, o cluster.Object) report.Object {
	return report.Object{Kind: kind, Namespace: o.GetNamespace(), Name: o.GetName()}
}

// NodeRef names a node.
func NodeRef(name string) report.Object { return report.Object{Kind: report.KindNode, Name: name} }

// Findings returns the finding of each Wait.
func Findings(waits []Wait) []report.Finding {
	var findings []report.Finding
	for _, wait := range waits {
		findings = append(findings, wait.Finding)
	}
	return findings
}

// Waits returns a Wait in the given state for each finding.
func Waits(findings []report.Finding, state State) []Wait {
	var waits []Wait
	for _, finding := range findings {
		waits = append(waits, Wait{Finding: finding, State: state})
	}
	return waits
}

// Failures returns a Failed Wait for each finding.
func Failures(findings []report.Finding) []Wait { return Waits(findings, Failed) }

// WaitForBudget returns the Wait for an object that its budget does not let go.
func WaitForBudget(object report.Object, v *budget.Verdict) Wait {
	openForAnotherNode := v.OpenFor != "" && v.OpenFor != v.Node()
	switch {
	case v.Action == report.BudgetBlocked:
		return WaitBecause(object, Failed, v.WhyPodsWait())
	case openForAnotherNode:
		return WaitFor(object, Waiting, report.ReasonLocked, "the drain of %s has budget %s open", v.OpenFor, v.Name).
			WithRemedy(remedy.Advise("if that run has died").Restore(v.OpenFor))
	case v.OpenFor != "":
		// Whether that is worth waiting for is for the budget's own Wait to say.
		return WaitFor(object, Queued, report.ReasonQueued, "budget %s has to be closed first", v.Name).Quiet()
	}
	wait := WaitBecause(object, Waiting, v.WhyPodsWait())
	wait.Routine = v.Action != report.BudgetWait
	return wait
}

// AnyFailed reports whether any of the objects will get no further.
func AnyFailed(waits []Wait) bool { return anyInState(waits, Failed) }

// anyActive reports whether any of the objects is neither queued nor failed.
func anyActive(waits []Wait) bool { return anyInState(waits, Waiting) || anyInState(waits, Working) }

func anyInState(waits []Wait, state State) bool {
	return slices.ContainsFunc(waits, func(wait Wait) bool { return wait.State == state })
}
