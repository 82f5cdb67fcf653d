package virt

import (
	"fmt"
	"math"
	"time"

	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

const (
	defaultCopyTime = 100 * time.Millisecond
	// logInterval is a quarter of KubeVirt's, since copies here are short.
	logInterval = time.Second
	// maxDowntime is how long a guest may be paused for the last pass, in seconds.
	maxDowntime = 0.3
)

// A memoryCopy models a migration in pre-copy. Amounts are in bytes, and rates are by the second.
type memoryCopy struct {
	memory, bandwidth, dirtyRate float64
	// autoConverge halves the dirty rate with each pass, which is faster than QEMU.
	autoConverge bool
}

func copyOf(vmi *instance) memoryCopy {
	config := settingsOf(vmi)
	memory := vmi.Spec.Domain.Resources.Requests.Memory().AsApproximateFloat64()
	copyTime := max(knob.CopyTime.Of(vmi, defaultCopyTime), time.Millisecond)
	c := memoryCopy{
		memory:       memory,
		bandwidth:    memory / copyTime.Seconds(),
		dirtyRate:    float64(knob.DirtyRate.Of(vmi)),
		autoConverge: ptr.Deref(config.AllowAutoConverge, false),
	}
	if limit := config.BandwidthPerMigration; limit != nil && !limit.IsZero() {
		c.bandwidth = min(c.bandwidth, limit.AsApproximateFloat64())
	}
	return c
}

// A pass copies what the guest wrote during the one before.
type pass struct {
	number               int
	remaining, dirtyRate float64
	// ends counts from the start of the copy.
	ends time.Duration
}

// at returns the pass that is in progress after some time, or false if the copy has ended.
func (c memoryCopy) at(elapsed time.Duration) (pass, bool) {
	p := pass{number: 1, remaining: c.memory}
	for dirtyRate := c.dirtyRate; ; p.number++ {
		seconds := p.remaining / c.bandwidth
		p.ends += time.Duration(seconds * float64(time.Second))
		if p.ends > elapsed {
			p.remaining = (p.ends - elapsed).Seconds() * c.bandwidth
			return p, true
		}
		dirtied := dirtyRate * seconds
		if dirtied <= maxDowntime*c.bandwidth && dirtyRate < c.bandwidth {
			return p, false
		}
		// QEMU measures the rate over a whole pass, so the first has none.
		p.remaining = min(dirtied, c.memory)
		p.dirtyRate = dirtyRate
		if c.autoConverge {
			dirtyRate /= 2
		}
	}
}

// logLine is what a source launcher logs of a copy.
func (c memoryCopy) logLine(vmi *instance, elapsed time.Duration, p pass, downtime string) string {
	mebibytes := func(bytes float64) float64 { return math.Floor(bytes / (1 << 20)) }
	megabits := func(bytes float64) float64 { return math.Floor(bytes * 8 / 1e6) }
	amounts := func(of string) string {
		return fmt.Sprintf("%[1]sProcessed:%.0[2]fMiB %[1]sRemaining:%.0[3]fMiB %[1]sTotal:%.0[4]fMiB",
			of, mebibytes(c.bandwidth*elapsed.Seconds()), mebibytes(p.remaining), mebibytes(c.memory))
	}
	message := fmt.Sprintf("Migration info for %s: TimeElapsed:%dms %s %s "+
		"MemoryBandwidth:%.0fMbps DirtyRate:%.0fMbps Iteration:%d PostcopyRequests:0 %s DiskMbps:0",
		vmi.Status.MigrationState.MigrationUID, elapsed.Milliseconds(), amounts("Data"), amounts("Memory"),
		megabits(c.bandwidth), megabits(p.dirtyRate), p.number, downtime)
	return fmt.Sprintf(`{"component":"virt-launcher","level":"info","msg":%q,"name":%q}`, message, vmi.Name)
}
