package engine

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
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
			tasks[i].Waits = slices.Concat(n.evictor.PutBack(ctx, s), d.migrator.RemovePolicies(ctx, s, n.name))
		}
		return nil
	}
	// The first step does not wait for its turn in the loop, which might never come.
	_ = step(ctx, d.client.Snapshot())
	if slices.ContainsFunc(tasks, func(task *nodeTask) bool { return len(task.Waits) > 0 }) {
		_ = d.loop(ctx, reconcile.NoLimit, step, tasks...) // The holds say what is left.
	}
	for i, n := range d.nodes {
		for _, wait := range tasks[i].Waits {
			if wait.Remedies == "" {
				wait = wait.WithRemedy(remedy.Restore(n.name))
			}
			n.unrestored = append(n.unrestored, wait.Finding)
		}
	}
}

// undoLeftovers comes first in a roll or a recovery, which may end without ever locking a node. It undoes the temporary
// changes that a killed run has left, and returns by node what it could not. A node that a live run has is
// left to that.
func (s *session) undoLeftovers(ctx context.Context, names []string) (map[string][]report.Finding, error) {
	snapshot := s.client.Snapshot()
	names = cluster.Filter(names, func(name string) bool { return undo.TemporaryChanges(snapshot, name).Any() })
	if len(names) == 0 {
		return nil, nil
	}
	if err := s.watch(ctx, names[0]); err != nil {
		return nil, err
	}
	left := make([][]report.Finding, len(names))
	var nodes errgroup.Group
	for i, name := range names {
		nodes.Go(func() (err error) {
			left[i], err = s.fork(s.log.Fork().For(name), i).undoLeftoversOn(ctx, name)
			return err
		})
	}
	err := nodes.Wait()
	unrestored := map[string][]report.Finding{}
	for i, name := range names {
		unrestored[name] = left[i]
	}
	return unrestored, err
}

func (s *session) undoLeftoversOn(ctx context.Context, name string) ([]report.Finding, error) {
	defer s.close(ctx)
	err := s.acquire(ctx, kube.LockRequest{Purpose: cluster.LockRestore, Note: "tidying up after a killed run"}, name)
	if _, inUse := errors.AsType[*kube.LockHeldError](err); inUse {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	d := s.newDrain([]string{name})
	d.closeBudgets(ctx)
	d.undoTemporary(ctx)
	return d.nodes[0].unrestored, nil
}

// addUnrestored adds the outcome of undoLeftovers to a report, which may be nil. What is still outstanding by
// then counts.
func addUnrestored(s *cluster.Snapshot, r *report.Report, unrestored map[string][]report.Finding) {
	if r == nil {
		return
	}
	for i := range r.Nodes {
		n := &r.Nodes[i]
		if len(n.Unrestored) == 0 && len(unrestored[n.Name]) > 0 && undo.TemporaryChanges(s, n.Name).Any() {
			n.Unrestored = unrestored[n.Name]
		}
	}
}

func (n *nodeRestore) findSurgedPods(s *cluster.Snapshot) (changes []change) {
	for _, pod := range undo.SurgedPods(s, n.name) {
		record, _ := undo.ReadPod(pod)
		c := change{
			Object:   reconcile.Ref(report.KindPod, pod),
			effect:   "back in its ReplicaSet",
			obstacle: record.PutBack(pod.DeepCopy()),
		}
		if record.Owner(s, pod) == nil {
			c.effect = "deleted, since its ReplicaSet is gone"
		}
		changes = append(changes, c)
	}
	return changes
}

func (n *nodeRestore) putPodsBack(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	return n.evictor.PutBack(ctx, s)
}

func (n *nodeRestore) findPolicies(s *cluster.Snapshot) (changes []change) {
	for _, policy := range undo.Policies(s.Policies, n.name) {
		record, _ := undo.ReadPolicy(policy)
		vm := report.Object{Kind: report.KindVM, Namespace: record.Namespace, Name: record.Name}
		changes = append(changes, change{Object: vm, effect: "without its temporary MigrationPolicy"})
	}
	for _, vmi := range s.VMIs {
		if vmi.Labels[undo.PolicyLabel] != "" && len(s.Policies) == 0 &&
			undo.OfNode(s, n.name).Resident(vmi.Namespace, vmi.Name) != nil {
			changes = append(changes, change{
				warning: "VM " + cluster.Key(vmi) +
					" may keep a temporary MigrationPolicy: have someone who may list those restore the node again",
			})
		}
	}
	return changes
}

func (n *nodeRestore) removePolicies(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	return n.migrator.RemovePolicies(ctx, s, n.name)
}
