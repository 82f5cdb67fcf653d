package undo

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func wantSame[T any](t *testing.T, got, want T) {
	t.Helper()
	if !equality.Semantic.DeepEqual(got, want) {
		t.Errorf("got  %s\nwant %s", encode(got), encode(want))
	}
}

func wantEdited(t *testing.T, why *report.Why, want string) {
	t.Helper()
	if why == nil || why.Reason != report.ReasonEditedByOther ||
		!strings.Contains(new(remedy.Invocation).Text(why.Remedies), want) {
		t.Errorf("got %+v, want someone else's edit and the remedy %s", why, want)
	}
}

func TestBudgetCloses(t *testing.T) {
	original := policyv1.PodDisruptionBudgetSpec{MaxUnavailable: new(intstr.FromString("0%"))}
	for name, change := range map[string]func(*policyv1.PodDisruptionBudget){
		"while open":            func(*policyv1.PodDisruptionBudget) {},
		"after someone reverts": func(pdb *policyv1.PodDisruptionBudget) { pdb.Spec = original },
	} {
		t.Run(name, func(t *testing.T) {
			for _, text := range []string{thresholdV1, policyV1} {
				record := mustRead[Budget](t, text)
				pdb := &policyv1.PodDisruptionBudget{Spec: original}
				record.Open(pdb)
				if !record.InEffect(pdb) || equality.Semantic.DeepEqual(pdb.Spec, original) {
					t.Errorf("it is not open: %+v", pdb.Spec)
				}
				change(pdb)
				wantSame(t, record.Close(pdb), nil)
				wantSame(t, pdb, &policyv1.PodDisruptionBudget{Spec: original})
			}
		})
	}
}

func TestEditedBudgetIsLeftAlone(t *testing.T) {
	pdb := &policyv1.PodDisruptionBudget{ObjectMeta: recorded(thresholdV1)}
	pdb.Spec.MinAvailable = new(intstr.FromInt32(2))
	edited := pdb.DeepCopy()

	wantEdited(t, mustRead[Budget](t, thresholdV1).Close(pdb), `{"spec":{"minAvailable":null,"maxUnavailable":"0%"}}`)
	wantSame(t, pdb, edited)
}

func TestHaltAndResumeKeepTheFieldInUse(t *testing.T) {
	for text, original := range map[string]Strategy{
		stopV1:        {RunStrategy: new(virtv1.RunStrategyManual)},
		stopRunningV1: {Running: new(true)},
	} {
		vm := &virtv1.VirtualMachine{ObjectMeta: metav1.ObjectMeta{UID: "vm-uid"}}
		asLatest := strings.NewReplacer(`"version":1`, `"version":3`, `"vmi":`, `"vm":"vm-uid","vmi":`).Replace
		original.set(vm)
		Halt(vm, "n1", "uid")
		wantSame(t, vm.Annotations[Annotation], asLatest(text))
		if strategy, err := vm.RunStrategy(); err != nil || strategy != virtv1.RunStrategyHalted {
			t.Errorf("the run strategy is %s (%v)", strategy, err)
		}
		wantSame(t, mustRead[VM](t, text).Resume(vm), nil)
		wantSame(t, strategyOf(vm), original)
		wantSame(t, vm.Annotations[Annotation], asLatest(startV1))
	}
}

func TestEditedRunStrategyIsLeftAlone(t *testing.T) {
	vm := &virtv1.VirtualMachine{ObjectMeta: recorded(stopV1)}
	vm.Spec.RunStrategy = new(virtv1.RunStrategyAlways)
	edited := vm.DeepCopy()

	wantEdited(t, mustRead[VM](t, stopV1).Resume(vm), `"runStrategy":"Manual"`)
	wantSame(t, vm, edited)
}

func repair(value string) corev1.Taint {
	return corev1.Taint{Key: "repair", Value: value, Effect: corev1.TaintEffectNoExecute}
}

func TestNodeReverts(t *testing.T) {
	node := func(cordoned bool, label string, taints ...corev1.Taint) *corev1.Node {
		node := &corev1.Node{Spec: corev1.NodeSpec{Unschedulable: cordoned, Taints: taints}}
		setRemediationLabel(node, &label)
		return node
	}
	for name, original := range map[string]*corev1.Node{
		"untouched":        {},
		"marked by others": node(true, "true", repair("second")),
		"with different values": node(false, "false", repair("theirs"), corev1.Taint{
			Key:    "repair",
			Effect: corev1.TaintEffectNoSchedule,
		}),
	} {
		t.Run(name, func(t *testing.T) {
			marked := original.DeepCopy()
			record := &Node{Header: For("n1")}
			// A second drain must not mistake the first one's values for the originals.
			for _, value := range []string{"first", "second"} {
				record.SetCordon(marked)
				record.SetLabel(marked)
				record.SetTaint(marked, repair(value))
				record = mustRead[Node](t, encode(record))
			}
			_, left := record.Revert(marked)
			if len(left) > 0 {
				t.Errorf("left %v", left)
			}
			wantSame(t, marked, original)
			wantSame(t, record, &Node{Header: For("n1")})
		})
	}
}

func TestEditedTaintIsLeftAloneWhileTheRestReverts(t *testing.T) {
	node := &corev1.Node{Spec: corev1.NodeSpec{Unschedulable: true, Taints: []corev1.Taint{repair("theirs")}}}
	record := mustRead[Node](t, nodeV1)

	_, left := record.Revert(node)
	if len(left) != 1 || len(record.Taints) != 1 {
		t.Fatalf("left %v, and kept the record of %v", left, record.Taints)
	}
	wantEdited(t, &left[0], "repair:NoExecute-")
	wantSame(t, node.Spec, corev1.NodeSpec{Taints: []corev1.Taint{repair("theirs")}})
}

func TestAFenceTakesOverATaintThatIsThere(t *testing.T) {
	node := &corev1.Node{}
	record := &Node{}
	node.Spec.Taints = []corev1.Taint{
		{Key: corev1.TaintNodeOutOfService, Value: "by-hand", Effect: corev1.TaintEffectNoExecute},
	}
	record.SetFence(node)
	record.SetFence(node)
	record.Revert(node)
	if len(node.Spec.Taints) != 1 || node.Spec.Taints[0].Value != "by-hand" {
		t.Fatalf("before the reboot it has %v", node.Spec.Taints)
	}
	node.Status.NodeInfo.BootID = "new"
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	_, left := record.Revert(node)
	if len(node.Spec.Taints)+len(left) > 0 {
		t.Errorf("after it, it has %v", node.Spec.Taints)
	}
}
