package render

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func golden(t *testing.T, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", name+".txt")
	if *update {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("%s differs; if that is intended, run with -update:\n%s", path, diff)
	}
}

func typed(args ...string) remedy.Invocation { return remedy.Invocation{Args: args} }

func noon() time.Time { return time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC) }

func vmRef(name string) report.Object {
	return report.Object{Kind: report.KindVM, Namespace: "prod", Name: name}
}

// busyNode has a number of routine VMs, and one of everything else that is no blocker.
func busyNode(name string, vms int) report.Node {
	n := plan.NewNodeReport(name, report.Drainable)
	n.Warnings = []string{
		"the replacement of monitoring/prometheus-0 will stay Pending (n2, n3: " +
			"volume prometheus-data is not reachable from there)",
	}
	for i := range vms {
		n.VMs = append(n.VMs, report.VM{
			Namespace: "prod", Name: fmt.Sprint("app-", i), Action: report.VMMigrate, Target: fmt.Sprint("n", 2+i%2),
			MemoryBytes: 4 << 30, Why: report.Why{Reason: report.ReasonLiveMigratable},
		})
	}
	n.VMs = append(n.VMs,
		report.VM{Namespace: "ml", Name: "trainer", Action: report.VMStop, MemoryBytes: 64 << 30, Why: report.Why{
			Reason:  report.ReasonNotMigratable,
			Message: "it cannot live-migrate (VMI uses a PCI host device); it is down until the node is restored",
		}})
	for i := range 40 {
		n.Pods = append(n.Pods, report.Pod{
			Namespace: fmt.Sprint("team", i/5),
			Name:      fmt.Sprint("web-", i),
			Action:    report.PodEvict,
			Why:       report.Why{Reason: report.ReasonManaged},
		})
	}
	n.Pods = append(n.Pods, report.Pod{
		Namespace: "kubevirt",
		Name:      "virt-handler-x",
		Action:    report.PodSkip,
		Why:       report.Why{Reason: report.ReasonDaemonSet},
	})
	n.Budgets = []report.Budget{
		{Namespace: "team0", Name: "web", Action: report.BudgetRespect},
		{Namespace: "shop", Name: "billing", Action: report.BudgetRelax, Why: report.Why{
			Message: "minAvailable 1: Deployment billing has a single replica, " +
				"which is down until its replacement is Ready",
		}},
	}
	return n
}

func blockedNode() report.Node {
	n := busyNode("n1", 3)
	n.Result = report.Blocked
	for _, name := range []string{"dc01", "dc02"} {
		n.VMs = append(n.VMs, report.VM{Namespace: "win", Name: name, Action: report.VMBlocked, Why: report.Why{
			Reason: report.ReasonNoTargetNode, Message: "no node can take it", Flag: "--unmovable=stop",
			Remedies: remedy.List(remedy.Kubectl("uncordon", "n3"),
				remedy.Advise("to keep it off until the restore").WithFlags("--unmovable=stop")),
		}, Rejected: []report.Rejection{
			{Nodes: []string{"n2"}, Message: "needs TSC 2419.2 MHz; n2 has 2592 MHz and cannot scale"},
			{Nodes: []string{"n3"}, Message: "cordoned"},
		}})
	}
	n.Pods = append(n.Pods, report.Pod{Namespace: "dev", Name: "debug", Action: report.PodBlocked, Why: report.Why{
		Reason: report.ReasonUnmanaged, Message: "it has no controller, so nothing will replace it", Flag: "--force",
		Remedies: remedy.List(remedy.Advise("to evict it all the same").WithFlags("--force")),
	}})
	return n
}

func finished(n report.Node, result report.Result) report.Node {
	n.Result = result
	for i := range n.VMs {
		n.VMs[i].Done = true
	}
	for i := range n.Budgets {
		n.Budgets[i].Opened = n.Budgets[i].Action == report.BudgetRelax
	}
	for i := range n.Pods {
		n.Pods[i].Done = n.Pods[i].Action == report.PodEvict
	}
	return n
}

func reportOf(result report.Result, cause string, nodes ...report.Node) *report.Report {
	r := plan.NewReport(result)
	r.Error = cause
	r.Nodes = nodes
	return r
}

func TestARefusedRollNamesItsBlockersAndABudgetLeftOpen(t *testing.T) {
	n := blockedNode()
	n.Unrestored = []report.Finding{{Object: report.Object{Kind: report.KindBudget, Namespace: "prod", Name: "ajar"}}}
	text := Roll(reportOf(report.Incomplete, "not everything could be put back", n), Style{})
	if !strings.Contains(text, "Blockers on "+n.Name) || !strings.Contains(text, "prod/ajar") {
		t.Errorf("got:\n%s", text)
	}
}

func TestReports(t *testing.T) {
	stuck := busyNode("n1", 3)
	stuck.Result = report.Incomplete
	stuck.VMs[0].Done = true
	stuck.VMs[1].Done = true
	stuck.Remaining = []report.Finding{
		{
			Object: vmRef("app-2"),
			Why: report.Why{
				Reason:   report.ReasonMigrationFailed,
				Message:  "it still runs on n1 after 3 failed migrations: connection reset",
				Remedies: remedy.List(remedy.Kubectl("describe", "vmim", "-n", "prod")),
			},
		},
	}
	for _, pod := range stuck.Pods[:40] {
		ref := report.Object{Kind: report.KindPod, Namespace: pod.Namespace, Name: pod.Name}
		stuck.Remaining = append(stuck.Remaining, report.Finding{
			Object: ref,
			Why:    report.Why{Reason: report.ReasonQueued, Message: "it goes after the VMs"},
		})
	}
	half := plan.NewNodeReport("n1", report.Incomplete)
	half.Undone = []report.Finding{
		{
			Object: report.Object{Kind: report.KindNode, Name: "n1"},
			Why:    report.Why{Message: "taint a:NoExecute removed"},
		},
	}
	half.Unrestored = []report.Finding{{Object: vmRef("gpu"), Why: report.Why{
		Reason: report.ReasonForeignCordon, Message: "it cannot start while someone else's cordon is on n1",
		Remedies: remedy.List(remedy.Restore("n1", "--uncordon")),
	}}}
	rolled := finished(busyNode("n1", 3), report.Restored)
	rolled.Warnings = []string{"the cordon is someone else's, and stays; --uncordon lifts it"}
	homing := plan.NewNodeReport("n1", report.Incomplete)
	for i := range 200 {
		from := []string{"n2", "n3"}[i/198]
		homing.Undone = append(homing.Undone, report.Finding{
			Object: vmRef(fmt.Sprint("app-", i)),
			Why:    report.Why{Message: "migrated home from " + from},
		})
	}
	homing.Remaining = []report.Finding{
		{Object: vmRef("db"), Why: report.Why{Reason: report.ReasonMigrating, Message: "copying to n1"}},
	}
	for _, columns := range []int{80, 200} {
		style := Style{Width: columns, Invocation: typed("n1")}
		for name, text := range map[string]string{
			"plan":       Drain(reportOf(report.Drainable, "", busyNode("n1", 3)), style),
			"plan-large": Drain(reportOf(report.Drainable, "", busyNode("n1", 200)), style),
			"blocked":    Drain(reportOf(report.Blocked, "", blockedNode()), style),
			"drained":    Drain(reportOf(report.Drained, "", finished(busyNode("n1", 3), report.Drained)), style),
			"incomplete": Drain(reportOf(report.Incomplete, "gave up on prod/app-2 (MigrationFailed)", stuck), style),
			"check":      Check(reportOf(report.Blocked, "", blockedNode(), busyNode("worker-2", 20)), style),
			"roll":       Roll(reportOf(report.Drainable, "", busyNode("n4", 1), busyNode("n1", 8)), style),
			"rolled":     Roll(reportOf(report.Restored, "", rolled), style),
			"restore":    Restore(reportOf(report.Incomplete, "not everything could be put back", half), style),
			"bring-back": Restore(reportOf(report.Incomplete, "timed out after 1h0m0s", homing), style),
		} {
			golden(t, fmt.Sprint(name, "-", columns), text)
			for line := range strings.Lines(text) {
				if width(line) > columns+1 {
					t.Errorf("%s: a line is wider than %d columns: %q", name, columns, line)
				}
			}
		}
	}
}

func TestLiveView(t *testing.T) {
	progress := report.Progress{
		Stage:    "Migrating VMs",
		VMs:      report.Count{Done: 7, Total: 200},
		Pods:     report.Count{Total: 250},
		Estimate: 42 * time.Minute,
	}
	for i, name := range []string{"db", "a-very-long-name-such-as-a-generator-would-give-a-machine"} {
		progress.Migrations = append(progress.Migrations, report.Migration{
			VM: vmRef(name), MemoryBytes: 16 << 30, Target: []string{"worker-12.dc1.example.com", ""}[i],
			Phase: []string{"Running", "PreparingTarget"}[i], Since: noon(),
		})
	}
	for i := range 30 {
		progress.Waiting = append(progress.Waiting, report.Finding{
			Object: vmRef(fmt.Sprint("w", i)),
			Why:    report.Why{Message: fmt.Sprint("waiting for thing ", min(i, 20))},
		})
	}
	for _, columns := range []int{80, 200} {
		golden(t, fmt.Sprint("live-", columns),
			Live([]NodeProgress{{"n1", progress}}, noon(), noon().Add(95*time.Second), columns, 24)+"\n")
	}
	// The spinner can erase only what neither wraps nor scrolls.
	for columns := 10; columns < 130; columns++ {
		lines := strings.Split(Live([]NodeProgress{{"n1", progress}}, noon(), noon(), columns, 8), "\n")
		for _, line := range lines {
			if len(line) >= columns || len(lines) >= 8 {
				t.Fatalf("does not fit %d by 8: %q", columns, lines)
			}
		}
		header := lines[1]
		if !strings.Contains(lines[0], "to go") {
			header = lines[2] // The headline has taken two lines.
		}
		if columns >= 60 && !strings.HasSuffix(header, "ELAPSED") {
			t.Fatalf("long names push a column out of %d: %q", columns, lines)
		}
	}
}

func TestLiveViewOfProgress(t *testing.T) {
	progress := report.Progress{Stage: "Migrating VMs", VMs: report.Count{Total: 4}}
	for name, c := range map[string]report.Copy{
		"mail": {Pass: 1, RemainingBytes: 9 << 30, BytesPerSecond: 120 << 20},
		"files": {
			Pass:                2,
			RemainingBytes:      1800 << 20,
			BytesPerSecond:      120 << 20,
			DirtyBytesPerSecond: 20 << 20,
			Left:                18 * time.Second,
		},
		"idle": {Pass: 3, RemainingBytes: 2 << 30, Stalled: true},
		"db": {
			Pass:                112,
			RemainingBytes:      1023 << 20,
			BytesPerSecond:      1000 << 20,
			DirtyBytesPerSecond: 1010 << 20,
			Diverging:           true,
		},
	} {
		progress.Migrations = append(progress.Migrations, report.Migration{
			VM:          vmRef(name),
			MemoryBytes: 16 << 30,
			Target:      "n2",
			Phase:       "Running",
			Since:       noon(),
			Copy:        &c,
		})
	}
	slices.SortFunc(progress.Migrations, func(a, b report.Migration) int { return a.Copy.Pass - b.Copy.Pass })
	var views string
	for _, rows := range []int{24, 10} {
		views += Live([]NodeProgress{{"n1", progress}}, noon(), noon().Add(95*time.Second), 80, rows) + "\n"
	}
	golden(t, "live-progress", views)
}

func TestLiveViewOfSeveralNodes(t *testing.T) {
	terminal := &Terminal{nodes: []NodeProgress{{}}}
	show := func(node string, done int, vms ...string) string {
		progress := report.Progress{
			Stage: "Migrating VMs",
			Nodes: report.Count{Done: done, Total: 3},
			VMs:   report.Count{Total: len(vms)},
		}
		for _, name := range vms {
			progress.Migrations = append(progress.Migrations, report.Migration{
				VM:          vmRef(name),
				MemoryBytes: 2 << 30,
				Target:      "n4",
				Phase:       "Running",
				Since:       noon(),
			})
		}
		terminal.Show(report.Event{Type: report.EventProgress, Node: node, Progress: &progress})
		return Live(terminal.nodes, noon(), noon().Add(time.Minute), 80, 24) + "\n"
	}
	show("n1", 1)
	show("n2", 1, "a", "b")
	golden(t, "live-several", show("n3", 1, "c"))

	roll := func(done int, out ...string) {
		terminal.Show(report.Event{Type: report.EventProgress, Progress: &report.Progress{
			Stage: "Rolling", Nodes: report.Count{Done: done, Total: 8}, Roll: &report.RollProgress{
				Out:    out,
				Failed: []string{"n8"},
				End:    noon().Add(time.Hour),
			},
		}})
	}
	roll(1, "n2", "n3")
	roll(2, "n5", "n3", "n6")
	terminal.Show(report.Event{Type: report.EventProgress, Node: "n5",
		Progress: &report.Progress{Stage: "Waiting for the node", Waiting: []report.Finding{{
			Object: report.Object{Kind: report.KindNode, Name: "n5"}, Why: report.Why{
				Message: "it has not come back, and has been down for 4m",
			},
		}}}})
	golden(t, "live-roll", show("n3", 1, "c"))
}

func TestTextFromTheClusterCannotSteerTheTerminal(t *testing.T) {
	const hostile = "a\x1b[2J\r\n\u009b\u202eb"
	why := report.Why{Reason: hostile, Message: hostile, Remedies: remedy.List(remedy.Advise(hostile).Kubectl(hostile))}
	n := plan.NewNodeReport(hostile, report.Blocked)
	n.Warnings = []string{hostile}
	n.MakeRoom = []report.Move{{Namespace: hostile, Name: hostile, From: hostile, To: hostile}}
	n.Failover = &report.Failover{Asked: hostile, Holds: true, Tied: []string{hostile}}
	n.VMs = []report.VM{
		{Name: hostile, Action: report.VMBlocked, Why: why},
		{Name: hostile, Target: hostile, Action: report.VMRestart, Why: why},
	}
	event := report.Event{Type: report.EventWarning, Object: vmRef(hostile), Message: hostile}
	var log bytes.Buffer
	Lines{Out: &log}.Show(event)
	progress := report.Progress{
		Waiting:    []report.Finding{{Why: why}},
		Migrations: []report.Migration{{VM: vmRef(hostile), Phase: hostile}},
	}
	r := reportOf(report.Blocked, "", n)
	for _, text := range []string{
		Drain(r, Style{}), Check(r, Style{}), Roll(r, Style{}), History(event, Style{}), log.String(),
		Live([]NodeProgress{{hostile, progress}, {hostile, progress}}, noon(), noon(), 80, 24),
	} {
		if strings.ContainsAny(text, "\x1b\r\u009b\u202e") {
			t.Errorf("a control character got through: %q", text)
		}
	}
}

func TestStyle(t *testing.T) {
	r := reportOf(report.Blocked, "", blockedNode())
	if text := Drain(r, Style{Invocation: remedy.Invocation{OC: true, Args: []string{"n1"}}}); strings.Contains(text,
		"kubectl") || !strings.Contains(text, "oc adm uncordon n3") {
		t.Errorf("the commands are not oc's:\n%s", text)
	}
	if !strings.Contains(Drain(r, Style{Color: true}), "\x1b[1;31mBlockers on n1\x1b[0m") {
		t.Error("blockers are not red")
	}
}

func TestTheSummaryCountsWhatHappened(t *testing.T) {
	n := report.Node{Result: report.Incomplete, VMs: []report.VM{
		{Action: report.VMRestart, Done: true},
		{Action: report.VMRestart, Off: true},
		{Action: report.VMRestart, Done: true, Off: true},
		{Action: report.VMRestart},
		{Action: report.VMStop, Done: true, Off: true},
	}, Budgets: []report.Budget{
		{Name: "used", Action: report.BudgetRelax, Opened: true}, {Name: "not needed", Action: report.BudgetRelax},
	}}
	const want = "1 VM restarted, 1 VM stopped, 2 VMs shut down and still off, 1 PDB relaxed and put back"
	if got := doneSummary([]report.Node{n}); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
