package estimate

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
)

// What a cluster with no history is taken to do.
const (
	assumedBandwidth = 256 << 20
	assumedOverhead  = 10.0
)

// recent is how many migrations the cluster's speed is learnt from.
const recent = 200

// Model predicts the migrations of one cluster: each takes a fixed overhead, and a time for each byte.
type Model struct {
	snapshot          *cluster.Snapshot
	overhead, perByte float64
	// linger is how long a source pod outlives its migration. It holds no slot meanwhile, but the drain waits for it.
	linger float64
	spread func(float64) Range
	// Basis says where that comes from.
	Basis string
}

// sample is a migration that has succeeded. Its times are whole seconds, so only their sums can be trusted.
type sample struct {
	// sourceEnded is zero if the source pod is gone, or has yet to end.
	ended, sourceEnded    time.Time
	bytes, copy, overhead float64
}

// NewModel learns from a snapshot's finished migrations.
func NewModel(s *cluster.Snapshot) *Model {
	var samples []sample
	for _, vmi := range s.VMIs {
		samples = append(samples, samplesOf(s, vmi)...)
	}
	if len(samples) == 0 {
		return assume(s)
	}
	slices.SortStableFunc(samples, func(a, b sample) int { return b.ended.Compare(a.ended) })
	samples = samples[:min(len(samples), recent)]
	m := &Model{snapshot: s, spread: About}
	m.overhead = trimmedRatio(samples, func(s sample) (float64, float64) { return s.overhead, 1 })
	m.perByte = trimmedRatio(samples, func(s sample) (float64, float64) { return s.copy, s.bytes })
	m.Basis = fmt.Sprintf("%s ran at about %s/s, plus %.0f s each",
		text.Count(len(samples), "earlier migration"), text.Size(int64(1/m.perByte)), m.overhead)
	m.linger = usualLinger(samples)
	if m.linger >= 1 {
		m.Basis += fmt.Sprintf(", and a source pod took %.0f s more to end", m.linger)
	}
	return m
}

// usualLinger is zero if no source pod is left to tell.
func usualLinger(samples []sample) float64 {
	known := cluster.Filter(samples, func(s sample) bool { return !s.sourceEnded.IsZero() })
	if len(known) == 0 {
		return 0
	}
	return trimmedRatio(known, func(s sample) (float64, float64) {
		return max(s.sourceEnded.Sub(s.ended).Seconds(), 0), 1
	})
}

// Linger is the time from the end of a migration until its source pod has ended.
func (m *Model) Linger() Range { return About(m.linger) }

func assume(s *cluster.Snapshot) *Model {
	bandwidth := int64(assumedBandwidth)
	source := "an assumed"
	if config := s.KubeVirtConfig().MigrationConfiguration; config != nil && config.BandwidthPerMigration != nil &&
		config.BandwidthPerMigration.Value() > 0 {
		bandwidth = config.BandwidthPerMigration.Value()
		source = "KubeVirt's bandwidthPerMigration of"
	}
	return &Model{
		snapshot: s, overhead: assumedOverhead, perByte: 1 / float64(bandwidth), spread: Guess,
		Basis: fmt.Sprintf("no earlier migration, so %s %s/s, plus %.0f s each",
			source, text.Size(bandwidth), assumedOverhead),
	}
}

// trimmedRatio divides one sum by another, without the tenth of the samples at each extreme:
// a guest that would not converge, or an image that had to be pulled, says little of the rest.
func trimmedRatio(samples []sample, parts func(sample) (seconds, per float64)) float64 {
	ratio := func(s sample) float64 {
		seconds, per := parts(s)
		return seconds / per
	}
	sorted := slices.SortedStableFunc(slices.Values(samples), func(a, b sample) int {
		return cmp.Compare(ratio(a), ratio(b))
	})
	var total, units float64
	for _, s := range sorted[len(sorted)/10 : len(sorted)-len(sorted)/10] {
		seconds, per := parts(s)
		total = total + seconds
		units = units + per
	}
	const unseen = 0.5 // What took no whole second still took some time.
	return max(total, unseen) / units
}

func samplesOf(s *cluster.Snapshot, vmi *cluster.VMI) (samples []sample) {
	bytes := float64(cluster.CopySize(vmi))
	add := func(state *virtv1.VirtualMachineInstanceMigrationState, admitted, started, copied, ended time.Time) {
		if bytes <= 0 || started.IsZero() || copied.Before(started) {
			return
		}
		copying := copied.Sub(started).Seconds()
		samples = append(samples, sample{
			ended:       ended,
			sourceEnded: sourceEnded(s, vmi, state),
			bytes:       bytes,
			copy:        copying,
			overhead:    max(ended.Sub(admitted).Seconds()-copying, 0),
		})
	}
	last := vmi.Status.MigrationState
	for _, m := range s.MigrationsOf(vmi) {
		if copiesDisks(m) && last != nil && last.MigrationUID == m.UID {
			last = nil
		}
		if m.Status.Phase != virtv1.MigrationSucceeded || copiesDisks(m) {
			continue
		}
		started := entered(m, virtv1.MigrationRunning)
		copied := entered(m, virtv1.MigrationSucceeded)
		if state := m.Status.MigrationState; timed(state) {
			started = state.StartTimestamp.Time
			copied = state.EndTimestamp.Time
		}
		// A longer wait for the target pod's creation was one for a slot, which the schedule counts by itself.
		admitted := m.CreationTimestamp.Time
		if queued := entered(m, virtv1.MigrationScheduling).Add(-time.Second); queued.After(admitted) {
			admitted = queued
		}
		add(m.Status.MigrationState, cmp.Or(admitted, started), started, copied,
			cmp.Or(entered(m, virtv1.MigrationSucceeded), copied))
	}
	// The VMI remembers its last copy when the migrations have been deleted, or were not saved.
	if len(samples) == 0 && timed(last) && last.Completed && !last.Failed {
		started := last.StartTimestamp.Time
		ended := last.EndTimestamp.Time
		add(last, started.Add(-assumedOverhead*time.Second), started, ended, ended)
	}
	return samples
}

// copiesDisks reports whether a migration moves a VM's volumes too, which says nothing of how long memory takes.
func copiesDisks(m *cluster.Migration) bool {
	_, updatesVolumes := m.Labels[virtv1.VolumesUpdateMigration]
	return updatesVolumes || m.IsDecentralized()
}

func sourceEnded(s *cluster.Snapshot, vmi *cluster.VMI, state *virtv1.VirtualMachineInstanceMigrationState) time.Time {
	if state == nil {
		return time.Time{}
	}
	pod := s.Pods.Get(vmi.Namespace, state.SourcePod)
	if pod == nil {
		return time.Time{}
	}
	return cluster.GuestContainerEndedAt(pod)
}

func timed(state *virtv1.VirtualMachineInstanceMigrationState) bool {
	return state != nil && state.StartTimestamp != nil && state.EndTimestamp != nil
}

// entered returns when a migration reached a phase, or zero.
func entered(m *cluster.Migration, phase virtv1.VirtualMachineInstanceMigrationPhase) time.Time {
	for _, t := range m.Status.PhaseTransitionTimestamps {
		if t.Phase == phase {
			return t.PhaseTransitionTimestamp.Time
		}
	}
	return time.Time{}
}

// Migration returns how much longer a VMI's migration holds a slot, and whether it has one already.
func (m *Model) Migration(vmi *cluster.VMI) (left Range, begun bool) {
	whole := m.spread(m.overhead + float64(m.perByte*float64(cluster.CopySize(vmi))))
	// How much memory a guest uses, and how fast it changes it, is its own.
	if own := samplesOf(m.snapshot, vmi); len(own) > 0 {
		whole = About(m.overhead + trimmedRatio(own, func(s sample) (float64, float64) { return s.copy, 1 }))
	}
	if active := m.snapshot.ActiveMigration(vmi); active != nil {
		if target := m.snapshot.TargetPod(vmi, active); target != nil {
			return whole.After(max(m.snapshot.Now.Sub(target.CreationTimestamp.Time).Seconds(), 0)), true
		}
	}
	return whole, false
}
