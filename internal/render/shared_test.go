package render

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// stuckVM is blocked for a cause, and has two remedies that any such VM has.
func stuckVM(name, cause string, own ...remedy.Remedy) report.VM {
	flag := "--stop-vm=prod/" + name
	remedies := remedy.Append(remedy.List(own...),
		remedy.Advise("to keep it off").WithFlags(flag), remedy.Advise("to stop any VM").WithFlags("--unmovable=stop"))
	return report.VM{Namespace: "prod", Name: name, Action: report.VMBlocked, Why: report.Why{
		Reason: report.ReasonNotMigratable, Message: cause, Flag: flag, Remedies: remedies,
	}}
}

// stuckNodes have two causes between them, and warnings that read alike.
func stuckNodes(result report.Result) []report.Node {
	var nodes []report.Node
	for i := range 4 {
		n := plan.NewNodeReport(fmt.Sprint("n", i), result)
		name := fmt.Sprint("vm", i)
		n.VMs = []report.VM{stuckVM(name, "it has a GPU")}
		if i == 3 {
			n.VMs = []report.VM{stuckVM(name, "no node has room", remedy.Kubectl("uncordon", "n9"))}
		}
		n.Warnings = []string{"KubeVirt is old", "VM prod/" + name + " loses its link"}
		nodes = append(nodes, n)
	}
	return nodes
}

// forms returns a report as text and as a ticket.
func forms(t *testing.T, r *report.Report) []string {
	t.Helper()
	page, err := HTML(r, Style{})
	if err != nil {
		t.Fatal(err)
	}
	return []string{Text(r, Style{}), string(page)}
}

func wantOnce(t *testing.T, text string, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if count := strings.Count(text, fragment); count != 1 {
			t.Errorf("%q stands %d times in:\n%s", fragment, count, text)
		}
	}
}

func TestWhatNodesShareIsPrintedOnce(t *testing.T) {
	for _, command := range []report.Command{report.CommandDrain, report.CommandCheck, report.CommandRoll} {
		r := reportOf(report.Blocked, "", stuckNodes(report.Blocked)...)
		r.Command = command
		r.DryRun = true
		for _, text := range forms(t, r) {
			wantOnce(t, text, "it has a GPU", "no node has room", "uncordon n9", "to keep it off", "--unmovable=stop")
			if command != report.CommandCheck { // Its text only counts them.
				wantOnce(t, text, "KubeVirt is old", "loses its link")
			}
		}
	}
	r := reportOf(report.Blocked, "", stuckNodes(report.Blocked)...)
	golden(t, "blocked-several", Drain(r, Style{Width: 80, Invocation: typed("-l", "pool=a")}))

	var log strings.Builder
	event := report.Event{Type: report.EventPlanned, Plan: r}
	Lines{Out: &log}.Show(event)
	wantOnce(t, log.String(), "warning: nodes n0, n1, n2, n3: KubeVirt is old", "loses its link")
	wantOnce(t, History(event, Style{}), "KubeVirt is old", "loses its link")
}

func TestATerminalDoesNotRepeatARollsWarningsForEachNode(t *testing.T) {
	nodes := stuckNodes(report.Drainable)
	terminal := &Terminal{}
	terminal.Show(report.Event{Type: report.EventRollPlanned, Plan: reportOf(report.Drainable, "", nodes...)})
	nodes[1].Warnings = append(nodes[1].Warnings, "this one is new")
	for _, n := range nodes {
		terminal.Show(report.Event{Type: report.EventPlanned, Plan: reportOf(report.Drainable, "", n)})
	}
	wantOnce(t, terminal.history.String(), "KubeVirt is old", "loses its link", "this one is new")
}

func TestWhatTheNodesOfARunShareIsPrintedOnce(t *testing.T) {
	nodes := stuckNodes(report.Incomplete)
	for i, n := range nodes {
		nodes[i].Remaining = n.AllBlockers()
		nodes[i].VMs = nil
	}
	for _, command := range []report.Command{report.CommandDrain, report.CommandRoll, report.CommandRestore} {
		r := reportOf(report.Incomplete, "gave up", nodes...)
		r.Command = command
		for _, text := range forms(t, r) {
			wantOnce(t, text, "it has a GPU", "--unmovable=stop", "KubeVirt is old", "loses its link")
		}
	}
}

func TestWhatADeadNodesVMsShareIsPrintedOnce(t *testing.T) {
	n := plan.NewNodeReport("n1", report.Drainable)
	for _, cause := range []string{"cpu", "memory"} {
		why := report.Why{Message: "too little " + cause, Remedies: remedy.List(remedy.Kubectl("uncordon", "n9"))}
		n.VMs = append(n.VMs, report.VM{Namespace: "prod", Name: cause, Action: report.VMStop, Why: why})
	}
	r := reportOf(report.Drainable, "", n)
	wantOnce(t, Recover(r, Style{}), "too little cpu", "too little memory",
		"For 2 VMs: prod/cpu, prod/memory\n    > kubectl uncordon n9")
}

func TestFlagsWithDifferentValuesAreNotMerged(t *testing.T) {
	var found []problem
	for _, limit := range []string{"2", "5"} {
		fix := remedy.Advise("allow").WithFlags("--max-shutdowns=" + limit)
		why := report.Why{Message: "too many", Remedies: remedy.List(fix)}
		found = append(found, problem{Finding: report.Finding{Object: vmRef("vm" + limit), Why: why}})
	}
	p := &printer{}
	p.problems(plain, found)
	wantOnce(t, p.String(), "allow: --max-shutdowns=2\n", "allow: --max-shutdowns=5\n")
}

func TestTheTicketCallsDowntimeAReboot(t *testing.T) {
	n := plan.NewNodeReport("n1", report.Drainable)
	n.VMs = []report.VM{{Namespace: "prod", Name: "db", Action: report.VMRestart, EstimatedSeconds: 45}}
	r := reportOf(report.Drainable, "", n)
	r.DryRun = true
	page := forms(t, r)[1]
	wantOnce(t, page, "for a reboot, whose length depends on the guest")
	if strings.Contains(page, "about 45 s") || strings.Contains(page, `id="origin"`) {
		t.Errorf("the ticket says what its report cannot know:\n%s", page)
	}
}

func longNodeName(i int) string {
	return fmt.Sprintf("ip-10-0-143-%d.eu-central-1.compute.internal", 20+i)
}

func wantWidth(t *testing.T, text string, columns int) {
	t.Helper()
	for line := range strings.SplitSeq(text, "\n") {
		if width(line) > columns {
			t.Errorf("wider than %d columns: %q", columns, line)
		}
	}
}

func TestLongNamesLeaveTheLiveViewWholeAt80Columns(t *testing.T) {
	var nodes []NodeProgress
	for i := range 2 {
		progress := report.Progress{
			Stage:    "Migrating VMs",
			Nodes:    report.Count{Done: 10, Total: 120},
			VMs:      report.Count{Done: 17, Total: 200},
			Pods:     report.Count{Total: 250},
			Estimate: 72 * time.Minute,
			Migrations: []report.Migration{{
				VM:          vmRef(fmt.Sprint("windows-server-2022-terminal-services-0", i)),
				MemoryBytes: 128 << 30, Target: longNodeName(5 + i), Phase: "PreparingTarget", Since: noon(),
			}},
		}
		nodes = append(nodes, NodeProgress{longNodeName(i), progress})
	}
	view := Live(nodes, noon(), noon().Add(95*time.Second), 80, 24)
	golden(t, "live-long-names", view+"\n")
	wantWidth(t, view, 79)
}

func TestLongNamesLeaveTablesWithin80Columns(t *testing.T) {
	r := reportOf(report.Drainable, "")
	status := &report.Status{Time: noon()}
	for i := range 2 {
		n := busyNode(longNodeName(i), 2)
		n.VMs[0].Name = "windows-server-2022-terminal-services-01"
		n.VMs[0].Target = longNodeName(5)
		n.Timeline = []report.Span{{Stage: report.StageMigrate, Start: float64(600 * i), End: float64(600 * (i + 1))}}
		r.Nodes = append(r.Nodes, n)
		status.Nodes = append(status.Nodes, report.NodeStatus{
			Name: n.Name, State: report.StateDraining, User: "system:serviceaccount:vmdrain:vmdrain",
		})
	}
	r.Schedule = &report.Schedule{Peak: 1}
	style := Style{Width: 80}
	text := History(report.Event{Type: report.EventRollPlanned, Plan: r}, style) +
		History(report.Event{Type: report.EventPlanned, Plan: reportOf(report.Drainable, "", r.Nodes[0])}, style) +
		Status(status, style)
	golden(t, "long-names", text)
	wantWidth(t, text, 80)
}

func TestAScreenAllowsForLinesThatWrap(t *testing.T) {
	frame := strings.Repeat(strings.Repeat("x", 100)+"\n", 6)
	screen := Screen(frame, 80, 10)
	if strings.Count(screen, "x\n") != 4 || !strings.Contains(screen, "and 2 more lines") {
		t.Errorf("does not fit 10 rows: %q", screen)
	}
}
