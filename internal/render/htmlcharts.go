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

// percent returns a share from 0 to 100, to two decimal places.
func percent(part, whole float64) float64 { return math.Round(min(max(part/whole, 0), 1)*1e4) / 100 }

// newGantt returns nil if no node has a timeline.
func newGantt(r *report.Report) *gantt {
	g := &gantt{Caption: "The time from the start, as it was measured.", Dense: len(r.Nodes) > manyRows}
	g.Legend = filter(stageLabels(), func(b bar) bool { return slices.ContainsFunc(r.Nodes, hasStage(b.Stage)) })
	if len(g.Legend) == 0 {
		return nil
	}
	if commandOf(r) == report.CommandCheck {
		g.Caption = "The time from the start, if the servers were emptied one after another with no pause."
	} else if isPlan(r) {
		g.Caption = "The time from the start, as it is expected."
	}
	g.Parts = transform(slices.Collect(slices.Chunk(r.Nodes, manyRows)), newGanttPart)
	return g
}

func newGanttPart(nodes []report.Node) ganttPart {
	var part ganttPart
	spans := slices.Concat(transform(nodes, func(n report.Node) []report.Span { return n.Timeline })...)
	var from, to float64
	if len(spans) > 0 {
		from = slices.Min(transform(spans, func(s report.Span) float64 { return s.Start }))
		to = slices.Max(transform(spans, func(s report.Span) float64 { return s.End }))
	}
	step, unit, unitName := tickStep(to - from)
	from = math.Floor(from/step) * step
	length := max(to-from, 1)
	const lastWithRoom = 0.9 // A label further along the axis would not fit.
	for i := 0.0; i <= mostTicks && i*step < lastWithRoom*length; i++ {
		part.Ticks = append(part.Ticks, bar{
			Label: fmt.Sprintf("%g %s", (from+i*step)/unit, unitName),
			Left:  percent(i*step, length),
		})
	}
	part.Rows = transform(nodes, func(n report.Node) ganttRow { return newGanttRow(n, from, length) })
	return part
}

// newGanttRow places a node's stages on an axis that begins at from and is length seconds long.
func newGanttRow(n report.Node, from, length float64) ganttRow {
	row := ganttRow{Name: n.Name, Length: "-"}
	for _, span := range n.Timeline {
		row.Bars = append(row.Bars, bar{
			Stage: span.Stage,
			Left:  percent(span.Start-from, length),
			Width: percent(span.End-span.Start, length),
		})
	}
	switch {
	case n.Result == report.Blocked:
		row.Length = "blocked"
	case missesWindow(n):
		row.Length = "no time"
	case len(n.Timeline) > 0:
		row.Length = text.Duration(timelineEnd(n) - n.Timeline[0].Start)
	}
	return row
}

const mostTicks = 6

// tickStep returns a round number of seconds that divides an axis into a few parts. It also returns the unit in
// which to write the ticks, in seconds and by name.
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
	known := filter(r.Memory, func(m report.Memory) bool { return m.AllocatableBytes > 0 })
	if len(known) == 0 {
		return nil
	}
	chart := &memoryChart{After: "after", Dense: len(known) > manyRows}
	if commandOf(r) == report.CommandCheck {
		chart.After = "at most, while any one other server is out"
	}
	chart.Rows = transform(known, func(m report.Memory) memoryRow {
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
