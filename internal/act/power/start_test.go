package power

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

func TestNextAction(t *testing.T) {
	const always, manual, halted = virtv1.RunStrategyAlways, virtv1.RunStrategyManual, virtv1.RunStrategyHalted
	vmi := func(uid types.UID, phase virtv1.VirtualMachineInstancePhase) *cluster.VMI {
		return &cluster.VMI{
			ObjectMeta: metav1.ObjectMeta{UID: uid},
			Status:     virtv1.VirtualMachineInstanceStatus{Phase: phase},
		}
	}
	deleted := func(vmi *cluster.VMI) *cluster.VMI {
		vmi.DeletionTimestamp = new(metav1.Now())
		return vmi
	}
	for name, test := range map[string]struct {
		intent    undo.Intent
		strategy  virtv1.VirtualMachineRunStrategy
		requested bool
		vmi       *cluster.VMI
		want      action
	}{
		"restart never requested": {undo.Restart, manual, false, vmi("old", virtv1.Running), dropRecord},
		"restart requested":       {undo.Restart, manual, true, vmi("old", virtv1.Running), awaitShutdown},
		"restart shutting down": {
			undo.Restart, always, false, deleted(vmi("old", virtv1.Running)), awaitShutdown,
		},
		"restart between VMIs":        {undo.Restart, manual, true, nil, awaitBoot},
		"restart booting":             {undo.Restart, manual, false, vmi("new", virtv1.Scheduling), awaitBoot},
		"restart running":             {undo.Restart, manual, false, vmi("new", virtv1.Running), dropRecord},
		"restart whose boot failed":   {undo.Restart, manual, false, vmi("new", virtv1.Failed), requestStart},
		"restart, halted by another":  {undo.Restart, halted, false, nil, leaveOff},
		"restart, powered off first":  {undo.Restart, manual, false, vmi("old", virtv1.Succeeded), leaveOff},
		"stop not yet acted on":       {undo.Stop, halted, false, vmi("old", virtv1.Running), awaitShutdown},
		"stop done":                   {undo.Stop, halted, false, nil, restoreStrategy},
		"stop reverted in time":       {undo.Stop, always, false, vmi("old", virtv1.Running), restoreStrategy},
		"stop reverted too late":      {undo.Stop, manual, false, deleted(vmi("old", virtv1.Running)), awaitShutdown},
		"start that KubeVirt makes":   {undo.Start, always, false, nil, awaitBoot},
		"start that needs a request":  {undo.Start, manual, false, nil, requestStart},
		"start requested":             {undo.Start, manual, true, nil, awaitBoot},
		"start behind the old VMI":    {undo.Start, manual, false, deleted(vmi("old", virtv1.Succeeded)), awaitBoot},
		"start running":               {undo.Start, manual, false, vmi("new", virtv1.Running), dropRecord},
		"start, halted by another":    {undo.Start, halted, false, nil, leaveOff},
		"start with a VMI going down": {undo.Start, always, false, deleted(vmi("new", virtv1.Running)), awaitBoot},
	} {
		t.Run(name, func(t *testing.T) {
			vm := &cluster.VM{Spec: virtv1.VirtualMachineSpec{RunStrategy: &test.strategy}}
			if test.requested {
				vm.Status.StateChangeRequests = []virtv1.VirtualMachineStateChangeRequest{{Action: virtv1.StartRequest}}
			}
			if got := nextAction(&undo.VM{Intent: test.intent, VMI: "old"}, vm, test.vmi); got != test.want {
				t.Errorf("got action %d, want %d", got, test.want)
			}
		})
	}
}
