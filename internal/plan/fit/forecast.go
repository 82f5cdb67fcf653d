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
	gone    bitset // the ids of the removed pods
	removed []*placedPod
	added   []*placedPod
	// addedIndex is shared by forks, so it also lists the pods that the others have added.
	addedIndex *listIndex
}

// nodeState is the part of a node that a scenario can change.
type nodeState struct {
	cordoned      bool
	ready         bool
	draining      bool
	inMaintenance bool
	restored      bool   // its taints for a cordon or for not being Ready are ignored
	pausedGuest   string // a VM that an error paused as it arrived, or ""
	dead          bool   // it is not ready either, and its pods no longer count
}

// inService reports whether a node is Ready, and no drain has it.
func (s *nodeState) inService() bool { return s.ready && !s.draining && !s.inMaintenance }

// Forecast starts a forecast. Names of unknown nodes are ignored.
func (m *Model) Forecast(s Scenario) *Forecast {
	return &Forecast{
		model:      m,
		states:     m.statesUnder(s),
		free:       m.free.clone(),
		gone:       newBitset(len(m.placed)),
		addedIndex: &listIndex{},
	}
}

// statesUnder returns the state of each node in a scenario.
func (m *Model) statesUnder(s Scenario) []nodeState {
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
	return states
}

// ForkUnder returns an independent copy that has another scenario.
func (f *Forecast) ForkUnder(s Scenario) *Forecast {
	fork := f.Fork()
	fork.states = f.model.statesUnder(s)
	return fork
}

// Fork returns an independent copy.
func (f *Forecast) Fork() *Forecast {
	return &Forecast{
		model:      f.model,
		states:     f.states,
		free:       f.free.clone(),
		gone:       slices.Clone(f.gone),
		removed:    slices.Clip(f.removed),
		added:      slices.Clip(f.added),
		addedIndex: f.addedIndex,
	}
}

// Remove takes a pod of the snapshot away, and with a launcher its attachment pod. It ignores a pod
// that holds no room on a node.
func (f *Forecast) Remove(pod *corev1.Pod) {
	placed := f.placedPodFor(pod)
	if placed == nil {
		return
	}
	f.gone.set(placed.id)
	f.removed = append(f.removed, placed)
	f.free.row(placed.node).add(placed.needs)
	for _, attachment := range cluster.Filter(f.model.snapshot.PodsOf(pod.UID), cluster.IsHotplug) {
		f.Remove(attachment)
	}
}

// Assume counts a predicted pod as placed on a node, whether or not it fits.
func (f *Forecast) Assume(pod *corev1.Pod, node string) {
	if n := f.model.nodeNamed(node); n != noNode {
		f.add(f.model.newPredictedPod(pod), n)
	}
}

// add puts a predicted pod on node n, and subtracts its requests from what is free there.
func (f *Forecast) add(predicted placedPod, n int) {
	predicted.node = n
	f.addedIndex.add(len(f.added), &predicted)
	f.added = append(f.added, &predicted)
	f.free.row(n).subtract(predicted.needs)
}

// addedAt returns the added pods at some sorted positions, leaving out the positions that only a fork has.
func (f *Forecast) addedAt(positions []int) []*placedPod {
	own, _ := slices.BinarySearch(positions, len(f.added))
	pods := make([]*placedPod, own)
	for i := range pods {
		pods[i] = f.added[positions[i]]
	}
	return pods
}

// placedPodFor finds a pod of the snapshot that still holds room, or returns nil.
func (f *Forecast) placedPodFor(pod *corev1.Pod) *placedPod {
	if pod == nil {
		return nil
	}
	placed := f.model.findPlaced(pod)
	if placed == nil || f.gone.has(placed.id) {
		return nil
	}
	return placed
}

// forEachPresent visits those of some pods of the snapshot, given by their ids, that still hold room,
// and then the added pods that a constraint concerns.
func (f *Forecast) forEachPresent(inSnapshot []int, c constraint, visit func(*placedPod)) {
	for _, id := range inSnapshot {
		if placed := f.model.placed[id]; placed != nil && !f.gone.has(id) && !f.states[placed.node].dead {
			visit(placed)
		}
	}
	for _, added := range f.addedAt(c.candidatesIn(f.addedIndex)) {
		if !f.states[added.node].dead && c.concerns(added) {
			visit(added)
		}
	}
}

// RequestedMemory returns, in the order of the snapshot's nodes, the bytes that the pods on each request.
func (f *Forecast) RequestedMemory() []int64 { return f.model.memoryTaken(f.free) }
