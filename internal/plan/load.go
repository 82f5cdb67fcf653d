package plan

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// Load is what a node's drain has to move.
type Load struct {
	VMs         int
	MemoryBytes int64
	// Seconds is the sum of the migrations' likely times.
	Seconds float64
}

// knownLoad is the load of a node with certain VMIs.
type knownLoad struct {
	Load
	vmis []*cluster.VMI
}

// LoadOf returns a node's load. A roll asks for that of every pending node at each choice, so it is remembered for as
// long as the node has the same VMIs.
func (p *Planner) LoadOf(node string) Load {
	vmis := p.snapshot.VMIsOn(node)
	if known := p.loads[node]; slices.Equal(known.vmis, vmis) {
		return known.Load
	}
	var load Load
	for _, vmi := range vmis {
		if vmi.IsFinal() {
			continue
		}
		takes, _ := p.migrations().Migration(vmi)
		load.VMs++
		load.MemoryBytes += cluster.GuestMemory(vmi)
		load.Seconds += takes.Seconds()
	}
	p.loads[node] = knownLoad{Load: load, vmis: vmis}
	return load
}
