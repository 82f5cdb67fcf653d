// Package recovery starts the VMs of a dead node elsewhere. It first makes sure that the node is dead, since a guest
// that still ran there would share its disks with its successor.
package recovery

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/liveness"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Options is converted from the RecoverOptions of pkg/drain, which documents the fields.
type Options struct {
	PoweredOff bool
	Fence      func(ctx context.Context, node string) error
}

// ResolveNode checks the name of the node to recover. It may have been deleted, if it has left VMs behind.
func ResolveNode(s *cluster.Snapshot, name string) ([]string, error) {
	hasVMs := len(lifecycle.RunningWhenNodeDied(s, name)) > 0 || len(undo.DownVMs(s, name)) > 0
	if name != "" && hasVMs {
		return []string{name}, nil
	}
	return run.Nodes{Names: []string{name}}.Resolve(s)
}

// DryRun reports what Run would do, and changes nothing.
func DryRun(ctx context.Context, s *run.Session, name string, options Options) (*report.Report, error) {
	planned, err := makePlan(ctx, s, name, options)
	return planned.Report, err
}

// recoveryPlan is the plan of a recovery, and the signs of life by which the node was judged.
type recoveryPlan struct {
	run.Planned[*plan.Node]
	signs cluster.NodeHeartbeats
}

// makePlan judges by a fresh read whether the node is dead, and plans the starting of its VMs.
func makePlan(ctx context.Context, s *run.Session, name string, options Options) (recoveryPlan, error) {
	seen, err := checkForLife(ctx, s, name)
	if err != nil {
		return recoveryPlan{}, err
	}
	planned, err := run.MakePlan(ctx, s, func(snapshot *cluster.Snapshot) (*plan.Node, *report.Report, error) {
		node := plan.New(snapshot, s.Options, plan.Hints{}).Recover(name)
		// The node may have come back while the plan looked things up, so it is judged in the plan's own snapshot.
		blockUnlessOff(node, snapshot.Node(name), seen.signOfLife, options)
		return node, reportPlan(snapshot, node), nil
	})
	return recoveryPlan{Planned: planned, signs: seen.signs}, err
}

// blockUnlessOff blocks the plan unless the node is dead and declared powered off, or is not Ready and will be
// fenced. node is nil if it has been deleted, and signOfLife is empty if there is none.
func blockUnlessOff(planned *plan.Node, node *corev1.Node, signOfLife string, options Options) {
	ready := node != nil && cluster.NodeReady(node)
	showsLife := signOfLife != ""
	willFence := options.Fence != nil
	switch {
	case ready, showsLife && !willFence:
		planned.Block(*liveness.AliveBlocker(node, signOfLife))
	case showsLife:
		warning := "the node is not dead yet: " + signOfLife + ". Everything rests on the fence"
		planned.Warnings = append(planned.Warnings, warning)
	case !willFence && !options.PoweredOff:
		planned.Block(liveness.NotFencedBlocker())
	}
}

// reportPlan returns the report of a plan, with no estimate: most of a recovery's time is Kubernetes' own.
func reportPlan(s *cluster.Snapshot, planned *plan.Node) *report.Report {
	r := plan.Report(s, []*plan.Node{planned})
	r.Estimate = report.Estimate{}
	r.Nodes[0].Estimate = report.Estimate{}
	return r
}

// permissions returns those that a recovery needs, beyond its lock.
func permissions(planned *plan.Node) run.Permissions {
	var needs run.Permissions
	needs.EditNodes()
	for _, vm := range planned.VMs {
		if vm.Owner != nil {
			needs.StopAndStart(vm.Namespace)
		}
	}
	return needs
}
