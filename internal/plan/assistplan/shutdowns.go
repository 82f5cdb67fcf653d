package assistplan

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// ShutdownCounter counts the VMs that go down in one node's update, for --max-shutdowns. Its zero value works.
type ShutdownCounter struct {
	// inTry is set from the first step at which the updater is taking the node, until it has let go of it.
	inTry bool
	// guests has, by VMI, the VMs that have been on the node in that try.
	guests map[types.UID]string
}

// Count returns the count that a node's note should have now, which may be nil. It adds to it only if there is a
// limit, and only until it is beyond that, so that the note cannot grow without end.
func (c *ShutdownCounter) Count(
	s *cluster.Snapshot, node *corev1.Node, update platform.Update, limit *int,
) *undo.ShutdownCount {
	var count *undo.ShutdownCount
	if note, _ := undo.ReadNote(node); note != nil {
		count = note.Shutdowns
	}
	// The node reboots in the middle of the last try, and that try's VMs do not begin a new count.
	betweenTries := !c.inTry && undo.OfNode(s, node.Name) == nil
	if count != nil && betweenTries && count.IsOver(node, s.Now) {
		count = nil
	}
	if update.Stage < platform.Taking || limit == nil {
		*c = ShutdownCounter{}
		return count
	}
	c.followGuests(s, node.Name)
	for _, shutdown := range c.findShutdowns(s, node.Name) {
		if count == nil {
			count = &undo.ShutdownCount{BootID: node.Status.NodeInfo.BootID}
		}
		if count.Has(shutdown.VMI) || len(count.VMs) > *limit {
			continue
		}
		count.VMs = append(count.VMs, shutdown)
		if update.Unmarked {
			count.Until = new(metav1.NewTime(s.Now.Add(updateLength)).Rfc3339Copy())
		}
	}
	return count
}

// followGuests adds the VMs that run on a node to those of the present try, which it begins if need be.
func (c *ShutdownCounter) followGuests(s *cluster.Snapshot, node string) {
	if !c.inTry {
		*c = ShutdownCounter{inTry: true, guests: map[types.UID]string{}}
	}
	for _, vmi := range s.VMIsOn(node) {
		if !vmi.IsFinal() {
			c.guests[vmi.UID] = cluster.Key(vmi)
		}
	}
}

// findShutdowns returns the VMs that we have shut down in the present try, and those whose pods have been removed.
func (c *ShutdownCounter) findShutdowns(s *cluster.Snapshot, node string) []undo.Shutdown {
	var shutdowns []undo.Shutdown
	for _, vm := range undo.DownVMs(s, node) {
		record, _ := undo.ReadVM(vm)
		if record.ShutdownBegun(vm, s.VMIs.Get(vm.Namespace, vm.Name)) {
			shutdowns = append(shutdowns, undo.Shutdown{VM: cluster.Key(vm), VMI: record.VMI})
		}
	}
	for _, vmi := range slices.Sorted(maps.Keys(c.guests)) {
		end := s.ObservedEndOf(vmi)
		podWasRemoved := end.Cause == cluster.EndEvicted || end.Cause == cluster.EndPodRemoved
		if podWasRemoved && end.Node == node {
			shutdowns = append(shutdowns, undo.Shutdown{VM: c.guests[vmi], VMI: vmi})
		}
	}
	return shutdowns
}
