package schedule

import (
	"cmp"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// drainTime is what a node's drain takes, apart from any wait for other nodes.
type drainTime struct {
	// copying is the sum of its migrations, and longest the longest of them.
	copying, longest float64
	// rest is for the shutdowns and evictions.
	rest float64
}

func drainTimeOf(t plan.Timing) (d drainTime) {
	for _, move := range t.Moves {
		d.copying = d.copying + move.Takes.Seconds()
		d.longest = max(d.longest, move.Takes.Seconds())
	}
	for _, span := range t.Spans {
		if span.Stage != report.StageMigrate {
			d.rest += span.End - span.Start
		}
	}
	return d
}

// widest returns the width beyond which the roll would end hardly any sooner. A forecast for each
// width would take too long, so it counts slots and time, and then asks how many nodes could go together now.
func (r *Roll) widest(s *cluster.Snapshot, drains []drainTime) int {
	reboot, _ := r.reboot()
	slots := r.options.MigrationSlots(s)
	var copying float64
	var turns []float64
	for _, d := range drains {
		copying += d.copying
		turns = append(turns,
			max(d.copying/float64(max(min(slots.PerNode, slots.PerCluster), 1)), d.longest)+d.rest+reboot.Seconds())
	}
	slices.SortFunc(turns, func(a, b float64) int { return cmp.Compare(b, a) })
	length := func(width int) float64 {
		ends := make([]float64, width)
		for _, turn := range turns {
			ends[slices.Index(ends, slices.Min(ends))] += turn
		}
		return max(slices.Max(ends), copying/float64(max(slots.PerCluster, 1))+reboot.Seconds())
	}
	enough := func(most int) (width int) {
		const hardlyLonger = 1.05
		for width = 1; width < most && length(width) > hardlyLonger*length(most); {
			width++
		}
		return width
	}
	wide := r.Clone()
	wide.Width = enough(len(turns))
	wide.Window = nil
	wide.Take(s)
	// A node that waits for storage gains time only if it has VMs to move meanwhile.
	return enough(len(cluster.Filter(wide.out, func(o Outage) bool {
		return !o.work.Waits || len(o.work.Timing.Moves) > 0
	})))
}
