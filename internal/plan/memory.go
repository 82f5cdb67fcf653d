package plan

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// memoryOf returns the memory that is requested on each of a snapshot's nodes in its model, and at a later time.
func memoryOf(s *cluster.Snapshot, model *fit.Model, later []int64) []report.Memory {
	memory := make([]report.Memory, len(s.Nodes))
	allocatable := model.AllocatableMemory()
	for i, bytes := range model.RequestedMemory() {
		memory[i] = report.Memory{
			Node:             s.Nodes[i].Name,
			AllocatableBytes: allocatable[i],
			BeforeBytes:      bytes,
			AfterBytes:       later[i],
		}
	}
	return memory
}

// MemoryBetween returns the memory that is requested on each node in the snapshots of two planners, which have the
// same nodes.
func MemoryBetween(before, after *Planner) []report.Memory {
	return memoryOf(before.snapshot, before.model, after.model.RequestedMemory())
}

// MemoryAfter returns a plan's figures with those of a later snapshot in place of its forecast.
func MemoryAfter(planned []report.Memory, s *cluster.Snapshot) []report.Memory {
	requested := map[string]int64{}
	for i, bytes := range fit.NewModel(s).RequestedMemory() {
		requested[s.Nodes[i].Name] = bytes
	}
	memory := slices.Clone(planned)
	for i := range memory {
		memory[i].AfterBytes = requested[memory[i].Node]
	}
	return memory
}
