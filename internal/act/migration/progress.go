package migration

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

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
)

// progress follows a launcher's log in the background, so that no step waits for a kubelet.
type progress struct {
	stop   context.CancelFunc
	opened time.Time
	// news is the progress as it was last put into words, at told.
	news string
	told time.Time
	// warned is set once the copy has been said not to converge.
	warned bool

	mu      sync.Mutex // guards all below
	reading bool
	err     error
	latest  report.Copy
	heard   time.Time
}

// read begins to follow a log, unless it does so already or has just tried. That ends with ctx, or with close.
func (p *progress) read(ctx context.Context, log launcherLog, open func(context.Context) (io.ReadCloser, error)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reading || time.Since(p.opened) < reopenDelay {
		return
	}
	ctx, stop := context.WithCancel(ctx)
	p.reading, p.opened, p.stop = true, time.Now(), stop
	go func() {
		defer stop()
		stream, err := open(ctx)
		if err == nil {
			log.scan(stream, p.note)
			err = stream.Close()
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.reading, p.err = false, err
	}()
}

func (p *progress) close() {
	if p.stop != nil {
		p.stop()
	}
}

// note changes the verdict only when two samples in a row agree, since the rates are noisy.
func (p *progress) note(sample report.Copy) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if sample.Diverging = p.latest.Diverging; outpaced(sample) == outpaced(p.latest) {
		sample.Diverging = outpaced(sample)
	}
	p.latest, p.heard = sample, time.Now()
}

// current returns nil unless the log has told something lately.
func (p *progress) current() (*report.Copy, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.heard) > staleAfter {
		return nil, p.err
	}
	return new(p.latest), p.err
}

// addProgress adds to the hold of a running copy what its launcher's log says. Nothing is decided by that.
func (m *Migrator) addProgress(ctx context.Context, s *cluster.Snapshot, move Move, a *attempt, hold *reconcile.Hold) {
	p, log := &a.progress, m.log.For(move.Node)
	sample, err := p.current()
	switch {
	case apierrors.IsForbidden(err):
		m.logsDenied.Insert(move.VMI.Namespace)
		log.WarnOnce(reconcile.NodeRef(move.source()), "may not get pods/log, so the progress of copies is not shown")
	case s.Now.Sub(a.copyBegan) >= logDelay && !m.logsDenied.Has(move.VMI.Namespace):
		p.read(ctx, newLauncherLog(a.migration.UID, s.KubeVirtRelease()), func(ctx context.Context) (io.ReadCloser, error) {
			return m.client.FollowLauncherLog(ctx, move.Launcher)
		})
	}
	if sample == nil {
		return
	}
	if sample.Diverging = sample.Diverging && preCopy(a.state); sample.Diverging && !p.warned {
		p.warned = true
		log.Say(report.EventWarning, move.ref(), "its copy is not converging: %s; %s", rates(*sample), m.outlook(move, a))
	}
	if s.Now.Sub(p.told) >= newsInterval {
		p.news, p.told = describeCopy(*sample), s.Now
	}
	hold.Message, hold.Migration.Copy = hold.Message+": "+p.news, sample
}

func rates(c report.Copy) string {
	if c.Pass == 1 && c.DirtyBytesPerSecond == 0 { // It has yet to be measured.
		return fmt.Sprintf("the copy sends %s/s", text.Size(c.BytesPerSecond))
	}
	return fmt.Sprintf("the guest writes %s/s, and the copy sends %s/s", text.Size(c.DirtyBytesPerSecond), text.Size(c.BytesPerSecond))
}

func describeCopy(c report.Copy) string {
	words := fmt.Sprintf("pass %d, %s left; %s", c.Pass, text.Size(c.RemainingBytes), rates(c))
	switch {
	case c.Diverging:
		return words + "; not converging"
	case c.Left > 0 && c.Pass == 1:
		return words + "; at least " + text.Duration(c.Left.Seconds()) + " to go"
	case c.Left > 0:
		return words + "; about " + text.Duration(c.Left.Seconds()) + " to go"
	}
	return words
}
