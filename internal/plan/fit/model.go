package fit

import (
	"hash/maphash"
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// noNode stands where the position of a node in the snapshot is expected.
const noNode = -1

// Model holds the indexes of one snapshot. It fills them as they are needed, so
// neither it nor its forecasts may be used concurrently.
type Model struct {
	snapshot  *cluster.Snapshot
	nodes     []*corev1.Node
	nodeIndex map[string]int
	states    []nodeState

	columns     map[corev1.ResourceName]int
	allocatable resourceTable
	free        resourceTable
	scales      []scale

	attachLimits map[corev1.ResourceName]map[string]int64 // and then by the node's name
	volumeUsers  map[csiVolume][]int                      // the node of each pod that uses it
	draResources sets.Set[corev1.ResourceName]

	pods *podIndex
	// lowestVMPriority is that of the launcher which is the easiest to preempt.
	lowestVMPriority int32

	seed        maphash.Seed // random, but it decides only how profiles are filed
	profiles    map[uint64][]*profile
	volumeNodes cache[string, []bool]
	topologies  cache[string, *topology]
	reclaimable cache[preemption, resourceTable]
	emptied     cache[int, resourceRow]
}

// cache computes each value when it is first asked for.
type cache[K comparable, V any] map[K]V

func (c cache[K, V]) get(key K, compute func() V) V {
	value, ok := c[key]
	if !ok {
		value = compute()
		c[key] = value
	}
	return value
}

// NewModel indexes a snapshot.
func NewModel(s *cluster.Snapshot) *Model {
	m := &Model{
		snapshot:    s,
		nodes:       s.Nodes,
		nodeIndex:   make(map[string]int, len(s.Nodes)),
		seed:        maphash.MakeSeed(),
		profiles:    map[uint64][]*profile{},
		volumeNodes: cache[string, []bool]{},
		topologies:  cache[string, *topology]{},
		reclaimable: cache[preemption, resourceTable]{},
		emptied:     cache[int, resourceRow]{},

		attachLimits: attachLimits(s),
		volumeUsers:  map[csiVolume][]int{},
		draResources: draResources(s),

		lowestVMPriority: math.MaxInt32,
	}
	for n, node := range m.nodes {
		m.nodeIndex[node.Name] = n
		m.states = append(m.states, nodeState{cordoned: node.Spec.Unschedulable, ready: cluster.NodeReady(node)})
	}
	m.indexResources()

	placed := make([]placedPod, 0, len(s.Pods))
	for _, pod := range s.Pods {
		n := m.nodeNamed(pod.Spec.NodeName)
		if n == noNode || cluster.Finished(pod) {
			continue
		}
		attached := m.attach(pod, n)
		r := placedPod{pod: pod, node: n, id: len(placed), needs: m.withVolumes(m.needsOf(pod), attached)}
		m.free.row(n).take(r.needs)
		placed = append(placed, r)
		if cluster.IsLauncher(pod) {
			m.lowestVMPriority = min(m.lowestVMPriority, schedulinghelper.PodPriority(pod))
		}
	}
	m.pods = newPodIndex(s, placed)
	return m
}

func (m *Model) nodeNamed(name string) int {
	if n, ok := m.nodeIndex[name]; ok {
		return n
	}
	return noNode
}

// nodesNamed leaves out the names that are unknown.
func (m *Model) nodesNamed(names []string) []int {
	var nodes []int
	for _, name := range names {
		if n, ok := m.nodeIndex[name]; ok {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// placedPod is a pod that takes up room on a node, or is about to.
type placedPod struct {
	pod      *corev1.Pod
	node     int
	id       int // its position among the snapshot's placed pods; unset for a predicted pod
	needs    []need
	excludes []podTerm // its required anti-affinity
}

// predicted reads a predicted pod.
func (m *Model) predicted(pod *corev1.Pod) placedPod {
	return placedPod{
		pod:      pod,
		node:     noNode,
		needs:    m.withVolumes(m.needsOf(pod), m.mountedVolumes(pod)),
		excludes: predictedTerms(m.snapshot, pod, antiAffinityTerms(pod)),
	}
}

// topology divides the nodes into domains by the value of one label.
type topology struct {
	key     string
	domain  []int // by node; noDomain if the node lacks the label
	domains int
}

const (
	noDomain = -1
	// eachNode is the key of the topology in which every node is alone.
	eachNode = ""
)

func (m *Model) topology(key string) *topology {
	return m.topologies.get(key, func() *topology { return newTopology(m.nodes, key) })
}

func newTopology(nodes []*corev1.Node, key string) *topology {
	t := &topology{key: key, domain: make([]int, len(nodes))}
	seen := map[string]int{}
	for n, node := range nodes {
		value, ok := node.Labels[key]
		if key == eachNode {
			value = node.Name
			ok = true
		}
		if !ok {
			t.domain[n] = noDomain
			continue
		}
		if _, ok := seen[value]; !ok {
			seen[value] = len(seen)
		}
		t.domain[n] = seen[value]
	}
	t.domains = len(seen)
	return t
}

// noun says what a domain is.
func (t *topology) noun() string {
	switch t.key {
	case eachNode, corev1.LabelHostname:
		return "node"
	case corev1.LabelTopologyZone:
		return "zone"
	case corev1.LabelTopologyRegion:
		return "region"
	}
	return nameOr(t.key, "topology") + " domain"
}
