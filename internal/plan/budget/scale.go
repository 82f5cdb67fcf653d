package budget

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// HasAllWantedPods reports whether every pod that a budget's workloads ask for is Ready. If that is
// too few for the budget, they have been scaled down, and no waiting will make it healthy.
func (x *Index) HasAllWantedPods(pdb *PDB) bool {
	wanted, found := x.wantedPods(pdb)
	hasUnknownOwner := slices.ContainsFunc(x.podsOf(pdb), func(pod *corev1.Pod) bool {
		return x.snapshot.WorkloadOf(pod) == nil && !cluster.IsLauncher(pod)
	})
	if !found || hasUnknownOwner {
		return false
	}
	return StatusIsCurrent(pdb) && int(pdb.Status.CurrentHealthy) >= wanted
}

// wantedPods adds up the replicas of the workloads and VMs whose template a budget selects, and
// reports whether there is any.
func (x *Index) wantedPods(pdb *PDB) (wanted int, found bool) {
	s := x.snapshot
	add := func(labels map[string]string, replicas *int32) {
		if x.selects(pdb, labels) {
			wanted += int(ptr.Deref(replicas, 1))
			found = true
		}
	}
	for _, deployment := range s.Deployments.In(pdb.Namespace) {
		add(deployment.Spec.Template.Labels, deployment.Spec.Replicas)
	}
	for _, set := range s.StatefulSets.In(pdb.Namespace) {
		add(set.Spec.Template.Labels, set.Spec.Replicas)
	}
	for _, set := range s.ReplicaSets.In(pdb.Namespace) {
		if s.DeploymentOf(set) == nil {
			add(set.Spec.Template.Labels, set.Spec.Replicas)
		}
	}
	for _, controller := range s.Replications.In(pdb.Namespace) {
		if controller.Spec.Template != nil {
			add(controller.Spec.Template.Labels, controller.Spec.Replicas)
		}
	}
	for _, vm := range s.VMs.In(pdb.Namespace) {
		if vm.Spec.Template != nil {
			add(vm.Spec.Template.ObjectMeta.Labels, new(x.wantedLaunchers(vm)))
		}
	}
	return wanted, found
}

// wantedLaunchers returns 1 if a VM runs or is about to, and otherwise 0.
func (x *Index) wantedLaunchers(vm *cluster.VM) int32 {
	strategy, _ := vm.RunStrategy()
	vmi := x.snapshot.VMIs.Get(vm.Namespace, vm.Name)
	hasGuest := vmi != nil && !vmi.IsFinal()
	willBeStarted := undo.VouchedVM(x.snapshot, vm) != nil || len(vm.Status.StateChangeRequests) > 0
	shouldRun := strategy == virtv1.RunStrategyAlways || hasGuest || willBeStarted
	if shouldRun {
		return 1
	}
	return 0
}
