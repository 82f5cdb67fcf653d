// Package hold places and releases holds. A hold is a PodDisruptionBudget that keeps an updater's evictions off one VM.
package hold

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// concurrency is how many requests are sent at once. An updater may evict within moments of its mark.
const concurrency = 16

// Client is what a Keeper asks of the cluster.
type Client interface {
	CreateBudget(context.Context, *policyv1.PodDisruptionBudget) error
	DeleteBudget(context.Context, *policyv1.PodDisruptionBudget) error
}

// Keeper writes the holds of one node.
type Keeper struct {
	node    string
	client  Client
	backoff *reconcile.Backoff
}

// NewKeeper returns a Keeper that has seen no failure.
func NewKeeper(node string, client Client) *Keeper {
	return &Keeper{node: node, client: client, backoff: reconcile.NewBackoff()}
}

// Result is what came of the requests for some holds.
type Result struct {
	// Done are those that this call has placed or released.
	Done []*policyv1.PodDisruptionBudget
	// Waits has one for each hold that the next snapshot may not yet show as it should be.
	Waits []reconcile.Wait
}

// Describe counts and names the VMs of some holds, for a message.
func Describe(holds []*policyv1.PodDisruptionBudget) string {
	var vms []string
	for _, hold := range holds {
		vms = append(vms, vmOf(hold).String())
	}
	slices.Sort(vms)
	return text.Count(len(vms), "VM") + " (" + text.ShortList(vms) + ")"
}

// vmOf names the VM of a hold, whose record must be readable.
func vmOf(hold *policyv1.PodDisruptionBudget) report.Object {
	record, _ := undo.ReadHold(hold)
	return report.Object{Kind: report.KindVM, Namespace: hold.Namespace, Name: record.VM}
}

// Place holds some VMIs against an updater.
func (k *Keeper) Place(ctx context.Context, updater string, vmis []*cluster.VMI) Result {
	var holds []*policyv1.PodDisruptionBudget
	for _, vmi := range vmis {
		holds = append(holds, undo.NewHold(k.node, updater, vmi))
	}
	return k.forEach(ctx, holds, k.create)
}

// Release deletes some holds, whose records must be readable.
func (k *Keeper) Release(ctx context.Context, holds []*policyv1.PodDisruptionBudget) Result {
	return k.forEach(ctx, holds, k.delete)
}

// outcome is what came of the request for one hold.
type outcome struct {
	done bool
	// wait is nil if the next snapshot will show the change.
	wait *reconcile.Wait
}

// forEach makes a request for each hold that is not backing off, several at once.
func (k *Keeper) forEach(
	ctx context.Context,
	holds []*policyv1.PodDisruptionBudget,
	send func(context.Context, *policyv1.PodDisruptionBudget) outcome,
) Result {
	outcomes := make([]outcome, len(holds))
	var requests errgroup.Group
	requests.SetLimit(concurrency)
	for i, hold := range holds {
		if wait, delayed := k.backoff.Delayed(vmOf(hold)); delayed {
			outcomes[i].wait = &wait
			continue
		}
		requests.Go(func() error {
			outcomes[i] = send(ctx, hold)
			return nil
		})
	}
	_ = requests.Wait() // The failures are among the outcomes.
	var result Result
	for i, o := range outcomes {
		if o.done {
			result.Done = append(result.Done, holds[i])
		}
		if o.wait != nil {
			result.Waits = append(result.Waits, *o.wait)
		}
	}
	return result
}

func (k *Keeper) create(ctx context.Context, hold *policyv1.PodDisruptionBudget) outcome {
	err := k.client.CreateBudget(ctx, hold)
	switch {
	case err == nil:
		return outcome{done: true}
	case apierrors.IsAlreadyExists(err):
		return outcome{wait: k.awaitWatch(hold)} // Another copy of assist was quicker.
	}
	failure := k.backoff.Delay(reconcile.RequestFailed(vmOf(hold), "holding it", err))
	return outcome{wait: &failure}
}

func (k *Keeper) delete(ctx context.Context, hold *policyv1.PodDisruptionBudget) outcome {
	err := k.client.DeleteBudget(ctx, hold)
	if err == nil || apierrors.IsNotFound(err) {
		return outcome{done: err == nil, wait: k.awaitWatch(hold)}
	}
	byHand := remedy.Advise("as a user who may").Kubectl("delete", "pdb", hold.Name, "-n", hold.Namespace)
	failure := k.backoff.Delay(reconcile.RequestFailed(vmOf(hold), "releasing its hold", err).WithRemedy(byHand))
	return outcome{wait: &failure}
}

// awaitWatch keeps a request from being sent again before the watch has had time to show its outcome.
func (k *Keeper) awaitWatch(hold *policyv1.PodDisruptionBudget) *reconcile.Wait {
	wait := reconcile.WaitFor(vmOf(hold), reconcile.Waiting, report.ReasonSettling, "its hold is changing")
	wait = k.backoff.Delay(wait.Quiet())
	return &wait
}
