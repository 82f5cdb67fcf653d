package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// ForecastReturns adds --bring-back to the forecast of a roll: the VMs that it will have left away from their homes,
// and the time that their migrations take. homes has, by "namespace/name", those that earlier runs have noted. It
// assumes that each VM fits where it ran before.
func ForecastReturns(s *cluster.Snapshot, options *Options, forecast *report.Report, homes map[string]string) {
	journeys := forecastJourneys(s, forecast, homes)
	leftOut := sets.New[string]()
	for _, n := range forecast.Nodes {
		if n.Result != report.Drainable {
			leftOut.Insert(n.Name)
		}
	}
	var returning []*VM
	staying := map[string][]string{}
	for _, vmi := range s.VMIs {
		j := journeys[cluster.Key(vmi)]
		home := s.Node(j.home)
		endsAway := j.end != "" && j.end != j.home
		// The home of a VM that has made room may be outside the roll.
		if !endsAway || home == nil || leftOut.Has(j.home) {
			continue
		}
		vm := &VM{
			VM:    report.VM{Namespace: vmi.Namespace, Name: vmi.Name, Action: report.VMMigrate},
			From:  j.end,
			VMI:   vmi,
			Owner: s.VMOf(vmi),
		}
		if cause := whyNotSentHome(s, home, vm); cause != "" {
			staying[cause] = append(staying[cause], cluster.Key(vmi))
			continue
		}
		returning = append(returning, vm)
		move := report.Move{Namespace: vm.Namespace, Name: vm.Name, From: j.end, To: j.home}
		forecast.BringBack = append(forecast.BringBack, move)
	}
	for _, cause := range slices.Sorted(maps.Keys(staying)) {
		warning := fmt.Sprintf("--bring-back will not move %s: %s", text.ShortList(staying[cause]), cause)
		forecast.Warnings = append(forecast.Warnings, warning)
	}
	if len(returning) > 0 {
		takes, _ := EstimateRestore(s, options, nil, returning)
		addReturnTime(&forecast.Estimate, takes)
	}
}

// journey is where a VM ran before a roll, and where it runs at the end. The end of one that is stopped is unknown.
type journey struct{ home, end string }

// forecastJourneys returns that of each VM that a roll has moved or will move, by "namespace/name".
func forecastJourneys(s *cluster.Snapshot, forecast *report.Report, homes map[string]string) map[string]journey {
	journeys := map[string]journey{}
	for _, vmi := range s.VMIs {
		if home := homes[cluster.Key(vmi)]; home != "" {
			journeys[cluster.Key(vmi)] = journey{home: home, end: vmi.Status.NodeName}
		}
	}
	for _, n := range forecast.Nodes {
		if n.Result != report.Drainable {
			continue
		}
		for _, move := range n.MakeRoom {
			key := move.Namespace + "/" + move.Name
			journeys[key] = journey{home: cmp.Or(journeys[key].home, move.From), end: move.To}
		}
		for _, vm := range n.VMs {
			key := vm.Ref().String()
			journeys[key] = journey{home: cmp.Or(journeys[key].home, n.Name), end: vm.Target}
		}
	}
	return journeys
}

// addReturnTime adds the time of --bring-back to the estimate of a roll, which is empty if no node is left to do.
func addReturnTime(total *report.Estimate, takes report.Estimate) {
	total.Seconds = estimate.Round(total.Seconds + takes.Seconds)
	total.Low = estimate.Round(total.Low + takes.Low)
	total.High = estimate.Round(total.High + takes.High)
	basis := "about " + text.Duration(takes.Seconds) + " for --bring-back"
	if total.Basis != "" {
		basis = total.Basis + "; " + basis
	}
	total.Basis = basis
}
