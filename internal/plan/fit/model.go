package fit

import (
	"hash/maphash"
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// noNode is the index of no node.
const noNode = -1

// Model holds the indexes of one snapshot. It fills them as they are needed, so
// neither it nor its forecasts may be used concurrently.
type Model struct {
	snapshot  *cluster.Snapshot
	nodes     []*corev1.Node
	nodeIndex map[string]int // by name
	states    []nodeState    // by node

	columns     map[corev1.ResourceName]int // of each resource in a resourceTable
	allocatable resourceTable
	free        resourceTable
	scales      []scoreScale // by node

	attachLimits map[corev1.ResourceName]map[string]int64 // and then by the node's name
	volumeUsers  map[csiVolume][]volumeUser               // in the order of their ids
	draResources sets.Set[corev1.ResourceName]

	// placed has each pod of the snapshot at its id, or nil if it holds no room on a node.
	placed []*placedPod
	pods   *podIndex
	// lowestVMPriority is no higher than that of the launcher which is the easiest to preempt.
	lowestVMPriority int32

	seed               maphash.Seed             // random, but it decides only the keys of filters
	filters            map[uint64][]*nodeFilter // by filterHash
	volumeNodes        cache[string, []bool]    // by describeTopology
	topologies         cache[string, *topology] // by label key
	reclaimable        cache[preemptionKey, resourceTable]
	roomWhenEmptyCache cache[int, resourceRow] // by node
	lastPreference     preference
	// effortSpent adds up that of all searches for a packing, so that a task of many can be bounded as a whole.
	effortSpent int
}

// cache computes each value when it is first asked for.
type cache[K comparable, V any] map[K]V

// get returns the value for a key, and calls compute only if it has none yet.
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
		snapshot:           s,
		nodes:              s.Nodes,
		nodeIndex:          make(map[string]int, len(s.Nodes)),
		seed:               maphash.MakeSeed(),
		filters:            map[uint64][]*nodeFilter{},
		volumeNodes:        cache[string, []bool]{},
		topologies:         cache[string, *topology]{},
		reclaimable:        cache[preemptionKey, resourceTable]{},
		roomWhenEmptyCache: cache[int, resourceRow]{},

		attachLimits: attachLimits(s),
		volumeUsers:  map[csiVolume][]volumeUser{},
		draResources: draResources(s),

		placed:           make([]*placedPod, len(s.Pods)),
		pods:             newPodIndex(s),
		lowestVMPriority: math.MaxInt32,
	}
	for n, node := range m.nodes {
		m.nodeIndex[node.Name] = n
		m.states = append(m.states, nodeState{cordoned: node.Spec.Unschedulable, ready: cluster.NodeReady(node)})
	}
	m.indexResources()
	for id := range s.Pods {
		m.addVolumeUser(id)
		m.chargePod(id)
	}
	return m
}

// nodeOf returns the node on which a pod of the snapshot holds room, or noNode.
func (m *Model) nodeOf(pod *corev1.Pod) int {
	if cluster.Finished(pod) {
		return noNode
	}
	return m.nodeNamed(pod.Spec.NodeName)
}

// chargePod subtracts the requests of a pod of the snapshot from its node, if it has one, and indexes the pod.
func (m *Model) chargePod(id int) {
	pod := m.snapshot.Pods[id]
	n := m.nodeOf(pod)
	if n == noNode {
		return
	}
	placed := &placedPod{pod: pod, node: n, id: id, needs: m.withVolumes(m.needsOf(pod), m.attachedFor(id, n))}
	for _, term := range requiredAntiAffinityTerms(pod) {
		placed.antiAffinity = append(placed.antiAffinity, admittedTerm(m.snapshot, pod, term))
	}
	m.placed[id] = placed
	m.pods.add(placed)
	m.free.row(n).subtract(placed.needs)
	if cluster.IsLauncher(pod) {
		m.lowestVMPriority = min(m.lowestVMPriority, schedulinghelper.PodPriority(pod))
	}
}

// findPlaced returns the placedPod for a pod of the snapshot, or for a copy of one. It returns nil if there is none.
func (m *Model) findPlaced(pod *corev1.Pod) *placedPod {
	id, found := m.snapshot.Pods.Position(pod.Namespace, pod.Name)
	if !found || m.snapshot.Pods[id].UID != pod.UID {
		return nil
	}
	return m.placed[id]
}

// nodeNamed returns the index of a node, or noNode.
func (m *Model) nodeNamed(name string) int {
	if n, ok := m.nodeIndex[name]; ok {
		return n
	}
	return noNode
}

// nodesNamed returns the indexes of some nodes. It leaves out the names that are unknown.
func (m *Model) nodesNamed(names []string) []int {
	nodes := make([]int, 0, len(names))
	for _, name := range names {
		if n, ok := m.nodeIndex[name]; ok {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// placedPod is a pod that takes up room on a node, or is about to.
type placedPod struct {
	pod          *corev1.Pod
	node         int
	id           int // its position among the snapshot's pods; unset for a predicted pod
	needs        []resourceNeed
	antiAffinity []podTerm // the required terms
}

// newPredictedPod works out the needs and the anti-affinity of a pod that has no node yet.
func (m *Model) newPredictedPod(pod *corev1.Pod) placedPod {
	return placedPod{
		pod:          pod,
		node:         noNode,
		needs:        m.withVolumes(m.needsOf(pod), m.mountedVolumes(pod)),
		antiAffinity: predictedTerms(m.snapshot, pod, requiredAntiAffinityTerms(pod)),
	}
}
