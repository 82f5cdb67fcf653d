package budget

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// RelaxAnnotation with the value "never" forbids opening a budget whatever the flags.
const RelaxAnnotation = "vmdrain.io/relax"

const useMinAvailable = "give it a whole number as minAvailable, the only kind that Kubernetes can count over VMs"

// decide says what the drain does about the budget, and why. The first rule that applies decides.
func (e *evaluation) decide() (report.BudgetAction, report.Why) {
	if cluster.ControlledBy(e.pdb, cluster.KindVMI) {
		return report.BudgetRespect, report.Why{
			Reason:  report.ReasonOwnedByVMI,
			Message: "KubeVirt's own guard for the VM, which goes when the VM does",
		}
	}
	if why, found := e.findOverlap(); found {
		return report.BudgetBlocked, why
	}
	for _, d := range e.leaving {
		if why, found := e.cephLock(e.drain, d.Pod, e.pdb); found {
			return report.BudgetBlocked, why
		}
	}
	if slices.ContainsFunc(e.leaving, func(d Departure) bool { return undo.Surged(e.snapshot, d.Pod) }) {
		return report.BudgetSurge, e.why(report.ReasonSurged, surgeMessage)
	}
	if e.canPass() {
		return report.BudgetRespect, e.why(report.ReasonSatisfiable, "pods go as fast as it allows")
	}
	if neverRelax(e.pdb) {
		return report.BudgetBlocked, e.explainNeverRelax()
	}
	if e.drain.isNamed(e.pdb) {
		why := e.why(report.ReasonNamed, "named by --relax-pdb; it is one pod short until each replacement is Ready")
		return e.preferSurge(report.BudgetRelax, why)
	}
	if lock := e.findLock(); lock != nil {
		return e.decideLock(lock)
	}
	action, why := e.decideUnsatisfiable()
	if why.Reason == report.ReasonSingleReplica {
		return e.preferSurge(action, why)
	}
	return action, why
}

// why returns an explanation that begins with the budget's minAvailable or maxUnavailable.
func (e *evaluation) why(reason report.Reason, format string, args ...any) report.Why {
	return report.Why{
		Reason:  reason,
		Message: undo.ThresholdOf(&e.pdb.Spec).String() + ": " + fmt.Sprintf(format, args...),
	}
}

// offerRelax adds --relax-pdb to an explanation's remedies. caveat says how the budget would be overridden.
func offerRelax(why *report.Why, pdb *PDB, caveat string) {
	why.Flag = "--relax-pdb=" + cluster.Key(pdb)
	why.Remedies = remedy.Append(why.Remedies, remedy.Advise("to override it, %s", caveat).WithFlags(why.Flag))
}

// neverRelax reports whether a budget's owner has forbidden opening it.
func neverRelax(pdb *PDB) bool { return pdb.Annotations[RelaxAnnotation] == "never" }

// explainNeverRelax explains a budget that can never pass, and that its owner has forbidden opening.
func (e *evaluation) explainNeverRelax() report.Why {
	why := e.why(report.ReasonNeverRelax, "%s, and it is annotated %s=never", e.whyUnsatisfiable(), RelaxAnnotation)
	removeAnnotation := remedy.Advise("add a replica or, if its owner agrees").
		Kubectl("annotate", "pdb", e.pdb.Name, "-n", e.pdb.Namespace, RelaxAnnotation+"-")
	why.Remedies = remedy.List(removeAnnotation)
	return why
}

// findOverlap looks for a leaving pod that several budgets select, which the eviction API always
// refuses. Launchers do not count, since their VMs are shut down and not evicted.
func (e *evaluation) findOverlap() (why report.Why, found bool) {
	for _, d := range e.leaving {
		budgets := e.BudgetsOf(d.Pod)
		if len(budgets) < 2 || cluster.IsLauncher(d.Pod) {
			continue
		}
		names := namesOf(budgets)
		editArgs := append([]string{"edit", "pdb", "-n", e.pdb.Namespace}, names...)
		return report.Why{
			Reason: report.ReasonOverlapping,
			Message: fmt.Sprintf("pod %s is selected by several budgets (%s), and Kubernetes never evicts such a pod",
				d.Pod.Name, strings.Join(names, ", ")),
			Remedies: remedy.List(remedy.Advise("narrow the selectors until one is left").Kubectl(editArgs...)),
		}, true
	}
	return report.Why{}, false
}

// decideLock waits for a safety lock to open, or blocks the drain if it certainly never will.
func (e *evaluation) decideLock(lock *safetyLock) (report.BudgetAction, report.Why) {
	why := e.why(report.ReasonSafetyLock, "a safety lock held by %s; it opens when %s", lock.holder, lock.opensWhen)
	obstacle, remedies := e.whyLockCannotOpen(lock)
	why.Remedies = remedies
	offerRelax(&why, e.pdb, "one pod at a time")
	if obstacle == "" {
		why.Flag = "" // No flag is needed to get past it.
		return report.BudgetWait, why
	}
	why.Message += ", but " + obstacle
	return report.BudgetBlocked, why
}

// whyLockCannotOpen says what keeps a safety lock from ever opening during this drain, or returns "".
// remedies is empty unless a smaller drain would help.
func (e *evaluation) whyLockCannotOpen(lock *safetyLock) (obstacle string, remedies report.Remedies) {
	broken := e.brokenElsewhere(lock)
	lost := e.lostWithOtherNodes()
	switch {
	case len(broken) > 0:
		obstacle = fmt.Sprintf("pods are down elsewhere (%s)", text.ShortList(broken))
	case len(lost) > 0:
		obstacle = fmt.Sprintf("the drain's other nodes take %s down for as long as they are out", text.ShortList(lost))
		remedies = remedy.List(remedy.Advise("drain fewer nodes at a time"))
	case e.wouldDeadlock(lock):
		unreplaced := text.ShortList(e.unreplacedPods())
		obstacle = fmt.Sprintf("it cannot spare all of %s, which nothing elsewhere will replace", unreplaced)
	case !lock.perNode && e.isOnlyInstance():
		obstacle = "there is no second instance"
	}
	return obstacle, remedies
}

// decideUnsatisfiable is for a budget that can never pass, and that is no safety lock. It relaxes the
// budget if that is safe and allowed, and otherwise blocks the drain.
func (e *evaluation) decideUnsatisfiable() (report.BudgetAction, report.Why) {
	why, safe := e.safeToRelax()
	switch {
	case !safe:
		why = e.why(report.ReasonUnsatisfiable, "%s", e.whyUnsatisfiable())
		if needsScale(e.pdb) && slices.ContainsFunc(e.pods, cluster.IsLauncher) {
			edit := remedy.Advise(useMinAvailable).Kubectl("edit", "pdb", e.pdb.Name, "-n", e.pdb.Namespace)
			why.Remedies = remedy.List(edit)
		}
	case e.drain.Respected.Has(namespacedName(e.pdb)):
		why.Message += "; the plan said that it would not be opened, and a new run plans afresh"
	case e.drain.OnlyNamed:
		why.Message += "; --relax-pdbs=never forbids that"
	default:
		return report.BudgetRelax, why
	}
	offerRelax(&why, e.pdb, "one pod at a time")
	return report.BudgetBlocked, why
}

// safeToRelax finds the reason, if there is one, why opening the budget gives up nothing that it could
// ever have protected. The message names the downtime. There is never one for a budget over a leaving VM.
func (e *evaluation) safeToRelax() (why report.Why, safe bool) {
	if slices.ContainsFunc(e.leaving, func(d Departure) bool { return cluster.IsLauncher(d.Pod) }) {
		return report.Why{}, false
	}
	allBroken := !slices.ContainsFunc(e.leaving, func(d Departure) bool { return e.health[d.Pod] != podBroken })
	anyUnreplaced := len(e.unreplacedPods()) > 0
	switch {
	case allBroken:
		why = e.why(report.ReasonUnhealthyPods, "it holds only pods that are not working anyway; no downtime")
	case e.isSingleReplica():
		downtime := "down until its replacement is Ready"
		if anyUnreplaced {
			downtime = "down until the node is restored"
		}
		w := e.workloads[0]
		why = e.why(report.ReasonSingleReplica, "%s %s has a single replica, which is %s", w.Kind, w.Name, downtime)
	case len(e.snapshot.Nodes) == 1:
		why = e.why(report.ReasonSingleNode,
			"the cluster has no other node; its pods are down until the node is restored")
	case isKubeVirtComponent(e.pdb) && anyUnreplaced:
		why = e.why(report.ReasonKubeVirtComponent,
			"no other node can run this part of KubeVirt, which is down until the node is restored")
	case e.canFailOver():
		why = e.why(report.ReasonActiveStandby,
			"only the leader %s is ever Ready; a standby moves first, and it is down until that takes over",
			e.failover.leader.Name)
	default:
		return report.Why{}, false
	}
	return why, true
}

// isSingleReplica reports whether the budget covers only one workload, which has one replica and no hostPath.
func (e *evaluation) isSingleReplica() bool {
	if len(e.workloads) != 1 || e.workloads[0].Replicas != 1 {
		return false
	}
	for _, pod := range e.pods {
		if e.snapshot.WorkloadOf(pod) == nil || usesHostPath(pod) {
			return false
		}
	}
	return true
}

func usesHostPath(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.HostPath != nil })
}

// whyUnsatisfiable says why a budget can never pass.
func (e *evaluation) whyUnsatisfiable() string {
	if e.uncountable != "" {
		return e.uncountable
	}
	cause := "it demands " + text.Count(e.desired, "Ready pod")
	if e.maxReady() > e.desired {
		cause += ", and nothing elsewhere will replace " + text.ShortList(e.unreplacedPods())
	} else {
		cause += fmt.Sprintf(" and only %d can be Ready", e.maxReady())
	}
	if broken := namesOf(e.podsThatAre(podBroken)); len(broken) > 0 {
		cause += " (not working: " + text.ShortList(broken) + ")"
	}
	cause += e.describeDeadNodes()
	if len(e.pods) == 1 && usesHostPath(e.pods[0]) {
		cause += "; the pod keeps data on this node in a hostPath"
	}
	return cause
}

func namesOf[T cluster.Object](objects []T) []string {
	names := make([]string, len(objects))
	for i, o := range objects {
		names[i] = o.GetName()
	}
	return names
}
