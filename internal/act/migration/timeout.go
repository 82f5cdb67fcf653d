package migration

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
)

// copyState is what KubeVirt records of a migration, from its hand-off to the nodes on.
type copyState = virtv1.VirtualMachineInstanceMigrationState

// defaultTimeout is KubeVirt's completionTimeoutPerGiB and its progressTimeout, in seconds.
const defaultTimeout = 150

// overrun is a copy that ran out of time in this run.
type overrun struct {
	// throttled is set if auto-converge was allowed, and did not suffice.
	throttled bool
	// limits describes the settings that the copy had.
	limits string
}

func isCopying(state *copyState) bool {
	return state.StartTimestamp != nil && !state.Completed && !state.Failed
}

func isPreCopy(state *copyState) bool {
	return state.Mode != virtv1.MigrationPostCopy && state.Mode != virtv1.MigrationPaused
}

// recordCopyState stores the state of the attempt's copy, and when the copy began. That time comes from a
// node's clock, so it is kept between the last step, or the migration's creation, and now.
func (a *attempt) recordCopyState(now time.Time, state *copyState) {
	a.state = state
	if !a.copyBegan.IsZero() || state.StartTimestamp == nil {
		return
	}
	began := state.StartTimestamp.Time
	for _, earliest := range []time.Time{a.migration.CreationTimestamp.Time, a.seen} {
		if began.Before(earliest) {
			began = earliest
		}
	}
	if began.After(now) {
		began = now
	}
	a.copyBegan = began
}

// enforceTimeout cancels a copy that has outlasted --migration-timeout. It returns wait, unless that request fails.
func (m *Migrator) enforceTimeout(
	ctx context.Context, s *cluster.Snapshot, move Move, a *attempt, wait reconcile.Wait,
) reconcile.Wait {
	limit := m.options.MigrationTimeout
	overLimit := limit != 0 && s.Now.Sub(a.copyBegan) >= limit
	if !overLimit || a.timedOut {
		return wait
	}
	// Deleting a volume migration does not end it: KubeVirt begins it again.
	movesVolumes := move.VMI.Status.MigratedVolumes != nil
	if movesVolumes || a.state.Mode == virtv1.MigrationPostCopy {
		return wait
	}
	failed, ok := m.backoff.Try(move.ref(), "cancelling a copy that has taken too long", func() error {
		tooLate, err := m.cancelUnlessTooLate(ctx, move.Node, a.migration)
		a.timedOut = err == nil && !tooLate
		return err
	})
	if !ok {
		return failed
	}
	return wait
}

// configOf returns the settings that KubeVirt gave a copy. It never returns nil.
func configOf(state *copyState) *virtv1.VMIMConfigurationOptions {
	return cmp.Or(state.VMIMConfigurationOptions, &virtv1.VMIMConfigurationOptions{})
}

func allowsAutoConverge(state *copyState) bool {
	return ptr.Deref(configOf(state).AllowAutoConverge, false)
}

func progressTimeout(state *copyState) time.Duration {
	return time.Duration(ptr.Deref(configOf(state).ProgressTimeout, defaultTimeout)) * time.Second
}

// timeLimit returns how long KubeVirt lets a copy of so many bytes take, or zero if that is not known.
// Despite its name, completionTimeoutPerGiB is for each decimal gigabyte that is begun.
func timeLimit(bytes int64, state *copyState) time.Duration {
	gigabytes := resource.NewQuantity(bytes, resource.DecimalSI).ScaledValue(resource.Giga)
	return time.Duration(gigabytes*ptr.Deref(configOf(state).CompletionTimeoutPerGiB, 0)) * time.Second
}

// describeLimits words the settings that KubeVirt gave a copy, and where they come from.
func describeLimits(state *copyState) string {
	config := configOf(state)
	bandwidth := "unlimited"
	source := "the KubeVirt object"
	if limit := config.BandwidthPerMigration; limit != nil && !limit.IsZero() {
		bandwidth = text.Size(limit.Value()) + "/s"
	}
	if name := ptr.Deref(state.MigrationPolicyName, ""); name != "" {
		source = "MigrationPolicy " + name + " and " + source
	}
	completionSeconds := ptr.Deref(config.CompletionTimeoutPerGiB, defaultTimeout)
	progressSeconds := ptr.Deref(config.ProgressTimeout, defaultTimeout)
	return fmt.Sprintf(
		"from %s: completionTimeoutPerGiB %d s, progressTimeout %d s, bandwidthPerMigration %s, allowAutoConverge %t",
		source, completionSeconds, progressSeconds, bandwidth, allowsAutoConverge(state))
}

// predictEnd says what will become of a copy that does not converge.
func (m *Migrator) predictEnd(move Move, a *attempt) string {
	config := configOf(a.state)
	limit := m.options.MigrationTimeout
	allowed := timeLimit(cluster.CopySize(move.VMI), a.state)
	mayForceEnd := ptr.Deref(config.AllowPostCopy, false) || ptr.Deref(config.AllowWorkloadDisruption, false)
	switch {
	case allowsAutoConverge(a.state):
		return "auto-converge will slow the guest until it does"
	case limit > 0:
		return fmt.Sprintf("--migration-timeout ends it after %s", limit)
	case allowed > 0 && mayForceEnd:
		return "KubeVirt forces it to an end after about " + text.Duration(allowed.Seconds())
	case allowed > 0:
		return "KubeVirt may go on for about " + text.Duration(allowed.Seconds()) +
			", unless --migration-timeout is given"
	}
	return "--migration-timeout would end it"
}
