package fit_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	fx "github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// smallDrain is a drain small enough to solve by trying everything. Whether one pod
// fits one node is taken from Try, which is itself compared with the real scheduler.
type smallDrain struct {
	snapshot *cluster.Snapshot
	requests []fit.Request
}

// randomDrain makes two to five pods, and two or three nodes for them to go to.
func randomDrain(seed uint64) smallDrain {
	random := rand.New(rand.NewPCG(seed, 0))
	gib := func(from, to int) string { return fmt.Sprintf("%dGi", from+random.IntN(to-from+1)) }
	oneOf := func(choices ...string) string { return choices[random.IntN(len(choices))] }

	all := objects{fx.Node("n1", fx.Zone("a"))}
	for i := range 2 + random.IntN(2) {
		all = append(all, fx.Node(fmt.Sprint("n", i+2), fx.Zone(oneOf("a", "b", "c")),
			fx.Allocatable(corev1.ResourceMemory, oneOf("8Gi", "8Gi", gib(4, 16))),
			fx.Allocatable(corev1.ResourceCPU, oneOf("4", "8"))))
	}
	var sources []*corev1.Pod
	interdependent := seed%2 == 0
	for i := range 2 + random.IntN(4) {
		options := []fx.PodOption{
			fx.Labels("app", oneOf("x", "y")),
			fx.Requests(corev1.ResourceMemory, gib(1, 6)),
			fx.Requests(corev1.ResourceCPU, oneOf("1", "1", "3")),
		}
		node := "n1"
		term := fx.Term(oneOf(host, host, zone), "app", oneOf("x", "y"))
		roll := random.IntN(12)
		switch {
		case roll == 0:
			options = append(options, fx.OnNodes(fx.NodeTerm(host, corev1.NodeSelectorOpNotIn, oneOf("n2", "n3"))))
		case interdependent && roll <= 3:
			options = append(options, fx.AwayFrom(term))
		case interdependent && roll == 4:
			options = append(options, fx.Near(term))
		case interdependent && roll == 5:
			options = append(options, fx.Spread(term))
		case interdependent && roll == 6:
			node = "n2"
		}
		sources = append(sources, fx.Pod(fmt.Sprint("pod", i), node, options...))
		all = append(all, sources[i])
	}
	p := smallDrain{snapshot: fx.Snapshot(all...)}
	for _, pod := range sources {
		p.requests = append(p.requests, fit.Request{
			Prediction: fit.PredictReplacement(p.snapshot, pod),
			SourcePod:  pod,
		})
	}
	return p
}

// nodesThatFit returns the nodes, but for the drained one, on which a request could be placed alone.
func (p smallDrain) nodesThatFit(f *fit.Forecast, r fit.Request) []string {
	var nodes []string
	for _, node := range p.snapshot.Nodes[1:] {
		r.TargetSelector = labels.SelectorFromSet(labels.Set{host: node.Name})
		if f.Try(r).Node != "" {
			nodes = append(nodes, node.Name)
		}
	}
	return nodes
}

// afterMove returns a copy of a forecast in which a request's pod is on a node, and its source has gone.
func afterMove(f *fit.Forecast, r fit.Request, node string) *fit.Forecast {
	f = f.Fork()
	f.Assume(r.Pod, node)
	f.Remove(r.SourcePod)
	return f
}

// mostPlaceable returns how many requests can be placed, in their order.
func (p smallDrain) mostPlaceable(f *fit.Forecast, requests []fit.Request) int {
	if len(requests) == 0 {
		return 0
	}
	best := 0
	for _, node := range p.nodesThatFit(f, requests[0]) {
		best = max(best, 1+p.mostPlaceable(afterMove(f, requests[0], node), requests[1:]))
		if best == len(requests) {
			return best
		}
	}
	return max(best, p.mostPlaceable(f, requests[1:]))
}

// solvable reports whether all requests can be placed, in any order.
func (p smallDrain) solvable(f *fit.Forecast, requests []fit.Request) bool {
	for i, r := range requests {
		for _, node := range p.nodesThatFit(f, r) {
			if p.solvable(afterMove(f, r, node), slices.Delete(slices.Clone(requests), i, i+1)) {
				return true
			}
		}
	}
	return len(requests) == 0
}

// allLand reports whether every placed request from index i on finds a node, whatever the
// scheduler does with those that are not steered.
func (p smallDrain) allLand(f *fit.Forecast, placements []fit.Placement, i int) bool {
	if i == len(placements) {
		return true
	}
	if placements[i].Node == "" {
		return p.allLand(f, placements, i+1)
	}
	choices := p.nodesThatFit(f, p.requests[i])
	if placements[i].SchedulerMayPickBadly {
		choices = slices.DeleteFunc(choices, func(node string) bool { return node != placements[i].Node })
	}
	return len(choices) > 0 && !slices.ContainsFunc(choices, func(node string) bool {
		return !p.allLand(afterMove(f, p.requests[i], node), placements, i+1)
	})
}

func TestPlaceAgainstBruteForce(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(1000) {
		p := randomDrain(seed)
		f := drain(p.snapshot)
		placements := f.Fork().Place(p.requests)
		fail := func(why string) { t.Fatalf("seed %d: %s: %q", seed, why, outcomes(placements)) }

		placed := 0
		certain := false
		state := f
		for i, got := range placements {
			if got.Node == "" {
				certain = certain || got.Uncertain == ""
				if got.Crowded != (f.Try(p.requests[i]).Node != "") {
					fail("Crowded is wrong")
				}
				seen[outcome(got)]++
				continue
			}
			if !slices.Contains(p.nodesThatFit(state, p.requests[i]), got.Node) {
				fail("a request does not fit its node")
			}
			placed++
			state = afterMove(state, p.requests[i], got.Node)
			seen[fmt.Sprint("steer ", got.SchedulerMayPickBadly)]++
		}
		switch {
		case placed != p.mostPlaceable(f, p.requests):
			fail("more can be placed")
		case certain && p.solvable(f, p.requests):
			fail("refused for certain, though some order works")
		case !p.allLand(f, placements, 0):
			fail("the scheduler can strand a request")
		}
		equal(t, drain(p.snapshot).Place(p.requests), placements)
		equal(t, f.Fork().Place(p.requests[:1])[0], f.Try(p.requests[0]))
	}
	for _, kind := range []string{
		"steer true", "steer false", "blocked", "uncertain", "blocked crowded", "uncertain crowded",
	} {
		if seen[kind] < 10 {
			t.Errorf("only %d placements were %q", seen[kind], kind)
		}
	}
}

// Cutting nodes into pieces makes puzzles that are tight, large and known to be solvable.
func TestPerfectPackingsAreNeverRefused(t *testing.T) {
	solved := 0
	const puzzles = 100
	for seed := range uint64(puzzles) {
		random := rand.New(rand.NewPCG(seed, 1))
		nodes := 2 + random.IntN(7)
		var requests []fit.Request
		for range nodes {
			for left := 64; left > 0; {
				size := min(left, 3+random.IntN(30))
				left -= size
				requests = append(requests, fit.Request{
					Prediction: fit.Prediction{
						Pod: fx.Pod(fmt.Sprint("pod", len(requests)), "",
							fx.Requests(corev1.ResourceMemory, fmt.Sprint(size, "Gi"))),
					},
				})
			}
		}
		got := outcomes(drain(fx.Snapshot(spareNodes(nodes, "64Gi")...)).Place(requests))
		if slices.Contains(got, "blocked crowded") {
			t.Fatalf("seed %d: %q", seed, got)
		}
		if !slices.Contains(got, "uncertain crowded") {
			solved++
		}
	}
	t.Logf("solved %d of %d", solved, puzzles)
	if solved < puzzles*9/10 {
		t.Error("the search gives up too often")
	}
}
