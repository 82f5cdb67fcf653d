package reconcile

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// confirmAfter is how long a failure must stand. The watches of different kinds are
// not in step, so a snapshot can show for a moment what was never so.
const confirmAfter = 2 * time.Second

// The reasons for giving up. Each is the start of a message.
var (
	ErrFailed  = errors.New("gave up on")
	ErrStalled = errors.New("no progress")
)

// GaveUp reports whether Run ended of its own accord, and not by its context or a step's error.
func GaveUp(err error) bool { return errors.Is(err, ErrFailed) || errors.Is(err, ErrStalled) }

// NoLimit is the stall timeout that never runs out.
const NoLimit time.Duration = -1

// watchdog decides when a Run gives up.
type watchdog struct {
	stallTimeout time.Duration
	// seen keeps a return to an earlier status from counting as progress.
	seen sets.Set[objectStatus]
	// waitsAtLastProgress is how many objects were waited for at lastProgress.
	waitsAtLastProgress int
	lastProgress        time.Time
	// lastActive is the last time at which nothing had failed, or something else was still under way.
	lastActive time.Time
}

// objectStatus is why an object is waited for.
type objectStatus struct {
	object         report.Object
	reason         report.Reason
	migrationPhase string
}

func statusOf(wait Wait) objectStatus {
	status := objectStatus{object: wait.Object, reason: wait.Reason}
	if wait.Migration != nil {
		status.migrationPhase = wait.Migration.Phase
	}
	return status
}

func newWatchdog(stallTimeout time.Duration, now time.Time) *watchdog {
	return &watchdog{stallTimeout: stallTimeout, seen: sets.New[objectStatus](), lastProgress: now, lastActive: now}
}

// check takes the waits of a step. It returns ErrFailed once an object has failed and nothing else has been
// under way for confirmAfter, and ErrStalled once there has been no progress for the stall timeout.
func (w *watchdog) check(waits []Wait, now time.Time) error {
	w.recordProgress(waits, now)
	if !AnyFailed(waits) || anyActive(waits) {
		w.lastActive = now
	}
	if now.Sub(w.lastActive) >= confirmAfter {
		i := slices.IndexFunc(waits, func(wait Wait) bool { return wait.State == Failed })
		return fmt.Errorf("%w %s (%s)", ErrFailed, waits[i].Object, waits[i].Reason)
	}
	if w.stallTimeout > 0 && now.Sub(w.lastProgress) >= w.stallTimeout {
		return fmt.Errorf("%w for %s", ErrStalled, w.stallTimeout)
	}
	return nil
}

// recordProgress moves lastProgress on if fewer objects are left, or if one is Working or has a new status.
func (w *watchdog) recordProgress(waits []Wait, now time.Time) {
	progressed := len(waits) < w.waitsAtLastProgress
	for _, wait := range waits {
		status := statusOf(wait)
		if wait.State == Working || !w.seen.Has(status) {
			progressed = true
		}
		w.seen.Insert(status)
	}
	if progressed {
		w.waitsAtLastProgress = len(waits)
		w.lastProgress = now
	}
}
