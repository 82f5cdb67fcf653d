package migration

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
	// newsInterval spaces the lines that a copy's progress gets in our own log.
	newsInterval = 30 * time.Second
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
	// news is the progress as it was last put into words, at told.
	news string
	told time.Time
	// Each of these is set once the copy has been said not to converge, or to have stalled.
	saidDiverging, saidStalled bool

	mu      sync.Mutex // guards all below
	reading bool
	err     error
	latest  logEntry
	heard   time.Time
	// movedAt is the elapsed time of the last line that showed progress.
	movedAt time.Duration
	// stuck is set while the launcher itself says that there is none.
	stuck bool
}

// read begins to follow a log, unless it does so already or has just tried. That ends with ctx, or with close.
func (p *progress) read(ctx context.Context, log launcherLog, open func(context.Context) (io.ReadCloser, error)) {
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
			log.scan(stream, p.note)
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

// note takes a line of the log.
func (p *progress) note(entry logEntry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if entry.stuck {
		p.stuck = true
		return
	}
	if entry.elapsed < p.latest.elapsed && entry.downtime == 0 {
		return // A log that is opened again repeats its last lines.
	}
	if p.heard.IsZero() || entry.processedBytes != p.latest.processedBytes ||
		entry.RemainingBytes != p.latest.RemainingBytes {
		p.movedAt = entry.elapsed
		p.stuck = false
	}
	// The rates are noisy, so the verdict changes only when two lines in a row agree.
	entry.Diverging = p.latest.Diverging
	if outpaced(entry.Copy) == outpaced(p.latest.Copy) {
		entry.Diverging = outpaced(entry.Copy)
	}
	entry.Stalled = entry.elapsed-p.movedAt >= stallToWarn
	if entry.Stalled {
		entry.Diverging = false
		entry.Left = 0
	}
	p.latest = entry
	p.heard = time.Now()
}

// stalled reports whether the copy had stopped moving data when it was last heard of.
func (p *progress) stalled() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stuck || p.latest.elapsed-p.movedAt >= stallToBlame
}

func (p *progress) downtime() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.latest.downtime
}

// current returns nil unless the log has told something lately.
func (p *progress) current() (*report.Copy, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.heard) > staleAfter {
		return nil, p.err
	}
	return new(p.latest.Copy), p.err
}

// addProgress adds to the hold of a running copy what its launcher's log says.
func (m *Migrator) addProgress(ctx context.Context, s *cluster.Snapshot, move Move, a *attempt, wait *reconcile.Wait) {
	p := &a.progress
	log := m.log.For(move.Node)
	sample, err := p.current()
	switch {
	case apierrors.IsForbidden(err):
		m.logsDenied.Insert(move.VMI.Namespace)
		log.WarnOnce(reconcile.NodeRef(move.source()), "may not get pods/log, so the progress of copies is not shown")
	case s.Now.Sub(a.copyBegan) >= logDelay && !m.logsDenied.Has(move.VMI.Namespace):
		p.read(ctx, newLauncherLog(a.migration.UID, s.KubeVirtRelease()),
			func(ctx context.Context) (io.ReadCloser, error) {
				return m.client.FollowLauncherLog(ctx, move.Launcher)
			})
	}
	if sample == nil {
		return
	}
	if sample.Stalled && !p.saidStalled {
		p.saidStalled = true
		log.Say(report.EventWarning, move.ref(),
			"its copy moves no data: the migration network from %s to %s has stalled", move.source(), a.target)
	}
	sample.Diverging = sample.Diverging && preCopy(a.state)
	if sample.Diverging && !p.saidDiverging {
		p.saidDiverging = true
		log.Say(report.EventWarning, move.ref(), "its copy is not converging: %s; %s",
			rates(*sample), m.outlook(move, a))
	}
	if s.Now.Sub(p.told) >= newsInterval {
		p.news = describeCopy(*sample)
		p.told = s.Now
	}
	wait.Message = wait.Message + ": " + p.news
	wait.Migration.Copy = sample
}

// Freeze says how a guest that has migrated was frozen for longer than anyone would expect, or returns "".
func (m *Migrator) Freeze(vmi *cluster.VMI) string {
	state := vmi.Status.MigrationState
	if state == nil || !state.Completed || state.Failed {
		return ""
	}
	var downtime time.Duration
	if h := m.histories[vmi.UID]; h != nil && h.latest != nil && h.latest.migration.UID == state.MigrationUID {
		downtime = h.latest.progress.downtime()
	}
	const paused = "KubeVirt paused it to end a copy that had run out of time (allowWorkloadDisruption)"
	measured := downtime >= noticeableFreeze
	switch {
	case measured && state.Mode == virtv1.MigrationPaused:
		return "was frozen for " + text.Duration(downtime.Seconds()) + ": " + paused
	case measured:
		return "was frozen for " + text.Duration(downtime.Seconds()) + " at the switch-over to " + state.TargetNode
	case state.Mode == virtv1.MigrationPaused:
		return "was frozen for the last part of its migration: " + paused
	}
	return ""
}

func rates(c report.Copy) string {
	if c.Pass == 1 && c.DirtyBytesPerSecond == 0 { // It has yet to be measured.
		return fmt.Sprintf("the copy sends %s/s", text.Size(c.BytesPerSecond))
	}
	return fmt.Sprintf("the guest writes %s/s, and the copy sends %s/s",
		text.Size(c.DirtyBytesPerSecond), text.Size(c.BytesPerSecond))
}

func describeCopy(c report.Copy) string {
	words := fmt.Sprintf("pass %d, %s left; %s", c.Pass, text.Size(c.RemainingBytes), rates(c))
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
