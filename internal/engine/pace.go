package engine

import "time"

// paceWindow is how many migrations an estimate goes by. The latest are the best
// guide: the largest VMs go first, and a small one takes longer for its size.
const paceWindow = 10

// pace is how fast VMs have lately been moving.
type pace struct {
	// marks are the first look at the work, and then the times when it had shrunk.
	marks []paceMark
}

type paceMark struct {
	at        time.Time
	bytesLeft int64
}

// estimate takes note of the memory that has yet to move. It returns the time
// that this needs, or zero if there is no telling.
func (p *pace) estimate(bytesLeft int64, now time.Time) time.Duration {
	if len(p.marks) == 0 || bytesLeft < p.marks[len(p.marks)-1].bytesLeft {
		p.marks = append(p.marks[max(len(p.marks)-paceWindow, 0):], paceMark{at: now, bytesLeft: bytesLeft})
	}
	first, last := p.marks[0], p.marks[len(p.marks)-1]
	if first == last {
		return 0
	}
	perByte := float64(last.at.Sub(first.at)) / float64(first.bytesLeft-last.bytesLeft)
	return max(time.Duration(perByte*float64(bytesLeft))-now.Sub(last.at), 0)
}
