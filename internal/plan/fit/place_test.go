package fit_test

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	fx "github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// vmsOfGiB returns a VM on n1 for each size of memory.
func vmsOfGiB(gib ...int) []*fx.Guest {
	var guests []*fx.Guest
	for i, size := range gib {
		guests = append(guests, fx.VM(fmt.Sprintf("vm%d", i), "n1", fx.Memory(fmt.Sprintf("%dGi", size))))
	}
	return guests
}

func identicalVMs(count int, options ...fx.PodOption) []*fx.Guest {
	var guests []*fx.Guest
	for i := range count {
		guests = append(guests, fx.VM(fmt.Sprintf("vm%d", i), "n1", fx.LikePod(options...)))
	}
	return guests
}

// spareNodes returns the nodes n2, n3 and so on.
func spareNodes(count int, memory string) objects {
	var nodes objects
	for i := range count {
		nodes = append(nodes, fx.Node(fmt.Sprintf("n%d", i+2), fx.Allocatable(corev1.ResourceMemory, memory)))
	}
	return nodes
}

// place drains n1 of some VMs. adjust, if it is not nil, edits each request first.
func place(guests []*fx.Guest, others objects, adjust func(*fit.Request)) []fit.Placement {
	all := append(slices.Clone(others), fx.Node("n1"))
	for _, g := range guests {
		all = append(all, g)
	}
	s := fx.Snapshot(all...)
	requests := migrations(s, guests...)
	for i := range requests {
		if adjust != nil {
			adjust(&requests[i])
		}
	}
	return drain(s).Place(requests)
}

func outcomes(placements []fit.Placement) []string {
	var words []string
	for _, p := range placements {
		words = append(words, outcome(p))
	}
	return words
}

func TestPlace(t *testing.T) {
	db := fx.Labels("app", "db")
	hostOfDB := fx.Term(host, "app", "db")
	leader := fx.VM("leader", "n1", fx.LikePod(db))
	follower := fx.VM("follower", "n1", fx.LikePod(fx.Near(hostOfDB)))
	for name, tt := range map[string]struct {
		guests []*fx.Guest
		others objects
		adjust func(*fit.Request)
		want   []string
	}{
		"roomy": {vmsOfGiB(2, 2, 2, 2), spareNodes(2, "256Gi"), nil, []string{"n2", "n3", "n2", "n3"}},
		"roomy only in sum": {
			vmsOfGiB(8, 8, 8, 8, 8, 8), spareNodes(3, "20Gi"), nil, []string{"n2", "n3", "n4", "n2", "n3", "n4"},
		},
		"roomy, with rivals": {
			identicalVMs(2, db, fx.AwayFrom(hostOfDB)), spareNodes(2, "256Gi"), nil, []string{"n2", "n3"},
		},
		"one node, no choice": {vmsOfGiB(15, 15), spareNodes(1, "32Gi"), nil, []string{"n2", "n2"}},
		"tight": {
			vmsOfGiB(15, 15, 10, 10, 10),
			spareNodes(2, "32Gi"),
			nil,
			[]string{"n2 steered", "n2 steered", "n3 steered", "n3 steered", "n3 steered"},
		},
		"as many as can": {
			vmsOfGiB(30, 10, 10, 10), spareNodes(1, "32Gi"), nil, []string{"blocked crowded", "n2", "n2", "n2"},
		},
		"too big for any": {vmsOfGiB(40, 10), spareNodes(1, "32Gi"), nil, []string{"blocked", "n2"}},
		"more rivals than nodes": {
			identicalVMs(2, db, fx.AwayFrom(hostOfDB)), spareNodes(1, "256Gi"), nil, []string{"n2", "blocked crowded"},
		},
		"crowded by a terminating pod": {
			vmsOfGiB(15, 15),
			append(spareNodes(1, "32Gi"),
				fx.Pod("old", "n2", fx.Terminating(), fx.Requests(corev1.ResourceMemory, "8Gi"))),
			nil,
			[]string{"n2", "uncertain crowded"},
		},
		"follows one that moved": {
			[]*fx.Guest{leader, follower}, spareNodes(2, "256Gi"), nil, []string{"n2 steered", "n2"},
		},
		"follows one yet to move": {
			[]*fx.Guest{follower, leader}, spareNodes(1, "256Gi"), nil, []string{"uncertain", "n2"},
		},
		"each waits for the other": {
			identicalVMs(2, db, fx.Near(hostOfDB)), spareNodes(2, "256Gi"), nil, []string{"blocked", "blocked"},
		},
		"the drained node holds the spread down": {
			identicalVMs(2, db, fx.Spread(hostOfDB)), append(spareNodes(1, "256Gi"), fx.Pod("db", "n2", db)), nil,
			[]string{"n2", "uncertain crowded"},
		},
		"unless it is left out": {
			identicalVMs(2, db,
				fx.Spread(hostOfDB, func(c *corev1.TopologySpreadConstraint) {
					c.NodeTaintsPolicy = new(corev1.NodeInclusionPolicyHonor)
				})),
			append(spareNodes(1, "256Gi"), fx.Pod("db", "n2", db)), nil, []string{"n2", "n2"},
		},
		"only": {
			vmsOfGiB(2), spareNodes(2, "256Gi"),
			func(r *fit.Request) { r.TargetSelector = labels.SelectorFromSet(labels.Set{host: "n3"}) },
			[]string{"n3 steered"},
		},
		"prefer": {
			vmsOfGiB(2),
			spareNodes(2, "256Gi"),
			func(r *fit.Request) { r.Prefer = [][]string{{"n3"}} },
			[]string{"n3 steered"},
		},
		"prefer in vain": {
			vmsOfGiB(2), spareNodes(2, "256Gi"), func(r *fit.Request) { r.Prefer = [][]string{{"n1"}} }, []string{"n2"},
		},
		"avoid": {
			vmsOfGiB(2), spareNodes(2, "256Gi"), func(r *fit.Request) { r.Avoid = []string{"n2"} },
			[]string{"n3 steered"},
		},
		"avoid, but no use": {
			vmsOfGiB(2), spareNodes(1, "256Gi"), func(r *fit.Request) { r.Avoid = []string{"n2"} }, []string{"n2"},
		},
		"prefer needs packing": {
			vmsOfGiB(15, 15, 10, 10, 10), spareNodes(3, "32Gi"),
			func(r *fit.Request) { r.Prefer = [][]string{{"n3", "n4"}} },
			[]string{"n3 steered", "n3 steered", "n4 steered", "n4 steered", "n4 steered"},
		},
		"tolerates a cordon": {
			identicalVMs(1, fx.Tolerates(corev1.TaintNodeUnschedulable)),
			objects{fx.Node("n2", fx.Cordoned()), fx.Node("n3")}, nil, []string{"n3 steered"},
		},
		"tolerates a dead node": {
			identicalVMs(1, fx.Tolerates(corev1.TaintNodeUnreachable)),
			objects{fx.Node("n2", fx.Unreachable()), fx.Node("n3")}, nil, []string{"n3 steered"},
		},
		"hotplugged volume": {
			[]*fx.Guest{fx.VM("vm", "n1", fx.HotpluggedDisk("data"))},
			append(spareNodes(2, "256Gi"), fx.Claim("data"),
				fx.Volume("data", fx.NodeTerm(host, corev1.NodeSelectorOpIn, "n3"))), nil, []string{"n3 steered"},
		},
	} {
		t.Run(name, func(t *testing.T) { equal(t, outcomes(place(tt.guests, tt.others, tt.adjust)), tt.want) })
	}
}

// Each of these is far beyond an exhaustive search.
func TestLargeShortagesAreProved(t *testing.T) {
	var mixed []int
	for i := range 200 {
		mixed = append(mixed, 1+i%13)
	}
	for name, tt := range map[string]struct {
		guests []*fx.Guest
		nodes  objects
	}{
		"total memory": {vmsOfGiB(mixed...), spareNodes(20, "64Gi")},
		"large guests": {
			vmsOfGiB(append(mixed[:20:20], slices.Repeat([]int{33, 34, 35}, 7)...)...), spareNodes(20, "64Gi"),
		},
		"rivals": {
			identicalVMs(41, fx.Labels("app", "db"), fx.AwayFrom(fx.Term(host, "app", "db"))), spareNodes(40, "64Gi"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := outcomes(place(tt.guests, tt.nodes, nil))
			if !slices.Contains(got, "blocked crowded") || slices.Contains(got, "uncertain crowded") {
				t.Errorf("got %q, want a certain shortage", got)
			}
		})
	}
}

func TestGivingUpIsUncertain(t *testing.T) {
	// There is room in sum, but every size is even and every node's is odd.
	all := spareNodes(10, "1201")
	requests := []fit.Request{}
	for i := range 40 {
		size := 262 + 2*i
		if i == 0 {
			size -= 38
		}
		requests = append(requests, fit.Request{
			Prediction: fit.Prediction{
				Pod: fx.Pod(fmt.Sprint("pod", i), "", fx.Requests(corev1.ResourceMemory, fmt.Sprint(size))),
			},
		})
	}
	placements := drain(fx.Snapshot(all...)).Place(requests)
	left := slices.DeleteFunc(placements, func(p fit.Placement) bool { return p.Node != "" })
	if len(left) == 0 {
		t.Fatal("all were placed")
	}
	contains(t, left[0].Uncertain, "gave up")
}

func TestCrowdedIsExplained(t *testing.T) {
	got := place(vmsOfGiB(20, 20), append(spareNodes(1, "32Gi"), fx.Node("n3", fx.Cordoned())), nil)[1]
	equal(t, messages(got), []string{
		"n2 InsufficientMemory: needs 20.3 GiB of memory; n2 has less free", "n3 Cordoned: cordoned",
	})
	equal(t, remedy.Invocation{}.Text(remedy.List(got.Remedy)), "kubectl uncordon n3")
}

func TestScenario(t *testing.T) {
	g := fx.VM("vm", "n1", fx.LikePod(fx.Tolerates(corev1.TaintNodeUnschedulable)))
	plain := fx.VM("plain", "n1")
	s := fx.Snapshot(fx.Node("n1"), fx.Node("n2"), fx.Node("n3", fx.Cordoned(), fx.Unreachable()), g, plain)
	m := fit.NewModel(s)
	both := []string{"n1", "n2"}

	equal(t, messages(m.Forecast(fit.Scenario{Draining: both}).Try(migrations(s, g)[0])), []string{
		"n2 Draining: being drained too", "n3 NodeNotReady: not Ready",
	})
	restored := m.Forecast(fit.Scenario{Draining: both, Restored: []string{"n3"}})
	equal(t, outcomes(restored.Place(migrations(s, g, plain))), []string{"n3 steered", "n3"})
}

func TestOverlay(t *testing.T) {
	big := fx.Requests(corev1.ResourceMemory, "20Gi")
	old := fx.Pod("old", "n2", big)
	request := fit.Request{Prediction: fit.Prediction{Pod: fx.Pod("new", "", big)}}
	f := drain(fx.Snapshot(append(spareNodes(1, "32Gi"), fx.Node("n1"), old)...))

	fork := f.Fork()
	fork.Remove(old)
	fork.Remove(old.DeepCopy())
	equal(t, outcome(fork.Try(request)), "n2")
	equal(t, outcome(f.Try(request)), "blocked")

	assumed := fork.Fork()
	assumed.Assume(request.Pod, "n2")
	equal(t, outcome(assumed.Try(request)), "blocked")
	equal(t, outcomes(fork.Place([]fit.Request{request})), []string{"n2"})
	equal(t, outcome(fork.Try(request)), "blocked")
}

func TestSourceMakesRoomForLaterRequests(t *testing.T) {
	first := fx.VM("first", "n2", fx.Memory("20Gi"))
	second := fx.VM("second", "n3", fx.Memory("20Gi"), fx.LikePod(fx.Selects(host, "n2")))
	s := fx.Snapshot(append(spareNodes(3, "32Gi"), first, second)...)
	equal(t, outcomes(drain(s).Place(migrations(s, first, second))), []string{"n4", "n2"})
	equal(t, outcomes(drain(s).Place(migrations(s, second, first))), []string{"uncertain", "n4"})
}

func TestSteeringMayBreakMinDomains(t *testing.T) {
	guests := identicalVMs(1, fx.Labels("app", "db"),
		fx.Spread(fx.Term(host, "app", "db"), func(c *corev1.TopologySpreadConstraint) {
			c.MinDomains = new(int32(2))
		}))
	contains(t, place(guests, spareNodes(2, "256Gi"), nil)[0].Uncertain, "")
	contains(t, place(guests, spareNodes(2, "256Gi"), func(r *fit.Request) { r.Avoid = []string{"n2"} })[0].Uncertain,
		"minDomains")
}
