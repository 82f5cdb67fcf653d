package migration

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// history is what one node's maintenance has tried to get one VMI off one node.
type history struct {
	// node is the one whose maintenance that is. It differs from source if the VMI makes room, or is brought back.
	node, source string
	failures     int
	lastFailure  failure
	retryAt      time.Time
	// failedTargets are the nodes that the VMI has failed to reach.
	failedTargets []string
	// counted are the migrations whose end is not to be added to failures again.
	counted sets.Set[types.UID]
	// stalled are those of them whose copy moved no data.
	stalled sets.Set[types.UID]
	// current is nil between attempts, and latest only before the first.
	current, latest *attempt
	// overrun is set if the last attempt ran out of time.
	overrun *overrun
	// everOverran is set if any attempt has, in whichever run.
	everOverran bool
	// autoConverge is set while the VMI's attempts get a policy of their own.
	autoConverge bool
	// arrivalReported is set once the end of a Request has been reported.
	arrivalReported bool
}

// history returns that of a VMI, and begins one if there is none.
func (m *Migrator) history(vmi types.UID) *history {
	if m.histories[vmi] == nil {
		m.histories[vmi] = &history{counted: sets.New[types.UID](), stalled: sets.New[types.UID]()}
	}
	return m.histories[vmi]
}

// updateHistory counts a VMI's new failures, decides whether it gets auto-converge, and returns its history.
// active is its unfinished migration, or nil. A VMI starts afresh on another node, and for another maintenance.
func (m *Migrator) updateHistory(
	ctx context.Context, s *cluster.Snapshot, move Move, active *cluster.Migration,
) *history {
	h := m.history(move.VMI.UID)
	isSameMove := h.source == move.source() && h.node == move.Node
	if h.source != "" && !isSameMove {
		delete(m.histories, move.VMI.UID)
		h = m.history(move.VMI.UID)
	}
	h.node = move.Node
	h.source = move.source()
	m.endCurrentAttempt(ctx, s, move, h, active)
	m.countEarlierFailures(ctx, s, move, h)
	h.everOverran = h.everOverran || h.overranBefore(s, move.VMI)

	throttlingCanHelp := h.everOverran && h.lastFailure.kind != failedStalled
	stillTrying := active != nil || !m.outOfAttempts(move, h)
	h.autoConverge = throttlingCanHelp && m.mayThrottle(move) && stillTrying
	return h
}
