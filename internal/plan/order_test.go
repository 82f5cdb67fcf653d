package plan

import (
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestAnOrderMustBeAWholeNumber(t *testing.T) {
	for value, want := range map[string]int{"3": 3, "-2\n": -2, "+1": 1, "": 0} {
		for _, guest := range []*fixture.Guest{
			fixture.VM("a", "n1", fixture.Annotated(OrderAnnotation, value)).Bare(),
			fixture.VM("a", "n1").Edit(func(vm *cluster.VM) {
				vm.Annotations = map[string]string{OrderAnnotation: value}
			}),
		} {
			if vm := planN1(Options{}, twoNodes(guest)...).VMs[0]; vm.Order != want || vm.Action != report.VMMigrate {
				t.Errorf("%q: got %+v", value, vm.VM)
			}
		}
	}
	for _, value := range []string{"first", "1.5", "99999999999999999999"} {
		vm := planN1(Options{}, twoNodes(fixture.VM("a", "n1", fixture.Annotated(OrderAnnotation, value)))...).VMs[0]
		plantest.WantWords(t, vm.Message, OrderAnnotation+"="+value)
		if vm.Action != report.VMBlocked || vm.Reason != report.ReasonInvalidAnnotation {
			t.Errorf("%q: got %+v", value, vm.VM)
		}
	}
}
