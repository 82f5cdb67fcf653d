package budget

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// RelaxAnnotation with the value "never" forbids opening a budget whatever the flags.
const RelaxAnnotation = "vmdrain.io/relax"

// Drain is what the emptying of one node asks of the budgets.
type Drain struct {
	Node string
	// Named are the budgets that the user lets be opened. With OnlyNamed, no other may be.
	Named     []types.NamespacedName
	OnlyNamed bool
	// Surge lets a replacement start first, where otherwise a budget would be opened.
	Surge bool
	// Since is when the node's maintenance began, or zero if it has not.
	Since      time.Time
	Departures []Departure
	// Out are all the nodes that the run takes out together, this one included.
	Out []string
	// Beside are the nodes that a roll took before this one, and still has out.
	Beside []string
	// Rolled are the nodes that a roll will have brought back first.
	Rolled []string
	// Lost has the turn of each pod that leaves another of them, and is not replaced.
	Lost map[types.UID]int
	// Respected are the budgets that the run has promised not to open.
	Respected sets.Set[types.NamespacedName]
	// Restarting are the VMs, of any node, that are between their old pod and their new one.
	Restarting []*cluster.VM
	// Fits reports whether a pod that has no node yet could get one.
	Fits func(*corev1.Pod) bool
	// NoRoomBeside says why a pod's replacement could not start while the pod runs, or returns "".
	NoRoomBeside func(*corev1.Pod) string
}

func (d *Drain) names(pdb *PDB) bool {
	return slices.Contains(d.Named, types.NamespacedName{Namespace: pdb.Namespace, Name: pdb.Name})
}

// Departure is a pod to be evicted, or the launcher of a VM to be shut down.
type Departure struct {
	Pod *corev1.Pod
	// Replaced is set if a successor will come, and has somewhere to run.
	Replaced bool
	// Turn is its place in the drain. A pod goes only when those of lower turns have gone.
	Turn int
}

// Judge returns a verdict on each budget over a departure, sorted by name.
func (x *Index) Judge(drain *Drain) []*Verdict {
	leaving := map[*PDB][]Departure{}
	for _, d := range drain.Departures {
		// The eviction API asks no budget about these.
		if d.Pod.Status.Phase == corev1.PodPending || cluster.Finished(d.Pod) || cluster.Terminating(d.Pod) {
			continue
		}
		for _, pdb := range x.over(d.Pod) {
			leaving[pdb] = append(leaving[pdb], d)
		}
	}
	var verdicts []*Verdict
	for _, pdb := range slices.SortedFunc(maps.Keys(leaving), func(a, b *PDB) int {
		return cmp.Compare(cluster.Key(a), cluster.Key(b))
	}) {
		verdicts = append(verdicts, x.judge(drain, pdb, leaving[pdb]))
	}
	return verdicts
}

func (x *Index) judge(drain *Drain, pdb *PDB, leaving []Departure) *Verdict {
	v := &Verdict{Budget: report.Budget{Namespace: pdb.Namespace, Name: pdb.Name}, PDB: pdb}
	original := pdb
	record, unreadable := undo.ReadBudget(pdb)
	if record != nil {
		// Judged by what it was, unless someone has since made it something else.
		original = pdb.DeepCopy()
		record.Close(original)
		if x.vouchedBy(record.Node, pdb) {
			v.OpenFor = record.Node
		}
	}
	v.evaluation = x.count(drain, pdb, original, leaving)
	for _, d := range leaving {
		v.Pods = append(v.Pods, d.Pod.Name)
	}
	v.Action, v.Why = v.evaluation.decide()
	// To open the budget would overwrite the record.
	if unreadable != nil && (v.Action == report.BudgetRelax || x.vouchedBy(unreadable.Node, pdb)) {
		v.Action = report.BudgetBlocked
		v.Why = unreadable.Why("pdb", pdb)
	}
	return v
}

func (x *Index) vouchedBy(node string, pdb *PDB) bool {
	return undo.VoucherOf(x.snapshot, node).Vouches(pdb)
}

// decide is the table of verdicts. The first row that fits decides.
func (c *evaluation) decide() (report.BudgetAction, report.Why) {
	if cluster.ControlledBy(c.pdb, cluster.KindVMI) {
		return report.BudgetRespect, report.Why{
			Reason:  report.ReasonOwnedByVMI,
			Message: "KubeVirt's own guard for the VM, which goes when the VM does",
		}
	}
	if why, found := c.overlap(); found {
		return report.BudgetBlocked, why
	}
	for _, d := range c.leaving {
		if why, found := c.cephLock(c.drain, d.Pod, c.pdb); found {
			return report.BudgetBlocked, why
		}
	}
	if slices.ContainsFunc(c.leaving, func(d Departure) bool { return undo.Surged(c.snapshot, d.Pod) }) {
		return report.BudgetSurge, c.why(report.ReasonSurged, surging)
	}
	if c.canPass() {
		return report.BudgetRespect, c.why(report.ReasonSatisfiable, "pods go as fast as it allows")
	}
	if neverRelax(c.pdb) {
		why := c.why(report.ReasonNeverRelax, "%s, and it is annotated %s=never", c.shortfall(), RelaxAnnotation)
		why.Remedies = remedy.Of(remedy.Say("add a replica or, if its owner agrees").
			Kubectl("annotate", "pdb", c.pdb.Name, "-n", c.pdb.Namespace, RelaxAnnotation+"-"))
		return report.BudgetBlocked, why
	}
	if c.drain.names(c.pdb) {
		return c.preferSurge(report.BudgetRelax,
			c.why(report.ReasonNamed, "named by --relax-pdb; it is one pod short until each replacement is Ready"))
	}
	if l := c.findLock(); l != nil {
		return c.decideLock(l)
	}
	action, why := c.decideHopeless()
	if why.Reason == report.ReasonSingleReplica {
		return c.preferSurge(action, why)
	}
	return action, why
}

// decideHopeless is for a budget that can never pass, and that is no safety lock.
func (c *evaluation) decideHopeless() (report.BudgetAction, report.Why) {
	why, safeToRelax := c.safeToRelax()
	switch {
	case !safeToRelax:
		why = c.why(report.ReasonUnsatisfiable, "%s", c.shortfall())
		if needsScale(c.pdb) && slices.ContainsFunc(c.pods, cluster.IsLauncher) {
			why.Remedies = remedy.Of(remedy.Say(useMinAvailable).
				Kubectl("edit", "pdb", c.pdb.Name, "-n", c.pdb.Namespace))
		}
	case c.drain.Respected.Has(types.NamespacedName{Namespace: c.pdb.Namespace, Name: c.pdb.Name}):
		why.Message += "; the plan said that it would not be opened, and a new run plans afresh"
	case c.drain.OnlyNamed:
		why.Message += "; --relax-pdbs=never forbids that"
	default:
		return report.BudgetRelax, why
	}
	offerRelax(&why, c.pdb, "one pod at a time")
	return report.BudgetBlocked, why
}

func neverRelax(pdb *PDB) bool { return pdb.Annotations[RelaxAnnotation] == "never" }

func (c *evaluation) why(reason report.Reason, format string, args ...any) report.Why {
	return report.Why{
		Reason:  reason,
		Message: undo.ThresholdOf(&c.pdb.Spec).String() + ": " + fmt.Sprintf(format, args...),
	}
}

func offerRelax(why *report.Why, pdb *PDB, cost string) {
	why.Flag = "--relax-pdb=" + cluster.Key(pdb)
	why.Remedies = remedy.Append(why.Remedies, remedy.Say("to override it, %s", cost).With(why.Flag))
}

func (c *evaluation) overlap() (report.Why, bool) {
	for _, d := range c.leaving {
		budgets := c.over(d.Pod)
		if len(budgets) < 2 || cluster.IsLauncher(d.Pod) {
			continue
		}
		names := namesOf(budgets)
		return report.Why{
			Reason: report.ReasonOverlapping,
			Message: fmt.Sprintf("pod %s is selected by several budgets (%s), and Kubernetes never evicts such a pod",
				d.Pod.Name, strings.Join(names, ", ")),
			Remedies: remedy.Of(remedy.Say("narrow the selectors until one is left").
				Kubectl(append([]string{"edit", "pdb", "-n", c.pdb.Namespace}, names...)...)),
		}, true
	}
	return report.Why{}, false
}

func (c *evaluation) decideLock(l *safetyLock) (report.BudgetAction, report.Why) {
	action := report.BudgetWait
	outlook := "it opens when " + l.opens
	var remedies report.Remedies
	if down := c.downElsewhere(l); len(down) > 0 {
		action = report.BudgetBlocked
		outlook = fmt.Sprintf("%s, but pods are down elsewhere (%s)", outlook, text.Some(down))
	} else if lost := c.lostWithOtherNodes(); len(lost) > 0 {
		action = report.BudgetBlocked
		outlook = fmt.Sprintf("%s, but the drain's other nodes take %s down for as long as they are out",
			outlook, text.Some(lost))
		remedies = remedy.Of(remedy.Say("drain fewer nodes at a time"))
	} else if c.waitsForItself(l) {
		action = report.BudgetBlocked
		outlook = fmt.Sprintf("%s, but it cannot spare all of %s, which nothing elsewhere will replace",
			outlook, text.Some(c.stranded()))
	} else if !l.perNode && c.lone() {
		action = report.BudgetBlocked
		outlook = outlook + ", but there is no second instance"
	}
	why := c.why(report.ReasonSafetyLock, "a safety lock held by %s; %s", l.holder, outlook)
	why.Remedies = remedies
	offerRelax(&why, c.pdb, "one pod at a time")
	if action == report.BudgetWait {
		why.Flag = ""
	}
	return action, why
}

// safeToRelax finds the reason, if there is one, why opening the budget gives up
// nothing that it could ever have protected. The message names the downtime.
func (c *evaluation) safeToRelax() (report.Why, bool) {
	holds := func(match func(Departure) bool) bool { return slices.ContainsFunc(c.leaving, match) }
	stranded := len(c.stranded()) > 0
	downtime := "down until its replacement is Ready"
	if stranded {
		downtime = "down until the node is restored"
	}
	switch {
	case holds(func(d Departure) bool { return cluster.IsLauncher(d.Pod) }):
	case !holds(func(d Departure) bool { return c.health[d.Pod] != sick }):
		return c.why(report.ReasonUnhealthyPods, "it holds only pods that are not working anyway; no downtime"), true
	case c.singleReplica():
		return c.why(report.ReasonSingleReplica, "%s %s has a single replica, which is %s",
			c.workloads[0].Kind, c.workloads[0].Name, downtime), true
	case len(c.snapshot.Nodes) == 1:
		return c.why(report.ReasonSingleNode,
			"the cluster has no other node; its pods are down until the node is restored"), true
	case isKubeVirtComponent(c.pdb) && stranded:
		return c.why(report.ReasonKubeVirtComponent,
			"no other node can run this part of KubeVirt, which is down until the node is restored"), true
	case c.canFailOver():
		return c.why(report.ReasonActiveStandby,
				"only the leader %s is ever Ready; a standby moves first, and it is down until that takes over",
				c.pair.active.Name),
			true
	}
	return report.Why{}, false
}

func (c *evaluation) singleReplica() bool {
	return len(c.workloads) == 1 && c.workloads[0].Replicas == 1 &&
		!slices.ContainsFunc(c.pods, func(pod *corev1.Pod) bool {
			return c.snapshot.WorkloadOf(pod) == nil || usesHostPath(pod)
		})
}

func usesHostPath(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.HostPath != nil })
}

// shortfall says why a budget can never pass.
func (c *evaluation) shortfall() string {
	if c.uncountable != "" {
		return c.uncountable
	}
	cause := fmt.Sprintf("it demands %s and only %d can be Ready", text.Count(c.desired, "Ready pod"), c.potential())
	if c.potential() > c.desired {
		cause = fmt.Sprintf("it demands %s, and nothing elsewhere will replace %s",
			text.Count(c.desired, "Ready pod"), text.Some(c.stranded()))
	}
	if broken := namesOf(c.with(sick)); len(broken) > 0 {
		cause += " (not working: " + text.Some(broken) + ")"
	}
	cause += c.describeDeadNodes()
	if len(c.pods) == 1 && usesHostPath(c.pods[0]) {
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

const useMinAvailable = "give it a whole number as minAvailable, the only kind that Kubernetes can count over VMs"

func needsScale(pdb *PDB) bool {
	return pdb.Spec.MinAvailable == nil || pdb.Spec.MinAvailable.Type != intstr.Int
}

// Uncountable returns a warning for each budget over a launcher that can never allow a disruption.
func (x *Index) Uncountable(launcher *corev1.Pod) []string {
	var warnings []string
	for _, pdb := range x.over(launcher) {
		if needsScale(pdb) {
			warnings = append(warnings,
				fmt.Sprintf("PDB %s has %s over VMs, so it never lets one be shut down: %s",
					cluster.Key(pdb), undo.ThresholdOf(&pdb.Spec), useMinAvailable))
		}
	}
	return warnings
}
