package restore

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// A restore of all nodes is the way back from a shutdown. A node that was out before that stays out, since its own
// maintenance is not over. Only the VMs that the shutdown has stopped there are started, on other nodes.

// AwaitControlPlane waits for an API server that is still starting, for up to the stall timeout. The options must be
// complete.
func AwaitControlPlane(ctx context.Context, client *kube.Client, options *plan.Options, log reconcile.Log) error {
	limited := ctx
	for _, limit := range []time.Duration{options.StallTimeout, options.Timeout} {
		if limit > 0 {
			var cancel context.CancelFunc
			limited, cancel = context.WithTimeoutCause(limited, limit, reconcile.TimeoutError(limit))
			defer cancel()
		}
	}
	err := client.AwaitServer(limited, func(cause error) {
		log.Say(report.EventWarning, report.Object{}, "%v; waiting for it", cause)
	})
	if ctx.Err() != nil {
		return run.Incomplete(err)
	}
	return err
}

// AllNodes returns the nodes on which a restore of all has work: those with an undo record, and those that have been
// deleted with VMs still off.
func AllNodes(s *cluster.Snapshot) []string {
	names := sets.New[string]()
	for name := range undo.NodesOnRecord(s) {
		// A tenant can write any name into a record, and one that cannot be locked would keep every node out.
		canBeLocked := len(validation.IsDNS1123Subdomain(cluster.LockName(name))) == 0
		if canBeLocked && len(vmsToStart(s, name, true)) > 0 {
			names.Insert(name)
		}
	}
	for _, node := range s.Nodes {
		staysOut := undo.OfNode(s, node.Name).OutBeforePowerCut()
		if metav1.HasAnnotation(node.ObjectMeta, undo.Annotation) && (!staysOut || hasLostPower(s, node.Name)) {
			names.Insert(node.Name)
		}
	}
	// A step takes the nodes in turn, so those that get their cordon lifted come before any VM of the others starts.
	var uncordoned, others []string
	for _, name := range sets.List(names) {
		if record := undo.OfNode(s, name); record != nil && record.Cordon != nil && !record.OutBeforePowerCut() {
			uncordoned = append(uncordoned, name)
		} else {
			others = append(others, name)
		}
	}
	return append(uncordoned, others...)
}

// hasLostPower reports whether the power may have gone on a node before its shutdown had come to some VM.
func hasLostPower(s *cluster.Snapshot, node string) bool {
	record := undo.OfNode(s, node)
	isCutOff := func(loss lifecycle.Loss) bool { return loss.Startable && record.AwaitedPowerCut(loss.VMI.UID) }
	losses := lifecycle.UnnoticedLosses(s, nil, node)
	return slices.ContainsFunc(losses, isCutOff) || len(lifecycle.MayHaveLostPower(s, node)) > 0
}

// ListLeftOut adds to the report of a restore of all nodes each that was out before the shutdown, unless it has it.
func ListLeftOut(s *cluster.Snapshot, r *report.Report) {
	for _, node := range s.Nodes {
		listed := slices.ContainsFunc(r.Nodes, func(n report.Node) bool { return n.Name == node.Name })
		if !listed && undo.OfNode(s, node.Name).OutBeforePowerCut() {
			r.Nodes = append(r.Nodes, plan.NewNodeReport(node.Name, report.LeftOut))
		}
	}
}

// vmsToStart returns the VMs that the restore of a node brings back. all is set in a restore of all nodes.
func vmsToStart(s *cluster.Snapshot, node string, all bool) []*cluster.VM {
	vms := undo.DownVMs(s, node)
	if !all {
		return vms
	}
	record := undo.OfNode(s, node)
	return cluster.Filter(vms, func(vm *cluster.VM) bool { return record.BackWithAll(cluster.Key(vm)) })
}

func (n *nodeRestore) downVMs(s *cluster.Snapshot) []*cluster.VM {
	return vmsToStart(s, n.Name, n.options.All)
}

// kindsWhileLeftOut is changeKinds for a node that stays out.
func (n *nodeRestore) kindsWhileLeftOut() []changeKind {
	find := func(s *cluster.Snapshot) []change {
		record := undo.OfNode(s, n.Name)
		return cluster.Filter(n.outstanding(s, undo.DownVM), func(c change) bool {
			return record.BackWithAll(c.String())
		})
	}
	start := (*run.Permissions).StopAndStart
	return []changeKind{
		{name: "loss", find: n.findUnnoticedLosses, needs: start, undo: n.recordUnnoticedLosses},
		{name: "power", find: find, needs: start, undo: n.startVMs},
	}
}

// success returns the result of the node if nothing goes wrong.
func (n *nodeRestore) success() report.Result {
	if n.leftOut {
		return report.LeftOut
	}
	return report.Restored
}
