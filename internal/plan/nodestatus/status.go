// Package nodestatus tells which nodes are out of service, and what is left to do or to undo on each.
package nodestatus

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Of says which of the named nodes are out. With no names it looks at all, and at those that only a record
// still names.
func Of(s *cluster.Snapshot, names []string) *report.Status {
	p := &describer{snapshot: s, planner: plan.New(s, &plan.Options{}, plan.Hints{Begun: true})}
	if len(names) == 0 {
		all := undo.NodesOnRecord(s)
		for _, node := range s.Nodes {
			all.Insert(node.Name)
		}
		names = sets.List(all)
	}
	status := &report.Status{
		APIVersion: report.APIVersion, Kind: report.KindStatus, Time: s.Now.UTC(), Warnings: []string{},
		Nodes: []report.NodeStatus{}, Rolls: rolls(s, names),
	}
	for _, name := range names {
		n := report.NodeStatus{
			Name:       name,
			Migrations: []report.MigrationStatus{},
			Off:        offVMs(s, name),
			VMs:        []report.Finding{},
		}
		listTemporary(&n, undo.TemporaryChanges(s, name))
		for _, stray := range undo.FindProblems(s, name).Stray {
			if warning := undo.AsWarning(stray); !slices.Contains(status.Warnings, warning) {
				status.Warnings = append(status.Warnings, warning)
			}
		}
		if warning := p.describeNode(&n); warning != "" {
			status.Warnings = append(status.Warnings, "node "+name+": "+warning)
		}
		if n.State != "" {
			status.Nodes = append(status.Nodes, n)
		}
	}
	return status
}

func ourChange(kind, namespace, name, message string) report.Finding {
	return report.Finding{
		Object: report.Object{Kind: kind, Namespace: namespace, Name: name},
		Why:    report.Why{Reason: report.ReasonOurChange, Message: message},
	}
}

func listTemporary(n *report.NodeStatus, changes undo.Temporary) {
	n.OpenBudgets = []report.Finding{}
	for _, pdb := range changes.Budgets {
		record, _ := undo.ReadBudget(pdb)
		message := "open for pod " + record.Pod + " (it had " + record.Describe() + ")"
		n.OpenBudgets = append(n.OpenBudgets, ourChange(report.KindBudget, pdb.Namespace, pdb.Name, message))
	}
	n.SurgedPods = []report.Finding{}
	for _, pod := range changes.Pods {
		n.SurgedPods = append(n.SurgedPods,
			ourChange(report.KindPod, pod.Namespace, pod.Name, "taken out of its ReplicaSet by --surge"))
	}
	n.Policies = []report.Finding{}
	for _, policy := range changes.Policies {
		record, _ := undo.ReadPolicy(policy)
		message := "it has the temporary MigrationPolicy " + policy.Name
		n.Policies = append(n.Policies, ourChange(report.KindVM, record.Namespace, record.Name, message))
	}
}

// describeDown is for a node that is not Ready, and that has no record of ours.
func (p *describer) describeDown(n *report.NodeStatus) {
	n.State = report.StateDown
	if since := cluster.UnreachableSince(p.snapshot.Node(n.Name)); !since.IsZero() {
		n.Since = new(since.UTC())
	}
	for _, vmi := range lifecycle.RunningWhenNodeDied(p.snapshot, n.Name) {
		n.VMs = append(n.VMs, report.Finding{
			Object: report.Object{Kind: report.KindVM, Namespace: vmi.Namespace, Name: vmi.Name},
			Why: report.Why{
				Reason:  report.ReasonNodeUnreachable,
				Message: lifecycle.AfterPodLoss(p.snapshot.VMOf(vmi), vmi),
			},
		})
	}
	p.countWork(n, nil)
}

// describeNode leaves the state empty if the node is simply in service.
func (p *describer) describeNode(n *report.NodeStatus) (warning string) {
	node := p.snapshot.Node(n.Name)
	outstanding := len(undo.DownVMs(p.snapshot, n.Name))+len(n.OpenBudgets)+len(n.SurgedPods)+len(n.Policies) > 0
	if node == nil {
		if outstanding {
			n.State = report.StateForgotten
			warning = "it has been deleted, but not restored"
		}
		return warning
	}
	record, unreadable := undo.ReadNode(node)
	holder, purpose := p.snapshot.LockHolder(n.Name)
	n.Ready = cluster.NodeReady(node)
	n.Holder = holder
	n.Restoring = purpose == cluster.LockRestore
	if unreadable != nil {
		warning = unreadable.Error()
	} else if record != nil {
		n.User = record.User
		n.Since = new(record.Time.UTC())
		n.Reason = record.Reason
	}
	ours := outstanding || metav1.HasAnnotation(node.ObjectMeta, undo.Annotation)
	updaterHasIt := node.Spec.Unschedulable && metav1.HasAnnotation(node.ObjectMeta, undo.NoteAnnotation)
	if !ours && !n.Ready && !updaterHasIt {
		p.describeDown(n)
		return warning
	}
	if !ours && !node.Spec.Unschedulable {
		if holder != "" { // A run is about to begin there, or a roll waits for the cluster to settle.
			warning = "it is in service, but locked by " + holder
		}
		return warning
	}
	fenced := record.Fenced(node)
	if fenced && n.Ready {
		warning = "it was fenced, but is Ready with its old boot ID: its old guests may still run, so power it off"
	}
	recovered := fenced && !n.Ready && holder == "" &&
		!slices.ContainsFunc(undo.Noted(p.snapshot, n.Name), func(vm undo.NotedVM) bool { return vm.VM != "" })
	empty := p.countWork(n, record)
	switch {
	case n.Restoring:
		n.State = report.StateDraining
	case node.Spec.Unschedulable && empty, recovered && n.VMsLeft == 0:
		n.State = report.StateDrained
	case holder != "":
		n.State = report.StateDraining
	case !node.Spec.Unschedulable && !fenced:
		n.State = report.StateForgotten
	case ours:
		n.State = report.StateInterrupted
	default:
		n.State = report.StateCordoned
		n.Since = nil
		if i := slices.IndexFunc(node.Spec.Taints, func(t corev1.Taint) bool {
			return t.Key == corev1.TaintNodeUnschedulable && t.TimeAdded != nil
		}); i >= 0 {
			n.Since = new(node.Spec.Taints[i].TimeAdded.UTC())
		}
	}
	return warning
}

// countWork fills in what is left on a node, and what is moving. It reports whether a drain has nothing more to do.
func (p *describer) countWork(n *report.NodeStatus, record *undo.Node) (empty bool) {
	planned := p.planner.Verdicts(n.Name)[0]
	n.VMsLeft = len(cluster.Filter(planned.VMs, func(vm *plan.VM) bool { return !vm.Done }))
	n.PodsLeft = len(cluster.Filter(planned.Pods, func(pod *plan.Pod) bool { return pod.Action != report.PodSkip }))
	for _, vmi := range p.snapshot.VMIs {
		m := p.snapshot.ActiveMigration(vmi)
		if m == nil {
			continue
		}
		var target string
		if pod := p.snapshot.TargetPod(vmi, m); pod != nil {
			target = pod.Spec.NodeName
		}
		if vmi.Status.NodeName == n.Name || target == n.Name {
			n.Migrations = append(n.Migrations, report.MigrationStatus{
				Namespace: vmi.Namespace, Name: vmi.Name, MemoryBytes: cluster.GuestMemory(vmi), Target: target,
				Phase: string(cmp.Or(m.Status.Phase, virtv1.MigrationPending)), Since: m.CreationTimestamp.UTC(),
			})
		}
	}
	// After a drain, the pods that are left are those that its flags skipped. Version 1 does not say whether
	// one has ended.
	return record != nil && n.VMsLeft == 0 && len(n.OpenBudgets) == 0 &&
		(record.Drained || record.Version == 1 && n.PodsLeft == 0 && n.Holder == "")
}

func offVMs(s *cluster.Snapshot, node string) []report.Finding {
	messages := map[undo.Intent]string{
		undo.Stop:    "stopped until the node is restored",
		undo.Restart: "restarting",
		undo.Start:   "starting",
	}
	off := []report.Finding{}
	for _, vm := range undo.DownVMs(s, node) {
		record, _ := undo.ReadVM(vm)
		if !s.Runs(vm.Namespace, vm.Name) {
			off = append(off, ourChange(report.KindVM, vm.Namespace, vm.Name, messages[record.Intent]))
		}
	}
	return off
}

// rolls returns those that have reached one of the named nodes and are in the middle of any. Between two nodes
// only the latest roll counts: each takes the place of the last one's records, which then looks unfinished.
func rolls(s *cluster.Snapshot, names []string) []report.RollStatus {
	byID := map[string]*report.RollStatus{}
	wanted := sets.New[string]()
	latest := &undo.Roll{}
	for _, node := range s.Nodes {
		place, _ := undo.ReadRoll(node)
		if place == nil {
			continue
		}
		roll := cmp.Or(byID[place.ID], &report.RollStatus{ID: place.ID, Current: []string{}})
		byID[place.ID] = roll
		roll.Total = max(roll.Total, place.Total)
		if place.Stage == undo.StageFinished {
			roll.Finished++
		} else {
			roll.Current = append(roll.Current, node.Name)
			roll.Live = roll.Live || s.Draining(node.Name)
		}
		if slices.Contains(names, node.Name) {
			wanted.Insert(place.ID)
		}
		if !place.Time.Before(&latest.Time) {
			latest = place
		}
	}
	found := []report.RollStatus{}
	for _, id := range slices.Sorted(maps.Keys(wanted)) {
		if roll := byID[id]; len(roll.Current) > 0 || id == latest.ID && roll.Finished < roll.Total {
			found = append(found, *roll)
		}
	}
	return found
}

type describer struct {
	snapshot *cluster.Snapshot
	planner  *plan.Planner
}
