package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
)

// With returns a planner for the snapshot with some objects replaced. Unless there are none, it indexes the whole
// cluster anew.
func (p *Planner) With(changed map[cluster.Object]cluster.Object) *Planner {
	if len(changed) == 0 {
		return p
	}
	return New(p.snapshot.With(changed), p.options, p.hints)
}

// AfterMoves returns a planner for the snapshot with some pods and VMIs on other nodes. It works out only what those
// change, so that a roll's forecast does not index the whole cluster again for each node.
func (p *Planner) AfterMoves(moves cluster.Moves) *Planner {
	if len(moves.Pods)+len(moves.VMIs) == 0 {
		return p
	}
	s := p.snapshot.AfterMoves(moves)
	next := *p
	next.snapshot = s
	next.model = p.model.AfterMoves(s, moves.Pods)
	next.budgets = p.budgets.AfterMoves(s)
	next.services = p.servicesAfterMoves(s, moves.Pods)
	migrations := p.migrations().AfterMoves(s)
	next.migrations = func() *estimate.Model { return migrations }
	next.exiting = p.exitingAfterMoves(s, moves.VMIs)
	next.dueToBoot = next.findDueToBoot()
	next.booking = &booking{}

	anyIsPaused := false
	for _, vmi := range moves.VMIs {
		old := p.snapshot.VMIs.Get(vmi.Namespace, vmi.Name)
		delete(p.targetPods, old)
		anyIsPaused = anyIsPaused || cluster.PausedByError(old) != nil
	}
	if anyIsPaused {
		next.pausedGuests = findPausedGuests(s)
	}
	return &next
}

// exitingAfterMoves returns the launchers that are about to end in a snapshot in which some VMIs have moved.
func (p *Planner) exitingAfterMoves(s *cluster.Snapshot, moved []*cluster.VMI) []*corev1.Pod {
	vmis := slices.Clone(moved)
	for _, pod := range p.exiting {
		if vmi := s.VMIOf(pod); vmi != nil && !slices.Contains(vmis, vmi) {
			vmis = append(vmis, vmi)
		}
	}
	var exiting []*corev1.Pod
	for _, vmi := range vmis {
		exiting = append(exiting, launcher.ExitingOf(s, vmi)...)
	}
	return exiting
}

// servicesAfterMoves returns the services of a snapshot in which some pods have moved. Few of those serve any.
func (p *Planner) servicesAfterMoves(s *cluster.Snapshot, moved []*corev1.Pod) *services {
	isBackend := func(pod *corev1.Pod) bool {
		return p.services.backends.Has(p.snapshot.Pods.Get(pod.Namespace, pod.Name))
	}
	if slices.ContainsFunc(moved, isBackend) {
		return findServices(s)
	}
	return p.services
}
