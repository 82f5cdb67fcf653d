package render

import (
	"bytes"
	"encoding/csv"
	"regexp"
	"strconv"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// formula finds what a spreadsheet would calculate. Where the list separator is a semicolon, a cell begins after each.
var formula = regexp.MustCompile(`(^|;)([\s"]*[=+\-@])`)

// CSV returns a row for each VM, those that make room included, and for each budget that is opened.
func CSV(r *report.Report) ([]byte, error) {
	rows := [][]string{{
		"node", "kind", "namespace", "name", "action", "impact", "target", "memory_gib", "estimated_seconds",
		"seconds", "started_at", "reason", "message",
	}}
	for _, n := range r.Nodes {
		for _, vm := range allVMs(n) {
			rows = append(rows, vmRecord(r, n, vm))
		}
		for _, b := range openedBudgets(r, n) {
			rows = append(rows, budgetRecord(n, b))
		}
	}
	for _, cells := range rows {
		for i, cell := range cells {
			cells[i] = formula.ReplaceAllString(text.Clean(cell), "$1'$2")
		}
	}
	var out bytes.Buffer
	err := csv.NewWriter(&out).WriteAll(rows)
	return out.Bytes(), err
}

func vmRecord(r *report.Report, n report.Node, vm report.VM) []string {
	var started string
	if !vm.StartedAt.IsZero() {
		started = vm.StartedAt.Format(time.RFC3339)
	}
	memoryGiB := float64(vm.MemoryBytes) / (1 << 30)
	return []string{
		n.Name, noun(report.KindVM), vm.Namespace, vm.Name, string(vm.Action), string(impactOn(r, n, vm)),
		vm.Target, number(memoryGiB), number(vm.EstimatedSeconds), number(vm.Seconds), started,
		string(vm.Reason), vm.Message,
	}
}

func budgetRecord(n report.Node, b report.Budget) []string {
	return []string{
		n.Name, noun(report.KindBudget), b.Namespace, b.Name, string(report.BudgetRelax), string(impactOpened),
		"", "", "", "", "",
		string(b.Reason), b.Message,
	}
}

// number leaves the cell empty for a figure that is unknown.
func number(value float64) string {
	if value == 0 {
		return ""
	}
	return strconv.FormatFloat(value, 'f', -1, 32)
}
