// Package estimate says how long things take in a cluster, from how long they have taken there. It is pure.
package estimate

import (
	"math"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Range is a number of seconds in three cases: the likely, the best and the worst.
type Range [3]float64

// The indexes of the cases in a Range.
const (
	likely = iota
	best
	worst
)

// underOneSecond stands for a time that timestamps, which have whole seconds, show as none.
const underOneSecond = 0.5

// About returns the range of a time that has been measured on something similar.
func About(seconds float64) Range {
	return Range{likely: seconds, best: 0.7 * seconds, worst: 2 * seconds}
}

// Guess returns the range of a time that is only assumed.
func Guess(seconds float64) Range {
	return Range{likely: seconds, best: seconds / 3, worst: 3 * seconds}
}

// Plus is the time of one thing after another.
func (r Range) Plus(other Range) Range {
	return Range{r[likely] + other[likely], r[best] + other[best], r[worst] + other[worst]}
}

// Max returns the longer of two times in each case, which is the time of two things at once.
func (r Range) Max(other Range) Range {
	return Range{max(r[likely], other[likely]), max(r[best], other[best]), max(r[worst], other[worst])}
}

// Times is the time of one thing, repeated.
func (r Range) Times(n float64) Range { return Range{r[likely] * n, r[best] * n, r[worst] * n} }

// Minus is what is left of a time once some has passed. It is never below zero.
func (r Range) Minus(passed Range) Range {
	var left Range
	for i := range r {
		left[i] = max(r[i]-passed[i], 0)
	}
	return left
}

// Exactly returns the range of a time that is known.
func Exactly(seconds float64) Range { return Range{seconds, seconds, seconds} }

// After returns what is left of work that has been going on for a while. What is overdue is taken to be nearly done.
func (r Range) After(elapsed float64) Range {
	const leastShareLeft = 0.05
	left := r.Minus(Exactly(elapsed))
	return left.Max(r.Times(leastShareLeft))
}

// Capped returns the time with each case cut down to that of a limit.
func (r Range) Capped(limit Range) Range {
	excess := r.Minus(limit)
	return r.Minus(excess)
}

// Pessimistic returns the time with its worst case taken for the likely one.
func (r Range) Pessimistic() Range {
	r[likely] = r[worst]
	return r
}

// Seconds returns the likely time, as it is reported.
func (r Range) Seconds() float64 { return Round(r[likely]) }

// Report returns the range as it is shown to users.
func (r Range) Report(basis string) report.Estimate {
	return report.Estimate{Seconds: r.Seconds(), Low: Round(r[best]), High: Round(r[worst]), Basis: basis}
}

// Round rounds to a tenth of a second.
func Round(seconds float64) float64 { return math.Round(seconds*10) / 10 }
