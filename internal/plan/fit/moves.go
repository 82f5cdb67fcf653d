package fit

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// CloneFor returns a copy of the model for a Clone of its snapshot. The two share their indexes, so they may not be
// used concurrently with each other.
func (m *Model) CloneFor(s *cluster.Snapshot) *Model {
	clone := *m
	clone.snapshot = s
	clone.free = m.free.clone()
	clone.placed = slices.Clone(m.placed)
	clone.volumeUsers = maps.Clone(m.volumeUsers)
	clone.roomWhenEmptyCache = cache[int, resourceRow]{}
	clone.reclaimable = cache[preemptionKey, resourceTable]{}
	return &clone
}

// NoteMoves updates the model for some pods that have been moved in its snapshot. It works out only what those change.
// The model's earlier forecasts are no longer valid.
func (m *Model) NoteMoves(moved []*corev1.Pod) {
	// One pod on each node is charged for a shared volume, and that may now be another.
	changed := sets.New[int]()
	for _, pod := range moved {
		id, _ := m.snapshot.Pods.Position(pod.Namespace, pod.Name)
		changed.Insert(id)
		if old := m.placed[id]; old != nil {
			changed.Insert(m.sharersOn(old.node, old.pod)...)
			m.removeVolumeUser(id, old.pod)
		}
		changed.Insert(m.sharersOn(m.nodeOf(pod), pod)...)
		m.addVolumeUser(id)
	}
	for _, id := range sets.List(changed) {
		m.rechargePod(id)
	}
}

// rechargePod gives back the room that a pod held before the moves, and takes what it holds in the snapshot.
func (m *Model) rechargePod(id int) {
	if old := m.placed[id]; old != nil {
		m.free.row(old.node).add(old.needs)
		for _, room := range m.reclaimableWith(old) {
			room.subtract(old.needs)
		}
		delete(m.roomWhenEmptyCache, old.node)
	}
	m.placed[id] = nil
	m.chargePod(id)
	if placed := m.placed[id]; placed != nil {
		for _, room := range m.reclaimableWith(placed) {
			room.add(placed.needs)
		}
		delete(m.roomWhenEmptyCache, placed.node)
	}
}

// reclaimableWith returns the row of a pod's node in each table of reclaimable room that counts the pod.
func (m *Model) reclaimableWith(placed *placedPod) []resourceRow {
	var rows []resourceRow
	for key, room := range m.reclaimable {
		assume := assumptions{level: assumePreemption, preemptBelow: key.below, preemptsVMs: key.preemptsVMs}
		if assume.terminatesOrIsPreempted(placed) {
			rows = append(rows, room.row(placed.node))
		}
	}
	return rows
}
