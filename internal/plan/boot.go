package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// obstacle is what would keep a VM's next launcher from running it, on any node.
type obstacle struct {
	reason report.Reason
	text   string
	fix    remedy.Remedy
	// permanent is set if it will not pass by itself. The user may then give the VM up with --discard-vm.
	permanent bool
}

// why returns the obstacle as a VM's reason, with a message that begins with lead.
func (o *obstacle) why(lead string) report.Why {
	return report.Why{Reason: o.reason, Message: lead + o.text, Remedies: remedy.List(o.fix)}
}

// obstacleToBoot returns the first thing that would keep a VM from booting again in a successor pod, or nil. The
// plan, the shutdown and what is said of a dead node all rely on this one check.
func obstacleToBoot(s *cluster.Snapshot, quotas *fit.QuotaUse, vm *VM, successor *corev1.Pod) *obstacle {
	next := cluster.NextBoot(vm.Owner, vm.VMI)
	if o := volumeMigration(vm); o != nil {
		return o
	}
	if o := lostClaim(s, vm, cluster.DisksOf(next)...); o != nil {
		return o
	}
	if o := missingObject(s, next); o != nil {
		return o
	}
	if o := missingInstancetype(s, vm.Owner); o != nil {
		return o
	}
	if o := notAdmitted(launcher.BootRefusal(s, vm.Owner, vm.VMI)); o != nil {
		return o
	}
	if refusal := quotas.Refusal(vm.Launcher, successor); refusal != "" {
		return &obstacle{
			reason: report.ReasonQuota,
			text:   "even once the old pod has gone, its new one " + refusal,
			fix:    raiseQuotaRemedy(vm.Namespace),
		}
	}
	return nil
}

// obstacleToTarget returns the first thing that would keep the target pod of a VM's migration from starting, or nil.
// That pod is made from the VMI, and not from the template.
func obstacleToTarget(s *cluster.Snapshot, vm *VM) *obstacle {
	if o := lostClaim(s, vm); o != nil {
		return o
	}
	if o := missingObject(s, vm.VMI); o != nil {
		return o
	}
	return notAdmitted(launcher.TargetRefusal(s, vm.VMI))
}

// notAdmitted returns the refusal of a pod as an obstacle, or nil if there is no refusal.
func notAdmitted(refusal *launcher.Refusal) *obstacle {
	if refusal == nil {
		return nil
	}
	return &obstacle{
		reason:    report.ReasonNotAdmitted,
		text:      refusal.Text,
		fix:       refusal.Remedy,
		permanent: !refusal.Temporary,
	}
}

// missingInstancetype returns an obstacle if a VM, which may be nil, names an instancetype or a preference that does
// not exist.
func missingInstancetype(s *cluster.Snapshot, vm *cluster.VM) *obstacle {
	if vm == nil {
		return nil
	}
	expansion, _ := s.ExpansionOf(vm)
	if expansion.Missing == "" {
		return nil
	}
	return &obstacle{
		reason:    report.ReasonMissingObject,
		text:      "its instancetype or preference is missing (" + expansion.Missing + ")",
		fix:       remedy.Advise("create it, or give the VM another"),
		permanent: true,
	}
}

// lostClaim returns an obstacle if a claim that a VM uses now, or one of some more, is being deleted, has lost its
// volume or does not exist.
func lostClaim(s *cluster.Snapshot, vm *VM, more ...string) *obstacle {
	names := cluster.DisksOf(vm.VMI)
	if vm.Launcher != nil {
		names = append(names, cluster.ClaimsOf(vm.Launcher)...) // Such as the state of its TPM.
	}
	for _, name := range append(names, more...) {
		claim := s.Claims.Get(vm.Namespace, name)
		ref := cluster.Reference{Kind: cluster.KindClaim, Namespace: vm.Namespace, Name: name}
		switch {
		case claim != nil && cluster.Terminating(claim):
			const problem = "is being deleted, and lasts only while a pod uses it: a shutdown would delete the disk"
			return claimObstacle(name, problem, saveVolumeRemedy(s, claim))
		case claim != nil && claim.Status.Phase == corev1.ClaimLost:
			return claimObstacle(name, "has lost its volume",
				remedy.KubectlDescribe("pvc", claim.Namespace, claim.Name))
		case s.Missing(ref) && !hasDataVolumeTemplate(vm.Owner, name):
			return claimObstacle(name, "does not exist",
				remedy.Advise("create the claim, or take the disk out of the VM"))
		}
	}
	return nil
}

func claimObstacle(claim, problem string, fix remedy.Remedy) *obstacle {
	return &obstacle{
		reason:    report.ReasonClaimLost,
		text:      "its claim " + claim + " " + problem,
		fix:       fix,
		permanent: true,
	}
}

// saveVolumeRemedy says how to keep the data of a claim that is being deleted.
func saveVolumeRemedy(s *cluster.Snapshot, claim *corev1.PersistentVolumeClaim) remedy.Remedy {
	volume := s.Volumes.Get("", claim.Spec.VolumeName)
	if volume == nil || volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain {
		return remedy.Advise("have its owner shut the VM down, and bind a new claim to the volume")
	}
	return remedy.Advise("to save the data, keep its volume before anything else").
		Kubectl("patch", "pv", volume.Name, "-p", `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
}

// hasDataVolumeTemplate reports whether a VM, which may be nil, has a template from which KubeVirt would make a
// missing claim anew.
func hasDataVolumeTemplate(vm *cluster.VM, claim string) bool {
	if vm == nil {
		return false
	}
	return slices.ContainsFunc(vm.Spec.DataVolumeTemplates, func(t virtv1.DataVolumeTemplateSpec) bool {
		return t.Name == claim
	})
}

// missingObject returns an obstacle if a VMI refers to an object, such as a Secret, that does not exist.
func missingObject(s *cluster.Snapshot, vmi *cluster.VMI) *obstacle {
	for _, ref := range s.References(vmi) {
		if s.Missing(ref) {
			return &obstacle{
				reason:    report.ReasonMissingObject,
				text:      "its " + ref.String() + " does not exist",
				fix:       remedy.Advise("create the %s, or take it out of the VM", ref.Kind),
				permanent: true,
			}
		}
	}
	return nil
}

// volumeMigration returns an obstacle if a copy of a VM's disks has failed or is under way. Its template then names
// the unfinished disks.
func volumeMigration(vm *VM) *obstacle {
	found := func(problem, advice string) *obstacle {
		fix := remedy.KubectlDescribe("vm", vm.Namespace, vm.Name)
		fix.Prose = advice
		return &obstacle{reason: report.ReasonVolumeMigration, text: problem, fix: fix}
	}
	if vm.Owner != nil && needsManualRecovery(vm.Owner) {
		return found("a volume migration has failed, and KubeVirt will not start it (ManualRecoveryRequired)",
			"put its volumes right")
	}
	volumesChange := cluster.TrueCondition(vm.VMI, virtv1.VirtualMachineInstanceVolumesChange) != nil
	if volumesChange || len(vm.VMI.Status.MigratedVolumes) > 0 {
		return found("a volume migration is under way, and its new disks are incomplete", "wait until that is over")
	}
	return nil
}

func needsManualRecovery(vm *cluster.VM) bool {
	return slices.ContainsFunc(vm.Status.Conditions, func(c virtv1.VirtualMachineCondition) bool {
		return c.Type == virtv1.VirtualMachineManualRecoveryRequired && c.Status == corev1.ConditionTrue
	})
}
