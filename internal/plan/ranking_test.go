package plan

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// sized returns a VM on n1 whose launcher requests exactly this many GiB.
func sized(name string, gib int, priority int32, options ...fixture.GuestOption) *fixture.Guest {
	g := fixture.VM(name, "n1", append(options, fixture.Memory(fmt.Sprint(gib<<10-256, "Mi")))...)
	g.Launcher.Spec.Priority = &priority
	return g
}

func roomFor(name string, gib int) *corev1.Node {
	return fixture.Node(name, fixture.Allocatable(corev1.ResourceMemory, fmt.Sprint(gib, "Gi")))
}

// notMigrating returns "a:stop b:blocked".
func notMigrating(nodes ...*Node) string {
	var words []string
	for _, vm := range VMsInOrder(nodes) {
		if vm.Action != report.VMMigrate {
			words = append(words, vm.Name+":"+string(vm.Action))
		}
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

func TestTheLeastImportantVMsAreShutDown(t *testing.T) {
	stop := Options{StopUnmovable: true}
	none := fixture.Eviction(virtv1.EvictionStrategyNone)
	type objects = []cluster.Object
	for name, test := range map[string]struct {
		options Options
		objects objects
		want    string
	}{
		"the fewest": {
			stop, objects{sized("big", 8, 0), sized("a", 4, 0), sized("b", 4, 0)}, "big:stop",
		},
		"priority before number": {
			stop, objects{sized("big", 8, 1), sized("a", 4, 0), sized("b", 4, 0)}, "a:stop b:stop",
		},
		"a negative priority": {
			stop, objects{sized("big", 8, 0), sized("a", 4, -1), sized("b", 4, -1)}, "a:stop b:stop",
		},
		"consent before priority": {
			Options{StopVMs: plantest.Names("big")}, objects{sized("big", 8, 1), sized("a", 4, 0)}, "big:stop",
		},
		"who is blocked, by priority": {
			Options{}, objects{sized("big", 8, 1), sized("a", 4, 0), sized("b", 4, 0)}, "a:blocked b:blocked",
		},
		"not one that cannot start": {stop, objects{sized("big", 8, 1), sized("a", 4, 0).Bare()}, "big:stop"},
		"not one annotated to move": {
			stop, objects{sized("big", 8, 1), sized("a", 4, 0, plantest.OnDrain("migrate"))}, "big:stop",
		},
		"not one that its PDB holds": {
			stop,
			objects{
				sized("big", 8, 1), sized("a", 4, 0, fixture.LikePod(fixture.Labels("app", "a"))), fixture.Budget("a"),
			}, "big:stop",
		},
		"as many as their PDB lets go": {
			stop, objects{
				sized("a", 4, 0, fixture.LikePod(fixture.Labels("app", "dev"))),
				sized("b", 4, -1, fixture.LikePod(fixture.Labels("app", "dev"))), fixture.Budget("dev"),
				sized("c", 4, 9), sized("d", 4, 8),
			}, "b:stop d:stop",
		},
		"not one whose disk is going": {
			stop, objects{sized("big", 8, 1), sized("a", 4, 0).Edit(func(vm *cluster.VM) {
				vm.Status.Conditions = []virtv1.VirtualMachineCondition{
					{Type: virtv1.VirtualMachineManualRecoveryRequired, Status: corev1.ConditionTrue},
				}
			})}, "big:stop",
		},
		"one that is approved": {
			Options{StopUnmovable: true, Approved: approving(report.VM{Name: "big", Action: report.VMStop})},
			objects{sized("big", 8, 1), sized("a", 4, 0)}, "big:stop",
		},
		"room for a restart": {
			Options{StopVMs: plantest.Names("a")}, objects{sized("big", 8, 0, none), sized("a", 4, 0)},
			"a:stop big:restart",
		},
		"a migration before a restart": {stop, objects{sized("big", 8, 0, none), sized("a", 4, 0)}, "big:stop"},
		"a restart of higher priority": {
			stop, objects{sized("big", 8, 1, none), sized("a", 4, 0)}, "a:stop big:restart",
		},
		"among restarts": {
			stop,
			objects{sized("big", 8, 1, none), sized("a", 4, 0, none), sized("b", 4, 0, none)},
			"a:stop b:stop big:restart",
		},
		// Only big could push that pod out, and it has no need to.
		"no hope of preemption": {
			stop,
			objects{
				sized("big", 6, 1),
				sized("a", 2, 0),
				fixture.Pod("p", "n2", fixture.Requests(corev1.ResourceMemory, "2Gi")),
			}, "a:stop",
		},
	} {
		got := notMigrating(planN1(test.options, append(test.objects, fixture.Node("n1"), roomFor("n2", 8))...))
		if got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

// crowd is a small cluster in which the VMs may not all fit.
type crowd struct {
	room []int
	vms  []tenant
}

type tenant struct {
	gib, priority int
	// only is the one node that will do, or -1. Two VMs of a group above 0 may not share a node.
	only, group int
	mayStop     bool
}

const priorities = 3

// loss counts the VMs with no place: those that may not stop, and then the others by falling priority.
type loss [1 + priorities]int

func (l loss) with(vm tenant) loss {
	if vm.mayStop {
		l[priorities-vm.priority]++
	} else {
		l[0]++
	}
	return l
}

func newCrowd(random *rand.Rand) crowd {
	var c crowd
	for range 1 + random.IntN(3) {
		c.room = append(c.room, 4+random.IntN(24))
	}
	for range 2 + random.IntN(8) {
		vm := tenant{gib: 1 + random.IntN(12), priority: random.IntN(priorities), only: -1, mayStop: random.IntN(5) > 0}
		if random.IntN(6) == 0 {
			vm.only = random.IntN(len(c.room))
		}
		if random.IntN(4) == 0 {
			vm.group = 1 + random.IntN(2)
		}
		c.vms = append(c.vms, vm)
	}
	return c
}

func (c crowd) fits(placed []int, node int) bool {
	vm := c.vms[len(placed)]
	used := 0
	for i, at := range placed {
		if at == node {
			used += c.vms[i].gib
			if vm.group > 0 && c.vms[i].group == vm.group {
				return false
			}
		}
	}
	return used+vm.gib <= c.room[node] && (vm.only < 0 || vm.only == node)
}

// leastLoss tries every node, and none, for each VM that is not yet placed.
func (c crowd) leastLoss(placed []int) loss {
	if len(placed) == len(c.vms) {
		return loss{}
	}
	least := c.leastLoss(append(placed, -1)).with(c.vms[len(placed)])
	for node := range c.room {
		if c.fits(placed, node) {
			if l := c.leastLoss(append(placed, node)); slices.Compare(l[:], least[:]) < 0 {
				least = l
			}
		}
	}
	return least
}

func (c crowd) plan() []*Node {
	var options Options
	objects := []cluster.Object{fixture.KubeVirt("v1.9.0")}
	for i, gib := range c.room {
		objects = append(objects, roomFor(fmt.Sprint("t", i), gib))
	}
	// Each VM has a node of its own, on which it could start again.
	var sources []string
	for i, vm := range c.vms {
		name := fmt.Sprint(i)
		like := []fixture.PodOption{fixture.Labels("group", fmt.Sprint(vm.group))}
		if vm.only >= 0 {
			like = append(like,
				fixture.OnNodes(fixture.NodeTerm(corev1.LabelHostname, corev1.NodeSelectorOpIn,
					fmt.Sprint("t", vm.only), "s"+name)))
		}
		if vm.group > 0 {
			like = append(like, fixture.AwayFrom(fixture.Term(corev1.LabelHostname, "group", fmt.Sprint(vm.group))))
		}
		if vm.mayStop {
			options.StopVMs = append(options.StopVMs, plantest.Names(name)...)
		}
		guest := sized(name, vm.gib, int32(vm.priority), fixture.LikePod(like...), func(vmi *cluster.VMI) {
			vmi.Status.NodeName = "s" + name
		})
		objects = append(objects, guest, fixture.Node("s"+name))
		sources = append(sources, "s"+name)
	}
	return New(fixture.Snapshot(objects...), &options, Hints{}).Drain(sources...)
}

func TestTheChoiceOfShutdownsIsThatOfBruteForce(t *testing.T) {
	withShutdowns := 0
	for seed := range uint64(600) {
		c := newCrowd(rand.New(rand.NewPCG(seed, 0)))
		var got loss
		var placed []int
		for i, n := range c.plan() {
			vm := n.VMs[0]
			node := -1
			switch {
			case vm.Action == report.VMMigrate && vm.Target != "":
				node = int(vm.Target[1] - '0')
				if !c.fits(placed, node) {
					t.Fatalf("seed %d: VM %d does not fit on %s: %+v", seed, i, vm.Target, c)
				}
			case vm.Action == report.VMStop && c.vms[i].mayStop, vm.Action == report.VMBlocked && !c.vms[i].mayStop:
				got = got.with(c.vms[i])
			default:
				t.Fatalf("seed %d: VM %d gets %s (%s): %+v", seed, i, vm.Action, vm.Message, c)
			}
			placed = append(placed, node)
		}
		want := c.leastLoss(nil)
		if blocked := want[0] > 0; blocked != (got[0] > 0) || !blocked && got != want {
			t.Errorf("seed %d: the plan loses %v, and the least is %v: %+v", seed, got, want, c)
		} else if !blocked && want != (loss{}) {
			withShutdowns++
		}
	}
	if withShutdowns < 200 {
		t.Errorf("only %d clusters had a choice to make", withShutdowns)
	}
}
