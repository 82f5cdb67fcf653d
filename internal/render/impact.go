package render

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// impact is what the people who use a VM or a service notice.
type impact string

const (
	impactNone    impact = "none"
	impactReboot  impact = "reboot"
	impactOff     impact = "off until restore"
	impactGone    impact = "off for good"
	impactOpened  impact = "PDB opened"
	impactUnknown impact = "up to its controller"
	impactBlocked impact = "blocked"
	// impactNotBegun is for what a run that has ended did not get to.
	impactNotBegun impact = "not done"
	// impactStillOff is for a VM that a run has left off, against its plan.
	impactStillOff impact = "still off"
)

// planned reports whether a node's part of a report is a forecast.
func planned(n report.Node) bool { return n.Result == report.Drainable || n.Result == report.Blocked }

// forecast reports whether a whole report is one: a dry run, or a run that was refused.
func forecast(r *report.Report) bool { return r.DryRun || r.Result == report.Blocked }

// leftOut reports whether a roll goes ahead without a node that is blocked.
func leftOut(r *report.Report, n report.Node) bool {
	return n.Result == report.Blocked && r.Result != report.Blocked && r.Schedule != nil
}

func impactOn(r *report.Report, n report.Node, vm report.VM) impact {
	switch {
	case vm.Action == report.VMBlocked:
		return impactBlocked
	case vm.Off && vm.Action != report.VMStop:
		return impactStillOff
	case !forecast(r) && !vm.Done && !vm.Off, leftOut(r, n):
		return impactNotBegun
	case vm.Action == report.VMRestart:
		return impactReboot
	case vm.Action == report.VMStop && vm.Reason == report.ReasonNotRestartable:
		return impactGone
	case vm.Action == report.VMStop &&
		slices.Contains([]report.Reason{
			report.ReasonShuttingDown, report.ReasonGuestLost, report.ReasonMigrationFailed,
		}, vm.Reason):
		return impactStillOff // No restore starts it.
	case vm.Action == report.VMStop:
		return impactOff
	case vm.Action == report.VMHandover:
		return impactUnknown
	}
	return impactNone
}

// openedBudgets returns those that a plan would open, or that a run has.
func openedBudgets(r *report.Report, n report.Node) []report.Budget {
	return only(n.Budgets, func(b report.Budget) bool {
		return b.Opened || forecast(r) && !leftOut(r, n) && b.Action == report.BudgetRelax
	})
}
