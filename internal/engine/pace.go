package engine

import (
	"cmp"
	"time"
)

// paceWindow is how many migrations an estimate goes by. The latest are the best
// guide: the largest VMs go first, and a small one takes longer for its size.
const paceWindow = 10

// pace is how fast VMs have lately been leaving a node.
type pace struct {
	// since is when the time that the recent departures took began.
	since  time.Time
	recent []departure
}

type departure struct {
	at    time.Time
	bytes int64
}

func (p *pace) begin(now time.Time) { p.since = cmp.Or(p.since, now) }

func (p *pace) note(d departure) {
	if p.recent = append(p.recent, d); len(p.recent) > paceWindow {
		p.since, p.recent = p.recent[0].at, p.recent[1:]
	}
}

// estimate returns the time that so many more bytes need, or zero if there is no telling.
func (p *pace) estimate(bytes int64, now time.Time) time.Duration {
	var moved int64
	var last time.Time
	for _, d := range p.recent {
		moved, last = moved+d.bytes, d.at
	}
	if moved == 0 || !last.After(p.since) {
		return 0
	}
	return max(time.Duration(float64(last.Sub(p.since))*float64(bytes)/float64(moved))-now.Sub(last), 0)
}
