package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// Scenario says how the nodes differ from the snapshot.
type Scenario struct {
	// Draining are the nodes of this drain. Nothing is placed there, even if it
	// tolerates the cordon; for topology spread they count as cordoned.
	Draining []string
	// InMaintenance are the nodes of other drains. Nothing is placed there either.
	InMaintenance []string
	// Restored are nodes to treat as Ready and uncordoned. Draining outranks it.
	Restored []string
	// PausedGuests names, by node, a guest that an error paused as it arrived. No migration is sent there.
	PausedGuests map[string]string
}

// Forecast is a snapshot under a scenario, with some pods gone and others added.
type Forecast struct {
	model   *Model
	states  []nodeState // never changed, so forks share it
	free    resourceTable
	gone    bitset // by the id of a placedPod
	removed []*placedPod
	assumed []*placedPod
}

// nodeState is the part of a node that a scenario can change.
type nodeState struct {
	cordoned, ready, draining, inMaintenance, restored bool
	pausedGuest                                        string
}

// Forecast starts a forecast. Names of unknown nodes are ignored.
func (m *Model) Forecast(s Scenario) *Forecast {
	states := slices.Clone(m.states)
	for _, n := range m.nodesNamed(s.InMaintenance) {
		states[n].inMaintenance = true
	}
	for _, n := range m.nodesNamed(s.Restored) {
		states[n] = nodeState{ready: true, restored: true}
	}
	for node, guest := range s.PausedGuests {
		if n := m.nodeNamed(node); n != noNode {
			states[n].pausedGuest = guest
		}
	}
	for _, n := range m.nodesNamed(s.Draining) {
		states[n].draining = true
		states[n].cordoned = true
	}
	return &Forecast{model: m, states: states, free: m.free.clone(), gone: newBitset(len(m.pods.placed))}
}

// Fork returns an independent copy.
func (f *Forecast) Fork() *Forecast {
	return &Forecast{
		model:   f.model,
		states:  f.states,
		free:    f.free.clone(),
		gone:    slices.Clone(f.gone),
		removed: slices.Clone(f.removed),
		assumed: slices.Clone(f.assumed),
	}
}

// Remove takes a pod of the snapshot away, and with a launcher its attachment pod. It ignores one that holds no room.
func (f *Forecast) Remove(pod *corev1.Pod) {
	r := f.placedPodFor(pod)
	if r == nil {
		return
	}
	f.gone.set(r.id)
	f.removed = append(f.removed, r)
	f.free.row(r.node).give(r.needs)
	for _, attachment := range cluster.Filter(f.model.snapshot.PodsOf(pod.UID), cluster.IsHotplug) {
		f.Remove(attachment)
	}
}

// Assume counts a predicted pod as placed on a node, whether or not it fits.
func (f *Forecast) Assume(pod *corev1.Pod, node string) {
	if n := f.model.nodeNamed(node); n != noNode {
		f.settle(f.model.predicted(pod), n)
	}
}

func (f *Forecast) settle(r placedPod, node int) {
	r.node = node
	f.assumed = append(f.assumed, &r)
	f.free.row(node).take(r.needs)
}

// placedPodFor finds a pod of the snapshot that still holds room, or returns nil.
func (f *Forecast) placedPodFor(pod *corev1.Pod) *placedPod {
	if pod == nil {
		return nil
	}
	r := f.model.pods.find(pod)
	if r == nil || f.gone.has(r.id) {
		return nil
	}
	return r
}

// present visits those of the snapshot's placed pods that have not been removed,
// and then the assumed pods that c concerns.
func (f *Forecast) present(placed []*placedPod, c constraint, visit func(*placedPod)) {
	for _, r := range placed {
		if !f.gone.has(r.id) {
			visit(r)
		}
	}
	for _, r := range f.assumed {
		if c.concerns(r) {
			visit(r)
		}
	}
}

// RequestedMemory returns, in the order of the snapshot's nodes, the bytes that the pods on each request.
func (f *Forecast) RequestedMemory() []int64 {
	requested := make([]int64, len(f.model.nodes))
	for n, node := range f.model.nodes {
		requested[n] = node.Status.Allocatable.Memory().Value() - f.free.row(n)[columnMemory]
	}
	return requested
}
