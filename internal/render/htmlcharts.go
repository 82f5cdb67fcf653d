package render

import (
	"fmt"
	"math"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// manyRows is the most that a chart has before it is drawn small.
const manyRows = 24

// gantt is the timeline of the nodes. Positions are in percent of its width.
type gantt struct {
	Caption string
	Dense   bool
	Legend  []bar
	// Pages are runs of rows, each under its own axis, so that one is always in sight.
	Pages [][]ganttRow
	Ticks []bar
}

type ganttRow struct {
	Name, Length string
	Bars         []bar
}

type bar struct {
	Stage       report.Stage
	Label       string
	Left, Width float64
}

func stageLabels() []bar {
	return []bar{
		{Stage: report.StageMigrate, Label: "VMs move while running"},
		{Stage: report.StageShutDown, Label: "VMs reboot or switch off"},
		{Stage: report.StageEvict, Label: "other programs move"},
		{Stage: report.StageMaintain, Label: "the server is maintained"},
		{Stage: report.StageRestore, Label: "the server goes back into service"},
	}
}

func percent(part, whole float64) float64 { return math.Round(min(max(part/whole, 0), 1)*1e4) / 100 }

func newGantt(r *report.Report) *gantt {
	var total float64
	for _, n := range r.Nodes {
		for _, span := range n.Timeline {
			total = max(total, span.End)
		}
	}
	if total == 0 {
		return nil
	}
	g := &gantt{Caption: "The time from the start, as it was measured.", Dense: len(r.Nodes) > manyRows, Ticks: ticks(total)}
	if commandOf(r) == report.CommandCheck {
		g.Caption = "The time from the start, if the servers were emptied one after another with no pause."
	} else if forecast(r) {
		g.Caption = "The time from the start, as it is expected."
	}
	g.Legend = only(stageLabels(), func(b bar) bool { return slices.ContainsFunc(r.Nodes, hasStage(b.Stage)) })
	rows := collect(r.Nodes, func(n report.Node) ganttRow {
		row := ganttRow{Name: n.Name, Length: "-"}
		for _, span := range n.Timeline {
			row.Bars = append(row.Bars, bar{Stage: span.Stage, Left: percent(span.Start, total), Width: percent(span.End-span.Start, total)})
			row.Length = text.Duration(span.End - n.Timeline[0].Start)
		}
		if n.Result == report.Blocked {
			row.Length = "blocked"
		}
		return row
	})
	g.Pages = slices.Collect(slices.Chunk(rows, 50))
	return g
}

// ticks returns up to five round times.
func ticks(total float64) (marks []bar) {
	const most, minute, hour = 4, 60, 3600
	step := math.Ceil(total/most/(24*hour)) * 24 * hour
	for _, round := range []float64{12 * hour, 6 * hour, 3 * hour, 2 * hour, hour, 30 * minute, 15 * minute, 10 * minute, 5 * minute, 2 * minute, minute, 30, 15, 10, 5, 2, 1} {
		if total/round <= most+0.5 {
			step = round
		}
	}
	for i := 0.0; i <= most && i*step < total*0.92; i++ {
		label := fmt.Sprintf("%g s", i*step)
		if step >= 24*hour {
			label = fmt.Sprintf("%.3g d", i*step/(24*hour))
		} else if step >= hour {
			label = fmt.Sprintf("%g h", i*step/hour)
		} else if step >= minute {
			label = fmt.Sprintf("%g min", i*step/minute)
		}
		marks = append(marks, bar{Label: label, Left: percent(i*step, total)})
	}
	return marks
}

// memoryChart has each node's memory before and after.
type memoryChart struct {
	After string
	Dense bool
	Rows  []memoryRow
}

type memoryRow struct {
	Name, Size    string
	Before, After float64
	// Tight is set if the node ends up with little to spare.
	Tight bool
}

func newMemoryChart(r *report.Report) *memoryChart {
	const tight = 90
	known := only(r.Memory, func(m report.Memory) bool { return m.AllocatableBytes > 0 })
	if len(known) == 0 {
		return nil
	}
	chart := &memoryChart{After: "after", Dense: len(known) > manyRows}
	if commandOf(r) == report.CommandCheck {
		chart.After = "at most, while any one other server is out"
	}
	chart.Rows = collect(known, func(m report.Memory) memoryRow {
		share := func(bytes int64) float64 { return math.Round(percent(float64(bytes), float64(m.AllocatableBytes))) }
		return memoryRow{Name: m.Node, Size: text.Size(m.AllocatableBytes), Before: share(m.BeforeBytes), After: share(m.AfterBytes), Tight: share(m.AfterBytes) >= tight}
	})
	return chart
}
