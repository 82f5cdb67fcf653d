package migration

import (
	"context"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// nodeSet is a set of node names that is safe for concurrent use.
type nodeSet struct {
	mu    sync.Mutex
	names sets.Set[string]
}

func (s *nodeSet) insert(node string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.names.Insert(node)
}

func (s *nodeSet) has(node string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.names.Has(node)
}

// mayThrottle reports whether a move may get auto-converge. That of a Request may not,
// since a VM that stays where it is then delays no maintenance.
func (m *Migrator) mayThrottle(move Move) bool { return m.options.AutoConverge && !move.fromRequest }

// allowAutoConverge gives a VMI a MigrationPolicy of its own, unless it has one, and the label that the policy
// selects. The policy comes first, since it carries the undo record of both.
func (m *Migrator) allowAutoConverge(ctx context.Context, s *cluster.Snapshot, move Move) error {
	policies, err := m.client.ListPolicies(ctx)
	if err != nil {
		return err
	}
	name := undo.PolicyName(move.VMI)
	exists := slices.ContainsFunc(policies, func(p *cluster.MigrationPolicy) bool { return p.Name == name })
	if !exists {
		inForce := cluster.PolicyFor(policies, move.VMI, s.Namespaces.Get("", move.VMI.Namespace))
		policy, err := undo.AutoConverge(move.Node, move.VMI, inForce)
		if err != nil {
			return err
		}
		m.nodesWithPolicies.insert(move.Node)
		if err := m.client.CreatePolicy(ctx, policy); err != nil {
			return err
		}
		m.log.For(move.Node).Did(move.ref(), "auto-converge allowed, by the temporary MigrationPolicy %s", policy.Name)
	}
	return m.client.LabelVMI(ctx, move.VMI.Namespace, move.VMI.Name, undo.PolicyLabel, new(string(move.VMI.UID)))
}

// RemoveUnneededPolicies removes those of a node's temporary policies that no move needs any more.
// It ignores a failure, which RemovePolicies reports in the end.
func (m *Migrator) RemoveUnneededPolicies(ctx context.Context, s *cluster.Snapshot, node string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	unneeded := slices.DeleteFunc(undo.Policies(s.Policies, node), func(policy *cluster.MigrationPolicy) bool {
		return m.stillNeeds(s, policy)
	})
	m.removeEach(ctx, node, unneeded)
}

// stillNeeds reports whether the VMI of a temporary policy has yet to leave its node, and still gets auto-converge.
func (m *Migrator) stillNeeds(s *cluster.Snapshot, policy *cluster.MigrationPolicy) bool {
	record, _ := undo.ReadPolicy(policy)
	h := m.histories[record.VMI]
	if h == nil || !h.autoConverge {
		return false
	}
	vmi := s.VMIs.Get(record.Namespace, record.Name)
	if vmi == nil {
		return false
	}
	return vmi.UID == record.VMI && vmi.Status.NodeName == h.source
}

// RemovePolicies removes all of a node's temporary policies, and returns a Wait for each that is left.
// A copy that is under way keeps the settings that it began with.
func (m *Migrator) RemovePolicies(ctx context.Context, s *cluster.Snapshot, node string) []reconcile.Wait {
	policies := []*cluster.MigrationPolicy(s.Policies)
	if m.nodesWithPolicies.has(node) {
		list := func() (err error) {
			policies, err = m.client.ListPolicies(ctx)
			return err
		}
		failed, ok := m.removalBackoff.Try(reconcile.NodeRef(node), "looking for its temporary MigrationPolicies", list)
		if !ok {
			return []reconcile.Wait{failed}
		}
	}
	return m.removeEach(ctx, node, undo.Policies(policies, node))
}

// removeEach tries to remove some temporary policies, and returns a Wait for each that is left.
func (m *Migrator) removeEach(ctx context.Context, node string, policies []*cluster.MigrationPolicy) []reconcile.Wait {
	var waits []reconcile.Wait
	for _, policy := range policies {
		record, _ := undo.ReadPolicy(policy)
		vm := vmOfPolicy(record)
		failed, ok := m.removalBackoff.Try(vm, "removing the temporary MigrationPolicy "+policy.Name, func() error {
			return m.removePolicy(ctx, node, policy, record)
		})
		if !ok {
			waits = append(waits, failed)
			continue
		}
		m.log.For(node).Did(vm, "temporary MigrationPolicy removed")
	}
	return waits
}

// removePolicy takes a policy's label off its VMI and that VMI's pods, and then deletes the policy.
func (m *Migrator) removePolicy(
	ctx context.Context, node string, policy *cluster.MigrationPolicy, record *undo.Policy,
) error {
	if err := m.client.LabelVMI(ctx, record.Namespace, record.Name, undo.PolicyLabel, nil); err != nil {
		return err
	}
	// KubeVirt copies a VMI's labels to each target pod. Nothing reads it there, and
	// OpenShift's SCCs let few users patch a launcher, so a refusal keeps nothing else in place.
	err := m.client.UnlabelPods(ctx, record.Namespace, undo.PolicyLabel, string(record.VMI))
	refused := apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
	if refused {
		m.log.For(node).WarnOnce(vmOfPolicy(record),
			"its pod may not be patched, and keeps the label %s, which has no effect", undo.PolicyLabel)
	} else if err != nil {
		return err
	}
	return m.client.DeletePolicy(ctx, policy)
}

func vmOfPolicy(record *undo.Policy) report.Object {
	return report.Object{Kind: report.KindVM, Namespace: record.Namespace, Name: record.Name}
}
