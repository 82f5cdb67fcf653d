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

// Clone returns a planner that has a snapshot of its own, in which moves can be applied.
func (p *Planner) Clone() *Planner {
	s := p.snapshot.Clone()
	migrations := p.migrations().CloneFor(s)
	clone := *p
	clone.snapshot = s
	clone.model = p.model.CloneFor(s)
	clone.budgets = p.budgets.CloneFor(s)
	clone.migrations = func() *estimate.Model { return migrations }
	return &clone
}

// ApplyMoves puts some pods and VMIs on other nodes. It changes the planner, which must be a Clone, along with its
// snapshot. It works out only what the moves change, so that a roll's forecast neither indexes nor copies the whole
// cluster again for each node.
func (p *Planner) ApplyMoves(moves cluster.Moves) {
	if len(moves.Pods)+len(moves.VMIs) == 0 {
		return
	}
	s := p.snapshot
	movesBackend := slices.ContainsFunc(moves.Pods, func(pod *corev1.Pod) bool {
		return p.services.backends.Has(s.Pods.Get(pod.Namespace, pod.Name))
	})
	movesPausedGuest := slices.ContainsFunc(moves.VMIs, func(vmi *cluster.VMI) bool {
		return cluster.PausedByError(vmi) != nil
	})
	for _, vmi := range moves.VMIs {
		delete(p.targetPods, s.VMIs.Get(vmi.Namespace, vmi.Name))
	}

	s.ApplyMoves(moves)
	p.model.NoteMoves(moves.Pods)
	p.exiting = p.findExitingAgain(moves.VMIs)
	p.dueToBoot = p.findDueToBoot()
	p.booking = &booking{}
	if movesBackend {
		p.services = findServices(s)
	}
	if movesPausedGuest {
		p.pausedGuests = findPausedGuests(s)
	}
}

// findExitingAgain returns the launchers that are about to end, looking only at some VMIs that have moved, and at
// those that had such a launcher before.
func (p *Planner) findExitingAgain(moved []*cluster.VMI) []*corev1.Pod {
	vmis := slices.Clone(moved)
	for _, pod := range p.exiting {
		if vmi := p.snapshot.VMIOf(pod); vmi != nil && !slices.Contains(vmis, vmi) {
			vmis = append(vmis, vmi)
		}
	}
	var exiting []*corev1.Pod
	for _, vmi := range vmis {
		exiting = append(exiting, launcher.ExitingOf(p.snapshot, vmi)...)
	}
	return exiting
}
