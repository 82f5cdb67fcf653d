package assist

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/startup"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/assistplan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// retryRefusedAfter is how long a refused request stands. In any other run a refusal is final, but assist has no end.
const retryRefusedAfter = 30 * time.Second

// assistedNode is a node from an updater's mark until its restore. All that assist remembers of it goes with it.
type assistedNode struct {
	*startup.Starter
	assistant *assistant
	jobs      jobs
	// noted are the VMs that belong on the node's note, whether or not that could be written.
	noted []undo.NotedVM
	// retriedAt is when its refused requests were last given another chance.
	retriedAt time.Time
	// lastBlockers are those of the last job, and reported all the problems that have been logged.
	lastBlockers, reported sets.Set[problemKey]
}

func (a *assistant) newNode(name string) *assistedNode {
	session := a.Fork(a.Log.Fork().For(name), 0)
	return &assistedNode{Starter: startup.NewStarter(session, name), assistant: a, reported: sets.New[problemKey]()}
}

// step keeps the node's note, starts the VMs that the updater has taken down, and begins a drain or a restore if
// one is due.
func (n *assistedNode) step(ctx context.Context, s *cluster.Snapshot, action assistplan.Action) {
	if time.Since(n.retriedAt) > retryRefusedAfter && run.AnyWaitBecause(n.Waits, report.ReasonRefused) {
		n.Starter = startup.NewStarter(n.Session, n.Name) // A new one knows of no refusal.
		n.retriedAt = time.Now()
	}
	node := s.Node(n.Name)
	var noting, starting []reconcile.Wait
	if node != nil && action != assistplan.Nothing {
		noting = n.keepNote(ctx, s, node, action)
	}
	if action == assistplan.Drain {
		starting = n.startEvictedVMs(ctx, s)
	}
	n.Waits = slices.Concat(noting, starting)
	n.Log.Progress(report.Progress{Stage: "Assisting"}, n.Waits)
	// No drain begins before the note is there, since that is what tells a later run that the drain was assist's.
	if action == assistplan.Drain && node.Annotations[undo.NoteAnnotation] == "" {
		action = assistplan.Watch
	}
	n.manageJob(ctx, s, action)
}

// startEvictedVMs starts the VMs that the updater has taken down, if the node's cordon keeps them from coming
// back to it.
func (n *assistedNode) startEvictedVMs(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	var expected []*cluster.VM
	for _, vm := range n.noted {
		if startup.NeedsRecord(s, n.Name, vm) {
			expected = append(expected, s.VMs.Get(vm.Namespace, vm.Name))
		}
	}
	due := cluster.Filter(undo.DownVMs(s, n.Name), func(vm *cluster.VM) bool {
		record, _ := undo.ReadVM(vm)
		return record.Intent == undo.Start && lifecycle.MayStartWhileCordoned(s, vm)
	})
	return n.StartElsewhere(ctx, s, expected, due)
}
