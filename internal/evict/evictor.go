// Package evict removes a node's pods, wave by wave and as fast as their budgets
// allow. It opens and closes the budgets that the plan says to relax.
package evict

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/loop"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/work"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const (
	concurrency = 16
	// probeInterval spaces the evictions sent to a budget that has refused one and has not changed since.
	probeInterval = 5 * time.Second
)

// Evictor evicts the pods of one node.
type Evictor struct {
	site *work.Site
	// visits has every budget that this run has tried to open.
	visits   map[report.Object]*visit
	refusals map[report.Object]refusal
}

type refusal struct {
	version string
	at      time.Time
}

// batch is pods to be evicted one after another. Those under one budget would
// only contend for its status.
type batch struct {
	verdict *budget.Verdict
	pods    []*corev1.Pod
	// sent is how many were accepted, and err is why the next was not.
	sent int
	err  error
}

// NewEvictor returns an Evictor that has done nothing.
func NewEvictor(site *work.Site) *Evictor {
	return &Evictor{site: site, visits: map[report.Object]*visit{}, refusals: map[report.Object]refusal{}}
}

func podRef(pod *corev1.Pod) report.Object { return loop.Ref(report.KindPod, pod) }

func budgetRef(pdb *budget.PDB) report.Object { return loop.Ref(report.KindBudget, pdb) }

// Step evicts what can go now, and returns a hold for everything that is left.
func (e *Evictor) Step(ctx context.Context, s *cluster.Snapshot, n *plan.Node) []loop.Hold {
	pods := slices.DeleteFunc(slices.Clone(n.Pods), func(pod *plan.Pod) bool { return pod.Action == report.PodSkip })
	volumes := attachedVolumes(s, n.Name)
	if len(pods) == 0 {
		return volumes
	}
	wave := slices.MinFunc(pods, func(a, b *plan.Pod) int { return int(a.Wave - b.Wave) }).Wave
	if wave < plan.WaveInfrastructure {
		volumes = nil // Until the storage pods' turn, since detaching needs them.
	}
	holds, due := map[types.UID]loop.Hold{}, map[types.UID]bool{}
	for _, pod := range pods {
		holds[pod.Object.UID], due[pod.Object.UID] = e.triage(s, pod, pod.Wave == wave && len(volumes) == 0)
	}
	batches := e.consultBudgets(ctx, s, n, holds, due)
	for _, pod := range pods {
		if due[pod.Object.UID] {
			batches = append(batches, &batch{pods: []*corev1.Pod{pod.Object}})
		}
	}
	e.send(ctx, batches)
	for _, b := range batches {
		e.settle(s, b, holds)
	}
	for _, pod := range pods {
		volumes = append(volumes, holds[pod.Object.UID])
	}
	return volumes
}

// triage returns a pod's hold, and whether to ask for its eviction now if its budget agrees.
func (e *Evictor) triage(s *cluster.Snapshot, pod *plan.Pod, itsTurn bool) (loop.Hold, bool) {
	switch {
	case cluster.Terminating(pod.Object):
		return loop.Ending(pod.Ref(), pod.Object, s.Now), false
	case e.site.Dismissed.Has(pod.Object.UID):
		return going(pod.Object), false
	case pod.Action == report.PodBlocked:
		return loop.Explained(pod.Ref(), loop.Failed, pod.Why), false
	case !itsTurn:
		return loop.On(pod.Ref(), loop.Queued, report.ReasonQueued, "it goes after the pods that may need it"), false
	}
	if hold, resting := e.site.Pacer.Resting(pod.Ref()); resting {
		return hold, false
	}
	return loop.On(pod.Ref(), loop.Waiting, report.ReasonQueued, "it is about to be evicted").Quiet(), true
}

func going(pod *corev1.Pod) loop.Hold {
	return loop.On(podRef(pod), loop.Waiting, report.ReasonTerminating, "shutting down").Quiet()
}

// consultBudgets takes the pods that have a budget out of due, and returns those that it admits.
func (e *Evictor) consultBudgets(ctx context.Context, s *cluster.Snapshot, n *plan.Node, holds map[types.UID]loop.Hold, due map[types.UID]bool) []*batch {
	var batches []*batch
	for _, v := range n.Budgets {
		queue := slices.DeleteFunc(v.Queue(), func(pod *corev1.Pod) bool { return !due[pod.UID] })
		for _, pod := range queue {
			due[pod.UID], holds[pod.UID] = false, Shut(podRef(pod), v, e.site.Node)
		}
		if len(queue) == 0 || v.Action == report.BudgetBlocked || !e.mayUse(v) {
			continue
		}
		if b := e.admit(s, v, queue); len(b.pods) > 0 {
			batches = append(batches, b)
		} else if v.Action == report.BudgetRelax {
			hold := e.relax(ctx, s, v, queue[0])
			for _, pod := range queue {
				holds[pod.UID] = loop.On(podRef(pod), loop.Queued, report.ReasonQueued, "budget %s is opened for one pod at a time", v.Name)
			}
			hold.Object = podRef(queue[0])
			holds[queue[0].UID] = hold
		}
	}
	return batches
}

// Shut returns the hold for an object that its budget does not let go.
func Shut(object report.Object, v *budget.Verdict, node string) loop.Hold {
	switch {
	case v.Action == report.BudgetBlocked:
		return loop.Explained(object, loop.Failed, v.Standing())
	case v.OpenFor != "" && v.OpenFor != node:
		return loop.On(object, loop.Waiting, report.ReasonLocked, "the drain of %s has budget %s open", v.OpenFor, v.Name).
			Remedied("if that run has died: kubectl vmdrain restore %s", v.OpenFor)
	case v.OpenFor == node:
		// Whether that is worth waiting for is for the budget's own hold to say.
		return loop.On(object, loop.Queued, report.ReasonQueued, "budget %s has to be closed first", v.Name).Quiet()
	}
	hold := loop.Explained(object, loop.Waiting, v.Standing())
	hold.Routine = v.Action != report.BudgetWait
	return hold
}

func (e *Evictor) admit(s *cluster.Snapshot, v *budget.Verdict, queue []*corev1.Pod) *batch {
	b := &batch{verdict: v}
	last := e.refusals[budgetRef(v.PDB)]
	if e.isOpen(v.PDB) || last.version == v.PDB.ResourceVersion && s.Now.Sub(last.at) < probeInterval {
		return b
	}
	for _, pod := range queue {
		if v.Admits(pod, e.site.Dismissed) {
			b.pods = append(b.pods, pod)
			e.site.Dismissed.Insert(pod.UID)
		}
	}
	// Some operators begin to move a pod only when they see its eviction refused.
	if len(b.pods) == 0 && v.Action == report.BudgetWait {
		b.pods = queue[:1]
	}
	return b
}

func (e *Evictor) send(ctx context.Context, batches []*batch) {
	var group errgroup.Group
	group.SetLimit(concurrency)
	for _, b := range batches {
		group.Go(func() error {
			for ; b.sent < len(b.pods) && ctx.Err() == nil; b.sent++ {
				if b.err = e.remove(ctx, b.pods[b.sent]); b.err != nil {
					break
				}
			}
			return nil
		})
	}
	_ = group.Wait() // Each batch keeps its own error.
}

func (e *Evictor) remove(ctx context.Context, pod *corev1.Pod) error {
	remove := e.site.Client.Evict
	if e.site.Options.DisableEviction {
		remove = e.site.Client.DeletePod
	}
	if err := remove(ctx, pod, metav1.DeleteOptions{GracePeriodSeconds: e.site.Options.GracePeriodSeconds}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// settle takes note of how a batch went.
func (e *Evictor) settle(s *cluster.Snapshot, b *batch, holds map[types.UID]loop.Hold) {
	for i, pod := range b.pods {
		if i < b.sent {
			e.site.Dismissed.Insert(pod.UID)
			holds[pod.UID] = going(pod)
		} else {
			e.site.Dismissed.Delete(pod.UID)
		}
	}
	switch {
	case b.err == nil:
	case b.verdict != nil && RefusedByBudget(b.err):
		e.refusals[budgetRef(b.verdict.PDB)] = refusal{version: b.verdict.PDB.ResourceVersion, at: s.Now}
	default:
		holds[b.pods[b.sent].UID] = e.setback(b.pods[b.sent], b.err)
	}
}

// RefusedByBudget tells a budget's 429 from that of a webhook or a busy server.
func RefusedByBudget(err error) bool {
	return apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause)
}

func (e *Evictor) setback(pod *corev1.Pod, err error) loop.Hold {
	hold := loop.Trouble(podRef(pod), "evicting it", err)
	if RefusedByBudget(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		hold.State = loop.Waiting
	}
	return e.site.Pacer.Setback(hold)
}
