package roll

import (
	"context"
	"errors"
	"slices"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// settle is a node's last stage: it waits for the storage and the budgets to recover, and then for the user's gate.
func (n *nodeRoll) settle(ctx context.Context) error {
	if err := n.liftGateCordon(ctx); err != nil {
		return err
	}
	err := n.await(ctx, "Waiting for budgets", func(_ context.Context, s *cluster.Snapshot) []reconcile.Wait {
		return waitsToSettle(s, n.record, n.otherNodes())
	})
	if errors.Is(err, errNotSettled) {
		return n.tryGateOnce(ctx, err)
	}
	if err != nil {
		return err
	}
	return n.awaitGate(ctx)
}

// otherNodes is what a node's settling has to know of the rest of the roll.
type otherNodes struct {
	// anyUnfinished is set if one of them has yet to settle.
	anyUnfinished bool
	// disturbedBudgets are those that the drains of the unfinished ones have touched, and this node's has not.
	disturbedBudgets sets.Set[string]
}

func (n *nodeRoll) otherNodes() otherNodes {
	r := n.roll
	var others otherNodes
	r.locked(func() {
		others.anyUnfinished = len(r.schedule.Pending())+len(r.schedule.Out()) > 1
		finished := r.schedule.Finished()
		disturbed := sets.New[string]()
		for _, other := range r.nodes {
			if !slices.Contains(finished, other.Name) {
				disturbed = disturbed.Union(other.budgets)
			}
		}
		others.disturbedBudgets = disturbed.Difference(n.budgets)
	})
	return others
}

// waitsToSettle returns a wait for everything that was in good order before a node's maintenance, and is not yet again.
func waitsToSettle(s *cluster.Snapshot, record *undo.Roll, others otherNodes) []reconcile.Wait {
	index := budget.NewIndex(s)
	var waits []reconcile.Wait
	// An OSD that is down would block the next node, even where Rook keeps no budgets.
	if others.anyUnfinished {
		for _, osd := range index.DownOSDsOn(record.Node) {
			wait := settling(reconcile.Ref(report.KindPod, osd), "waiting for this OSD to be Ready")
			waits = append(waits, wait.WithRemedy(remedy.KubectlDescribe("pod", osd.Namespace, osd.Name)))
		}
	}
	// Rook deletes its budgets and makes them anew, so that being healthy or new says nothing of them.
	for _, namespace := range record.CephClusters {
		if cause := index.CephUnsettled(namespace); cause != "" {
			ref := report.Object{Kind: report.KindBudget, Namespace: namespace, Name: budget.CephBudget}
			wait := settling(ref, "waiting for Ceph to recover: "+cause)
			waits = append(waits, wait.WithRemedy(remedy.Kubectl("get", "pdb", "-n", namespace)))
		}
	}
	excused := others.disturbedBudgets.Clone().Insert(record.UnhealthyBudgets...)
	for _, pdb := range s.Budgets {
		if !excused.Has(cluster.Key(pdb)) && hasYetToRecover(pdb, index, record) {
			wait := settling(reconcile.Ref(report.KindBudget, pdb), "waiting for it to be healthy again")
			waits = append(waits, wait.WithRemedy(remedy.KubectlDescribe("pdb", pdb.Namespace, pdb.Name)))
		}
	}
	return waits
}

// hasYetToRecover reports whether a budget is unhealthy for want of pods, and may have been healthy when a node's
// record was made. KubeVirt's own budgets, which come and go with the VMIs, do not count.
func hasYetToRecover(pdb *policyv1.PodDisruptionBudget, index *budget.Index, record *undo.Roll) bool {
	if budget.Healthy(pdb) || cluster.ControlledBy(pdb, cluster.KindVMI) {
		return false
	}
	isNew := pdb.CreationTimestamp.After(record.Time.Time)
	// A record with no room for all the unhealthy budgets has left out those with no pods.
	mayBeUnlisted := record.CutShort && pdb.Status.ExpectedPods == 0
	return !isNew && !mayBeUnlisted && !index.HasAllWantedPods(pdb)
}

// settling returns the wait for something that has to recover from a node's maintenance.
func settling(object report.Object, message string) reconcile.Wait {
	return reconcile.WaitFor(object, reconcile.Waiting, report.ReasonSettling, "%s", message)
}
