package plan

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// obstacle is what would keep a VM's next launcher from running it, on any node.
type obstacle struct {
	reason report.Reason
	text   string
	fix    remedy.Remedy
	// forGood is set if the user may give the VM up with --discard-vm. The other obstacles pass.
	forGood bool
}

// obstacleToBoot is the one check of whether a VM that goes down can boot again, and is
// nil if it can. The plan, the shutdown and what is said of a dead node all come from it.
func (d *drain) obstacleToBoot(vm *VM, successor *corev1.Pod) *obstacle {
	next := cluster.NextBoot(vm.Owner, vm.VMI)
	if o := cmp.Or(volumeMigration(vm), d.lostClaim(vm, cluster.DisksOf(next)...), d.missingObject(next),
		d.missingInstancetype(vm)); o != nil {
		return o
	}
	if o := notAdmitted(launcher.BootRefusal(d.snapshot, vm.Owner, vm.VMI)); o != nil {
		return o
	}
	if refusal := d.quotas.Refusal(vm.Launcher, successor); refusal != "" {
		return &obstacle{
			reason: report.ReasonQuota,
			text:   "even once the old pod has gone, its new one " + refusal,
			fix:    raiseQuota(vm.Namespace),
		}
	}
	return nil
}

// obstacleToTarget is obstacleToBoot for a migration, whose pod is made from the VMI and not from the template.
func (d *drain) obstacleToTarget(vm *VM) *obstacle {
	return cmp.Or(d.lostClaim(vm), d.missingObject(vm.VMI), notAdmitted(launcher.TargetRefusal(d.snapshot, vm.VMI)))
}

func notAdmitted(refusal *launcher.Refusal) *obstacle {
	if refusal == nil {
		return nil
	}
	return &obstacle{
		reason:  report.ReasonNotAdmitted,
		text:    refusal.Text,
		fix:     refusal.Remedy,
		forGood: !refusal.Passing,
	}
}

func (d *drain) missingInstancetype(vm *VM) *obstacle {
	if vm.Owner == nil {
		return nil
	}
	expansion, _ := d.snapshot.ExpansionOf(vm.Owner)
	if expansion.Missing == "" {
		return nil
	}
	return &obstacle{
		reason:  report.ReasonMissingObject,
		text:    "its instancetype or preference is missing (" + expansion.Missing + ")",
		fix:     remedy.Say("create it, or give the VM another"),
		forGood: true,
	}
}

func raiseQuota(namespace string) remedy.Remedy {
	return remedy.Say("raise the quota").Kubectl("edit", "resourcequota", "-n", namespace)
}

// lostClaim looks at the claims that a VM has now, and at some more.
func (d *drain) lostClaim(vm *VM, more ...string) *obstacle {
	names := cluster.DisksOf(vm.VMI)
	if vm.Launcher != nil {
		names = append(names, cluster.ClaimsOf(vm.Launcher)...) // Such as the state of its TPM.
	}
	for _, name := range append(names, more...) {
		lost := func(text string, fix remedy.Remedy) *obstacle {
			return &obstacle{
				reason:  report.ReasonClaimLost,
				text:    "its claim " + name + " " + text,
				fix:     fix,
				forGood: true,
			}
		}
		claim := d.snapshot.Claims.Get(vm.Namespace, name)
		switch {
		case claim != nil && cluster.Terminating(claim):
			return lost("is being deleted, and lasts only while a pod uses it: a shutdown would delete the disk",
				d.rescue(claim))
		case claim != nil && claim.Status.Phase == corev1.ClaimLost:
			return lost("has lost its volume", remedy.Describe("pvc", claim.Namespace, claim.Name))
		case d.snapshot.Missing(cluster.Reference{Kind: cluster.KindClaim, Namespace: vm.Namespace, Name: name}) &&
			!recreates(vm.Owner, name):
			return lost("does not exist", remedy.Say("create the claim, or take the disk out of the VM"))
		}
	}
	return nil
}

func (d *drain) rescue(claim *corev1.PersistentVolumeClaim) remedy.Remedy {
	volume := d.snapshot.Volumes.Get("", claim.Spec.VolumeName)
	if volume == nil || volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain {
		return remedy.Say("have its owner shut the VM down, and bind a new claim to the volume")
	}
	return remedy.Say("to save the data, keep its volume before anything else").
		Kubectl("patch", "pv", volume.Name, "-p", `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
}

// recreates reports whether KubeVirt makes a claim anew when it is missing.
func recreates(vm *cluster.VM, claim string) bool {
	return vm != nil &&
		slices.ContainsFunc(vm.Spec.DataVolumeTemplates, func(t virtv1.DataVolumeTemplateSpec) bool {
			return t.Name == claim
		})
}

func (d *drain) missingObject(vmi *cluster.VMI) *obstacle {
	for _, ref := range d.snapshot.References(vmi) {
		if d.snapshot.Missing(ref) {
			return &obstacle{
				reason:  report.ReasonMissingObject,
				text:    "its " + ref.String() + " does not exist",
				fix:     remedy.Say("create the %s, or take it out of the VM", ref.Kind),
				forGood: true,
			}
		}
	}
	return nil
}

// volumeMigration finds a copy of disks, during which the template names the unfinished ones.
func volumeMigration(vm *VM) *obstacle {
	look := remedy.Describe("vm", vm.Namespace, vm.Name)
	switch {
	case vm.Owner != nil &&
		slices.ContainsFunc(vm.Owner.Status.Conditions, func(c virtv1.VirtualMachineCondition) bool {
			return c.Type == virtv1.VirtualMachineManualRecoveryRequired && c.Status == corev1.ConditionTrue
		}):
		look.Prose = "put its volumes right"
		return &obstacle{
			reason: report.ReasonVolumeMigration,
			text:   "a volume migration has failed, and KubeVirt will not start it (ManualRecoveryRequired)",
			fix:    look,
		}
	case cluster.TrueCondition(vm.VMI, virtv1.VirtualMachineInstanceVolumesChange) != nil,
		len(vm.VMI.Status.MigratedVolumes) > 0:
		look.Prose = "wait until that is over"
		return &obstacle{
			reason: report.ReasonVolumeMigration,
			text:   "a volume migration is under way, and its new disks are incomplete",
			fix:    look,
		}
	}
	return nil
}

// snapshotInProgress names the snapshot or restore that a shutdown would spoil, or returns "".
func snapshotInProgress(vm *cluster.VM) string {
	switch {
	case vm == nil:
	case vm.Status.SnapshotInProgress != nil:
		return "snapshot " + *vm.Status.SnapshotInProgress
	case vm.Status.RestoreInProgress != nil:
		return "restore " + *vm.Status.RestoreInProgress
	}
	return ""
}
