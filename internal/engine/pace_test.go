package engine

import (
	"slices"
	"testing"
	"time"
)

func TestEstimate(t *testing.T) {
	type migration struct{ gibibytes, seconds int64 }
	for name, test := range map[string]struct {
		done      []migration
		gibibytes int64
		idle      time.Duration
		want      time.Duration
	}{
		"nothing has moved":            {gibibytes: 8},
		"VMs of no known size":         {done: []migration{{0, 10}}, gibibytes: 8},
		"one that left at the start":   {done: []migration{{8, 0}}, gibibytes: 8},
		"in proportion to the size":    {done: []migration{{16, 40}, {8, 20}}, gibibytes: 4, want: 10 * time.Second},
		"it counts down between moves": {done: []migration{{16, 40}}, gibibytes: 4, idle: 3 * time.Second, want: 7 * time.Second},
		"overdue":                      {done: []migration{{16, 40}}, gibibytes: 4, idle: time.Minute},
		"a large VM says little about many small ones": {
			done: append([]migration{{256, 100}}, slices.Repeat([]migration{{1, 6}}, paceWindow)...), gibibytes: 100, want: 10 * time.Minute,
		},
	} {
		t.Run(name, func(t *testing.T) {
			var p pace
			now, left := time.Unix(1e9, 0), test.gibibytes
			for _, m := range test.done {
				left += m.gibibytes
			}
			p.estimate(left<<30, now)
			for _, m := range test.done {
				now, left = now.Add(time.Duration(m.seconds)*time.Second), left-m.gibibytes
				p.estimate(left<<30, now)
			}
			if got := p.estimate(test.gibibytes<<30, now.Add(test.idle)); got != test.want {
				t.Errorf("got %s, want %s", got, test.want)
			}
		})
	}
}
