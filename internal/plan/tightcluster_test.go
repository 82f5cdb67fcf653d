package plan

import (
	"fmt"
	"math/rand/v2"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// tightCluster is a small, full cluster whose rules are simple enough for brute force. That shares no code with the
// planner. Its first node, n1, is the one to drain.
type tightCluster struct {
	nodes []tightNode
	vms   []tightVM
}

type tightNode struct {
	gibibytes, pods int
	fast            bool
}

type tightVM struct {
	node, gibibytes int
	// group is 0, or the number of some VMs that keep to different nodes.
	group int
	// needsFast keeps it to the fast nodes, and restarts gives it the eviction strategy None.
	needsFast, restarts bool
}

const tightZones = 2

func tightNodeName(n int) string { return fmt.Sprint("n", n+1) }

func tightNodeIndex(name string) int { return int(name[1] - '1') }

func tightVMName(i int) string { return fmt.Sprintf("vm-%c", 'a'+i) }

func tightVMIndex(name string) int { return int(name[len(name)-1] - 'a') }

// newTightCluster fills some nodes, each with up to three VMs. Those of the first are the largest.
func newTightCluster(seed uint64, nodes int) tightCluster {
	random := rand.New(rand.NewPCG(seed, 0))
	var c tightCluster
	for n := range nodes {
		c.nodes = append(c.nodes, tightNode{
			gibibytes: 10 + random.IntN(7),
			pods:      3 + random.IntN(3),
			fast:      random.IntN(4) > 0,
		})
		for range 2 + random.IntN(2) {
			vm := tightVM{node: n, gibibytes: 1 + random.IntN(5), needsFast: random.IntN(8) == 0}
			if n == 0 {
				vm.gibibytes += 4
			} else {
				vm.restarts = random.IntN(8) == 0
			}
			if random.IntN(4) == 0 {
				vm.group = 1 + random.IntN(2)
			}
			if c.fits(vm, n) {
				c.vms = append(c.vms, vm)
			}
		}
	}
	return c
}

// suits reports whether node n could run a VM if it were empty.
func (c tightCluster) suits(vm tightVM, n int) bool {
	return vm.gibibytes <= c.nodes[n].gibibytes && (c.nodes[n].fast || !vm.needsFast)
}

// hasGroupMate reports whether a VM of the same group is on node n.
func (c tightCluster) hasGroupMate(vm tightVM, n int) bool {
	isMate := func(other tightVM) bool { return other.node == n && other.group == vm.group }
	return vm.group != 0 && slices.ContainsFunc(c.vms, isMate)
}

// fits reports whether node n takes one more VM.
func (c tightCluster) fits(vm tightVM, n int) bool {
	free := c.nodes[n]
	for _, other := range c.vms {
		if other.node == n {
			free.gibibytes -= other.gibibytes
			free.pods--
		}
	}
	return free.pods > 0 && free.gibibytes >= vm.gibibytes && c.suits(vm, n) && !c.hasGroupMate(vm, n)
}

// with returns the cluster once a VM is on node n.
func (c tightCluster) with(vm, n int) tightCluster {
	c.vms = slices.Clone(c.vms)
	c.vms[vm].node = n
	return c
}

// vmsOn returns the indexes of the VMs on some nodes.
func (c tightCluster) vmsOn(nodes ...int) []int {
	var vms []int
	for i, vm := range c.vms {
		if slices.Contains(nodes, vm.node) {
			vms = append(vms, i)
		}
	}
	return vms
}

// fewestLeftOut tries every way to put some VMs on the nodes that are allowed for them.
func (c tightCluster) fewestLeftOut(vms []int, allowed func(vm, n int) bool) int {
	if len(vms) == 0 {
		return 0
	}
	fewest := len(vms)
	for n := range c.nodes {
		if fewest > 0 && allowed(vms[0], n) && c.fits(c.vms[vms[0]], n) {
			fewest = min(fewest, c.with(vms[0], n).fewestLeftOut(vms[1:], allowed))
		}
	}
	if fewest > 1 {
		fewest = min(fewest, 1+c.fewestLeftOut(vms[1:], allowed))
	}
	return fewest
}

func (c tightCluster) snapshot() *cluster.Snapshot {
	objects := []cluster.Object{fixture.KubeVirt("v1.9.0")}
	for n, node := range c.nodes {
		objects = append(objects, fixture.Node(tightNodeName(n),
			fixture.Allocatable(corev1.ResourceMemory, fmt.Sprint(node.gibibytes, "Gi")),
			fixture.Allocatable(corev1.ResourcePods, fmt.Sprint(node.pods)),
			fixture.NodeLabels("fast", fmt.Sprint(node.fast)),
			fixture.Zone(fmt.Sprint("zone-", n%tightZones))))
	}
	for i, vm := range c.vms {
		options := []fixture.GuestOption{launcherOf(vm.gibibytes)}
		if group := fmt.Sprint(vm.group); vm.group != 0 {
			apart := fixture.AwayFrom(fixture.Term(corev1.LabelHostname, "group", group))
			options = append(options, fixture.LikePod(fixture.Labels("group", group), apart))
		}
		if vm.needsFast {
			options = append(options, fixture.Spec(func(spec *virtv1.VirtualMachineInstanceSpec) {
				spec.NodeSelector = map[string]string{"fast": "true"}
			}))
		}
		if vm.restarts {
			options = append(options, fixture.Eviction(virtv1.EvictionStrategyNone))
		}
		objects = append(objects, fixture.VM(tightVMName(i), tightNodeName(vm.node), options...))
	}
	return fixture.Snapshot(objects...)
}

// launcherOf sizes a guest so that its launcher takes a whole number of GiB.
func launcherOf(gibibytes int) fixture.GuestOption {
	memory := resource.NewQuantity(int64(gibibytes)<<30, resource.BinarySI)
	memory.Sub(resource.MustParse(fixture.LauncherOverhead))
	return fixture.Memory(memory.String())
}

// nodeOf returns a node with some GiB of memory.
func nodeOf(gibibytes int, name string, options ...fixture.NodeOption) *corev1.Node {
	memory := fixture.Allocatable(corev1.ResourceMemory, fmt.Sprint(gibibytes, "Gi"))
	return fixture.Node(name, append(options, memory)...)
}
