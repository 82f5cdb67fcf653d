package plan

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Needs returns what a live cluster has to be asked before a plan can be trusted. That is much for a VM that does not
// migrate or that the user has given up, and little for the rest. Ask again until no answer is news, since one
// can lead to another.
func Needs(s *cluster.Snapshot, r *report.Report, options *Options) cluster.Query {
	var query cluster.Query
	for _, n := range r.Nodes {
		for _, vm := range n.VMs {
			vmi := s.VMIs.Get(vm.Namespace, vm.Name)
			moves := vm.Action == report.VMMigrate || vm.Action == report.VMHandover
			switch {
			case vmi == nil, vm.Reason == report.ReasonResumed, vm.Reason == report.ReasonShuttingDown:
			case moves && !givenUp(options, vmi):
				// Classes are few, however many VMs have them.
				classes := cluster.Filter(s.References(vmi), func(ref cluster.Reference) bool {
					return ref.Namespace == ""
				})
				query.References = append(query.References, classes...)
			default:
				AskAboutBoot(&query, s, vmi)
			}
		}
	}
	// Room is kept for the VMs that are down, so their size matters too.
	for _, vm := range s.VMs {
		if launcher.SizeIsUnknown(s, vm) && undo.VouchedVM(s, vm) != nil {
			query.Expansions = append(query.Expansions, vm)
		}
	}
	return query
}

// AskAboutBoot adds to a query all that decides whether a running VM could boot again.
func AskAboutBoot(query *cluster.Query, s *cluster.Snapshot, vmi *cluster.VMI) {
	vm := s.VMOf(vmi)
	query.References = slices.Concat(query.References, s.References(vmi), s.References(cluster.NextBoot(vm, vmi)))
	if vm != nil && (vm.Spec.Instancetype != nil || vm.Spec.Preference != nil) {
		query.Expansions = append(query.Expansions, vm)
		if _, asked := s.ExpansionOf(vm); !asked {
			return // Its next pod depends on the answer.
		}
	}
	if lifecycle.WhyNeverStartable(vm, vmi) != "" {
		return
	}
	if next, found := launcher.NextPod(s, vm, vmi); found {
		query.NextPods = append(query.NextPods, next)
	}
}
