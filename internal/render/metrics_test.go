package render

import (
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// sample is a series and its value, with no timestamp after it.
var sample = regexp.MustCompile(`^(vmdrain_\w+(?:\{.*\})?) [0-9.e+]+\n$`)

// collectable returns metrics as text. It checks for what promtool lets through, and a textfile collector drops.
func collectable(t *testing.T, metrics []byte, err error) string {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	seen := sets.New[string]()
	for line := range strings.Lines(string(metrics)) {
		match := sample.FindStringSubmatch(line)
		switch {
		case strings.HasPrefix(line, "# "):
		case match == nil || strings.Contains(line, "\r"):
			t.Errorf("not a bare sample: %q", line)
		case seen.Has(match[1]):
			t.Errorf("%s stands twice", match[1])
		default:
			seen.Insert(match[1])
		}
	}
	if seen.Len() == 0 {
		t.Error("there is no sample")
	}
	return string(metrics)
}

func checkMetrics(t *testing.T, nodes ...report.Node) string {
	t.Helper()
	metrics, err := CheckMetrics(&report.Report{Nodes: nodes})
	return collectable(t, metrics, err)
}

func statusMetrics(t *testing.T, nodes ...report.NodeStatus) string {
	t.Helper()
	metrics, err := StatusMetrics(&report.Status{Nodes: nodes})
	return collectable(t, metrics, err)
}

func TestMetricsOfACheck(t *testing.T) {
	blocked := blockedNode()
	blocked.Blockers = []report.Finding{{Why: report.Why{Reason: report.ReasonFailover}}}
	blocked.Failover = &report.Failover{}
	drainable := busyNode("worker-2", 20)
	drainable.Estimate = report.Estimate{Seconds: 272.5}
	drainable.Failover = &report.Failover{Holds: true}
	golden(t, "metrics-check", checkMetrics(t, drainable, blocked, drainable, blocked))
}

func TestThereIsNoMetricOfAMarginThatWasNotAskedFor(t *testing.T) {
	if metrics := checkMetrics(t, busyNode("n1", 1)); strings.Contains(metrics, "failover") {
		t.Errorf("got:\n%s", metrics)
	}
}

func TestMetricsOfAStatus(t *testing.T) {
	budget := report.Finding{Object: report.Object{Kind: report.KindBudget, Namespace: "shop", Name: "billing"}}
	drained := report.NodeStatus{
		Name: "n1", State: report.StateDrained, Since: new(noon()),
		Off: []report.Finding{{Object: vmRef("gpu")}, {Object: vmRef("dc")}}, OpenBudgets: []report.Finding{budget},
	}
	cordoned := report.NodeStatus{Name: "n2", State: report.StateCordoned, OpenBudgets: []report.Finding{budget}}
	golden(t, "metrics-status", statusMetrics(t, drained, cordoned, drained))
}

func TestAStatusWithNoNodeOutStillHasMetrics(t *testing.T) {
	wantOnce(t, statusMetrics(t), "\nvmdrain_vms_off 0\n", "\nvmdrain_pdbs_open 0\n")
}

func TestALabelHasOnlyTheEscapesOfPrometheus(t *testing.T) {
	metrics := checkMetrics(t, report.Node{Name: "a\"b\\c\nd\r\x1b\xffü"}, report.Node{Name: "a\"b\\c d\xfeü"})
	wantOnce(t, metrics, `vmdrain_node_drainable{node="a\"b\\c d`+"\uFFFD"+`ü"} 0`)
}
