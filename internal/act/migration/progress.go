package migration

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const (
	// logDelay spares the log of a short copy, which would have no line yet.
	logDelay = 2 * time.Second
	// reopenDelay is for a log that has broken off, or cannot be opened.
	reopenDelay = 10 * time.Second
	// staleAfter is how long a sample is shown. A launcher logs one every 4 s.
	staleAfter = 30 * time.Second
	// summaryInterval spaces the lines that a copy's progress gets in our own log.
	summaryInterval = 30 * time.Second
	// stallToBlame is how long a copy that has been given up must have moved no data for the network to be blamed.
	stallToBlame = 3 * time.Second
	// stallToWarn is the same for a copy that goes on. That of a large guest may take a while to get going.
	stallToWarn = 10 * time.Second
	// noticeableFreeze is several times the 300 ms that QEMU aims for.
	noticeableFreeze = 2 * time.Second
)

// progress follows a launcher's log in the background, so that no step waits for a kubelet.
type progress struct {
	stop   context.CancelFunc
	opened time.Time
	// summary is the progress as it was last put into words, at summarizedAt.
	summary      string
	summarizedAt time.Time
	// Each of these is set once the copy has been said not to converge, or to have stalled.
	warnedDiverging, warnedStalled bool

	mu      sync.Mutex // guards all below
	reading bool
	err     error
	latest  logEntry
	// latestAt is when latest was read.
	latestAt time.Time
	// movedAt is the elapsed time of the last line that showed progress.
	movedAt time.Duration
	// stuck is set while the launcher itself says that there is none.
	stuck bool
}

// startReading begins to follow a log, unless it does so already or has just tried. That ends with ctx, or with close.
func (p *progress) startReading(
	ctx context.Context, log launcherLog, open func(context.Context) (io.ReadCloser, error),
) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reading || time.Since(p.opened) < reopenDelay {
		return
	}
	ctx, stop := context.WithCancel(ctx)
	p.reading = true
	p.opened = time.Now()
	p.stop = stop
	go func() {
		defer stop()
		stream, err := open(ctx)
		if err == nil {
			log.scan(stream, p.record)
			err = stream.Close()
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.reading = false
		p.err = err
	}()
}

func (p *progress) close() {
	if p.stop != nil {
		p.stop()
	}
}

// record stores a line of the log as the latest, and judges whether the copy is diverging or has stalled.
func (p *progress) record(entry logEntry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if entry.stuck {
		p.stuck = true
		return
	}
	if entry.elapsed < p.latest.elapsed && entry.downtime == 0 {
		return // A log that is opened again repeats its last lines.
	}
	moved := entry.processedBytes != p.latest.processedBytes || entry.RemainingBytes != p.latest.RemainingBytes
	if p.latestAt.IsZero() || moved {
		p.movedAt = entry.elapsed
		p.stuck = false
	}
	// The rates are noisy, so the verdict changes only when two lines in a row agree.
	entry.Diverging = p.latest.Diverging
	if guestOutpacesCopy(entry.Copy) == guestOutpacesCopy(p.latest.Copy) {
		entry.Diverging = guestOutpacesCopy(entry.Copy)
	}
	entry.Stalled = entry.elapsed-p.movedAt >= stallToWarn
	if entry.Stalled {
		entry.Diverging = false
		entry.Left = 0
	}
	p.latest = entry
	p.latestAt = time.Now()
}

// stalled reports whether the copy had stopped moving data when it was last heard of.
func (p *progress) stalled() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stuck || p.latest.elapsed-p.movedAt >= stallToBlame
}

// downtime returns how long the guest was frozen at the switch-over, or zero if the log has not said.
func (p *progress) downtime() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.latest.downtime
}

// current returns the latest sample, or nil if there is no recent one, and the error of the last try at the log.
func (p *progress) current() (*report.Copy, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.latestAt) > staleAfter {
		return nil, p.err
	}
	return new(p.latest.Copy), p.err
}

// addProgress adds to the Wait of a running copy what its launcher's log says.
// It warns, once each, of a copy that has stalled and of one that is not converging.
func (m *Migrator) addProgress(ctx context.Context, s *cluster.Snapshot, move Move, a *attempt, wait *reconcile.Wait) {
	p := &a.progress
	log := m.log.For(move.Node)
	sample, err := p.current()
	if apierrors.IsForbidden(err) {
		m.logsDenied.Insert(move.VMI.Namespace)
		log.WarnOnce(reconcile.NodeRef(move.source()), "may not get pods/log, so the progress of copies is not shown")
	}
	if s.Now.Sub(a.copyBegan) >= logDelay && !m.logsDenied.Has(move.VMI.Namespace) {
		open := func(ctx context.Context) (io.ReadCloser, error) {
			return m.client.FollowLauncherLog(ctx, move.Launcher)
		}
		p.startReading(ctx, newLauncherLog(a.migration.UID, s.KubeVirtRelease()), open)
	}
	if sample == nil {
		return
	}
	if sample.Stalled && !p.warnedStalled {
		p.warnedStalled = true
		log.Say(report.EventWarning, move.ref(),
			"its copy moves no data: the migration network from %s to %s has stalled", move.source(), a.target)
	}
	sample.Diverging = sample.Diverging && isPreCopy(a.state)
	if sample.Diverging && !p.warnedDiverging {
		p.warnedDiverging = true
		log.Say(report.EventWarning, move.ref(), "its copy is not converging: %s; %s",
			describeRates(*sample), m.predictEnd(move, a))
	}
	if s.Now.Sub(p.summarizedAt) >= summaryInterval {
		p.summary = describeCopy(*sample)
		p.summarizedAt = s.Now
	}
	wait.Message += ": " + p.summary
	wait.Migration.Copy = sample
}

// DescribeFreeze says how a guest that has migrated was frozen for longer than anyone would expect, or returns "".
func (m *Migrator) DescribeFreeze(vmi *cluster.VMI) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	state := vmi.Status.MigrationState
	succeeded := state != nil && state.Completed && !state.Failed
	if !succeeded {
		return ""
	}
	downtime := m.measuredDowntime(vmi.UID, state.MigrationUID)
	const paused = "KubeVirt paused it to end a copy that had run out of time (allowWorkloadDisruption)"
	noticeable := downtime >= noticeableFreeze
	switch {
	case noticeable && state.Mode == virtv1.MigrationPaused:
		return "was frozen for " + text.Duration(downtime.Seconds()) + ": " + paused
	case noticeable:
		return "was frozen for " + text.Duration(downtime.Seconds()) + " at the switch-over to " + state.TargetNode
	case state.Mode == virtv1.MigrationPaused:
		return "was frozen for the last part of its migration: " + paused
	}
	return ""
}

// measuredDowntime returns how long the launcher's log says that a migration froze a VMI, or zero if that is not known.
func (m *Migrator) measuredDowntime(vmi, migration types.UID) time.Duration {
	h := m.histories[vmi]
	if h == nil || h.latest == nil {
		return 0
	}
	if h.latest.migration.UID != migration {
		return 0
	}
	return h.latest.progress.downtime()
}

func describeRates(c report.Copy) string {
	if c.Pass == 1 && c.DirtyBytesPerSecond == 0 { // It has yet to be measured.
		return fmt.Sprintf("the copy sends %s/s", text.Size(c.BytesPerSecond))
	}
	return fmt.Sprintf("the guest writes %s/s, and the copy sends %s/s",
		text.Size(c.DirtyBytesPerSecond), text.Size(c.BytesPerSecond))
}

func describeCopy(c report.Copy) string {
	words := fmt.Sprintf("pass %d, %s left; %s", c.Pass, text.Size(c.RemainingBytes), describeRates(c))
	switch {
	case c.Diverging:
		return words + "; not converging"
	case c.Stalled:
		return words + "; stalled"
	case c.Left > 0:
		return words + "; about " + text.Duration(c.Left.Seconds()) + " to go"
	}
	return words
}
