package render

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func TestACellStaysText(t *testing.T) {
	for cell, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", "\t=1": "' =1", "\r=1": "'=1",
		"\x00=1": "'=1", `"=1`: `'"=1`,
		"a;=1;+2": "a;'=1;'+2", "a-b, \"c\"\nd": `a-b, "c" d`,
	} {
		n := plan.NewNodeReport(cell, report.Drainable)
		why := report.Why{Reason: report.Reason(cell), Message: cell}
		n.VMs = []report.VM{{Namespace: cell, Name: cell, Target: cell, Action: report.VMAction(cell), Why: why}}
		n.Budgets = []report.Budget{{Namespace: cell, Name: cell, Opened: true, Why: why}}
		n.MakeRoom = []report.Move{{Namespace: cell, Name: cell, From: "n2", To: cell}}
		text, err := CSV(reportOf(report.Drainable, "", n))
		if err != nil {
			t.Fatal(err)
		}
		rows, err := csv.NewReader(bytes.NewReader(text)).ReadAll()
		if err != nil || len(rows) != 4 {
			t.Fatalf("%q: %v in %s", cell, err, text)
		}
		if move := rows[1]; move[2] != want || move[3] != want || move[6] != want {
			t.Errorf("the move that makes room is %q, want %q in it", move, want)
		}
		for _, row := range rows[2:] {
			for _, column := range []int{0, 2, 3, 11, 12} {
				if row[column] != want {
					t.Errorf("%s: got %q, want %q", rows[0][column], row[column], want)
				}
			}
		}
	}
}

func TestTheImpactOfARunIsWhatHappened(t *testing.T) {
	r := reportOf(report.Incomplete, "timed out")
	for want, vm := range map[impact]report.VM{
		impactNone:     {Action: report.VMMigrate, Done: true},
		impactNotBegun: {Action: report.VMStop},
		impactReboot:   {Action: report.VMRestart, Done: true},
		impactStillOff: {Action: report.VMRestart, Off: true},
		impactOff:      {Action: report.VMStop, Done: true, Off: true},
		impactGone: {
			Action: report.VMStop,
			Done:   true,
			Off:    true,
			Why:    report.Why{Reason: report.ReasonNotRestartable},
		},
	} {
		if got := impactOn(r, report.Node{}, vm); got != want {
			t.Errorf("%+v: got %q, want %q", vm, got, want)
		}
	}
	if opened := openedBudgets(r, busyNode("n1", 0)); len(opened) > 0 {
		t.Errorf("it never got to %v", opened)
	}
}

func TestWideNamesEveryVM(t *testing.T) {
	for _, command := range []report.Command{report.CommandDrain, report.CommandCheck, report.CommandRoll} {
		for _, n := range []report.Node{busyNode("n1", 50), finished(busyNode("n1", 50), report.Drained)} {
			r := reportOf(n.Result, "", n)
			r.Command = command
			if n.Result == report.Drained && command == report.CommandCheck {
				continue
			}
			wide := strings.Count(Text(r, Style{Wide: true}), "prod/app-")
			narrow := strings.Count(Text(r, Style{}), "prod/app-")
			if wide != 50 || narrow != 0 {
				t.Errorf("%s, %s: named %d and %d of 50", command, n.Result, wide, narrow)
			}
		}
	}
}

func TestFlagsThatNameVMsAreMergedUntilTheyAreTooMany(t *testing.T) {
	for count, want := range map[int]string{
		2:  "n1 --stop-vm=dev/toy0 --stop-vm=dev/toy1\n",
		40: "n1 --unmovable=stop\n",
	} {
		n := plan.NewNodeReport("n1", report.Blocked)
		for i := range count {
			flag := fmt.Sprint("--stop-vm=dev/toy", i)
			n.VMs = append(n.VMs,
				report.VM{Namespace: "dev", Name: fmt.Sprint("toy", i), Action: report.VMBlocked, Why: report.Why{
					Message: "no room", Flag: flag,
					Remedies: remedy.List(remedy.Advise("one").WithFlags(flag),
						remedy.Advise("all").WithFlags("--unmovable=stop")),
				}})
		}
		text := Drain(reportOf(report.Blocked, "", n), Style{Invocation: typed("n1")})
		if strings.Count(text, "no room") != 1 || strings.Count(text, want) != 2 ||
			strings.Contains(text, "=dev/toy39") {
			t.Errorf("got:\n%s", text)
		}
	}
}

func TestStatus(t *testing.T) {
	since := new(noon().Add(-3 * time.Minute))
	status := &report.Status{Time: noon(),
		Rolls: []report.RollStatus{{ID: "march", Finished: 3, Total: 8, Current: []string{"worker-4"}, Live: true}},
		Nodes: []report.NodeStatus{
			{
				Name: "worker-4", State: report.StateDraining, User: "ada", Since: since, Reason: "new DIMMs",
				Ready:   true,
				VMsLeft: 7, PodsLeft: 12,
				Holder: "ada on laptop (pid 4711, run x7k2p), node 4 of 8 of a roll",
				Migrations: []report.MigrationStatus{
					{
						Namespace:   "prod",
						Name:        "db",
						MemoryBytes: 16 << 30,
						Target:      "worker-1",
						Phase:       "Running",
						Since:       noon().Add(-40 * time.Second),
					},
				},
				OpenBudgets: []report.Finding{
					{
						Object: report.Object{Kind: report.KindBudget, Namespace: "shop", Name: "billing"},
						Why:    report.Why{Message: "open for pod billing-0 (it had minAvailable 1)"},
					},
				},
			},
			{
				Name:  "worker-5",
				State: report.StateDrained,
				User:  "ada",
				Since: since,
				Off: []report.Finding{
					{Object: vmRef("gpu"), Why: report.Why{Message: "stopped until the node is restored"}},
				},
			},
			{
				Name:    "worker-6",
				State:   report.StateInterrupted,
				User:    "system:serviceaccount:vmdrain:vmdrain",
				Since:   since,
				Reason:  "a\x1b[2Jb",
				Ready:   true,
				VMsLeft: 1,
			},
			{Name: "worker-7", State: report.StateCordoned, Ready: true},
			{
				Name:  "worker-8",
				State: report.StateForgotten,
				User:  "ada",
				Since: new(noon().AddDate(0, 0, -9)),
				Ready: true,
			},
		}}
	text := Status(status, Style{Width: 80})
	golden(t, "status-80", text)
	for line := range strings.Lines(text) {
		if width(line) > 81 {
			t.Errorf("a line is too wide: %q", line)
		}
	}
	if frame := Screen(text, 80, 10); strings.Count(frame, "\n") != 9 || !strings.Contains(frame, "more lines") {
		t.Errorf("does not fit 10 rows: %q", frame)
	}
}
