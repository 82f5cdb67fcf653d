package render

import (
	"fmt"
	"strings"
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// tightNode has a VM for which two others make room, and a margin that holds but for eight tied VMs.
func tightNode(name string) report.Node {
	n := plan.NewNodeReport(name, report.Drainable)
	n.VMs = []report.VM{{
		Namespace: "prod", Name: "big-" + name, Action: report.VMMigrate, Target: "n8", MemoryBytes: 12 << 30,
		Why: report.Why{Reason: report.ReasonLiveMigratable},
	}}
	for _, vm := range []string{"small", "tiny"} {
		n.MakeRoom = append(n.MakeRoom, report.Move{Namespace: "dev", Name: vm + "-" + name, From: "n8", To: "n9"})
	}
	n.Failover = &report.Failover{Asked: "1", Holds: true}
	for i := range 8 {
		n.Failover.Tied = append(n.Failover.Tied, fmt.Sprint("ml/gpu-", i))
	}
	return n
}

// shortOfMargin blocks a node, as the planner does for a failure that strands some VMs.
func shortOfMargin(n report.Node, stranded int) report.Node {
	n.Result = report.Blocked
	n.Failover.Holds = false
	n.Failover.Stranded = make([]string, stranded)
	n.Blockers = []report.Finding{{Object: report.Object{Kind: report.KindNode, Name: n.Name}, Why: report.Why{
		Reason:   report.ReasonFailover,
		Message:  fmt.Sprintf("if n8 died while %s is out, %d VMs could not boot", n.Name, stranded),
		Remedies: remedy.List(remedy.Advise("add a node")),
	}}}
	return n
}

func planOf(command report.Command, result report.Result, nodes ...report.Node) *report.Report {
	r := reportOf(result, "", nodes...)
	r.Command = command
	r.DryRun = true
	return r
}

// stoppedRoll has made room for its first node, and has never reached its second.
func stoppedRoll() *report.Report {
	r := reportOf(report.Incomplete, "paused", finished(tightNode("n1"), report.Restored), tightNode("n2"))
	r.Command = report.CommandRoll
	return r
}

func TestRoomAndMargin(t *testing.T) {
	uncertain := tightNode("n2")
	uncertain.Failover.CutShort = true
	wider := tightNode("n1")
	wider.Failover.Asked = "2"
	longNames := tightNode(longNodeName(1))
	longNames.VMs = nil
	longNames.MakeRoom = []report.Move{
		{Namespace: "prod", Name: "windows-server-2022-terminal-services", From: longNodeName(2), To: longNodeName(3)},
	}
	longNames.Failover = &report.Failover{Asked: "topology.kubernetes.io/zone", Holds: true}
	for name, r := range map[string]*report.Report{
		"plan":       planOf(report.CommandDrain, report.Drainable, wider),
		"long-names": planOf(report.CommandDrain, report.Drainable, longNames),
		"blocked":    planOf(report.CommandDrain, report.Blocked, shortOfMargin(tightNode("n1"), 2)),
		"check":      planOf(report.CommandCheck, report.Drainable, tightNode("n1"), uncertain),
		"roll":       planOf(report.CommandRoll, report.Drainable, tightNode("n1"), tightNode("n2")),
		"drained":    reportOf(report.Drained, "", finished(tightNode("n1"), report.Drained)),
		"stopped":    stoppedRoll(),
	} {
		text := Text(r, Style{Width: 80})
		golden(t, "capacity-"+name, text)
		wantWidth(t, text, 80)
	}
}

func TestACheckOfAHundredFullNodesStaysCompact(t *testing.T) {
	r := planOf(report.CommandCheck, report.Blocked)
	for i := range 100 {
		n := tightNode(fmt.Sprintf("w%02d", i))
		if i%2 == 1 {
			n = shortOfMargin(n, 2+i%47)
		}
		r.Nodes = append(r.Nodes, n)
	}
	text := Text(r, Style{Width: 80})
	_, afterTable, _ := strings.Cut(text, "\n\n")
	golden(t, "capacity-check-large", afterTable)
	wantWidth(t, text, 80)

	wide := Text(r, Style{Width: 80, Wide: true})
	wantWidth(t, wide, 80)
	wantOnce(t, wide, "ml/gpu-7")
	for fragment, want := range map[string]int{"from n8 to n9": 200, "could not boot": 50} {
		if got := strings.Count(wide, fragment); got != want {
			t.Errorf("-o wide has %q %d times, want %d", fragment, got, want)
		}
	}
}

func TestOnlyTheMovesThatARunHasMadeCountAsDone(t *testing.T) {
	r := stoppedRoll()
	rows, err := CSV(r)
	if err != nil {
		t.Fatal(err)
	}
	golden(t, "capacity-csv", string(rows))
	wantOnce(t, doneSummary(r.Nodes), "3 VMs migrated (2 to make room)")
	page := forms(t, r)[1]
	wantOnce(t, page, "<b>3</b> VMs moved with no downtime", "VM dev/small-n1:")
	if strings.Contains(page, "small-n2") {
		t.Errorf("the ticket has a move that was never made:\n%s", page)
	}
}

func TestTheTicketSaysIfTheClusterWasShortAlready(t *testing.T) {
	n := shortOfMargin(tightNode("n1"), 2)
	n.Failover.ShortAlready = true
	page := forms(t, planOf(report.CommandDrain, report.Blocked, n))[1]
	wantOnce(t, page, `class="answer"`, "short even without this maintenance")
}
