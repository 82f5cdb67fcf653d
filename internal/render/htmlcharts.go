package render

import (
	"fmt"
	"math"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// manyRows is the most that a chart has before it is drawn small, and a timeline in parts.
const manyRows = 25

// gantt is the timeline of the nodes. Positions are in percent of its width.
type gantt struct {
	Caption string
	Dense   bool
	Legend  []bar
	Parts   []ganttPart
}

// ganttPart is some rows under an axis of their own. On that of a long roll, each node would be a dot.
type ganttPart struct {
	Ticks []bar
	Rows  []ganttRow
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
	g := &gantt{Caption: "The time from the start, as it was measured.", Dense: len(r.Nodes) > manyRows}
	g.Legend = only(stageLabels(), func(b bar) bool { return slices.ContainsFunc(r.Nodes, hasStage(b.Stage)) })
	if len(g.Legend) == 0 {
		return nil
	}
	if commandOf(r) == report.CommandCheck {
		g.Caption = "The time from the start, if the servers were emptied one after another with no pause."
	} else if forecast(r) {
		g.Caption = "The time from the start, as it is expected."
	}
	g.Parts = collect(slices.Collect(slices.Chunk(r.Nodes, manyRows)), newGanttPart)
	return g
}

func newGanttPart(nodes []report.Node) (part ganttPart) {
	spans := slices.Concat(collect(nodes, func(n report.Node) []report.Span { return n.Timeline })...)
	var from, to float64
	if len(spans) > 0 {
		from = slices.Min(collect(spans, func(s report.Span) float64 { return s.Start }))
		to = slices.Max(collect(spans, func(s report.Span) float64 { return s.End }))
	}
	step, unit, name := tickStep(to - from)
	from = math.Floor(from/step) * step
	length := max(to-from, 1)
	const lastWithRoom = 0.9
	for i := 0.0; i <= mostTicks && i*step < lastWithRoom*length; i++ {
		part.Ticks = append(part.Ticks, bar{
			Label: fmt.Sprintf("%g %s", (from+i*step)/unit, name),
			Left:  percent(i*step, length),
		})
	}
	part.Rows = collect(nodes, func(n report.Node) ganttRow {
		row := ganttRow{Name: n.Name, Length: "-"}
		for _, span := range n.Timeline {
			row.Bars = append(row.Bars, bar{
				Stage: span.Stage,
				Left:  percent(span.Start-from, length),
				Width: percent(span.End-span.Start, length),
			})
			row.Length = text.Duration(span.End - n.Timeline[0].Start)
		}
		if n.Result == report.Blocked {
			row.Length = "blocked"
		} else if late(n) {
			row.Length = "no time"
		}
		return row
	})
	return part
}

const mostTicks = 6

// tickStep returns a round time that divides an axis into a few parts, and the unit in which to write it.
func tickStep(length float64) (step, unit float64, name string) {
	for _, u := range []struct {
		seconds float64
		name    string
		steps   []float64
	}{
		{1, "s", []float64{1, 2, 5, 10, 15, 30}},
		{60, "min", []float64{1, 2, 5, 10, 15, 30}},
		{3600, "h", []float64{1, 2, 3, 6, 12, 24}},
	} {
		for _, count := range u.steps {
			step = count * u.seconds
			unit = u.seconds
			name = u.name
			if length/step < mostTicks {
				return step, unit, name
			}
		}
	}
	return step * math.Ceil(length/step/mostTicks), unit, name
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
		return memoryRow{
			Name:   m.Node,
			Size:   text.Size(m.AllocatableBytes),
			Before: share(m.BeforeBytes),
			After:  share(m.AfterBytes),
			Tight:  share(m.AfterBytes) >= tight,
		}
	})
	return chart
}
