package assist

import (
	"context"
	"slices"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/drain"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
)

// How long the outcome of a review stands. An updater may be about to take a node for hours.
const (
	reviewWhileTaking   = time.Minute
	reviewWhileDraining = 5 * time.Second
)

// review is a plan, made in the background, that says which of a node's VMs need no hold. It takes no lock, so that
// each copy of assist can make its own.
type review struct {
	done chan struct{}
	// The rest may be read once done is closed.
	evictable, migrating sets.Set[types.UID]
	err                  error
}

// reviews has the latest review of one node, of which one runs at a time.
type reviews struct {
	// running is nil between two reviews.
	running *review
	// evictable is the outcome of the last that succeeded.
	evictable sets.Set[types.UID]
	// migrating are the VMIs that any review has planned to migrate. One whose migration then fails stays held.
	migrating sets.Set[types.UID]
	// released are those of the evictable whose holds have been released since the last review.
	released sets.Set[types.UID]
	// stage and vmis are what the last one was begun for, at beganAt.
	stage   platform.Stage
	vmis    sets.Set[types.UID]
	beganAt time.Time
	// nextAt is when the next is due, or zero if none is.
	nextAt time.Time
}

// collect takes the outcome of the running review, if that has ended.
func (rs *reviews) collect() {
	if rs.running == nil {
		return
	}
	select {
	case <-rs.running.done:
	default:
		return
	}
	if rs.running.err == nil {
		rs.migrating = rs.migrating.Union(rs.running.migrating)
		rs.evictable = rs.running.evictable.Difference(rs.migrating)
		rs.released = sets.New[types.UID]()
	}
	rs.running = nil
}

// notYetReleased leaves out the holds that have been released once on the word of the last review. Another copy of
// assist, with other flags, has then placed them again, and the two must not take turns at full speed.
func (rs *reviews) notYetReleased(holds []*policyv1.PodDisruptionBudget) []*policyv1.PodDisruptionBudget {
	return cluster.Filter(holds, func(hold *policyv1.PodDisruptionBudget) bool {
		return !rs.released.Has(cluster.HeldVMI(hold))
	})
}

func (rs *reviews) markReleased(holds []*policyv1.PodDisruptionBudget) {
	for _, hold := range holds {
		if vmi := cluster.HeldVMI(hold); rs.evictable.Has(vmi) {
			rs.released.Insert(vmi)
		}
	}
}

// schedule works out when the next review is due, for a node that has some VMIs exposed to eviction.
func (rs *reviews) schedule(stage platform.Stage, exposed []*cluster.VMI) {
	anyNew := slices.ContainsFunc(exposed, func(vmi *cluster.VMI) bool { return !rs.vmis.Has(vmi.UID) })
	switch {
	case stage != rs.stage:
		rs.nextAt = time.Now()
	case anyNew:
		rs.nextAt = rs.beganAt.Add(minPause)
	case stage == platform.Draining:
		rs.nextAt = rs.beganAt.Add(reviewWhileDraining)
	default:
		rs.nextAt = rs.beganAt.Add(reviewWhileTaking)
	}
}

// reviewIfDue begins a review of the node, if one is due and none is running.
func (n *assistedNode) reviewIfDue(ctx context.Context, stage platform.Stage, exposed []*cluster.VMI) {
	rs := &n.reviews
	if len(exposed) == 0 {
		*rs = reviews{running: rs.running} // What was found in one of the updater's tries may be untrue in the next.
		return
	}
	rs.schedule(stage, exposed)
	if rs.running != nil || time.Now().Before(rs.nextAt) {
		return
	}
	r := &review{done: make(chan struct{})}
	rs.running = r
	rs.stage = stage
	rs.beganAt = time.Now()
	rs.vmis = sets.New[types.UID]()
	for _, vmi := range exposed {
		rs.vmis.Insert(vmi.UID)
	}
	a := n.assistant
	name := n.Name
	hints := n.updateHints()
	a.background.Go(func() {
		defer a.Loop.Wake()
		defer close(r.done)
		r.err = a.review(ctx, name, hints, r)
		if r.err != nil {
			// The VMs stay held, and the node's drain reports whatever keeps it from being planned.
			klog.FromContext(ctx).V(1).Info("Could not review the holds", "node", name, "err", r.err)
		}
	})
}

// review plans a node's drain, and fills in which of its VMIs the updater may evict, and which are to migrate.
func (a *assistant) review(ctx context.Context, name string, hints plan.UpdateHints, r *review) error {
	select {
	case a.reviewSlot <- struct{}{}:
		defer func() { <-a.reviewSlot }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	s := a.Fork(a.Log, 1)
	s.StartNewRun()
	if err := a.readUnwatched(ctx, maxUnwatchedAge); err != nil {
		return err
	}
	planned, err := drain.PlanBesideUpdater(ctx, s, name, hints)
	if err != nil {
		return err
	}
	r.evictable = hints.MayBeEvicted(planned.Snapshot, planned.Plan[0], s.Options.MaxShutdowns)
	r.migrating = sets.New[types.UID]()
	for _, vm := range planned.Plan[0].VMs {
		if vm.Migrates() && !vm.Underway {
			r.migrating.Insert(vm.UID)
		}
	}
	return nil
}
