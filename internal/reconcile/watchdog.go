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

// watchdog decides when to give up.
type watchdog struct {
	stallTimeout time.Duration
	// seen makes going round in circles count as standing still.
	seen                     sets.Set[milestone]
	fewest                   int
	lastProgress, lastActive time.Time
}

type milestone struct {
	object report.Object
	reason report.Reason
	phase  string
}

func newWatchdog(stallTimeout time.Duration, now time.Time) *watchdog {
	return &watchdog{stallTimeout: stallTimeout, seen: sets.New[milestone](), lastProgress: now, lastActive: now}
}

func (w *watchdog) check(waits []Wait, now time.Time) error {
	progress := len(waits) < w.fewest
	for _, wait := range waits {
		reached := milestone{object: wait.Object, reason: wait.Reason}
		if wait.Migration != nil {
			reached.phase = wait.Migration.Phase
		}
		progress = progress || wait.State == Working || !w.seen.Has(reached)
		w.seen.Insert(reached)
	}
	if progress {
		w.fewest = len(waits)
		w.lastProgress = now
	}
	if !AnyFailed(waits) || active(waits) {
		w.lastActive = now
	}
	switch {
	case now.Sub(w.lastActive) >= confirmAfter:
		first := waits[slices.IndexFunc(waits, func(h Wait) bool { return h.State == Failed })]
		return fmt.Errorf("%w %s (%s)", ErrFailed, first.Object, first.Reason)
	case w.stallTimeout > 0 && now.Sub(w.lastProgress) >= w.stallTimeout:
		return fmt.Errorf("%w for %s", ErrStalled, w.stallTimeout)
	}
	return nil
}

// active reports whether anything is still under way, beside what is queued or has failed.
func active(waits []Wait) bool { return anyIn(waits, Waiting) || anyIn(waits, Working) }

// AnyFailed reports whether any of the objects will get no further.
func AnyFailed(waits []Wait) bool { return anyIn(waits, Failed) }

func anyIn(waits []Wait, state State) bool {
	return slices.ContainsFunc(waits, func(h Wait) bool { return h.State == state })
}
