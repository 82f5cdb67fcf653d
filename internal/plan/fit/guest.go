package fit

import (
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// Boot is the pod with which a VM would boot again. It depends on no forecast, so one serves for many plans.
type Boot struct {
	pending *pendingPod
	// hosts are the nodes that could run it if they were empty and in service.
	hosts bitset
}

// NewBoot looks a predicted pod up in the model.
func (m *Model) NewBoot(next Prediction) *Boot {
	allBack := &Forecast{model: m, states: slices.Repeat([]nodeState{{ready: true, restored: true}}, len(m.nodes))}
	boot := &Boot{pending: allBack.newPendingPod(Request{Prediction: next}), hosts: newBitset(len(m.nodes))}
	for n := range m.nodes {
		if allBack.suits(boot.pending, n) && !m.roomWhenEmpty(n).lacks(boot.pending.needs) {
			boot.hosts.set(n)
		}
	}
	return boot
}

// IsTied reports whether no node but one could ever run a VM.
func (m *Model) IsTied(boot *Boot, node string) bool {
	others := boot.hosts.len()
	if boot.hosts.has(m.nodeNamed(node)) {
		others--
	}
	return others == 0
}

// Launchers yields every launcher that is on a node, or is forecast to be, with the name of that node.
func (f *Forecast) Launchers() iter.Seq2[*corev1.Pod, string] {
	return func(yield func(*corev1.Pod, string) bool) {
		var running []*placedPod
		for id, placed := range f.model.placed {
			if placed != nil && !f.gone.has(id) {
				running = append(running, placed)
			}
		}
		for _, placed := range slices.Concat(running, f.added) {
			if !cluster.IsLauncher(placed.pod) {
				continue
			}
			if more := yield(placed.pod, f.model.nodes[placed.node].Name); !more {
				return
			}
		}
	}
}

// Guest is a VM that would have to boot elsewhere if its node died.
type Guest struct {
	Name, Node string
	Boot       *Boot
}

// InService reports whether a node is Ready, and no drain has it.
func (f *Forecast) InService(node string) bool { return f.states[f.model.nodeNamed(node)].inService() }

// PlaceGuests finds other nodes for some guests, and adds them there. It returns the node of each, or "".
func (f *Forecast) PlaceGuests(guests []Guest) []string {
	nodes := make([]string, len(guests))
	for i, placement := range f.place(bootsOf(guests)) {
		nodes[i] = placement.Node
	}
	return nodes
}

// TargetsBesideFailure returns nodes for some requests that leave room for the guests of some nodes, should those die.
// It returns nil if it finds none, and leaves the forecast as it is.
func (f *Forecast) TargetsBesideFailure(requests []Request, dead []string, guests []Guest) []string {
	after := f.withDead(f.model.nodesNamed(dead))
	targets := after.targets(append(after.newPendingPods(requests), bootsOf(guests)...))
	if slices.Contains(targets, "") {
		return nil
	}
	return targets[:len(requests)]
}

// withDead returns an independent copy in which some nodes are dead.
func (f *Forecast) withDead(nodes []int) *Forecast {
	after := f.Fork()
	after.states = slices.Clone(f.states)
	for _, n := range nodes {
		// Nothing is placed on a node that is draining, under any assumption.
		after.states[n] = nodeState{dead: true, draining: true}
	}
	return after
}

func bootsOf(guests []Guest) []*pendingPod {
	batch := make([]*pendingPod, len(guests))
	for i, guest := range guests {
		batch[i] = guest.Boot.pending
	}
	return batch
}
