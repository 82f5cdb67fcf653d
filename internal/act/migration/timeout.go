package migration

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
)

type copyState = virtv1.VirtualMachineInstanceMigrationState

// defaultTimeout is KubeVirt's completionTimeoutPerGiB and its progressTimeout, in seconds.
const defaultTimeout = 150

// overrun is a copy that ran out of time in this run.
type overrun struct {
	// throttled is set if auto-converge was allowed, and did not suffice.
	throttled bool
	limits    string
}

func copying(state *copyState) bool {
	return state.StartTimestamp != nil && !state.Completed && !state.Failed
}

func preCopy(state *copyState) bool {
	return state.Mode != virtv1.MigrationPostCopy && state.Mode != virtv1.MigrationPaused
}

// noteCopy notes when the copy began. That is a node's word, so it is kept within what the API server's clock allows.
func (a *attempt) noteCopy(now time.Time, state *copyState) {
	a.state = state
	if a.copyBegan.IsZero() && state.StartTimestamp != nil {
		earliest := slices.MaxFunc([]time.Time{state.StartTimestamp.Time, a.migration.CreationTimestamp.Time, a.seen},
			time.Time.Compare)
		a.copyBegan = slices.MinFunc([]time.Time{earliest, now}, time.Time.Compare)
	}
}

// enforceTimeout cancels a copy that has taken too long, and returns the hold for it.
func (m *Migrator) enforceTimeout(
	ctx context.Context, s *cluster.Snapshot, move Move, a *attempt, wait reconcile.Wait,
) reconcile.Wait {
	limit := m.options.MigrationTimeout
	// Deleting a volume migration does not end it: KubeVirt begins it again.
	if limit == 0 || a.timedOut || s.Now.Sub(a.copyBegan) < limit || a.state.Mode == virtv1.MigrationPostCopy ||
		move.VMI.Status.MigratedVolumes != nil {
		return wait
	}
	setback, ok := m.backoff.Try(move.ref(), "cancelling a copy that has taken too long", func() error {
		tooLate, err := m.cancel(ctx, move.Node, a.migration)
		a.timedOut = err == nil && !tooLate
		return err
	})
	if !ok {
		return setback
	}
	return wait
}

func configOf(state *copyState) *virtv1.VMIMConfigurationOptions {
	return cmp.Or(state.VMIMConfigurationOptions, &virtv1.VMIMConfigurationOptions{})
}

func throttles(state *copyState) bool { return ptr.Deref(configOf(state).AllowAutoConverge, false) }

func progressTimeout(state *copyState) time.Duration {
	return time.Duration(ptr.Deref(configOf(state).ProgressTimeout, defaultTimeout)) * time.Second
}

// timeLimit returns how long KubeVirt lets a copy of so many bytes take, or zero if that is not known.
// Despite its name, completionTimeoutPerGiB is for each decimal gigabyte that is begun.
func timeLimit(bytes int64, state *copyState) time.Duration {
	gigabytes := resource.NewQuantity(bytes, resource.DecimalSI).ScaledValue(resource.Giga)
	return time.Duration(gigabytes*ptr.Deref(configOf(state).CompletionTimeoutPerGiB, 0)) * time.Second
}

// limits words the settings that KubeVirt gave a copy, and where they come from.
func limits(state *copyState) string {
	config := configOf(state)
	bandwidth := "unlimited"
	source := "the KubeVirt object"
	if limit := config.BandwidthPerMigration; limit != nil && !limit.IsZero() {
		bandwidth = text.Size(limit.Value()) + "/s"
	}
	if name := ptr.Deref(state.MigrationPolicyName, ""); name != "" {
		source = "MigrationPolicy " + name + " and " + source
	}
	return fmt.Sprintf(
		"from %s: completionTimeoutPerGiB %d s, progressTimeout %d s, bandwidthPerMigration %s, allowAutoConverge %t",
		source,
		ptr.Deref(config.CompletionTimeoutPerGiB, defaultTimeout), ptr.Deref(config.ProgressTimeout, defaultTimeout),
		bandwidth, throttles(state))
}

// outlook says what will become of a copy that does not converge.
func (m *Migrator) outlook(move Move, a *attempt) string {
	config := configOf(a.state)
	limit := m.options.MigrationTimeout
	allowed := timeLimit(cluster.CopySize(move.VMI), a.state)
	switch {
	case throttles(a.state):
		return "auto-converge will slow the guest until it does"
	case limit > 0:
		return fmt.Sprintf("--migration-timeout ends it after %s", limit)
	case allowed > 0 && (ptr.Deref(config.AllowPostCopy, false) || ptr.Deref(config.AllowWorkloadDisruption, false)):
		return "KubeVirt forces it to an end after about " + text.Duration(allowed.Seconds())
	case allowed > 0:
		return "KubeVirt may go on for about " + text.Duration(allowed.Seconds()) +
			", unless --migration-timeout is given"
	}
	return "--migration-timeout would end it"
}
