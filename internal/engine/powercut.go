package engine

import (
	"context"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/restore"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/shutdown"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// ShutdownOptions are those of a shutdown.
type ShutdownOptions = shutdown.Options

// PlanShutdown reports what Shutdown would do, and changes nothing.
func (e Engine) PlanShutdown(
	ctx context.Context, nodes Nodes, options plan.Options, shutdownOptions ShutdownOptions,
) (*report.Report, error) {
	work := func(ctx context.Context, s *run.Session, names []string) (*report.Report, error) {
		return shutdown.DryRun(ctx, s, names, e.withCredentials(shutdownOptions))
	}
	c := useCase{command: report.CommandShutdown, dryRun: true, resolve: existing(nodes), work: work}
	return e.run(ctx, options, c)
}

// Shutdown stops the VMs of some nodes. A nil error means that no guest runs there, and that their volumes have
// detached.
func (e Engine) Shutdown(
	ctx context.Context, nodes Nodes, options plan.Options, shutdownOptions ShutdownOptions,
) (*report.Report, error) {
	work := func(ctx context.Context, s *run.Session, names []string) (*report.Report, error) {
		return shutdown.Run(ctx, s, names, e.withCredentials(shutdownOptions))
	}
	return e.run(ctx, options, useCase{command: report.CommandShutdown, resolve: existing(nodes), work: work})
}

// withCredentials adds what is known of the user's credentials. Saved objects tell nothing of them.
func (e Engine) withCredentials(options ShutdownOptions) ShutdownOptions {
	options.LacksClientCertificate = e.Client != nil && !e.Client.HasClientCertificate
	return options
}

// PlanRestoreAll reports what RestoreAll would do, and changes nothing.
func (e Engine) PlanRestoreAll(
	ctx context.Context, options plan.Options, restoreOptions plan.RestoreOptions,
) (*report.Report, error) {
	work := forAllNodes(planRestore(restore.Options{RestoreOptions: restoreOptions, All: true}))
	return e.run(ctx, options, useCase{command: report.CommandRestore, dryRun: true, resolve: onRecord, work: work})
}

// RestoreAll is Restore for every node that has an undo record, but for those that were out before a shutdown. It
// first waits for an API server that is still starting.
func (e Engine) RestoreAll(
	ctx context.Context, options plan.Options, restoreOptions plan.RestoreOptions,
) (*report.Report, error) {
	work := forAllNodes(lockAndRestore(restore.Options{RestoreOptions: restoreOptions, All: true}))
	c := useCase{command: report.CommandRestore, awaitsControlPlane: true, resolve: onRecord, work: work}
	return e.run(ctx, options, c)
}

// onRecord is the resolver of a restore of all nodes. It may find none.
func onRecord(_ *run.Session, s *cluster.Snapshot) ([]string, error) { return restore.AllNodes(s), nil }

// forAllNodes returns a restore that may have no node to work on, and that also lists those that it leaves out.
func forAllNodes(restoreNodes worker) worker {
	return func(ctx context.Context, s *run.Session, names []string) (*report.Report, error) {
		r := plan.NewReport(report.Restored)
		var err error
		if len(names) > 0 {
			r, err = restoreNodes(ctx, s, names)
		}
		if r != nil {
			restore.ListLeftOut(s.Snapshot(), r)
		}
		return r, err
	}
}

func (e Engine) awaitControlPlane(ctx context.Context, options plan.Options) error {
	options, err := options.Complete()
	if err != nil {
		return err
	}
	return restore.AwaitControlPlane(ctx, e.Client, &options, reconcile.NewLog(options.OnEvent))
}
