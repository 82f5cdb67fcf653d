package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/eviction"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// rehearse checks the permissions that a plan needs, sends its cordons,
// migrations and evictions as dry runs, and notes in it what the server refuses.
// It never evicts a launcher: up to KubeVirt 1.3 even a dry run starts an evacuation.
func (s *session) rehearse(ctx context.Context, names []string) (*report.Report, error) {
	snapshot, nodes, err := s.planDrain(ctx, names, func() plan.Hints { return plan.Hints{} })
	if err != nil {
		return nil, err
	}
	if err := s.require(ctx, drainPermissions(snapshot, nodes, s.options)); err != nil {
		return nil, err
	}
	if err := s.watch(ctx, names[0]); err != nil {
		return nil, err
	}
	if err := s.prepare(ctx, func(ctx context.Context) error {
		for _, n := range nodes {
			if err := s.rehearseNode(ctx, snapshot, n); err != nil {
				return fmt.Errorf("dry run on node %s: %w", n.Name, err)
			}
		}
		return nil
	}); err != nil {
		return nil, err
	}
	return addRecordProblems(snapshot, plan.Report(snapshot, nodes)), nil
}

func (s *session) rehearseNode(ctx context.Context, snapshot *cluster.Snapshot, n *plan.Node) error {
	dryRun := []string{metav1.DryRunAll}
	var failure error
	refused := func(what string, err error) (report.Why, bool) {
		var answer apierrors.APIStatus
		switch {
		case err == nil, apierrors.IsNotFound(err), apierrors.IsConflict(err), eviction.RefusedByBudget(err):
		case !errors.As(err, &answer):
			failure = cmp.Or(failure, err)
		case kube.Transient(err):
			n.Warnings = append(n.Warnings, fmt.Sprintf("for now the server refuses %s: %v", what, err))
		default:
			return report.Why{
				Reason:  report.ReasonRefused,
				Message: fmt.Sprintf("the server refuses %s: %v", what, err),
			}, true
		}
		return report.Why{}, false
	}
	_, err := kube.Edit(ctx, s.live.CoreV1().Nodes(), snapshot.Node(n.Name),
		func(node *corev1.Node) { node.Spec.Unschedulable = true }, dryRun...)
	if why, found := refused("the cordon", err); found {
		n.Block(why)
	}
	for _, vm := range n.VMs {
		if ctx.Err() != nil || vm.Action != report.VMMigrate || vm.Underway || snapshot.ActiveMigration(vm.VMI) != nil {
			continue
		}
		m := migration.New(snapshot, migration.Move{Node: n.Name, VMI: vm.VMI, Launcher: vm.Launcher, Steer: vm.Steer},
			1)
		_, err := s.live.Virt.VirtualMachineInstanceMigrations(vm.Namespace).
			Create(ctx, m, metav1.CreateOptions{DryRun: dryRun})
		if why, found := refused("the migration of "+vm.Ref().String(), err); found {
			vm.Action = report.VMBlocked
			vm.Why = why
		}
	}
	remove := s.live.Evict
	if s.options.DisableEviction {
		remove = s.live.DeletePod
	}
	for _, pod := range n.Pods {
		if ctx.Err() != nil || pod.Action != report.PodEvict || pod.Reason == report.ReasonHotplug {
			continue
		}
		if why, found := refused("the eviction of "+pod.Ref().String(),
			remove(ctx, pod.Object, metav1.DeleteOptions{DryRun: dryRun})); found {
			pod.Action = report.PodBlocked
			pod.Why = why
		}
	}
	return cmp.Or(failure, context.Cause(ctx))
}
