package schedule

import (
	"context"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// mostReorders bounds the further forecasts that FindOrder makes.
const mostReorders = 3

// FindOrder is Forecast for a roll that is about to begin. If the earlier nodes would leave a later one without the
// room that it has now, it tries again with that node first. The roll keeps the best order that it has found. visit
// gets the plans of every attempt.
func (r *Roll) FindOrder(ctx context.Context, s *cluster.Snapshot, visit func(*plan.Node)) (*report.Report, error) {
	best, err := r.Forecast(ctx, s, visit)
	if err != nil {
		return nil, err
	}
	crowdedOut := r.nodesCrowdedOut(s, best)
	fewest := crowdedOut
	attempt := r.Clone()
	for range mostReorders {
		if len(crowdedOut) == 0 || r.InOrder {
			break
		}
		attempt.urgent = cluster.AppendNew(slices.Clone(crowdedOut), attempt.urgent...)
		forecast, err := attempt.Forecast(ctx, s, visit)
		if err != nil {
			return nil, err
		}
		crowdedOut = r.nodesCrowdedOut(s, forecast)
		if len(crowdedOut) < len(fewest) && !isWorse(forecast.Result, best.Result) {
			best = forecast
			fewest = crowdedOut
			r.urgent = attempt.urgent
		}
	}
	r.warnOfCrowdedOut(best, fewest)
	return best, nil
}

// warnOfCrowdedOut says of some nodes in a forecast that it is the roll which takes their room, and what may help.
func (r *Roll) warnOfCrowdedOut(forecast *report.Report, names []string) {
	warning := "its VMs have room now, but not after the roll's earlier nodes; try it first, in a roll of its own"
	if r.Width > 1 {
		warning += ", or lower --max-unavailable"
	}
	for i, n := range forecast.Nodes {
		if slices.Contains(names, n.Name) {
			forecast.Nodes[i].Warnings = append(forecast.Nodes[i].Warnings, warning)
		}
	}
}

// nodesCrowdedOut returns the nodes of a forecast that have a VM which finds no room, although all would if the node
// were drained now.
func (r *Roll) nodesCrowdedOut(s *cluster.Snapshot, forecast *report.Report) []string {
	lacksRoom := func(n report.Node) bool { return slices.ContainsFunc(n.VMs, foundNoNode) }
	nodes := cluster.Filter(forecast.Nodes, lacksRoom)
	if len(nodes) == 0 {
		return nil
	}
	planner := plan.New(s, r.options, plan.Hints{})
	var names []string
	for _, n := range nodes {
		now := planner.Verdicts(n.Name)[0]
		if !now.Blocked() && !isShortOfRoom(now) {
			names = append(names, n.Name)
		}
	}
	return names
}

// isWorse compares the results of two forecasts.
func isWorse(a, b report.Result) bool {
	bestFirst := []report.Result{report.Drainable, report.Incomplete, report.Blocked}
	return slices.Index(bestFirst, a) > slices.Index(bestFirst, b)
}

// foundNoNode reports whether every other node has refused a VM.
func foundNoNode(vm report.VM) bool { return len(vm.Rejected) > 0 }
