package render

import (
	"strings"
	"testing"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func wantWords(t *testing.T, got string, want ...string) {
	t.Helper()
	for _, words := range want {
		if !strings.Contains(got, words) {
			t.Errorf("%q is missing from:\n%s", words, got)
		}
	}
}

func TestTheStatusSaysHowToEndWhatARollHasLeft(t *testing.T) {
	status := &report.Status{
		Nodes: []report.NodeStatus{{Name: "n1", State: report.StateInterrupted, Ready: true, FailedGate: true}},
		Rolls: []report.RollStatus{{ID: "june", Finished: 1, Total: 3, ClearedBy: []string{"n2"}}},
	}
	wantWords(t, Status(status, Style{Width: 200}), "n1 is cordoned, and NOT drained", "once it is mended",
		"to give it up", "kubectl vmdrain restore n2")
}

func TestAResumedRollThatBringsVMsBack(t *testing.T) {
	r := reportOf(report.Restored, "", finished(busyNode("n1", 1), report.Restored))
	r.Command = report.CommandRoll
	r.Period = report.Period{StartedAt: noon(), FinishedAt: noon().Add(2 * time.Hour)}
	r.PlannedAt = noon().Add(time.Hour)
	r.BringBack = []report.Move{{Namespace: "shop", Name: "db", From: "n2", To: "n1"}}
	wantWords(t, Text(r, Style{Width: 200, Wide: true}), "migrated 1 VM home", "from n2 to n1")
	page, err := HTML(r, Style{})
	if err != nil {
		t.Fatal(err)
	}
	wantWords(t, string(page), "run more than once, last at 13:00:00", "moved back from n2 to n1")
	r.DryRun = true
	wantWords(t, Text(r, Style{Width: 200}), "migrates 1 VM home")
}
