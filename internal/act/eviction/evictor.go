// Package eviction removes a node's pods, wave by wave and as fast as their budgets
// allow. Where the plan says so, it opens a budget for one eviction and closes it again,
// or has a pod's replacement started first (a surge).
package eviction

import (
	"cmp"
	"context"
	"maps"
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
	// undoBackoff is separate, since a failure to open a budget or surge a pod must not delay the undoing of that.
	undoBackoff *reconcile.Backoff
	// openings has every budget that this run has tried to open.
	openings map[report.Object]*opening
	// refusals has, by budget, the last eviction that it refused.
	refusals map[report.Object]refusal
	// surged are the pods that may be out of their ReplicaSet.
	surged sets.Set[report.Object]
	// evicted are the pods whose eviction is on its way, or has been accepted.
	evicted     sets.Set[types.UID]
	recreations recreations
	// relaxed are the Relaxations of the current step.
	relaxed []Relaxation
	// lastWaits are those of the last step, by pod.
	lastWaits map[types.UID]reconcile.Wait
}

// refusal is when a budget refused an eviction, and the resourceVersion that it had.
type refusal struct {
	version string
	at      time.Time
}

// NewEvictor returns an Evictor that has done nothing.
func NewEvictor(node string, client Client, options *plan.Options, log reconcile.Log) *Evictor {
	e := &Evictor{
		node:        node,
		client:      client,
		options:     options,
		log:         log.For(node),
		backoff:     reconcile.NewBackoff(),
		undoBackoff: reconcile.NewBackoff(),
		openings:    map[report.Object]*opening{},
		refusals:    map[report.Object]refusal{},
		surged:      sets.New[report.Object](),
		evicted:     sets.New[types.UID](),
		recreations: newRecreations(),
	}
	e.sender = newSender(e.removePod)
	return e
}

// Evicted reports whether this run has asked a pod to go.
func (e *Evictor) Evicted(pod types.UID) bool { return e.evicted.Has(pod) }

func podRef(pod *corev1.Pod) report.Object { return reconcile.Ref(report.KindPod, pod) }

func sortedByName(refs sets.Set[report.Object]) []report.Object {
	return slices.SortedFunc(maps.Keys(refs), func(a, b report.Object) int {
		return cmp.Compare(a.String(), b.String())
	})
}

func budgetRef(pdb *budget.PDB) report.Object { return reconcile.Ref(report.KindBudget, pdb) }

// Step evicts those of the node's pods that can go now. inWave reports whether a pod's wave has been reached.
func (e *Evictor) Step(ctx context.Context, s *cluster.Snapshot, n *plan.Node, inWave func(*plan.Pod) bool) Result {
	e.collectFailures()
	e.relaxed = nil
	pods := cluster.Filter(n.Pods, func(pod *plan.Pod) bool { return pod.Action != report.PodSkip })
	waits := map[types.UID]reconcile.Wait{}
	due := sets.New[types.UID]()
	for _, pod := range pods {
		wait, isDue := e.classify(s, pod, inWave(pod))
		waits[pod.Object.UID] = wait
		if isDue {
			due.Insert(pod.Object.UID)
		}
	}
	for _, v := range n.Budgets {
		queue := cluster.Filter(v.EvictionOrder(), func(pod *corev1.Pod) bool { return due.Has(pod.UID) })
		for _, pod := range queue {
			due.Delete(pod.UID)
		}
		maps.Copy(waits, e.stepBudget(ctx, s, v, queue))
	}
	// Those that are still due have no budget.
	for _, pod := range pods {
		if due.Has(pod.Object.UID) {
			e.evictInBackground(ctx, pod.Object, nil)
		}
	}

	result := Result{Waits: make([]reconcile.Wait, len(pods)), Relaxed: e.relaxed}
	for i, pod := range pods {
		uid := pod.Object.UID
		if e.keepsLastWait(pod.Object) {
			waits[uid] = e.lastWaits[uid]
		}
		result.Waits[i] = waits[uid]
	}
	e.lastWaits = waits
	return result
}

// keepsLastWait reports whether a pod's eviction is being tried again after a problem.
// That problem is what the user needs to see if the run ends now.
func (e *Evictor) keepsLastWait(pod *corev1.Pod) bool {
	last, found := e.lastWaits[pod.UID]
	hadProblem := found && last.State == reconcile.Waiting && !last.Routine
	beingEvicted := e.evicted.Has(pod.UID) && !cluster.Terminating(pod)
	return hadProblem && beingEvicted
}

// classify returns a pod's Wait, and whether to ask for its eviction now if its budget agrees.
func (e *Evictor) classify(s *cluster.Snapshot, pod *plan.Pod, inWave bool) (wait reconcile.Wait, due bool) {
	switch {
	case cluster.Terminating(pod.Object):
		return reconcile.WaitForDeletion(pod.Ref(), pod.Object, s.Now), false
	case e.evicted.Has(pod.Object.UID):
		return shuttingDownWait(pod.Object), false
	case pod.Action == report.PodBlocked:
		return reconcile.WaitBecause(pod.Ref(), reconcile.Failed, pod.Why), false
	case !inWave:
		return reconcile.WaitFor(pod.Ref(), reconcile.Queued, report.ReasonQueued,
			"it goes after the pods that may need it"), false
	}
	if wait, delayed := e.backoff.Delayed(pod.Ref()); delayed {
		return wait, false
	}
	wait = reconcile.WaitFor(pod.Ref(), reconcile.Waiting, report.ReasonQueued, "it is about to be evicted")
	return wait.Quiet(), true
}

func shuttingDownWait(pod *corev1.Pod) reconcile.Wait {
	return reconcile.WaitFor(podRef(pod), reconcile.Waiting, report.ReasonTerminating, "shutting down").Quiet()
}

// stepBudget evicts those of a budget's due pods that it allows to go. If the plan says to surge, or to relax
// the budget and it allows none, it works on the first pod alone. It returns a Wait for each pod of the queue.
func (e *Evictor) stepBudget(
	ctx context.Context, s *cluster.Snapshot, v *budget.Verdict, queue []*corev1.Pod,
) map[types.UID]reconcile.Wait {
	if len(queue) == 0 {
		return nil
	}
	if v.Action == report.BudgetBlocked || !e.mayUse(v) {
		return budgetWaits(v, queue)
	}
	if v.Action == report.BudgetSurge {
		first := e.surge(ctx, s, v, queue[0])
		return oneAtATimeWaits(v, queue, first)
	}
	anySent := e.evictAllowed(ctx, s, v, queue)
	if !anySent && v.Action == report.BudgetRelax {
		first := e.relax(ctx, s, v, queue[0])
		return oneAtATimeWaits(v, queue, first)
	}
	return budgetWaits(v, queue)
}

// budgetWaits says of each pod that it waits for its budget.
func budgetWaits(v *budget.Verdict, queue []*corev1.Pod) map[types.UID]reconcile.Wait {
	waits := map[types.UID]reconcile.Wait{}
	for _, pod := range queue {
		waits[pod.UID] = reconcile.WaitForBudget(podRef(pod), v)
	}
	return waits
}

// oneAtATimeWaits gives the first pod of a queue its Wait, and says that the others are queued behind it.
func oneAtATimeWaits(v *budget.Verdict, queue []*corev1.Pod, first reconcile.Wait) map[types.UID]reconcile.Wait {
	first.Object = podRef(queue[0])
	waits := map[types.UID]reconcile.Wait{queue[0].UID: first}
	for _, pod := range queue[1:] {
		waits[pod.UID] = reconcile.WaitFor(podRef(pod), reconcile.Queued, report.ReasonQueued,
			"the pods of budget %s go one at a time", v.Name)
	}
	return waits
}

// evictAllowed evicts the pods that a budget lets go as it stands, and reports whether there were any.
// It sends nothing while we have the budget open, or if it has just refused an eviction and has not changed since.
func (e *Evictor) evictAllowed(ctx context.Context, s *cluster.Snapshot, v *budget.Verdict, queue []*corev1.Pod) bool {
	ref := budgetRef(v.PDB)
	last := e.refusals[ref]
	justRefused := last.version == v.PDB.ResourceVersion && s.Now.Sub(last.at) < probeInterval
	if e.isOpen(v.PDB) || justRefused {
		return false
	}
	anySent := false
	for _, pod := range queue {
		if v.Admits(pod, e.evicted) {
			e.evictInBackground(ctx, pod, v.PDB)
			anySent = true
		}
	}
	// Some operators begin to move a pod only when they see its eviction refused.
	if v.Action == report.BudgetWait && e.sender.latest(ref) == nil {
		e.evictInBackground(ctx, queue[0], v.PDB)
	}
	return anySent
}

// evictInBackground counts a pod as evicted, until collectFailures finds otherwise. pdb is nil if it has no budget.
func (e *Evictor) evictInBackground(ctx context.Context, pod *corev1.Pod, pdb *budget.PDB) {
	e.evicted.Insert(pod.UID)
	e.sender.send(ctx, pod, pdb)
}

// removePod evicts a pod, or with --disable-eviction deletes it. A pod that is gone already is no error.
func (e *Evictor) removePod(ctx context.Context, pod *corev1.Pod) error {
	remove := e.client.Evict
	if e.options.DisableEviction {
		remove = e.client.DeletePod
	}
	err := remove(ctx, pod, metav1.DeleteOptions{GracePeriodSeconds: e.options.GracePeriodSeconds})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// collectFailures goes through the evictions that have ended, and sets each that failed up for a later try.
func (e *Evictor) collectFailures() {
	for _, request := range e.sender.collect() {
		if request.err == nil {
			continue
		}
		e.evicted.Delete(request.pod.UID)
		if request.budget != nil && RefusedByBudget(request.err) {
			e.refusals[budgetRef(request.budget)] = refusal{version: request.budget.ResourceVersion, at: e.client.Now()}
		} else {
			e.delayEviction(request.pod, request.err)
		}
	}
}

// Wait returns when no eviction is in flight. Cancel the steps' context first.
func (e *Evictor) Wait() {
	e.sender.wait()
	e.collectFailures()
}

// RefusedByBudget tells a budget's 429 from that of a webhook or a busy server.
func RefusedByBudget(err error) bool {
	return apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause)
}

// delayEviction backs off from a pod whose eviction has failed, and returns its Wait.
// A budget's refusal and a terminating namespace may pass, so neither is final.
func (e *Evictor) delayEviction(pod *corev1.Pod, err error) reconcile.Wait {
	wait := reconcile.RequestFailed(podRef(pod), "evicting it", err)
	if RefusedByBudget(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		wait.State = reconcile.Waiting
	}
	return e.backoff.Delay(wait)
}
