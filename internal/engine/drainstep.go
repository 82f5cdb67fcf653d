package engine

import (
	"context"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// begin is the step that puts every node into maintenance before any is emptied.
func (d *drain) begin(ctx context.Context, s *cluster.Snapshot) {
	d.phase("Cordoning", func(n *nodeDrain) []reconcile.Wait {
		waits := n.mark(ctx, s, false)
		if len(waits) == 0 && !n.begun {
			n.begun = true
			n.announce(ctx, s, "DrainStarted", "%s",
				strings.TrimSuffix("drain started by "+d.user+": "+d.options.Reason, ": "))
		}
		return waits
	})
}

// step plans afresh, and does what is next on every node. No phase begins
// on any node while one before it has work left on any other.
func (d *drain) step(ctx context.Context, s *cluster.Snapshot) {
	for _, n := range d.nodes {
		d.hints.Returned.Insert(n.evictor.Returned(s)...)
		n.followGuests(s)
		n.guests.step(ctx, s)
	}
	d.adopt(s, d.plan(s))
	evicting, wave := d.nextToEvict()
	for _, n := range d.nodes {
		var inUse []*budget.Verdict
		if n == evicting {
			inUse = n.plan.Budgets
		}
		n.Waits = slices.Concat(n.evictor.Sweep(ctx, s, inUse), n.guests.waits)
	}
	switch {
	case d.awaitOtherNodes(ctx, s),
		d.phase("Blocked", func(n *nodeDrain) []reconcile.Wait { return reconcile.Failures(n.plan.Blockers) }),
		d.phase("Cordoning", func(n *nodeDrain) []reconcile.Wait { return n.cordon(ctx, s) }),
		d.stepVMs(ctx, s),
		d.stepPods(ctx, s, evicting, wave),
		slices.ContainsFunc(d.nodes, func(n *nodeDrain) bool { return len(n.Waits) > 0 }),
		d.phase("Verifying", func(n *nodeDrain) []reconcile.Wait {
			return reconcile.Waits(n.plan.Unserved, reconcile.Waiting)
		}):
		for _, n := range d.nodes {
			n.verified = false
		}
	default:
		d.phase("Verifying", func(n *nodeDrain) []reconcile.Wait { return n.verify(ctx, s) })
	}
	d.yieldToLocks()
	d.tally()
}

// phase does one part of a step on every node, and reports whether that holds any of them up.
func (d *drain) phase(stage string, work func(*nodeDrain) []reconcile.Wait) (held bool) {
	for _, n := range d.nodes {
		waits := work(n)
		n.progress.Stage = stage
		n.Waits = append(n.Waits, waits...)
		held = held || len(waits) > 0
	}
	return held
}

func (d *drain) plan(s *cluster.Snapshot) []*plan.Node {
	return plan.New(s, d.options, d.currentHints()).Drain(d.names...)
}

func (d *drain) currentHints() plan.Hints {
	hints := d.hints
	if d.roll != nil {
		hints.RollHints = d.roll.hints()
	}
	return hints
}

// adopt makes a plan the one in hand. It binds the VMs that are to migrate to that, so that no later
// plan shuts them down, and remembers the webhooks to wait for, whose pods a later plan will not see.
func (d *drain) adopt(s *cluster.Snapshot, nodes []*plan.Node) {
	d.hints.Begun = true
	for i, n := range d.nodes {
		n.plan = nodes[i]
		if d.roll != nil {
			d.roll.update(n.plan)
		}
		n.journal.update(s, n.plan, n.evictor.Evicted)
		d.hints.Interrupted.Insert(n.plan.Interrupts...)
		d.hints.TrialPassed = d.hints.TrialPassed || n.plan.PassesTrial()
		for _, vm := range n.plan.VMs {
			if vm.Action == report.VMMigrate && !vm.Underway && !vm.AdoptedOnly {
				d.hints.Migrating.Insert(vm.UID)
			}
			if vm.StrayRecord {
				d.hints.StrayRecords.Insert(vm.UID)
			}
		}
	}
}

func (d *drain) tally() {
	nodes := report.Count{Total: len(d.nodes)}
	for _, n := range d.nodes {
		n.timeline.enter(n.stage())
		n.progress = n.journal.progress(n.progress.Stage, duration(n.plan.Left()))
		if n.progress.VMs.Done+n.progress.Pods.Done == n.progress.VMs.Total+n.progress.Pods.Total {
			nodes.Done++
		}
	}
	if len(d.nodes) > 1 {
		for _, n := range d.nodes {
			n.log = n.log.Counting(nodes)
		}
	}
}

// stage returns what is being done on the node, or "" if it only waits for the others.
func (n *nodeDrain) stage() report.Stage {
	switch {
	case !slices.ContainsFunc(n.Waits, func(h reconcile.Wait) bool {
		return h.State != reconcile.Queued && h.Kind != report.KindNode
	}):
		return ""
	case n.migrating():
		return report.StageMigrate
	case slices.ContainsFunc(n.plan.VMs, func(vm *plan.VM) bool { return !vm.Done }):
		return report.StageShutDown
	}
	return report.StageEvict
}

// nextToEvict returns the first node that has a pod of the first wave, which is the order in which
// the plan walks the budgets. The node is nil if no pod is left, or something has to come first.
func (d *drain) nextToEvict() (next *nodeDrain, wave plan.Wave) {
	for _, n := range d.nodes {
		if len(n.plan.Blockers) > 0 || n.plan.Awaits != "" ||
			slices.ContainsFunc(n.plan.VMs, func(vm *plan.VM) bool { return !vm.Done }) {
			return nil, 0
		}
		for _, pod := range n.plan.Pods {
			if pod.Action != report.PodSkip && (next == nil || pod.Wave < wave) {
				next = n
				wave = pod.Wave
			}
		}
	}
	return next, wave
}

// stepPods evicts one wave of one node, and reports whether anything is left on any.
func (d *drain) stepPods(ctx context.Context, s *cluster.Snapshot, evicting *nodeDrain, wave plan.Wave) bool {
	const stage = "Evicting pods"
	// Volumes are waited for before the storage pods go, since detaching needs them, and at the end.
	attached := (evicting == nil || wave >= plan.WaveInfrastructure) &&
		d.phase(stage, func(n *nodeDrain) []reconcile.Wait { return n.evictor.AttachedVolumes(s) })
	return d.phase(stage, func(n *nodeDrain) []reconcile.Wait {
		result := n.evictor.Step(ctx, s, n.plan, func(pod *plan.Pod) bool {
			return n == evicting && pod.Wave == wave && !attached
		})
		for _, r := range result.Relaxed {
			ref := r.Budget.Ref()
			n.journal.opened.Insert(ref)
			n.announce(ctx, s, "BudgetRelaxed", "opened PodDisruptionBudget %s to evict %s: %s",
				ref, r.Pod, r.Budget.Message)
		}
		return result.Waits
	}) || attached
}

// verify is for a plan with nothing left in it. That counts only if it comes
// straight after a fresh read, and only then is it safe to label and taint the node.
func (n *nodeDrain) verify(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	if !n.mayWork(ctx) {
		return []reconcile.Wait{notBegun(n.ref())}
	}
	if !n.verified {
		wait, ok := n.backoff.Try(n.ref(), "verifying it", func() error { return n.refresh(ctx) })
		n.verified = ok
		if ok {
			wait = reconcile.WaitFor(n.ref(), reconcile.Waiting, report.ReasonSettling, "verifying it").Quiet()
		}
		return []reconcile.Wait{wait}
	}
	waits := n.mark(ctx, s, true)
	n.verified = len(waits) == 0
	n.drained = len(waits) == 0
	return waits
}

func (n *nodeDrain) refresh(ctx context.Context) error {
	var here metav1.ListOptions
	// The guests that have left are read too, since one may have died or frozen on its new node.
	if onNodes, err := labels.NewRequirement(virtv1.NodeNameLabel, selection.In, n.guests.nodes(n.name)); err == nil {
		here.LabelSelector = onNodes.String()
	}
	nodes := where("metadata.name", n.name)
	if n.plan.InQuorum {
		nodes.FieldSelector = "" // Of two runs that read after their own cordon, one sees the other's.
	}
	var reads errgroup.Group
	for kind, options := range map[cluster.Kind]metav1.ListOptions{
		cluster.KindNode:   nodes,
		cluster.KindPod:    where("spec.nodeName", n.name),
		cluster.KindVMI:    here,
		cluster.KindBudget: {},
	} {
		reads.Go(func() error { return n.client.Refresh(ctx, kind, options) })
	}
	return reads.Wait()
}

func where(field, value string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(field, value).String()}
}
