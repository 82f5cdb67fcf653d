// Package estimate says how long things take in a cluster, from how long they have taken there. It is pure.
package estimate

import (
	"math"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Range is a number of seconds in three cases: the likely, the best and the worst.
type Range [3]float64

const likely, best, worst = 0, 1, 2

// About returns the range of a time that has been measured on something similar.
func About(seconds float64) Range { return Range{seconds, 0.7 * seconds, 2 * seconds} }

// Guess returns the range of a time that is only assumed.
func Guess(seconds float64) Range { return Range{seconds, seconds / 3, 3 * seconds} }

// Plus is the time of one thing after another.
func (r Range) Plus(other Range) Range {
	return Range{r[likely] + other[likely], r[best] + other[best], r[worst] + other[worst]}
}

// Beside is the time of two things at once.
func (r Range) Beside(other Range) Range {
	return Range{max(r[likely], other[likely]), max(r[best], other[best]), max(r[worst], other[worst])}
}

// Times is the time of one thing, repeated.
func (r Range) Times(n float64) Range { return Range{r[likely] * n, r[best] * n, r[worst] * n} }

// Minus is what is left of a time, or nothing, once some has passed.
func (r Range) Minus(passed Range) Range { return r.Plus(passed.Times(-1)).Beside(Range{}) }

// Exactly returns the range of a time that is known.
func Exactly(seconds float64) Range { return Range{seconds, seconds, seconds} }

// After returns what is left of work that has been going on for a while. What is overdue is taken to be nearly done.
func (r Range) After(elapsed float64) Range {
	const least = 0.05
	return r.Minus(Exactly(elapsed)).Beside(r.Times(least))
}

// Capped returns a time that is nowhere longer than another.
func (r Range) Capped(limit Range) Range { return r.Minus(r.Minus(limit)) }

// Seconds returns the likely time, as it is reported.
func (r Range) Seconds() float64 { return Round(r[likely]) }

// Report returns the range as it is shown to users.
func (r Range) Report(basis string) report.Estimate {
	return report.Estimate{Seconds: r.Seconds(), Low: Round(r[best]), High: Round(r[worst]), Basis: basis}
}

// Round keeps the tenths of a second.
func Round(seconds float64) float64 { return math.Round(seconds*10) / 10 }
