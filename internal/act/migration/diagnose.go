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

// A step is the next thing that has to happen to a migration. Each is up to one program, so a wait whose cause nobody
// has foreseen can still be laid at the right door: with that program's last warning, or else with the way to its log.
type step int

const (
	// stepNone is for a copy, and for a wait that has a known cause and is no step's fault.
	stepNone step = iota
	stepCreatePod
	stepSchedulePod
	stepStartPod
	stepHandOff
	stepPrepareTarget
	stepBeginCopy
	stepTakeOver
)

// diagnosis is how a migration stands at one moment. Its hold is routine while nothing is known to be wrong.
type diagnosis struct {
	reconcile.Wait
	step step
}

// subject is an unfinished migration, with all that there is to diagnose it from.
type subject struct {
	snapshot  *cluster.Snapshot
	vmi       *cluster.VMI
	migration *cluster.Migration
	// target is nil until KubeVirt has created it.
	target *corev1.Pod
	events launcher.EventSource
	// unfit says why the guest must not go to the target's node, or is empty.
	unfit string
}

func (c subject) hold(state reconcile.State, reason report.Reason, format string, args ...any) diagnosis {
	wait := reconcile.WaitFor(reconcile.Ref(report.KindVM, c.vmi), state, reason, format, args...)
	if state != reconcile.Working {
		wait = wait.WithRemedy(remedy.Describe("vmim", c.migration.Namespace, c.migration.Name))
	}
	return diagnosis{Wait: wait}
}

func (c subject) diagnose() diagnosis {
	state := stateOf(c.vmi, c.migration)
	switch {
	case state.Mode == virtv1.MigrationPostCopy && !state.Completed:
		return c.hold(reconcile.Working, report.ReasonMigrating, "in post-copy to %s, which cannot be cancelled",
			state.TargetNode)
	case switchedOver(c.vmi, state) && !state.Failed:
		return c.awaiting(stepTakeOver)
	case cluster.Terminating(c.migration) && !awaitsHandlers(state):
		cancelled := c.hold(reconcile.Waiting, report.ReasonCancelling, "migration %s is being cancelled",
			c.migration.Name)
		cancelled.Routine = true
		return cancelled
	case c.unfit != "" && !cluster.Terminating(c.migration):
		return c.hold(reconcile.Waiting, report.ReasonTargetStuck, "its target pod has landed on %s, %s",
			c.target.Spec.NodeName, c.unfit)
	case copying(state):
		return c.hold(reconcile.Working, report.ReasonMigrating, "copying to %s", state.TargetNode)
	case state.Completed || state.Failed:
		ending := c.hold(reconcile.Waiting, report.ReasonMigrating, "waiting for virt-controller to end migration %s",
			c.migration.Name)
		ending.Routine = true
		return ending
	case c.target == nil:
		return c.diagnoseQueue()
	}
	cause := launcher.NotStarted(c.snapshot, c.target, c.events)
	switch {
	case cause.Stuck:
		return c.hold(reconcile.Waiting, report.ReasonTargetStuck, "its target pod %s", cause.Text)
	case cause.Text != "":
		return c.hold(reconcile.Waiting, report.ReasonMigrating, "its target pod %s", cause.Text)
	case c.target.Spec.NodeName == "":
		return c.awaiting(stepSchedulePod)
	case c.target.Status.Phase != corev1.PodRunning:
		return c.awaiting(stepStartPod)
	case !handedOff(state) && c.migration.Status.Phase != virtv1.MigrationScheduled:
		// Its containers have yet to be ready, or its hot-plugged volumes to be attached.
		return c.unlessWarned(stepStartPod)
	case !handedOff(state):
		return c.unlessWarned(stepHandOff)
	case state.TargetNodeAddress == "":
		return c.unlessWarned(stepPrepareTarget)
	}
	return c.unlessWarned(stepBeginCopy)
}

// awaiting is for a step that is not known to be in trouble.
func (c subject) awaiting(next step) diagnosis {
	who, what := c.describe(next)
	found := c.hold(reconcile.Waiting, report.ReasonMigrating, "waiting for %s to %s", who, what)
	found.Routine = true
	found.step = next
	return found
}

// unlessWarned is awaiting for a step of KubeVirt's own, of which it tells only in Events.
func (c subject) unlessWarned(next step) diagnosis {
	warning := launcher.Overdue(c.snapshot, c.events, c.migration, c.vmi)
	if warning == "" {
		return c.awaiting(next)
	}
	who, what := c.describe(next)
	return c.inTrouble(next, fmt.Sprintf("%s cannot %s: %s", who, what, warning))
}

// overdue is for a step that has taken too long, with no failure reported.
func (c subject) overdue(next step) diagnosis {
	who, what := c.describe(next)
	objects := []cluster.Object{c.migration, c.vmi}
	if c.target != nil {
		objects = append(objects, c.target)
	}
	message := fmt.Sprintf("%s has yet to %s, and gives no reason", who, what)
	if warning := launcher.AnyWarning(c.migration.CreationTimestamp, c.events, objects...); warning != "" {
		message = fmt.Sprintf("%s has yet to %s (last warning: %s)", who, what, warning)
	}
	found := c.inTrouble(next, message)
	// A volume may take minutes to attach, and would take as long for the next pod. So the migration keeps its slot.
	if next == stepStartPod {
		found.Reason = report.ReasonMigrating
	}
	return found
}

func (c subject) inTrouble(next step, message string) diagnosis {
	reason := report.ReasonTargetStuck
	var fix remedy.Remedy
	switch next {
	case stepCreatePod, stepHandOff:
		fix = c.controllerLog()
	case stepSchedulePod, stepStartPod:
		fix = remedy.Describe("pod", c.target.Namespace, c.target.Name)
	case stepPrepareTarget:
		message += "; KubeVirt cannot cancel a migration at this point"
		fix = handlerOn(c.targetNode())
	case stepBeginCopy:
		reason = report.ReasonHandlerDown
		fix = handlerOn(c.vmi.Status.NodeName)
	default:
		reason = report.ReasonHandlerDown
		fix = handlerOn(c.targetNode())
	}
	found := c.hold(reconcile.Waiting, reason, "%s", message)
	found.Remedies = remedy.Of(fix)
	found.step = next
	return found
}

// describe names the program whose turn it is, and what it has to do.
func (c subject) describe(next step) (who, what string) {
	switch next {
	case stepCreatePod:
		return "virt-controller", "create its target pod"
	case stepSchedulePod:
		return "the scheduler " + cmp.Or(c.target.Spec.SchedulerName, corev1.DefaultSchedulerName),
			"place its target pod"
	case stepStartPod:
		return "the kubelet on " + c.targetNode(), "start its target pod and attach its volumes"
	case stepHandOff:
		return "virt-controller", "hand its migration to the nodes"
	case stepPrepareTarget:
		return "the virt-handler on " + c.targetNode(), "prepare its target"
	case stepBeginCopy:
		return "the virt-handler on " + c.vmi.Status.NodeName, "begin the copy"
	}
	return "the virt-handler on " + c.targetNode(), "take the guest over"
}

func (c subject) targetNode() string {
	if c.target != nil {
		return c.target.Spec.NodeName
	}
	return stateOf(c.vmi, c.migration).TargetNode
}

func (c subject) controllerLog() remedy.Remedy {
	if len(c.snapshot.KubeVirts) == 0 {
		return remedy.Say("look for the VM's name in virt-controller's log")
	}
	return remedy.Say("look for the VM's name in virt-controller's log").
		Kubectl("logs", "-n", c.snapshot.KubeVirts[0].Namespace, "-l", virtv1.AppLabel+"=virt-controller", "--tail=200")
}

func handlerOn(node string) remedy.Remedy {
	return remedy.Say(
		"read that virt-handler's log, or restart it; never delete a target pod, which can kill the guest").
		Kubectl("get", "pods", "-A", "-l", virtv1.AppLabel+"=virt-handler", "--field-selector", "spec.nodeName="+node)
}
