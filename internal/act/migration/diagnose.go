package migration

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// A stage is the next thing that has to happen to a migration. One program is responsible for each, so even
// a wait with an unknown cause can name that program, with its last warning or a command that shows its log.
type stage int

const (
	// stageNone is for a copy, and for a wait that has a known cause and is no stage's fault.
	stageNone stage = iota
	stageCreatePod
	stageSchedulePod
	stageStartPod
	stageHandOff
	stagePrepareTarget
	stageBeginCopy
	stageTakeOver
)

// diagnosis is how a migration stands at one moment. Its Wait is routine while nothing is known to be wrong.
type diagnosis struct {
	reconcile.Wait
	stage stage
}

// diagnoser has an unfinished migration, and all that there is to diagnose it from.
type diagnoser struct {
	snapshot  *cluster.Snapshot
	vmi       *cluster.VMI
	migration *cluster.Migration
	// target is nil until KubeVirt has created it.
	target *corev1.Pod
	events launcher.EventSource
	// whyUnfit says why the guest must not go to the target's node, or is empty.
	whyUnfit string
}

// newDiagnosis returns one with no stage. Unless it is Working, its remedy is to describe the migration.
func (d diagnoser) newDiagnosis(state reconcile.State, reason report.Reason, format string, args ...any) diagnosis {
	wait := reconcile.WaitFor(reconcile.Ref(report.KindVM, d.vmi), state, reason, format, args...)
	if state != reconcile.Working {
		wait = wait.WithRemedy(remedy.KubectlDescribe("vmim", d.migration.Namespace, d.migration.Name))
	}
	return diagnosis{Wait: wait}
}

// diagnose says what the migration is doing or waiting for, going by this one snapshot.
func (d diagnoser) diagnose() diagnosis {
	state := stateOf(d.vmi, d.migration)
	deleted := cluster.Terminating(d.migration)
	switch {
	case state.Mode == virtv1.MigrationPostCopy && !state.Completed:
		return d.newDiagnosis(reconcile.Working, report.ReasonMigrating,
			"in post-copy to %s, which cannot be cancelled", state.TargetNode)
	case switchedOver(d.vmi, state) && !state.Failed:
		return d.awaiting(stageTakeOver)
	case deleted && !awaitsHandlers(state):
		cancelled := d.newDiagnosis(reconcile.Waiting, report.ReasonCancelling,
			"migration %s is being cancelled", d.migration.Name)
		cancelled.Routine = true
		return cancelled
	case d.whyUnfit != "" && !deleted:
		return d.newDiagnosis(reconcile.Waiting, report.ReasonTargetStuck,
			"its target pod has landed on %s, %s", d.target.Spec.NodeName, d.whyUnfit)
	case isCopying(state):
		return d.newDiagnosis(reconcile.Working, report.ReasonMigrating, "copying to %s", state.TargetNode)
	case state.Completed || state.Failed:
		ending := d.newDiagnosis(reconcile.Waiting, report.ReasonMigrating,
			"waiting for virt-controller to end migration %s", d.migration.Name)
		ending.Routine = true
		return ending
	case d.target == nil:
		return d.diagnoseQueue()
	}
	return d.diagnoseTarget(state)
}

// diagnoseTarget says what a migration waits for between the creation of its target pod and the start of its copy.
func (d diagnoser) diagnoseTarget(state *copyState) diagnosis {
	cause := launcher.WhyNotStarted(d.snapshot, d.target, d.events)
	switch {
	case cause.Stuck:
		return d.newDiagnosis(reconcile.Waiting, report.ReasonTargetStuck, "its target pod %s", cause.Text)
	case cause.Text != "":
		return d.newDiagnosis(reconcile.Waiting, report.ReasonMigrating, "its target pod %s", cause.Text)
	case d.target.Spec.NodeName == "":
		return d.awaiting(stageSchedulePod)
	case d.target.Status.Phase != corev1.PodRunning:
		return d.awaiting(stageStartPod)
	case !handedOff(state) && d.migration.Status.Phase != virtv1.MigrationScheduled:
		// Its containers have yet to be ready, or its hot-plugged volumes to be attached.
		return d.awaitingOrFailing(stageStartPod)
	case !handedOff(state):
		return d.awaitingOrFailing(stageHandOff)
	case state.TargetNodeAddress == "":
		return d.awaitingOrFailing(stagePrepareTarget)
	}
	return d.awaitingOrFailing(stageBeginCopy)
}

// awaiting returns the routine diagnosis of a stage that is not known to be in trouble.
func (d diagnoser) awaiting(next stage) diagnosis {
	who, what := d.actorAndTask(next)
	found := d.newDiagnosis(reconcile.Waiting, report.ReasonMigrating, "waiting for %s to %s", who, what)
	found.Routine = true
	found.stage = next
	return found
}

// awaitingOrFailing returns the routine diagnosis of a stage, unless a warning Event says
// that the stage is failing. KubeVirt reports the failures of its own stages in no other way.
func (d diagnoser) awaitingOrFailing(next stage) diagnosis {
	warning := launcher.FailureIfOverdue(d.snapshot, d.events, d.migration, d.vmi)
	if warning == "" {
		return d.awaiting(next)
	}
	who, what := d.actorAndTask(next)
	return d.blame(next, fmt.Sprintf("%s cannot %s: %s", who, what, warning))
}

// overdue returns the diagnosis of a stage that has taken too long with no known failure. It quotes any warning Event.
func (d diagnoser) overdue(next stage) diagnosis {
	who, what := d.actorAndTask(next)
	objects := []cluster.Object{d.migration, d.vmi}
	if d.target != nil {
		objects = append(objects, d.target)
	}
	message := fmt.Sprintf("%s has yet to %s, and gives no reason", who, what)
	if warning := launcher.LatestWarning(d.migration.CreationTimestamp, d.events, objects...); warning != "" {
		message = fmt.Sprintf("%s has yet to %s (last warning: %s)", who, what, warning)
	}
	found := d.blame(next, message)
	// A volume may take minutes to attach, and would take as long for the next pod. So the migration keeps its slot.
	if next == stageStartPod {
		found.Reason = report.ReasonMigrating
	}
	return found
}

// blame returns the diagnosis of a stage in trouble, with a remedy that points at the program responsible for it.
func (d diagnoser) blame(next stage, message string) diagnosis {
	reason := report.ReasonTargetStuck
	var fix remedy.Remedy
	switch next {
	case stageCreatePod, stageHandOff:
		fix = d.controllerLogRemedy()
	case stageSchedulePod, stageStartPod:
		fix = remedy.KubectlDescribe("pod", d.target.Namespace, d.target.Name)
	case stagePrepareTarget:
		message += "; KubeVirt cannot cancel a migration at this point"
		fix = virtHandlerRemedy(d.targetNode())
	case stageBeginCopy:
		reason = report.ReasonHandlerDown
		fix = virtHandlerRemedy(d.vmi.Status.NodeName)
	default:
		reason = report.ReasonHandlerDown
		fix = virtHandlerRemedy(d.targetNode())
	}
	found := d.newDiagnosis(reconcile.Waiting, reason, "%s", message)
	found.Remedies = remedy.List(fix)
	found.stage = next
	return found
}

// actorAndTask names the program that is responsible for a stage, and what it has to do.
func (d diagnoser) actorAndTask(next stage) (who, what string) {
	switch next {
	case stageCreatePod:
		return "virt-controller", "create its target pod"
	case stageSchedulePod:
		scheduler := cmp.Or(d.target.Spec.SchedulerName, corev1.DefaultSchedulerName)
		return "the scheduler " + scheduler, "place its target pod"
	case stageStartPod:
		return "the kubelet on " + d.targetNode(), "start its target pod and attach its volumes"
	case stageHandOff:
		return "virt-controller", "hand its migration to the nodes"
	case stagePrepareTarget:
		return "the virt-handler on " + d.targetNode(), "prepare its target"
	case stageBeginCopy:
		return "the virt-handler on " + d.vmi.Status.NodeName, "begin the copy"
	}
	return "the virt-handler on " + d.targetNode(), "take the guest over"
}

func (d diagnoser) targetNode() string {
	if d.target != nil {
		return d.target.Spec.NodeName
	}
	return stateOf(d.vmi, d.migration).TargetNode
}

func (d diagnoser) controllerLogRemedy() remedy.Remedy {
	advice := remedy.Advise("look for the VM's name in virt-controller's log")
	if len(d.snapshot.KubeVirts) == 0 {
		return advice
	}
	namespace := d.snapshot.KubeVirts[0].Namespace
	return advice.Kubectl("logs", "-n", namespace, "-l", virtv1.AppLabel+"=virt-controller", "--tail=200")
}

func virtHandlerRemedy(node string) remedy.Remedy {
	const advice = "read that virt-handler's log, or restart it; never delete a target pod, which can kill the guest"
	return remedy.Advise(advice).
		Kubectl("get", "pods", "-A", "-l", virtv1.AppLabel+"=virt-handler", "--field-selector", "spec.nodeName="+node)
}
