package undo

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// History is what a roll has done on a node, for the report of a later run with the same ID.
type History struct {
	// Start is the time from which the Timeline counts.
	Start    time.Time        `json:"start"`
	Timeline []report.Span    `json:"timeline,omitempty"`
	VMs      []report.VM      `json:"vms,omitempty"`
	MakeRoom []report.Move    `json:"makeRoom,omitempty"`
	Pods     []report.Pod     `json:"pods,omitempty"`
	Budgets  []report.Budget  `json:"budgets,omitempty"`
	Warnings []string         `json:"warnings,omitempty"`
	Failover *report.Failover `json:"failover,omitempty"`
	// CutShort is set if the record had no room for all of it.
	CutShort bool `json:"cutShort,omitempty"`
}

// UnmarshalJSON ignores unknown fields, which no other part of a record does. A report may gain fields in any release,
// and nothing is undone by them.
func (h *History) UnmarshalJSON(text []byte) error {
	type plain History
	return json.Unmarshal(text, (*plain)(h))
}

// shortened returns a history with less in it, or nil if there is nothing more to leave out. What matters least goes
// first, so that the shutdowns stay longest.
func (h *History) shortened() *History {
	short := *h
	short.CutShort = true
	switch {
	case len(h.Pods)+len(h.Warnings) > 0 || h.Failover != nil:
		short.Failover = nil
		short.Pods = nil
		short.Warnings = nil
	case len(h.VMs) > 0:
		migrated := cluster.Filter(h.VMs, func(vm report.VM) bool { return vm.Action == report.VMMigrate })
		others := cluster.Filter(h.VMs, func(vm report.VM) bool { return vm.Action != report.VMMigrate })
		short.VMs = slices.Concat(others, migrated)[:len(h.VMs)*3/4]
	default:
		return nil
	}
	return &short
}
