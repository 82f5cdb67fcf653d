package engine

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/assistplan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// assisted is a node from another tool's mark until its restore. All that is remembered of it goes with it.
type assisted struct {
	*starter
	assistant *assistant
	attempts
	// noted are the VMs that belong on its note, whether or not that could be written.
	noted []undo.NotedVM
	// retried is when its refused requests were last given another chance.
	retried time.Time
}

func (a *assistant) newAssisted(name string) *assisted {
	return &assisted{
		starter:   a.fork(a.log.Fork().For(name), 0).newStarter(name),
		assistant: a,
		attempts:  attempts{told: sets.New[string]()},
	}
}

func (n *assisted) step(ctx context.Context, s *cluster.Snapshot, duty assistplan.Action) {
	// A refusal is final for a run, but this one has no end.
	const patience = 30 * time.Second
	if time.Since(n.retried) > patience &&
		slices.ContainsFunc(n.Waits, func(h reconcile.Wait) bool { return h.Reason == report.ReasonRefused }) {
		n.starter = n.newStarter(n.name)
		n.retried = time.Now()
	}
	var waits []reconcile.Wait
	if node := s.Node(n.name); duty != assistplan.Nothing && node != nil {
		waits = n.note(ctx, s, node, duty)
	}
	if duty == assistplan.Drain {
		var coming []*cluster.VM
		for _, vm := range n.noted {
			if fate := lifecycle.StateOfNoted(s, n.name, vm); fate == lifecycle.NotedEnding || fate == lifecycle.NotedLost {
				coming = append(coming, s.VMs.Get(vm.Namespace, vm.Name))
			}
		}
		waits = append(waits,
			n.startElsewhere(ctx, s, coming, cluster.Filter(undo.DownVMs(s, n.name), func(vm *cluster.VM) bool {
				record, _ := undo.ReadVM(vm)
				return record.Intent == undo.Start && lifecycle.MayStartWhileCordoned(s, vm)
			}))...)
	}
	n.Waits = waits
	n.log.Progress(report.Progress{Stage: "Assisting"}, waits)
	// The note comes first, since it is what says that a drain was assist's.
	if duty == assistplan.Drain && s.Node(n.name).Annotations[undo.NoteAnnotation] == "" {
		duty = assistplan.Watch
	}
	n.attempt(ctx, s, duty)
}

// note keeps the list of the VMs that the other tool could leave off, and gives a record to each that it has
// taken down.
func (n *assisted) note(
	ctx context.Context, s *cluster.Snapshot, node *corev1.Node, duty assistplan.Action,
) []reconcile.Wait {
	note, unreadable := undo.ReadNote(node)
	if unreadable != nil {
		return []reconcile.Wait{reconcile.WaitBecause(n.ref(), reconcile.Failed, unreadable.Why("node", node))}
	}
	updater := n.assistant.choice.Updater(node)
	noted := undo.Noted(s, n.name)
	if note == nil && updater == "" {
		return nil
	}
	for _, vm := range slices.Concat(n.noted, lifecycle.VMsToNote(n.assistant.previous, n.name), lifecycle.VMsToNote(s, n.name)) {
		if !slices.ContainsFunc(noted, func(other undo.NotedVM) bool { return other.VMI == vm.VMI }) {
			noted = append(noted, vm)
		}
	}
	kept, waits := n.claimLost(ctx, s, noted)
	n.noted = kept
	over := duty == assistplan.Watch && updater == "" && cluster.NodeReady(node) && undo.OfNode(s, n.name) == nil &&
		!slices.ContainsFunc(kept, func(vm undo.NotedVM) bool { return lifecycle.StateOfNoted(s, n.name, vm) != lifecycle.NotedRunning })
	switch {
	case over:
		n.noted = nil
		return append(waits, n.editNode(ctx, s, "dropping its note", undo.DropNote)...)
	case note != nil && slices.Equal(kept, note.VMs):
		return waits
	}
	failure := n.editNode(ctx, s, "noting what runs on it", func(node *corev1.Node) { undo.WriteNote(node, kept) })
	if note == nil && len(failure) == 0 {
		n.log.Did(n.ref(), "marked by %s; noted what runs on it", updater)
		n.warnOfEarlierLosses(s, node, kept)
	}
	return append(waits, failure...)
}

// warnOfEarlierLosses is for a drain that was under way before assist began.
func (n *assisted) warnOfEarlierLosses(s *cluster.Snapshot, node *corev1.Node, noted []undo.NotedVM) {
	for _, vmi := range s.VMIsOn(n.name) {
		vm := s.VMOf(vmi)
		if !node.Spec.Unschedulable || vm == nil || !vmi.IsFinal() ||
			slices.ContainsFunc(noted, func(vm undo.NotedVM) bool { return vm.VMI == vmi.UID }) {
			continue
		}
		if strategy, _ := vm.RunStrategy(); strategy == virtv1.RunStrategyManual &&
			vm.Annotations[undo.Annotation] == "" {
			start := remedy.Of(remedy.Say("if it should run").
				Run(remedy.ProgramVirtctl, "start", vm.Name, "-n", vm.Namespace))
			n.log.Say(report.EventWarning, reconcile.Ref(report.KindVM, vm),
				"it was off before assist saw it, and is left so; %s", n.assistant.invocation.Text(start))
		}
	}
}
