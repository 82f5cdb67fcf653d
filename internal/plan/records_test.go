package plan

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// offVM has no VMI, and a record of a restart by the drain of a node.
func offVM(name, node string, options ...fixture.GuestOption) *cluster.VM {
	vm := fixture.VM(name, node, options...).VM
	undo.MarkRestart(vm, node, "gone", false)
	return vm
}

func TestARecordCountsOnlyIfItsNodeVouchesForIt(t *testing.T) {
	const released = `{"version":2,"node":"n1","user":"ada","time":"2026-01-02T03:04:05Z"}`
	rewritten := func(node *corev1.Node) {
		record, _ := undo.ReadNode(node)
		record.Write(node)
	}
	onceNoted := func(node *corev1.Node) {
		undo.WriteNote(node, []undo.NotedVM{{Namespace: fixture.Namespace, Name: "stray", VMI: "gone"}})
		undo.WriteNote(node, nil)
	}
	younger := func(node *corev1.Node) { node.CreationTimestamp.Time = fixture.Now().Add(-time.Minute) }
	for name, test := range map[string]struct {
		node            *corev1.Node
		holds, isUndone bool
	}{
		"no record":              {fixture.Node("n1"), false, false},
		"a record of other VMs":  {fixture.Node("n1", fixture.OnRecord("other")), false, false},
		"a record that lists it": {fixture.Node("n1", fixture.OnRecord("stray")), true, true},
		"a released record":      {fixture.Node("n1", plantest.NodeAnnotation(undo.Annotation, released)), true, true},
		"a released record, rewritten": {
			fixture.Node("n1", plantest.NodeAnnotation(undo.Annotation, released), rewritten), true, true,
		},
		"a released note": {
			fixture.Node("n1", plantest.NodeAnnotation(undo.NoteAnnotation, `{"version":2,"node":"n1","vms":[]}`)),
			true, true,
		},
		"a note that had it":       {fixture.Node("n1", onceNoted), true, true},
		"a node that was replaced": {fixture.Node("n1", younger), false, true},
	} {
		objects := []cluster.Object{test.node, fixture.Node("n2"), offVM("stray", "n1")}
		s := fixture.Snapshot(objects...)
		holds := len(planN1(Options{}, objects...).VMs) > 0
		isUndone := len(undo.DownVMs(s, "n1")) > 0
		warned := len(undo.FindProblems(s, "n1").Stray) > 0
		if holds != test.holds || isUndone != test.isUndone || warned == isUndone {
			t.Errorf("%s: it holds the drain: %v, a restore undoes it: %v, it earns a warning: %v",
				name, holds, isUndone, warned)
		}
	}
}

func TestANodeThatHasJoinedAgainInheritsOnlyWhatCanBeUndone(t *testing.T) {
	younger := func(node *corev1.Node) { node.CreationTimestamp.Time = fixture.Now().Add(-time.Minute) }
	stopped := fixture.VM("stopped", "n1").VM
	edited := fixture.VM("edited", "n1").VM
	undo.Halt(stopped, "n1", "gone")
	undo.Halt(edited, "n1", "gone")
	edited.Spec.RunStrategy = new(virtv1.RunStrategyManual)
	budget := func(name, ours string) cluster.Object {
		record := `{"version":2,"node":"n1","pod":"x",` +
			`"threshold":{"original":{"minAvailable":7},"ours":{"minAvailable":` + ours + `}}}`
		return fixture.Budget(name, fixture.MinAvailable("0"), fixture.BudgetAnnotated(undo.Annotation, record))
	}
	for _, node := range []*corev1.Node{fixture.Node("n1", younger), fixture.Node("n1", younger, fixture.OnRecord())} {
		down := undo.DownVMs(fixture.Snapshot(node, stopped, edited), "n1")
		if len(down) != 1 || down[0].Name != "stopped" {
			t.Errorf("got %d VMs to start", len(down))
		}
	}
	s := fixture.Snapshot(fixture.Node("n1", younger), budget("open", "0"), budget("edited", "6"))
	open := undo.OpenBudgets(s, "n1")
	if len(open) != 1 || open[0].Name != "open" {
		t.Errorf("got %d budgets to close", len(open))
	}
}

func TestTheRecordOfADeletedNodeIsUndoneAndTakesNoRoom(t *testing.T) {
	objects := twoNodes(fixture.VM("ours", "n1", fixture.Memory("200Gi")),
		offVM("stray", "gone", fixture.Memory("200Gi")))
	if n := planN1(Options{}, objects...); isBlocked(n) {
		t.Errorf("got %+v", n.VMs[0].VM)
	}
	s := fixture.Snapshot(objects...)
	if len(undo.DownVMs(s, "gone")) != 1 {
		t.Error("nothing would undo it")
	}
}

func TestAStrayRecordBlocksNothing(t *testing.T) {
	const newer = `{"version":99,"node":"%s"}`
	const open = `{"version":3,"node":"%s","pod":"x",` +
		`"threshold":{"original":{"minAvailable":7},"ours":{"minAvailable":6}}}`
	for _, node := range []string{"n1", "n2"} {
		for _, record := range []string{newer, open} {
			annotations := map[string]string{undo.Annotation: strings.Replace(record, "%s", node, 1)}
			pdb := fixture.Budget("web", fixture.Covers("app", "web"), fixture.MinAvailable("0"))
			pdb.Annotations = annotations
			migrating := fixture.VM("migrating", "n1")
			migrating.VM.Annotations = annotations
			objects := []cluster.Object{
				fixture.Node("n1", fixture.OnRecord("migrating")), fixture.Node("n2", fixture.OnRecord()),
				pdb, migrating, plantest.ManagedPod("web", "n1", fixture.Labels("app", "web")),
			}
			n := planN1(Options{}, objects...)
			s := fixture.Snapshot(objects...)
			if isBlocked(n) || n.Budgets[0].OpenFor != "" ||
				len(undo.FindProblems(s, node).Ours())+len(undo.OpenBudgets(s, node)) > 0 {
				t.Errorf("%s: got %+v, and %+v", annotations, n.Report(), undo.FindProblems(s, node))
			}
		}
	}
	restarted := fixture.VM("a", "n1", none())
	undo.MarkRestart(restarted.VM, "n2", "gone", false)
	if vm := planN1(Options{}, twoNodes(restarted)...).VMs[0]; vm.Action != report.VMRestart {
		t.Errorf("got %+v", vm.VM)
	}
}

func TestAVMThatIsDownKeepsItsRoom(t *testing.T) {
	const big = "200Gi"
	stopped := fixture.VM("theirs", "n2", fixture.Memory(big)).VM
	undo.Halt(stopped, "n2", "gone")
	starting := fixture.VM("theirs", "n3", fixture.Memory(big)).RunStrategy(virtv1.RunStrategyManual).VM
	undo.MarkStart(starting, "n3", "gone")
	dying := fixture.VM("theirs", "n3", fixture.Memory(big))
	fenced := func(node *corev1.Node) {
		record, _ := undo.ReadNode(node)
		record.SetFence(node)
		record.Write(node)
		undo.WriteNote(node, []undo.NotedVM{
			{
				Namespace: fixture.Namespace,
				Name:      "theirs",
				VM:        dying.VM.UID,
				VMI:       dying.VMI.UID,
				Pod:       dying.Launcher.UID,
			},
		})
	}
	listed := fixture.OnRecord("theirs")
	halted := fixture.StoppedOnRecord("theirs")
	for name, test := range map[string]struct {
		objects []cluster.Object
		keeps   bool
	}{
		"its restore has begun": {[]cluster.Object{stopped, fixture.Node("n2", halted)}, true},
		"its node is still out": {
			[]cluster.Object{stopped, fixture.Node("n2", halted, fixture.Cordoned()), fixture.Node("n3")}, false,
		},
		"it is to start elsewhere": {
			[]cluster.Object{starting, fixture.Node("n2"), fixture.Node("n3", listed, fixture.Cordoned())}, true,
		},
		"its node is fenced": {
			[]cluster.Object{dying, fixture.Node("n2"), fixture.Node("n3", fixture.Unreachable(), listed, fenced)},
			true,
		},
	} {
		ours := fixture.VM("ours", "n1", fixture.Memory(big))
		n := planN1(Options{}, append(test.objects, fixture.Node("n1", fixture.Cordoned()), ours)...)
		if isBlocked(n) != test.keeps {
			t.Errorf("%s: got %+v", name, n.Report())
		}
	}
}

func TestAVMThatIsDownKeepsItsLastNode(t *testing.T) {
	out := fixture.Node("n2", fixture.Cordoned(), fixture.OnRecord("erp"))
	n := planN1(Options{}, fixture.Node("n1"), out, offVM("erp", "n2"))
	if len(n.Blockers) != 1 || n.Blockers[0].Reason != report.ReasonNeededByVM {
		t.Fatalf("got %+v", n.Blockers)
	}
	plantest.WantWords(t, n.Blockers[0].Message, "default/erp", "n2")

	for name, objects := range map[string][]cluster.Object{
		"it has another node":       {fixture.Node("n1"), fixture.Node("n3"), offVM("erp", "n2")},
		"it would not fit here":     {fixture.Node("n1"), offVM("erp", "n2", fixture.Memory("1Ti"))},
		"this node was out already": {fixture.Node("n1", fixture.Cordoned(), fixture.OnRecord()), offVM("erp", "n2")},
	} {
		if n := planN1(Options{}, append(objects, out)...); isBlocked(n) {
			t.Errorf("%s: got %+v", name, n.Blockers)
		}
	}
}
