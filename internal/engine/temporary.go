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
	_ = d.loop(ctx, reconcile.NoLimit, step, tasks...) // The holds say what is left.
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
	return changes
}

func (n *nodeRestore) removePolicies(ctx context.Context, s *cluster.Snapshot) []reconcile.Hold {
	return n.migrator.RemovePolicies(ctx, s, n.name)
}
