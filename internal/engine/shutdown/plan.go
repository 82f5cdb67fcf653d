package shutdown

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Options are the flags that only a shutdown has, and what is known of the user's credentials.
type Options struct {
	// Until is when the power goes, by the local clock. It is zero if that is not known.
	Until time.Time
	// SkipBlocked has the other VMs stopped although some are blocked.
	SkipBlocked bool
	// LacksClientCertificate is set if the user may depend on a login service to reach the cluster.
	LacksClientCertificate bool
}

const loginWarning = "you hold no client certificate, and a login service that runs in the cluster may find no " +
	"node until the restore has lifted the cordons: before the power goes, get a kubeconfig with a client certificate"

type planned = run.Planned[[]*plan.Node]

// DryRun reports what Run would do, and changes nothing. With ErrIncomplete, it would leave some VMs running.
func DryRun(ctx context.Context, s *run.Session, names []string, options Options) (*report.Report, error) {
	first, err := makePlan(ctx, s, names, nil, options)
	if err != nil {
		return nil, err
	}
	r := first.Report
	for i, name := range names {
		if holder, _ := first.Snapshot.LockHolder(name); holder != "" {
			r.Nodes[i].Warnings = append(r.Nodes[i].Warnings, "another run has locked the node: "+holder)
		}
	}
	if r.Result == report.Blocked && !isRefused(first.Plan, s.Options, options) {
		return r, run.Incomplete(fmt.Errorf("%s would be skipped", describeBlockers(r)))
	}
	return r, nil
}

// makePlan makes a run's first plan. locked has the blockers of the nodes that other runs hold.
func makePlan(
	ctx context.Context, s *run.Session, names []string, locked map[string]report.Why, options Options,
) (planned, error) {
	return run.MakePlan(ctx, s, func(snapshot *cluster.Snapshot) ([]*plan.Node, *report.Report, error) {
		if err := run.RequireNodes(snapshot, names); err != nil {
			return nil, nil, err
		}
		nodes := plan.New(snapshot, s.Options, plan.Hints{}).PowerCut(names, locked)
		return nodes, reportPlan(snapshot, nodes, options), nil
	})
}

func reportPlan(s *cluster.Snapshot, nodes []*plan.Node, options Options) *report.Report {
	total := plan.EstimatePowerCut(nodes)
	r := plan.Report(s, nodes)
	r.Command = report.CommandShutdown
	r.Estimate = total
	for i, n := range nodes {
		r.Nodes[i].Estimate = n.Timing.End.Report(total.Basis)
		_, r.Nodes[i].Attached = n.Attachments(s)
	}
	if !options.Until.IsZero() {
		r.Warnings = append(r.Warnings, plan.DeadlineWarnings(nodes, total, time.Until(options.Until))...)
	}
	if options.LacksClientCertificate {
		r.Warnings = append(r.Warnings, loginWarning)
	}
	return r
}

// isRefused reports whether a first plan keeps the shutdown from beginning. A lack of consent cannot be skipped.
func isRefused(nodes []*plan.Node, flags *plan.Options, options Options) bool {
	if !flags.StopsAnyVM() || plan.LacksConsent(nodes) {
		return true
	}
	return !options.SkipBlocked && slices.ContainsFunc(nodes, (*plan.Node).Blocked)
}

// describeBlockers returns "2 blockers".
func describeBlockers(r *report.Report) string {
	count := 0
	for _, n := range r.Nodes {
		count += len(n.AllBlockers())
	}
	return text.Count(count, "blocker")
}

// permissions returns those that it takes to carry out a plan, beyond its locks.
func permissions(nodes []*plan.Node) run.Permissions {
	var needs run.Permissions
	needs.EditNodes()
	for _, vm := range cluster.Filter(plan.VMsInOrder(nodes), (*plan.VM).ShutsDown) {
		if vm.StopsByPodDeletion() {
			needs.DeletePods(vm.Namespace)
		} else {
			needs.StopAndStart(vm.Namespace)
		}
		if cluster.MigrationInProgress(vm.VMI) {
			needs.Migrate(vm.Namespace)
		}
	}
	return needs
}
