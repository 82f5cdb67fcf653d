package control

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Timers remember when things began, since the API's timestamps have only
// whole seconds. The zero value is ready to use.
type Timers struct {
	mu    sync.Mutex
	began map[timer]time.Time
}

type timer struct {
	uid      types.UID
	activity string
}

// Began returns the time of the first call for this object and activity.
func (t *Timers) Began(uid types.UID, activity string) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.began == nil {
		t.began = map[timer]time.Time{}
	}
	key := timer{uid, activity}
	if _, ok := t.began[key]; !ok {
		t.began[key] = time.Now()
	}
	return t.began[key]
}

// Left returns how much remains of a duration that is counted from Began. It is zero or less once that is over.
func (t *Timers) Left(uid types.UID, activity string, duration time.Duration) time.Duration {
	return duration - time.Since(t.Began(uid, activity))
}

// Reset makes the next call of Began a first one.
func (t *Timers) Reset(uid types.UID, activity string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.began, timer{uid, activity})
}
