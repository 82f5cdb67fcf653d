// Package metrics_test has promtool judge the metrics, and the alert rules that are shipped for them.
package metrics_test

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/vmdrain/kubectl-vmdrain/internal/render"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const (
	rules  = "../../deploy/metrics/alerts.yaml"
	manual = "../../docs/capacity.md"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return string(content)
}

// promtool fails the test unless promtool succeeds.
func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	if testing.Short() {
		t.Skip("needs promtool")
	}
	find := exec.CommandContext(t.Context(), "../../hack/promtool")
	find.Stderr = os.Stderr
	path, err := find.Output()
	check(t, err)
	cmd := exec.CommandContext(t.Context(), strings.TrimSpace(string(path)), args...)
	cmd.Stdin = strings.NewReader(stdin)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s%s", strings.Join(args, " "), err, output, stdin)
	}
}

// everyMetric returns the output of a check and of a status, in which each gauge has a series.
func everyMetric(t *testing.T) string {
	t.Helper()
	const awkward = "a\"b\\c\nd\r\te\x1b\xffü"
	blocker := report.Finding{Why: report.Why{Reason: awkward}}
	ofCheck, err := render.CheckMetrics(&report.Report{Nodes: []report.Node{
		{Name: "n1", Result: report.Drainable, Failover: &report.Failover{Holds: true}},
		{Name: awkward, Result: report.Blocked, Blockers: []report.Finding{blocker}},
	}})
	check(t, err)
	ofStatus, err := render.StatusMetrics(&report.Status{Nodes: []report.NodeStatus{
		{Name: awkward, State: report.StateDrained, Since: new(time.Now())},
	}})
	check(t, err)
	return string(ofCheck) + string(ofStatus)
}

// metricsIn returns the names of the metrics that a text mentions.
func metricsIn(text string) []string {
	names := regexp.MustCompile(`\bvmdrain_\w+`).FindAllString(text, -1)
	slices.Sort(names)
	return slices.Compact(names)
}

func TestPromtoolAcceptsTheMetrics(t *testing.T) {
	metrics := everyMetric(t)
	if len(metricsIn(metrics)) == 0 {
		t.Fatal("there are no metrics, which promtool would accept")
	}
	promtool(t, metrics, "check", "metrics")
}

func TestPromtoolAcceptsTheRules(t *testing.T) {
	promtool(t, "", "check", "rules", rules)
}

func TestEachAlertFiresInItsTime(t *testing.T) {
	const cases = "testdata/alerts_test.yaml"
	promtool(t, "", "test", "rules", cases)
	for _, alert := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(read(t, rules), -1) {
		if !strings.Contains(read(t, cases), "- alertname: "+alert[1]+"\n") {
			t.Errorf("%s has no case in which %s fires", cases, alert[1])
		}
	}
}

func TestTheRulesUseOnlyMetricsThatExist(t *testing.T) {
	printed := metricsIn(everyMetric(t))
	for _, name := range metricsIn(read(t, rules)) {
		if !slices.Contains(printed, name) {
			t.Errorf("no command prints %s", name)
		}
	}
}

func TestEveryMetricIsDocumented(t *testing.T) {
	if diff := cmp.Diff(metricsIn(everyMetric(t)), metricsIn(read(t, manual))); diff != "" {
		t.Errorf("%s (+) does not match the code (-):\n%s", manual, diff)
	}
}
