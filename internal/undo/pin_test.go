package undo

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"
)

func zoned(zones ...string) *corev1.Affinity {
	required := &corev1.NodeSelector{}
	for _, zone := range zones {
		required.NodeSelectorTerms = append(required.NodeSelectorTerms, corev1.NodeSelectorTerm{
			MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: "zone", Operator: corev1.NodeSelectorOpIn, Values: []string{zone}},
			},
		})
	}
	return &corev1.Affinity{
		NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required},
	}
}

func TestAPinGoesWithItsRecordAndLeavesTheRest(t *testing.T) {
	theOwnersPin := zoned("a")
	required := theOwnersPin.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	required.NodeSelectorTerms[0].MatchFields = []corev1.NodeSelectorRequirement{pinRequirement("n1")}
	for name, original := range map[string]*corev1.Affinity{
		"none": nil, "two terms": zoned("a", "b"), "only of pods": {PodAntiAffinity: &corev1.PodAntiAffinity{}},
		"the owner's own pin": theOwnersPin,
	} {
		vm := &virtv1.VirtualMachine{
			Spec: virtv1.VirtualMachineSpec{Running: new(true), Template: &virtv1.VirtualMachineInstanceTemplateSpec{}},
		}
		vm.Spec.Template.Spec.Affinity = original.DeepCopy()
		MarkStart(vm, "n1", "first")
		Pin(vm)
		Halt(vm, "n1", "second") // Another drain comes before the restore has finished.
		if !IsPinned(vm, "n1") || IsPinned(vm, "n2") {
			t.Errorf("%s: it is pinned by %v", name, vm.Spec.Template.Spec.Affinity)
		}
		DropVM(vm)
		diff := cmp.Diff(original, vm.Spec.Template.Spec.Affinity, cmp.Comparer(sameAffinity))
		if diff != "" || len(vm.Annotations) > 0 {
			t.Errorf("%s: it keeps %v, or (-original +left):\n%s", name, vm.Annotations, diff)
		}
	}
}

func sameAffinity(a, b *corev1.Affinity) bool { return encode(a) == encode(b) }
