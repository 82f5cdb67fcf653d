package undo

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func TestTheRecordsOfAFullNodeFitTogether(t *testing.T) {
	// Random names of the greatest length are the worst case for packing.
	const vms, budgets = 500, 5000
	random := rand.New(rand.NewPCG(1, 2))
	word := func(letters string, length int) string {
		var b strings.Builder
		for range length {
			b.WriteByte(letters[random.IntN(len(letters))])
		}
		return b.String()
	}
	name := func() string { return word("abcdefghijklmnopqrstuvwxyz0123456789", 63) }
	uid := func() types.UID { return types.UID(word("0123456789abcdef", 32)) }

	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1"}}
	record := &Node{Header: For("n1"), Reason: strings.Repeat("é", 100_000)}
	roll := &Roll{Header: For("n1"), ID: "may", Stage: StageMaintain, History: &History{}}
	away := Away{Header: For("n1")}
	var noted []NotedVM
	namespace := name()
	for range vms {
		vm := name()
		record.AddResident(Resident{Namespace: namespace, Name: vm, Stop: true, Down: true})
		noted = append(noted, NotedVM{Namespace: namespace, Name: vm, VM: uid(), VMI: uid(), Pod: uid()})
		away.VMs = append(away.VMs, AwayVM{Namespace: namespace, Name: vm, Pod: uid()})
		roll.Down = append(roll.Down, namespace+"/"+vm)
		moved := report.VM{Namespace: namespace, Name: vm, Action: report.VMMigrate, Why: report.Why{Message: name()}}
		roll.History.VMs = append(roll.History.VMs, moved)
		roll.History.Pods = append(roll.History.Pods, report.Pod{Namespace: name(), Name: name()})
	}
	roll.History.VMs[vms-1].Action = report.VMStop
	for i := range budgets {
		roll.UnhealthyBudgets = append(roll.UnhealthyBudgets, fmt.Sprint(name(), "/", i, name(), name(), name()))
	}
	record.Write(node)
	roll.Write(node)
	WriteNote(node, noted)
	writeOnNode(node, AwayAnnotation, away)

	if err := validation.ValidateAnnotationsSize(node.Annotations); err != nil {
		t.Error(err)
	}
	gotRecord, _ := ReadNode(node)
	gotNote, _ := ReadNote(node)
	if diff := cmp.Diff(record, gotRecord) + cmp.Diff(noted, gotNote.VMs); diff != "" {
		t.Errorf("(-written +read):\n%s", diff)
	}
	gotRoll, _ := ReadRoll(node)
	if !gotRoll.CutShort || len(gotRoll.Down) != vms || len(roll.UnhealthyBudgets) != budgets {
		t.Errorf("the roll's record has %d VMs, and is cut short: %v; the roll itself knows of %d budgets",
			len(gotRoll.Down), gotRoll.CutShort, len(roll.UnhealthyBudgets))
	}
	if history := gotRoll.History; !history.CutShort || history.VMs[0].Action != report.VMStop {
		t.Errorf("the history has lost its shutdown, or is not cut short: it has %d VMs", len(history.VMs))
	}
}
