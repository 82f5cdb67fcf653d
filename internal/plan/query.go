package plan

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// QueryFor returns what a live cluster has to be asked before a plan can be trusted. That is much for a VM
// that does not migrate or that the user has given up, and little for the rest. One answer can lead to another
// question, so call it again until nothing new is asked.
func QueryFor(s *cluster.Snapshot, r *report.Report, options *Options) cluster.Query {
	query := cluster.Query{Known: s.Inventory}
	for _, n := range r.Nodes {
		for _, vm := range n.VMs {
			vmi := s.VMIs.Get(vm.Namespace, vm.Name)
			downAlready := vm.Reason == report.ReasonResumed || vm.Reason == report.ReasonShuttingDown
			if vmi == nil || downAlready {
				continue
			}
			moves := vm.Action == report.VMMigrate || vm.Action == report.VMHandover
			if moves && !options.discards(vmi) {
				query.References = append(query.References, clusterScopedReferences(s, vmi)...)
			} else {
				AskAboutBoot(&query, s, vmi)
			}
		}
		for _, move := range n.MakeRoom {
			if vmi := s.VMIs.Get(move.Namespace, move.Name); vmi != nil {
				query.References = append(query.References, clusterScopedReferences(s, vmi)...)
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

// clusterScopedReferences returns the classes that a VMI refers to. They are few, however many VMs have them.
func clusterScopedReferences(s *cluster.Snapshot, vmi *cluster.VMI) []cluster.Reference {
	return cluster.Filter(s.References(vmi), func(ref cluster.Reference) bool { return ref.Namespace == "" })
}

// AskAboutBoot adds to a query all that decides whether a running VM could boot again.
func AskAboutBoot(query *cluster.Query, s *cluster.Snapshot, vmi *cluster.VMI) {
	vm := s.VMOf(vmi)
	query.References = slices.Concat(query.References, s.References(vmi), s.References(cluster.NextBoot(vm, vmi)))
	usesInstancetype := vm != nil && (vm.Spec.Instancetype != nil || vm.Spec.Preference != nil)
	if usesInstancetype {
		query.Expansions = append(query.Expansions, vm)
		if _, answered := s.ExpansionOf(vm); !answered {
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
