package estimate

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
)

// What a cluster with no history is taken to do.
const (
	assumedBandwidth = 256 << 20 // bytes a second
	assumedOverhead  = 10.0      // seconds
)

// maxSamples is how many of the latest migrations the cluster's speed is learnt from.
const maxSamples = 200

// Model predicts the migrations of one cluster: each takes a fixed overhead, and a time for each byte.
type Model struct {
	snapshot                 *cluster.Snapshot
	overhead, secondsPerByte float64
	// linger is how long a source pod outlives its migration. It holds no slot meanwhile, but the drain waits for it.
	linger float64
	// toRange is About if the figures were measured, and Guess if they are assumed.
	toRange func(seconds float64) Range
	// Basis says, for the user, where the figures come from.
	Basis string
}

// NewModel learns from a snapshot's finished migrations.
func NewModel(s *cluster.Snapshot) *Model {
	var samples []sample
	for _, vmi := range s.VMIs {
		samples = append(samples, samplesOf(s, vmi)...)
	}
	if len(samples) == 0 {
		return assumedModel(s)
	}
	slices.SortStableFunc(samples, func(a, b sample) int { return b.ended.Compare(a.ended) })
	samples = samples[:min(len(samples), maxSamples)]
	m := &Model{
		snapshot:       s,
		toRange:        About,
		overhead:       trimmedMean(samples, func(s sample) float64 { return s.overheadSeconds }),
		secondsPerByte: trimmedRatio(samples, func(s sample) (float64, float64) { return s.copySeconds, s.bytes }),
		linger:         usualLinger(samples),
	}
	m.Basis = fmt.Sprintf("%s ran at about %s/s, plus %.0f s each",
		text.Count(len(samples), "earlier migration"), text.Size(int64(1/m.secondsPerByte)), m.overhead)
	if m.linger >= 1 {
		m.Basis += fmt.Sprintf(", and a source pod took %.0f s more to end", m.linger)
	}
	return m
}

// CloneFor returns a copy of the model for a Clone of its snapshot. It stays valid as moves are applied to that, since
// they teach it nothing.
func (m *Model) CloneFor(s *cluster.Snapshot) *Model {
	clone := *m
	clone.snapshot = s
	return &clone
}

// usualLinger returns the seconds by which source pods have outlived their migrations, or 0 if none is left to tell.
func usualLinger(samples []sample) float64 {
	known := cluster.Filter(samples, func(s sample) bool { return !s.sourceEnded.IsZero() })
	if len(known) == 0 {
		return 0
	}
	return trimmedMean(known, func(s sample) float64 { return max(s.sourceEnded.Sub(s.ended).Seconds(), 0) })
}

// Linger is the time from the end of a migration until its source pod has ended.
func (m *Model) Linger() Range { return About(m.linger) }

// assumedModel is for a cluster with no finished migration. It uses KubeVirt's bandwidth limit, if one is set.
func assumedModel(s *cluster.Snapshot) *Model {
	bandwidth := int64(assumedBandwidth)
	source := "an assumed"
	if limit := bandwidthLimit(s); limit > 0 {
		bandwidth = limit
		source = "KubeVirt's bandwidthPerMigration of"
	}
	return &Model{
		snapshot:       s,
		overhead:       assumedOverhead,
		secondsPerByte: 1 / float64(bandwidth),
		toRange:        Guess,
		Basis: fmt.Sprintf("no earlier migration, so %s %s/s, plus %.0f s each",
			source, text.Size(bandwidth), assumedOverhead),
	}
}

// bandwidthLimit returns KubeVirt's bandwidthPerMigration in bytes a second, or 0 if it is unset.
func bandwidthLimit(s *cluster.Snapshot) int64 {
	config := s.KubeVirtConfig().MigrationConfiguration
	if config == nil || config.BandwidthPerMigration == nil {
		return 0
	}
	return config.BandwidthPerMigration.Value()
}

// trimmedMean averages some seconds, without the tenth of the samples at each extreme.
func trimmedMean(samples []sample, seconds func(sample) float64) float64 {
	return trimmedRatio(samples, func(s sample) (float64, float64) { return seconds(s), 1 })
}

// trimmedRatio divides the samples' total seconds by their total units, without the tenth of them at each
// extreme: a guest that would not converge, or an image that had to be pulled, says little of the rest.
func trimmedRatio(samples []sample, measure func(sample) (seconds, units float64)) float64 {
	ratio := func(s sample) float64 {
		seconds, units := measure(s)
		return seconds / units
	}
	sorted := slices.Clone(samples)
	slices.SortStableFunc(sorted, func(a, b sample) int { return cmp.Compare(ratio(a), ratio(b)) })
	tenth := len(sorted) / 10
	var totalSeconds, totalUnits float64
	for _, s := range sorted[tenth : len(sorted)-tenth] {
		seconds, units := measure(s)
		totalSeconds += seconds
		totalUnits += units
	}
	return max(totalSeconds, underOneSecond) / totalUnits
}

// Migration returns how much longer a VMI's migration holds a slot, and whether it has one already.
func (m *Model) Migration(vmi *cluster.VMI) (left Range, begun bool) {
	whole := m.wholeMigration(vmi)
	active := m.snapshot.ActiveMigration(vmi)
	if active == nil {
		return whole, false
	}
	target := m.snapshot.TargetPod(vmi, active)
	if target == nil {
		return whole, false
	}
	elapsed := max(m.snapshot.Now.Sub(target.CreationTimestamp.Time).Seconds(), 0)
	return whole.After(elapsed), true
}

// wholeMigration returns how long a VMI's migration takes from its start. The VMI's own earlier copies are the
// best guide, since they show how much memory its guest uses and how fast it changes it.
func (m *Model) wholeMigration(vmi *cluster.VMI) Range {
	if own := samplesOf(m.snapshot, vmi); len(own) > 0 {
		return About(m.overhead + trimmedMean(own, func(s sample) float64 { return s.copySeconds }))
	}
	// The conversion keeps the compiler from fusing the operations, which would round differently by processor.
	copySeconds := float64(m.secondsPerByte * float64(cluster.CopySize(vmi)))
	return m.toRange(m.overhead + copySeconds)
}
