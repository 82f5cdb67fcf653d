package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

// newClusterWithWaits has a node n1 whose drain has to wait several times.
func newClusterWithWaits(t *testing.T) *cluster {
	t.Helper()
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1", fixture.VM("a", "", knob.CopyTime.To(500*time.Millisecond).OnGuest),
		fixture.VM("stuck", "", knob.NotMigratable.To("Host\x1b[31mDevice").OnGuest),
		fixture.Deployment("solo", 1), fixture.Budget("solo"),
		fixture.Deployment("web", 2, knob.StartTime.To(time.Second).OnPod), fixture.Budget("web"))
	return c
}

func (c *cluster) eventsOf(node string) []corev1.Event {
	c.t.Helper()
	events, err := c.Kube.CoreV1().Events("").List(c.t.Context(), metav1.ListOptions{
		FieldSelector: "involvedObject.uid=" + string(c.node(node).UID),
	})
	c.must(err)
	return events.Items
}

func TestOutputInAPipeAndEventsOnTheNode(t *testing.T) {
	c := newClusterWithWaits(t)

	blocked := c.vmdrain("n1").wantExit(exitBlocked)
	drain := c.vmdrain("n1", "--unmovable=stop", "--reason=new disks").wantExit(exitOK).
		wantOutput("default/a", "default/solo")
	if output := blocked.stdout + blocked.stderr + drain.stdout + drain.stderr; strings.ContainsAny(output, "\x1b\r") {
		t.Errorf("the output has control characters: %q", output)
	}
	if !strings.Contains(drain.stdout, "n1") {
		t.Error("stdout lacks the result")
	}
	var said []string
	for line := range strings.Lines(drain.stderr) {
		_, message, _ := strings.Cut(line, " ") // The first word is the time.
		if slices.Contains(said, message) {
			t.Errorf("said twice: %s", message)
		}
		said = append(said, message)
	}

	events := c.eventsOf("n1")
	for _, want := range []struct{ reason, fragment string }{
		{"DrainStarted", "new disks"}, {"VMStopped", "default/stuck"}, {"BudgetRelaxed", "default/solo"},
		{"Drained", "safe to reboot"},
	} {
		if !slices.ContainsFunc(events, func(e corev1.Event) bool {
			return e.Reason == want.reason && strings.Contains(e.Message, want.fragment)
		}) {
			t.Errorf("the node has no Event %+v", want)
		}
	}
}

func TestJSONLogAndYAMLReport(t *testing.T) {
	c := newClusterWithWaits(t)

	drain := c.vmdrain("n1", "--unmovable=stop", "--log-format=json", "-o", "yaml").wantExit(exitOK)
	var types []report.EventType
	for line := range strings.Lines(drain.stderr) {
		var event report.Event
		err := json.Unmarshal([]byte(line), &event)
		complete := !event.Time.IsZero() && event.Message != ""
		if err != nil || !complete {
			t.Errorf("not an event: %q (%v)", line, err)
		}
		types = append(types, event.Type)
	}
	for _, want := range []report.EventType{
		report.EventPlanned, report.EventMigrating, report.EventAction, report.EventDone,
	} {
		if !slices.Contains(types, want) {
			t.Errorf("the log has no %s event", want)
		}
	}
	var decoded report.Report
	c.must(yaml.UnmarshalStrict([]byte(drain.stdout), &decoded))
	if !strings.HasPrefix(drain.stdout, "apiVersion: vmdrain.io/v1\n") || decoded.Result != report.Drained ||
		len(decoded.Nodes[0].VMs) != 2 {
		t.Errorf("the report is %+v", decoded)
	}
}
