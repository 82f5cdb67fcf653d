package restore

import (
	"context"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/hold"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

func (n *nodeRestore) findBudgets(s *cluster.Snapshot) []change {
	return n.outstanding(s, undo.OpenBudget)
}

func (n *nodeRestore) closeBudgets(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	return n.evictor.CloseUnneeded(ctx, s, nil)
}

func (n *nodeRestore) findSurgedPods(s *cluster.Snapshot) []change {
	return n.outstanding(s, undo.SurgedPod)
}

// findPolicies returns the node's temporary MigrationPolicies. A user who may not list policies sees none, and gets
// a warning for each of the node's VMs that still has the label of one.
func (n *nodeRestore) findPolicies(s *cluster.Snapshot) []change {
	if len(s.Policies) > 0 {
		return n.outstanding(s, undo.TemporaryPolicy)
	}
	record := undo.OfNode(s, n.Name)
	var changes []change
	for _, vmi := range s.VMIs {
		if vmi.Labels[undo.PolicyLabel] != "" && record.Resident(vmi.Namespace, vmi.Name) != nil {
			changes = append(changes, change{warning: "VM " + cluster.Key(vmi) +
				" may keep a temporary MigrationPolicy: have someone who may list those restore the node again"})
		}
	}
	return changes
}

func (n *nodeRestore) removePolicies(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	return n.migrator.RemovePolicies(ctx, s, n.Name)
}

func (n *nodeRestore) findHolds(s *cluster.Snapshot) []change {
	return n.outstanding(s, undo.HeldVM)
}

func (n *nodeRestore) releaseHolds(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	result := n.holds.Release(ctx, undo.Holds(s, n.Name))
	if len(result.Done) > 0 {
		n.Log.Did(n.Ref(), "no longer holding %s", hold.Describe(result.Done))
	}
	return result.Waits
}

// unwantedMigrations returns the migrations in flight that the node's maintenance has started. With --bring-back,
// it spares those that lead back to the node. If an updater will try again, it spares those that are copying: one
// that takes longer than a try would otherwise never complete.
func (n *nodeRestore) unwantedMigrations(s *cluster.Snapshot) []*cluster.Migration {
	return slices.DeleteFunc(migration.Unfinished(s, n.Name), func(m *cluster.Migration) bool {
		if n.options.StillDue {
			return migration.Copying(s, m)
		}
		vmi := s.VMIs.Get(m.Namespace, m.Spec.VMIName)
		// The VMI names this node a moment before the migration that brings it back has completed.
		leadsBack := vmi.Status.NodeName != n.Name || migration.TargetOf(vmi, m) == n.Name
		return n.options.BringBack && leadsBack
	})
}

func (n *nodeRestore) findMigrations(s *cluster.Snapshot) []change {
	var changes []change
	for _, m := range n.unwantedMigrations(s) {
		effect := "migration " + m.Name + " cancelled, unless it is too far along"
		changes = append(changes, change{Object: migration.VMOf(m), effect: effect})
	}
	return changes
}

func (n *nodeRestore) cancelMigrations(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	return n.migrator.Cancel(ctx, s, n.Name, n.unwantedMigrations(s))
}
