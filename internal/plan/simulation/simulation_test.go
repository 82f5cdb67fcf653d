// Package simulation runs the scheduler of a roll on generated clusters. It has only tests.
package simulation

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"
)

var (
	clusters = flag.Int("clusters", 300,
		"how many clusters to simulate with failures; half as many are simulated without")
	firstSeed = flag.Int("seed", 0, "the seed of the first cluster")
)

// forSeeds runs a subtest for each seed, and reports whether -run has left none out.
func forSeeds(t *testing.T, seeds int, test func(*testing.T, *generator)) (all bool) {
	t.Helper()
	ran := 0
	for seed := *firstSeed; seed < *firstSeed+seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			ran++
			test(t, newGenerator(uint64(seed)))
		})
	}
	return ran == seeds
}

func simulateSafely(t *testing.T, s scenario) *run {
	t.Helper()
	r := simulate(s)
	if len(r.oracle.faults) > 0 {
		t.Fatal(r.oracle.faults[0])
	}
	return r
}

func TestARollIsSafeWhateverFails(t *testing.T) {
	t.Parallel()
	total := map[incident]int{}
	all := forSeeds(t, *clusters, func(t *testing.T, g *generator) {
		g.addTrouble()
		for kind := range simulateSafely(t, g.scenario).incidents {
			total[kind]++
		}
	})
	for _, kind := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%4d clusters had %s", total[kind], kind)
	}
	for _, kind := range []incident{
		failedCommand, lostNode, failedMigration, failedDrain, resumption, narrowing, storageWait, shutdown,
		shutdownWait, keptRoom, movedAhead,
	} {
		if all && total[kind] == 0 {
			t.Errorf("no cluster had %s", kind)
		}
	}
}

func TestDistanceFromTheLowerBound(t *testing.T) {
	t.Parallel()
	const (
		all = iota
		serial
		wide
		narrowed
	)
	var ratios [narrowed + 1][]float64
	forSeeds(t, *clusters/2, func(t *testing.T, g *generator) {
		bound := lowerBound(g.scenario)
		r := simulateSafely(t, g.scenario)
		if len(r.roll.Pending()) > 0 {
			return // The cluster is too full to spare every node.
		}
		if r.now < bound {
			t.Errorf("the roll took %s, and the bound is %s", r.now, bound)
		}
		group := wide
		if g.rules.Width == 1 {
			group = serial
		} else if r.incidents.HasAny(narrowing, storageWait) {
			group = narrowed
		}
		ratio := float64(r.now) / float64(bound)
		ratios[all] = append(ratios[all], ratio)
		ratios[group] = append(ratios[group], ratio)
	})
	for i, name := range []string{
		all:      "all",
		serial:   "one at a time",
		wide:     "wider",
		narrowed: "wider, but narrowed by room, a quorum or a budget",
	} {
		if sorted := slices.Sorted(slices.Values(ratios[i])); len(sorted) > 0 {
			t.Logf("%s: %d clusters, median %.2f, 90th percentile %.2f, worst %.2f",
				name, len(sorted), sorted[len(sorted)/2], sorted[len(sorted)*9/10], sorted[len(sorted)-1])
		}
	}
}
