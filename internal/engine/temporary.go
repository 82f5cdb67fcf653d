package engine

import (
	"context"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// undoTemporary puts back the surged pods and removes the policies, which outlast no run, even after a cancellation.
func (d *drain) undoTemporary(ctx context.Context) {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	tasks := make([]*nodeTask, len(d.nodes))
	for i, n := range d.nodes {
		tasks[i] = &nodeTask{name: n.name, log: n.log, progress: report.Progress{Stage: "Tidying up"}}
	}
	step := func(ctx context.Context, s *cluster.Snapshot) error {
		for i, n := range d.nodes {
			tasks[i].Holds = slices.Concat(n.evictor.PutBack(ctx, s), d.migrator.RemovePolicies(ctx, s, n.name))
		}
		return nil
	}
	// The first step does not wait for its turn in the loop, which might never come.
	if _ = step(ctx, d.client.Snapshot()); slices.ContainsFunc(tasks, func(task *nodeTask) bool { return len(task.Holds) > 0 }) {
		_ = d.loop(ctx, reconcile.NoLimit, step, tasks...) // The holds say what is left.
	}
	for i, n := range d.nodes {
		for _, hold := range tasks[i].Holds {
			if hold.Ways.Empty() {
				hold = hold.Remedied(remedy.Restore(n.name))
			}
			n.unrestored = append(n.unrestored, hold.Finding)
		}
	}
}

func (n *nodeRestore) findSurgedPods(s *cluster.Snapshot) (changes []change) {
	for _, pod := range undo.SurgedPods(s, n.name) {
		record, _ := undo.ReadPod(pod)
		c := change{Object: reconcile.Ref(report.KindPod, pod), effect: "back in its ReplicaSet", obstacle: record.PutBack(pod.DeepCopy())}
		if record.Owner(s, pod) == nil {
			c.effect = "deleted, since its ReplicaSet is gone"
		}
		changes = append(changes, c)
	}
	return changes
}

func (n *nodeRestore) putPodsBack(ctx context.Context, s *cluster.Snapshot) []reconcile.Hold {
	return n.evictor.PutBack(ctx, s)
}

func (n *nodeRestore) findPolicies(s *cluster.Snapshot) (changes []change) {
	for _, policy := range undo.Policies(s.Policies, n.name) {
		record, _ := undo.ReadPolicy(policy)
		vm := report.Object{Kind: report.KindVM, Namespace: record.Namespace, Name: record.Name}
		changes = append(changes, change{Object: vm, effect: "without its temporary MigrationPolicy"})
	}
	for _, vmi := range s.VMIs {
		if vmi.Labels[undo.PolicyLabel] != "" && len(s.Policies) == 0 && undo.OfNode(s, n.name).Resident(vmi.Namespace, vmi.Name) != nil {
			changes = append(changes, change{warning: "VM " + cluster.Key(vmi) + " may keep a temporary MigrationPolicy: have someone who may list those restore the node again"})
		}
	}
	return changes
}

func (n *nodeRestore) removePolicies(ctx context.Context, s *cluster.Snapshot) []reconcile.Hold {
	return n.migrator.RemovePolicies(ctx, s, n.name)
}
