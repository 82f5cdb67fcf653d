// Package ledger records what really happened to the guests in the lab, so
// that a test need not take the word of the program under test.
package ledger

import (
	"slices"
	"sync"
	"time"
)

// Kind is the kind of an Entry.
type Kind string

// The things that can happen to a guest.
const (
	// Boot means that a guest started, on node To.
	Boot Kind = "boot"
	// Shutdown means that a guest shut down in good order, on node From.
	Shutdown Kind = "shutdown"
	// Crash means that a guest was killed or lost, on node From.
	Crash Kind = "crash"
	// Copy means that a migration began to copy memory, whatever became of it.
	Copy Kind = "copy"
	// Move means that a migration succeeded.
	Move Kind = "move"
)

// An Entry is one thing that happened to one guest.
type Entry struct {
	Kind          Kind
	Namespace, VM string
	From, To      string
	Time          time.Time
}

// Entries are in the order of time.
type Entries []Entry

// VMs returns the entries' VM names, sorted, with any repeats.
func (e Entries) VMs() []string {
	var names []string
	for _, entry := range e {
		names = append(names, entry.VM)
	}
	slices.Sort(names)
	return names
}

// A Ledger is safe for concurrent use, and its zero value is empty.
type Ledger struct {
	mu      sync.Mutex
	entries Entries
	peak    int
}

// Record adds an entry with the present time.
func (l *Ledger) Record(entry Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry.Time = time.Now()
	l.entries = append(l.entries, entry)
}

// RecordConcurrency notes how many migrations hold a slot.
func (l *Ledger) RecordConcurrency(migrations int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.peak = max(l.peak, migrations)
}

// Clear forgets everything.
func (l *Ledger) Clear() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = nil
	l.peak = 0
}

// PeakMigrations returns the most migrations that have held a slot at once.
func (l *Ledger) PeakMigrations() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.peak
}

// Moves returns the migrations that succeeded.
func (l *Ledger) Moves() Entries { return l.Of(Move) }

// Copies returns the migrations that got as far as copying.
func (l *Ledger) Copies() Entries { return l.Of(Copy) }

// Boots returns the starts of guests.
func (l *Ledger) Boots() Entries { return l.Of(Boot) }

// Shutdowns returns every time that a guest went down, cleanly or not.
func (l *Ledger) Shutdowns() Entries { return l.Of(Shutdown, Crash) }

// Of returns the entries of the given kinds.
func (l *Ledger) Of(kinds ...Kind) Entries {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.entries), func(e Entry) bool { return !slices.Contains(kinds, e.Kind) })
}
