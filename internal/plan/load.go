package plan

import (
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// Load is what a node's drain has to move.
type Load struct {
	VMs         int
	MemoryBytes int64
	// Seconds is the sum of the migrations' likely times.
	Seconds float64
}

// LoadOf returns a node's load. A roll asks for that of every pending node at each choice, so it is remembered.
func (p *Planner) LoadOf(node string) Load {
	load, known := p.loads[node]
	if known {
		return load
	}
	for _, vmi := range p.snapshot.VMIsOn(node) {
		if vmi.IsFinal() {
			continue
		}
		takes, _ := p.migrations().Migration(vmi)
		load.VMs++
		load.MemoryBytes += cluster.GuestMemory(vmi)
		load.Seconds += takes.Seconds()
	}
	p.loads[node] = load
	return load
}
