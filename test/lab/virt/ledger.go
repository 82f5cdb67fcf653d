package virt

import (
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

// recordInLedger keeps the ledger. It goes by what the API server stored, not by what
// a loop tried to write, so a write that is retried counts once.
func (s *StandIn) recordInLedger(before, after *instance) {
	var old, now virtv1.VirtualMachineInstanceStatus
	var key control.Key
	if before != nil {
		old = before.Status
		key = control.KeyOf(before)
	}
	if after != nil {
		now = after.Status
		key = control.KeyOf(after)
	}
	write := func(kind ledger.Kind, from, to string) {
		s.ledger.Record(ledger.Entry{Kind: kind, Namespace: key.Namespace, VM: key.Name, From: from, To: to})
	}
	if started := startedCopy(now); started != "" && started != startedCopy(old) {
		write(ledger.Copy, now.MigrationState.SourceNode, now.MigrationState.TargetNode)
	}
	wasRunning := old.Phase == virtv1.Running
	isRunning := now.Phase == virtv1.Running
	switch {
	case !wasRunning && isRunning:
		write(ledger.Boot, "", now.NodeName)
	case wasRunning && now.Phase == virtv1.Succeeded:
		write(ledger.Shutdown, old.NodeName, "")
	case wasRunning && !isRunning:
		write(ledger.Crash, old.NodeName, "")
	case wasRunning && old.NodeName != now.NodeName:
		write(ledger.Move, old.NodeName, now.NodeName)
	}
}

// startedCopy returns the UID of the latest migration, if that has begun to copy.
func startedCopy(status virtv1.VirtualMachineInstanceStatus) string {
	if state := status.MigrationState; state != nil && state.StartTimestamp != nil {
		return string(state.MigrationUID)
	}
	return ""
}
