package fit

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// AfterMoves returns the model of a snapshot that differs from this model's only in that some pods have moved, as
// cluster.Moves describes. It works out only what those change. This model stays valid, but the two share their
// indexes, so they may not be used concurrently with each other either.
func (m *Model) AfterMoves(s *cluster.Snapshot, moved []*corev1.Pod) *Model {
	next := *m
	next.snapshot = s
	next.free = m.free.clone()
	next.placed = slices.Clone(m.placed)
	next.volumeUsers = maps.Clone(m.volumeUsers)
	next.roomWhenEmptyCache = maps.Clone(m.roomWhenEmptyCache)
	next.reclaimable = cache[preemptionKey, resourceTable]{}
	for key, room := range m.reclaimable {
		next.reclaimable[key] = room.clone()
	}

	changed := sets.New[int]()
	for _, pod := range moved {
		id, _ := s.Pods.Position(pod.Namespace, pod.Name)
		next.removeVolumeUser(id, m.snapshot.Pods[id])
		next.addVolumeUser(id)
		// One pod on each node is charged for a shared volume, and that may now be another.
		changed.Insert(id)
		changed.Insert(m.sharersOnNode(id)...)
		changed.Insert(next.sharersOnNode(id)...)
	}
	for _, id := range sets.List(changed) {
		next.rechargePod(id)
	}
	return &next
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
