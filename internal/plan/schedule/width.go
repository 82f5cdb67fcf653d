package schedule

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// drainTime is the seconds that a node's drain takes, apart from any wait for other nodes.
type drainTime struct {
	// copying is the sum of its migrations, and longestCopy the longest of them.
	copying, longestCopy float64
	// rest is for the shutdowns and evictions.
	rest float64
}

func drainTimeOf(t plan.Timing) drainTime {
	var d drainTime
	for _, move := range t.Moves {
		d.copying += move.Takes.Seconds()
		d.longestCopy = max(d.longestCopy, move.Takes.Seconds())
	}
	for _, span := range t.Spans {
		if span.Stage != report.StageMigrate {
			d.rest += span.End - span.Start
		}
	}
	return d
}

// widestUseful returns the width beyond which the roll would end hardly any sooner. A forecast for each width would
// take too long, so it asks a rough model, and then caps that at the number of nodes that could go together now.
func (r *Roll) widestUseful(planner *plan.Planner, drains []drainTime) int {
	reboot := r.rebootTime()
	model := newLengthModel(drains, r.options.MigrationSlots(planner.Snapshot()), reboot.Seconds())

	wide := r.Clone()
	wide.Width = model.sufficientWidth(len(drains))
	wide.Window = nil
	wide.takeOutNext(planner)
	// A node that waits for storage gains time only if it has VMs to move meanwhile.
	gaining := cluster.Filter(wide.out, func(o Outage) bool { return !o.work.Waits || len(o.work.Timing.Moves) > 0 })
	return model.sufficientWidth(len(gaining))
}

// lengthModel tells roughly how many seconds a roll takes at any width, from nothing but times and migration slots.
type lengthModel struct {
	// outages are the times for which the nodes are out, the longest first.
	outages []float64
	// least is the time of all the migrations through the cluster's slots, and one reboot.
	least float64
}

func newLengthModel(drains []drainTime, slots estimate.Slots, rebootSeconds float64) lengthModel {
	clusterSlots := float64(max(slots.PerCluster, 1))
	nodeSlots := min(float64(max(slots.PerNode, 1)), clusterSlots)
	var outages []float64
	var copying float64
	for _, d := range drains {
		migrating := max(d.copying/nodeSlots, d.longestCopy)
		outages = append(outages, migrating+d.rest+rebootSeconds)
		copying += d.copying
	}
	slices.Sort(outages)
	slices.Reverse(outages)
	return lengthModel{outages: outages, least: copying/clusterSlots + rebootSeconds}
}

// length returns the time of the roll if each node goes as soon as one of width places is free.
func (m lengthModel) length(width int) float64 {
	freeAt := make([]float64, width)
	for _, outage := range m.outages {
		firstFree := slices.Index(freeAt, slices.Min(freeAt))
		freeAt[firstFree] += outage
	}
	return max(slices.Max(freeAt), m.least)
}

// sufficientWidth returns the least width at which the roll takes hardly longer than at the widest. It is at least 1.
func (m lengthModel) sufficientWidth(widest int) int {
	const hardlyLonger = 1.05
	longest := hardlyLonger * m.length(max(widest, 1))
	width := 1
	for width < widest && m.length(width) > longest {
		width++
	}
	return width
}
