package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/eviction"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// ServerDryRun plans a drain, checks the permissions that it needs, and sends its cordons, migrations and evictions
// as dry runs. What the API server refuses becomes a blocker. It never evicts a launcher: up to KubeVirt 1.3, even
// a dry run of that starts an evacuation.
func ServerDryRun(ctx context.Context, s *run.Session, client *kube.Client, names []string) (*report.Report, error) {
	planned, err := Plan(ctx, s, names)
	if err != nil {
		return nil, err
	}
	if err := s.Require(ctx, Permissions(planned.Snapshot, planned.Plan, s.Options)); err != nil {
		return nil, err
	}
	// That proves the permission to watch.
	if err := s.Watch(ctx, names[0]); err != nil {
		return nil, err
	}
	err = s.WithinTimeout(ctx, func(ctx context.Context) error {
		for _, node := range planned.Plan {
			dryRun := nodeDryRun{client: client, snapshot: planned.Snapshot, options: s.Options, node: node}
			if err := dryRun.send(ctx); err != nil {
				return fmt.Errorf("dry run on node %s: %w", node.Name, err)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	r := plan.Report(planned.Snapshot, planned.Plan)
	addRecordProblems(planned.Snapshot, r)
	return r, nil
}

// nodeDryRun sends the requests of one node's plan as dry runs, and notes the refusals in that plan.
type nodeDryRun struct {
	client   *kube.Client
	snapshot *cluster.Snapshot
	options  *plan.Options
	node     *plan.Node
	// unanswered is the error of the first request that the API server did not answer.
	unanswered error
}

func dryRunAll() []string { return []string{metav1.DryRunAll} }

// send sends all the requests. It fails if one got no answer, or if the context has ended.
func (r *nodeDryRun) send(ctx context.Context) error {
	r.cordon(ctx)
	for _, vm := range slices.Concat(r.node.MakeRoom, r.node.VMs) {
		toMigrate := vm.Action == report.VMMigrate && !vm.Underway && r.snapshot.ActiveMigration(vm.VMI) == nil
		if toMigrate && ctx.Err() == nil {
			r.migrate(ctx, vm)
		}
	}
	for _, pod := range r.node.Pods {
		toEvict := pod.Action == report.PodEvict && pod.Reason != report.ReasonHotplug
		if toEvict && ctx.Err() == nil {
			r.evict(ctx, pod)
		}
	}
	if r.unanswered != nil {
		return r.unanswered
	}
	return context.Cause(ctx)
}

func (r *nodeDryRun) cordon(ctx context.Context) {
	cordon := func(node *corev1.Node) { node.Spec.Unschedulable = true }
	_, err := kube.Edit(ctx, r.client.CoreV1().Nodes(), r.snapshot.Node(r.node.Name), cordon, dryRunAll()...)
	blocker := r.noteAnswer("the cordon", err)
	if blocker != nil {
		r.node.Block(*blocker)
	}
}

func (r *nodeDryRun) migrate(ctx context.Context, vm *plan.VM) {
	const firstAttempt = 1
	move := migration.Move{Node: r.node.Name, VMI: vm.VMI, Launcher: vm.Launcher, NodeSelector: vm.AddedNodeSelector}
	migrations := r.client.Virt.VirtualMachineInstanceMigrations(vm.Namespace)
	_, err := migrations.Create(ctx, migration.New(r.snapshot, move, firstAttempt),
		metav1.CreateOptions{DryRun: dryRunAll()})
	blocker := r.noteAnswer("the migration of "+vm.Ref().String(), err)
	switch {
	case blocker == nil:
	case vm.From != r.node.Name:
		r.node.Block(*blocker) // The report has no verdict on a VM that only makes room.
	default:
		vm.Action = report.VMBlocked
		vm.Why = *blocker
	}
}

func (r *nodeDryRun) evict(ctx context.Context, pod *plan.Pod) {
	remove := r.client.Evict
	if r.options.DisableEviction {
		remove = r.client.DeletePod
	}
	err := remove(ctx, pod.Object, metav1.DeleteOptions{DryRun: dryRunAll()})
	blocker := r.noteAnswer("the eviction of "+pod.Ref().String(), err)
	if blocker != nil {
		pod.Action = report.PodBlocked
		pod.Why = *blocker
	}
}

// noteAnswer takes the outcome of one request, and returns a blocker if that is a lasting refusal. A passing one
// becomes a warning. A refusal by a budget is nothing new, since the plan has judged the budgets.
func (r *nodeDryRun) noteAnswer(request string, err error) *report.Why {
	objectChanged := apierrors.IsNotFound(err) || apierrors.IsConflict(err)
	if err == nil || objectChanged || eviction.RefusedByBudget(err) {
		return nil
	}
	var status apierrors.APIStatus
	switch {
	case !errors.As(err, &status):
		r.unanswered = cmp.Or(r.unanswered, err)
		return nil
	case kube.Transient(err):
		r.node.Warnings = append(r.node.Warnings, fmt.Sprintf("for now the server refuses %s: %v", request, err))
		return nil
	default:
		return &report.Why{
			Reason:  report.ReasonRefused,
			Message: fmt.Sprintf("the server refuses %s: %v", request, err),
		}
	}
}
