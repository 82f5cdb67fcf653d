package render

import "github.com/vmdrain/kubectl-vmdrain/pkg/report"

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

// isNodePlan reports whether a node's part of a report is only a plan.
func isNodePlan(n report.Node) bool {
	return n.Result == report.Drainable || n.Result == report.Blocked
}

// wasBegun reports whether a node's part of a report tells of work that was done.
func wasBegun(n report.Node) bool { return !isNodePlan(n) }

// isPlan reports whether a whole report is only a plan: a dry run, or a run that was refused.
func isPlan(r *report.Report) bool { return r.DryRun || r.Result == report.Blocked }

// isLeftOut reports whether a roll goes ahead without a node that is blocked.
func isLeftOut(r *report.Report, n report.Node) bool {
	rollGoesAhead := r.Schedule != nil && r.Result != report.Blocked
	return rollGoesAhead && n.Result == report.Blocked
}

func impactOn(r *report.Report, n report.Node, vm report.VM) impact {
	untouched := !vm.Done && !vm.Off
	switch {
	case vm.Action == report.VMBlocked:
		return impactBlocked
	case vm.Off && vm.Action != report.VMStop:
		return impactStillOff
	case untouched && !isPlan(r), isLeftOut(r, n):
		return impactNotBegun
	case vm.Action == report.VMRestart:
		return impactReboot
	case vm.Action == report.VMStop:
		return impactOfStop(vm.Reason)
	case vm.Action == report.VMHandover:
		return impactUnknown
	}
	return impactNone
}

func impactOfStop(reason report.Reason) impact {
	switch reason {
	case report.ReasonNotRestartable:
		return impactGone
	case report.ReasonShuttingDown, report.ReasonGuestLost, report.ReasonMigrationFailed:
		return impactStillOff // No restore starts it.
	}
	return impactOff
}

// openedBudgets returns those that a plan would open, or that a run has.
func openedBudgets(r *report.Report, n report.Node) []report.Budget {
	isPlanned := isPlan(r) && !isLeftOut(r, n)
	return filter(n.Budgets, func(b report.Budget) bool {
		wouldBeOpened := isPlanned && b.Action == report.BudgetRelax
		return b.Opened || wouldBeOpened
	})
}
