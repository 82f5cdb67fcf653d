package migration

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// mayThrottle is false for a Request: a VM that stays where it is then holds up no maintenance.
func (m *Migrator) mayThrottle(move Move) bool { return m.options.AutoConverge && !move.requested }

// allowAutoConverge gives a VMI a policy of its own. That holds the record, so it comes before the label that
// it selects.
func (m *Migrator) allowAutoConverge(ctx context.Context, s *cluster.Snapshot, move Move) error {
	policies, err := m.client.ListPolicies(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(policies, func(p *cluster.MigrationPolicy) bool {
		return p.Name == undo.PolicyName(move.VMI)
	}) {
		policy, err := undo.AutoConverge(move.Node, move.VMI,
			cluster.PolicyFor(policies, move.VMI, s.Namespaces.Get("", move.VMI.Namespace)))
		if err != nil {
			return err
		}
		m.unsure.Insert(move.Node)
		if err := m.client.CreatePolicy(ctx, policy); err != nil {
			return err
		}
		m.log.For(move.Node).Did(move.ref(), "auto-converge allowed, by the temporary MigrationPolicy %s", policy.Name)
	}
	return m.client.LabelVMI(ctx, move.VMI.Namespace, move.VMI.Name, undo.PolicyLabel, new(string(move.VMI.UID)))
}

// SweepPolicies removes those of a node's policies that no move needs any more. One that stays holds nothing
// up: RemovePolicies reports it.
func (m *Migrator) SweepPolicies(ctx context.Context, s *cluster.Snapshot, node string) {
	m.removePolicies(ctx, node,
		slices.DeleteFunc(undo.Policies(s.Policies, node), func(policy *cluster.MigrationPolicy) bool {
			record, _ := undo.ReadPolicy(policy)
			h := m.histories[record.VMI]
			vmi := s.VMIs.Get(record.Namespace, record.Name)
			return h != nil && h.autoConverge && vmi != nil && vmi.UID == record.VMI && vmi.Status.NodeName == h.source
		}))
}

// RemovePolicies removes them all. A copy that is under way keeps the settings that it began with.
func (m *Migrator) RemovePolicies(ctx context.Context, s *cluster.Snapshot, node string) []reconcile.Wait {
	policies := []*cluster.MigrationPolicy(s.Policies)
	if m.unsure.Has(node) {
		if wait, ok := m.removals.Try(reconcile.NodeRef(node), "looking for its temporary MigrationPolicies",
			func() (err error) {
				policies, err = m.client.ListPolicies(ctx)
				return err
			}); !ok {
			return []reconcile.Wait{wait}
		}
	}
	return m.removePolicies(ctx, node, undo.Policies(policies, node))
}

func (m *Migrator) removePolicies(
	ctx context.Context, node string, policies []*cluster.MigrationPolicy,
) (waits []reconcile.Wait) {
	for _, policy := range policies {
		record, _ := undo.ReadPolicy(policy)
		vm := report.Object{Kind: report.KindVM, Namespace: record.Namespace, Name: record.Name}
		if wait, ok := m.removals.Try(vm, "removing the temporary MigrationPolicy "+policy.Name, func() error {
			return m.removePolicy(ctx, node, policy, record)
		}); !ok {
			waits = append(waits, wait)
			continue
		}
		m.log.For(node).Did(vm, "temporary MigrationPolicy removed")
	}
	return waits
}

func (m *Migrator) removePolicy(
	ctx context.Context, node string, policy *cluster.MigrationPolicy, record *undo.Policy,
) error {
	if err := m.client.LabelVMI(ctx, record.Namespace, record.Name, undo.PolicyLabel, nil); err != nil {
		return err
	}
	// KubeVirt copies a VMI's labels to each target pod. Nothing reads it there, and
	// OpenShift's SCCs let few users patch a launcher, so a refusal keeps nothing else in place.
	err := m.client.UnlabelPods(ctx, record.Namespace, undo.PolicyLabel, string(record.VMI))
	switch {
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		vm := report.Object{Kind: report.KindVM, Namespace: record.Namespace, Name: record.Name}
		m.log.For(node).WarnOnce(vm, "its pod may not be patched, and keeps the label %s, which has no effect",
			undo.PolicyLabel)
	case err != nil:
		return err
	}
	return m.client.DeletePolicy(ctx, policy)
}
