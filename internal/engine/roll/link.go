package roll

import (
	"context"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
)

// drainLink is the drain.Roll of one node, which documents the methods.
type drainLink struct{ node *nodeRoll }

func (l drainLink) Migrator() *migration.Migrator { return l.node.roll.migrator }

func (l drainLink) Hints() plan.RollHints {
	r := l.node.roll
	var hints plan.RollHints
	r.locked(func() { hints = r.schedule.Hints(l.node.Name) })
	return hints
}

func (l drainLink) Returning() []string {
	r := l.node.roll
	var names []string
	r.locked(func() { names = r.schedule.ReturningNodes(l.node.Name) })
	return names
}

func (l drainLink) Planned(planned *plan.Node) {
	r := l.node.roll
	r.locked(func() {
		r.schedule.Update(planned)
		for _, verdict := range planned.Budgets {
			l.node.budgets.Insert(verdict.Ref().String())
		}
	})
}

func (l drainLink) Failed(ctx context.Context, err error) { l.node.failBeforeRestore(ctx, err) }
