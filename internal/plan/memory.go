package plan

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// memoryOf returns the memory that is requested on each of a snapshot's nodes in two forecasts.
func memoryOf(s *cluster.Snapshot, before, after *fit.Forecast) []report.Memory {
	memory := make([]report.Memory, len(s.Nodes))
	requested := after.RequestedMemory()
	for i, bytes := range before.RequestedMemory() {
		memory[i] = report.Memory{
			Node:             s.Nodes[i].Name,
			AllocatableBytes: s.Nodes[i].Status.Allocatable.Memory().Value(),
			BeforeBytes:      bytes,
			AfterBytes:       requested[i],
		}
	}
	return memory
}

// MemoryBetween returns the memory that is requested on each node in the snapshots of two planners, which have the
// same nodes.
func MemoryBetween(before, after *Planner) []report.Memory {
	return memoryOf(before.snapshot, before.model.Forecast(fit.Scenario{}), after.model.Forecast(fit.Scenario{}))
}

// MemoryAfter returns a plan's figures with those of a later snapshot in place of its forecast.
func MemoryAfter(planned []report.Memory, s *cluster.Snapshot) []report.Memory {
	requested := map[string]int64{}
	for i, bytes := range fit.NewModel(s).Forecast(fit.Scenario{}).RequestedMemory() {
		requested[s.Nodes[i].Name] = bytes
	}
	memory := slices.Clone(planned)
	for i := range memory {
		memory[i].AfterBytes = requested[memory[i].Node]
	}
	return memory
}
