// Package eviction removes a node's pods, wave by wave and as fast as their budgets
// allow. It opens and closes the budgets that the plan says to relax, and surges past others.
package eviction

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// probeInterval spaces the evictions sent to a budget that has refused one and has not changed since.
const probeInterval = 5 * time.Second

// Client is what an Evictor asks of the cluster.
type Client interface {
	Evict(context.Context, *corev1.Pod, metav1.DeleteOptions) error
	DeletePod(context.Context, *corev1.Pod, metav1.DeleteOptions) error
	GetPod(ctx context.Context, namespace, name string) (*corev1.Pod, error)
	EditPod(context.Context, *corev1.Pod, func(*corev1.Pod)) error
	Events(context.Context, cluster.Object) []corev1.Event
	GetBudget(ctx context.Context, namespace, name string) (*budget.PDB, error)
	EditBudget(context.Context, *budget.PDB, func(*budget.PDB)) error
	Now() time.Time
}

// Result is how a node's pods stand after a step.
type Result struct {
	// Waits has one for each pod that has yet to go.
	Waits   []reconcile.Wait
	Relaxed []Relaxation
}

// Relaxation is a budget that was opened, and the pod that was evicted through it.
type Relaxation struct {
	Budget report.Budget
	Pod    string
}

// Evictor evicts the pods of one node.
type Evictor struct {
	node    string
	client  Client
	options *plan.Options
	log     reconcile.Log
	backoff *reconcile.Backoff
	sender  *sender
	// closings has a pace of its own: a failure to open a budget must not delay its closing.
	closings *reconcile.Backoff
	// openings has every budget that this run has tried to open.
	openings map[report.Object]*opening
	refusals map[report.Object]refusal
	// surged are the pods that may be out of their ReplicaSet.
	surged sets.Set[report.Object]
	// evicted are the pods whose eviction is on its way, or has been accepted.
	evicted sets.Set[types.UID]
	returns returns
	// relaxed are the Relaxations of the step in hand.
	relaxed []Relaxation
	// waits are those of the last step.
	waits map[types.UID]reconcile.Wait
}

type refusal struct {
	version string
	at      time.Time
}

// NewEvictor returns an Evictor that has done nothing.
func NewEvictor(node string, client Client, options *plan.Options, log reconcile.Log) *Evictor {
	e := &Evictor{
		node: node, client: client, options: options, log: log.For(node), backoff: reconcile.NewBackoff(),
		closings: reconcile.NewBackoff(),
		openings: map[report.Object]*opening{}, refusals: map[report.Object]refusal{}, evicted: sets.New[types.UID](),
		surged: sets.New[report.Object](),
	}
	e.sender = newSender(e.remove)
	e.ForgetReturns()
	return e
}

// Evicted reports whether this run has asked a pod to go.
func (e *Evictor) Evicted(pod types.UID) bool { return e.evicted.Has(pod) }

func podRef(pod *corev1.Pod) report.Object { return reconcile.Ref(report.KindPod, pod) }

func byName(a, b report.Object) int { return cmp.Compare(a.String(), b.String()) }

func budgetRef(pdb *budget.PDB) report.Object { return reconcile.Ref(report.KindBudget, pdb) }

// Step evicts those of the pods whose turn it is that can go now.
func (e *Evictor) Step(ctx context.Context, s *cluster.Snapshot, n *plan.Node, itsTurn func(*plan.Pod) bool) Result {
	e.settle()
	e.relaxed = nil
	pods := cluster.Filter(n.Pods, func(pod *plan.Pod) bool { return pod.Action != report.PodSkip })
	waits := map[types.UID]reconcile.Wait{}
	due := map[types.UID]bool{}
	for _, pod := range pods {
		waits[pod.Object.UID], due[pod.Object.UID] = e.classify(s, pod, itsTurn(pod))
	}
	e.consultBudgets(ctx, s, n, waits, due)
	for _, pod := range pods {
		if due[pod.Object.UID] {
			e.evict(ctx, pod.Object, nil)
		}
	}
	return Result{Waits: e.inOrder(pods, waits), Relaxed: e.relaxed}
}

// inOrder lists the holds. A pod whose eviction is being tried again keeps the
// hold that it had, which is what the user needs to see if the run ends now.
func (e *Evictor) inOrder(pods []*plan.Pod, waits map[types.UID]reconcile.Wait) []reconcile.Wait {
	ordered := make([]reconcile.Wait, len(pods))
	for i, pod := range pods {
		uid := pod.Object.UID
		if last, found := e.waits[uid]; found && last.State == reconcile.Waiting && !last.Routine &&
			e.evicted.Has(uid) && !cluster.Terminating(pod.Object) {
			waits[uid] = last
		}
		ordered[i] = waits[uid]
	}
	e.waits = waits
	return ordered
}

// classify returns a pod's hold, and whether to ask for its eviction now if its budget agrees.
func (e *Evictor) classify(s *cluster.Snapshot, pod *plan.Pod, itsTurn bool) (reconcile.Wait, bool) {
	switch {
	case cluster.Terminating(pod.Object):
		return reconcile.WaitForDeletion(pod.Ref(), pod.Object, s.Now), false
	case e.evicted.Has(pod.Object.UID):
		return going(pod.Object), false
	case pod.Action == report.PodBlocked:
		return reconcile.WaitBecause(pod.Ref(), reconcile.Failed, pod.Why), false
	case !itsTurn:
		return reconcile.WaitFor(pod.Ref(), reconcile.Queued, report.ReasonQueued,
			"it goes after the pods that may need it"), false
	}
	if wait, delayed := e.backoff.Delayed(pod.Ref()); delayed {
		return wait, false
	}
	return reconcile.WaitFor(pod.Ref(), reconcile.Waiting, report.ReasonQueued, "it is about to be evicted").Quiet(),
		true
}

func going(pod *corev1.Pod) reconcile.Wait {
	return reconcile.WaitFor(podRef(pod), reconcile.Waiting, report.ReasonTerminating, "shutting down").Quiet()
}

// consultBudgets takes the pods that have a budget out of due, and evicts those that it admits.
func (e *Evictor) consultBudgets(
	ctx context.Context, s *cluster.Snapshot, n *plan.Node, waits map[types.UID]reconcile.Wait, due map[types.UID]bool,
) {
	for _, v := range n.Budgets {
		queue := slices.DeleteFunc(v.Queue(), func(pod *corev1.Pod) bool { return !due[pod.UID] })
		for _, pod := range queue {
			due[pod.UID] = false
			waits[pod.UID] = reconcile.WaitForBudget(podRef(pod), v)
		}
		if len(queue) == 0 || v.Action == report.BudgetBlocked || !e.mayUse(v) {
			continue
		}
		var wait reconcile.Wait
		switch {
		case v.Action == report.BudgetSurge:
			wait = e.surge(ctx, s, v, queue[0])
		case !e.admit(ctx, s, v, queue) && v.Action == report.BudgetRelax:
			wait = e.relax(ctx, s, v, queue[0])
		default:
			continue
		}
		for _, pod := range queue {
			waits[pod.UID] = reconcile.WaitFor(podRef(pod), reconcile.Queued, report.ReasonQueued,
				"the pods of budget %s go one at a time", v.Name)
		}
		wait.Object = podRef(queue[0])
		waits[queue[0].UID] = wait
	}
}

// admit evicts the pods that a budget lets go as it stands, and reports whether there were any.
func (e *Evictor) admit(ctx context.Context, s *cluster.Snapshot, v *budget.Verdict, queue []*corev1.Pod) (sent bool) {
	last := e.refusals[budgetRef(v.PDB)]
	if e.isOpen(v.PDB) || last.version == v.PDB.ResourceVersion && s.Now.Sub(last.at) < probeInterval {
		return false
	}
	for _, pod := range queue {
		if v.Admits(pod, e.evicted) {
			e.evict(ctx, pod, v.PDB)
			sent = true
		}
	}
	// Some operators begin to move a pod only when they see its eviction refused.
	if v.Action == report.BudgetWait && e.sender.latest(budgetRef(v.PDB)) == nil {
		e.evict(ctx, queue[0], v.PDB)
	}
	return sent
}

func (e *Evictor) evict(ctx context.Context, pod *corev1.Pod, pdb *budget.PDB) {
	e.evicted.Insert(pod.UID)
	e.sender.send(ctx, pod, pdb)
}

func (e *Evictor) remove(ctx context.Context, pod *corev1.Pod) error {
	remove := e.client.Evict
	if e.options.DisableEviction {
		remove = e.client.DeletePod
	}
	if err := remove(ctx, pod, metav1.DeleteOptions{GracePeriodSeconds: e.options.GracePeriodSeconds}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// settle takes note of the evictions that were not accepted.
func (e *Evictor) settle() {
	for _, request := range e.sender.collect() {
		if request.err == nil {
			continue
		}
		e.evicted.Delete(request.pod.UID)
		if request.budget != nil && RefusedByBudget(request.err) {
			e.refusals[budgetRef(request.budget)] = refusal{version: request.budget.ResourceVersion, at: e.client.Now()}
		} else {
			e.delay(request.pod, request.err)
		}
	}
}

// Wait returns when no eviction is in flight. Cancel the steps' context first.
func (e *Evictor) Wait() {
	e.sender.wait()
	e.settle()
}

// RefusedByBudget tells a budget's 429 from that of a webhook or a busy server.
func RefusedByBudget(err error) bool {
	return apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause)
}

func (e *Evictor) delay(pod *corev1.Pod, err error) reconcile.Wait {
	wait := reconcile.RequestFailed(podRef(pod), "evicting it", err)
	if RefusedByBudget(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		wait.State = reconcile.Waiting
	}
	return e.backoff.Delay(wait)
}
