package render

import (
	"fmt"
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// shutdownOf returns a shutdown of two nodes, with a large rank between two small ones. edit changes each VM.
func shutdownOf(result report.Result, edit func(*report.VM)) *report.Report {
	r := plan.NewReport(result)
	r.Command = report.CommandShutdown
	r.Context = "basement"
	r.Estimate = report.Estimate{Seconds: 750, Basis: "the longest grace period of each order, added up"}
	r.Nodes = []report.Node{plan.NewNodeReport("n1", result), plan.NewNodeReport("n2", result)}
	add := func(node int, name string, order int, grace float64) {
		vm := report.VM{Namespace: "prod", Name: name, Action: report.VMStop, Order: order, EstimatedSeconds: grace}
		vm.Reason = report.ReasonPowerCut
		edit(&vm)
		r.Nodes[node].VMs = append(r.Nodes[node].VMs, vm)
	}
	add(0, "dns", -1, 30)
	add(1, "shop", 5, 120)
	for i := range 20 {
		add(i%2, fmt.Sprint("desktop-", i), 0, float64(30*(i+1)))
	}
	r.Nodes[1].Attached = []report.Finding{{
		Object: report.Object{Kind: report.KindVolume, Name: "pvc-7"},
		Why:    report.Why{Reason: report.ReasonAttached, Message: "used by pod monitoring/prometheus-0"},
	}}
	return r
}

func TestTheTextOfAShutdown(t *testing.T) {
	lacksConsent := func(vm *report.VM) {
		vm.Action = report.VMBlocked
		vm.Flag = "--unmovable=stop"
	}
	oneRunsOnce := func(vm *report.VM) {
		if vm.Name == "dns" {
			vm.Action = report.VMBlocked
			vm.Why = report.Why{Reason: report.ReasonNotRestartable, Message: "its run strategy is Once"}
		}
	}
	off := func(vm *report.VM) {
		vm.Done = true
		vm.Off = true
		vm.Seconds = vm.EstimatedSeconds / 4
	}
	for name, test := range map[string]struct {
		report *report.Report
		args   []string
	}{
		"shutdown-no-consent": {shutdownOf(report.Blocked, lacksConsent), []string{"shutdown"}},
		"shutdown-blocked":    {shutdownOf(report.Blocked, oneRunsOnce), []string{"shutdown", "--unmovable=stop"}},
		"shutdown-done":       {shutdownOf(report.Stopped, off), []string{"shutdown", "--unmovable=stop"}},
	} {
		t.Run(name, func(t *testing.T) {
			got := Text(test.report, Style{Invocation: typed(test.args...), Width: 80})
			golden(t, name, got)
			wantWidth(t, got, 80)
			page, err := HTML(test.report, Style{})
			if err != nil {
				t.Fatal(err)
			}
			wantWords(t, string(page), "basement", "pvc-7", "12m30s at most")
			wantWords(t, Text(test.report, Style{Wide: true}), "prod/desktop-19")
		})
	}
}

func TestARestoreListsTheNodesThatItLeavesOut(t *testing.T) {
	restored := plan.NewNodeReport("n1", report.Restored)
	restored.Undone = []report.Finding{{Object: vmRef("db"), Why: report.Why{Message: "started"}}}
	r := reportOf(report.Restored, "", restored, plan.NewNodeReport("n2", report.LeftOut))
	r.Command = report.CommandRestore
	wantWords(t, Text(r, Style{}), "Left out: n2", "kubectl vmdrain restore n2", "\nn1 restored.")
	page, err := HTML(r, Style{})
	if err != nil {
		t.Fatal(err)
	}
	wantWords(t, string(page), "Back in service: 1 server", "before the shutdown")

	r.Nodes = nil
	wantWords(t, Text(r, Style{}), "no node to put back")
}

func TestTheStatusOffersOneRestoreForAllTheNodesOfAShutdown(t *testing.T) {
	status := &report.Status{Time: noon(), Nodes: []report.NodeStatus{
		{Name: "n1", State: report.StateStopped, Shutdown: true},
		{Name: "n2", State: report.StateInterrupted, Shutdown: true, VMsLeft: 2},
	}}
	got := Status(status, Style{})
	wantOnce(t, got, "vmdrain restore", "restore --all", "run it again", "n2 is NOT ready for the power to go")
}
