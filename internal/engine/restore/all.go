package restore

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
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
		if len(vmsToStart(s, name, true)) > 0 {
			names.Insert(name)
		}
	}
	for _, node := range s.Nodes {
		if metav1.HasAnnotation(node.ObjectMeta, undo.Annotation) && !undo.OfNode(s, node.Name).OutBeforePowerCut() {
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
	record := undo.OfNode(s, node)
	if !all || !record.OutBeforePowerCut() {
		return vms
	}
	return cluster.Filter(vms, func(vm *cluster.VM) bool { return record.PowerCut.Stops(cluster.Key(vm)) })
}

func (n *nodeRestore) downVMs(s *cluster.Snapshot) []*cluster.VM {
	return vmsToStart(s, n.Name, n.options.All)
}

// kindsWhileLeftOut is changeKinds for a node that stays out.
func (n *nodeRestore) kindsWhileLeftOut() []changeKind {
	find := func(s *cluster.Snapshot) []change {
		record := undo.OfNode(s, n.Name)
		return cluster.Filter(n.outstanding(s, undo.DownVM), func(c change) bool {
			return record.OutBeforePowerCut() && record.PowerCut.Stops(c.String())
		})
	}
	return []changeKind{{name: "power", find: find, needs: (*run.Permissions).StopAndStart, undo: n.startVMs}}
}

// success returns the result of the node if nothing goes wrong.
func (n *nodeRestore) success() report.Result {
	if n.leftOut {
		return report.LeftOut
	}
	return report.Restored
}
