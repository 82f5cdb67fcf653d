package plan

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// warnOfVMs says what a node's migrations and shutdowns will cost.
func warnOfVMs(s *cluster.Snapshot, budgets *budget.Index, n *Node) {
	for _, vm := range n.VMs {
		running := vm.VMI != nil && vm.Launcher != nil
		if !running || vm.Underway {
			continue
		}
		warnOfHarvesterLabel(vm)
		for _, warning := range budgets.UncountableWarnings(vm.Launcher) {
			n.Warn("%s", warning)
		}
		links := interfaceNames(vm.VMI, func(i virtv1.Interface) bool { return i.SRIOV != nil })
		if vm.Migrates() && links != "" {
			n.Warn("VM %s loses its SR-IOV link (%s) for the length of its migration", vm.Ref(), links)
		}
		warnOfLeasedAddress(s, vm)
		if vm.ShutsDown() && !vm.discarded {
			warnOfShutdown(vm)
		}
	}
}

// warnOfHarvesterLabel warns if Harvester's own maintenance mode would shut a VM down, and no annotation tells a
// drain what to do with it.
func warnOfHarvesterLabel(vm *VM) {
	value, restarts := platform.HarvesterShutdown(vm.Owner, vm.VMI)
	if value == "" || onDrain(vm) != "" {
		return
	}
	equivalent := "stop"
	if restarts {
		equivalent = "restart"
	}
	vm.node.Warn("VM %s has the label %s=%s, which vmdrain does not follow; the annotation %s=%s asks it for the like",
		vm.Ref(), platform.HarvesterMaintenanceLabel, value, lifecycle.OnDrainAnnotation, equivalent)
}

// warnOfLeasedAddress warns if a VM has an IP address from whereabouts, whose lease ends with the launcher.
func warnOfLeasedAddress(s *cluster.Snapshot, vm *VM) {
	if len(s.Networks) == 0 {
		return
	}
	var names []string
	for _, ref := range s.AddressedNetworks(vm.VMI) {
		network := s.Networks.Get(ref.Namespace, ref.Name)
		if network != nil && network.UsesWhereabouts() {
			names = append(names, cluster.Key(network))
		}
	}
	if len(names) == 0 {
		return
	}
	const leased = "VM %s has an IP address that whereabouts leases to its pod (network %s): "
	switch {
	case vm.Action == report.VMMigrate || vm.Action == report.VMHandover:
		vm.node.Warn(leased+"the guest keeps using it after the migration, while the pool may give it to another",
			vm.Ref(), text.ShortList(names))
	case vm.ShutsDown() && !vm.discarded:
		vm.node.Warn(leased+"it may come back with another", vm.Ref(), text.ShortList(names))
	}
}

// warnOfShutdown names what a VM will have lost when it boots again.
func warnOfShutdown(vm *VM) {
	n := vm.node
	if paused := cluster.TrueCondition(vm.VMI, virtv1.VirtualMachineInstancePaused); paused != nil {
		n.Warn("VM %s is paused (%s): it cannot shut down cleanly, and loses what is in its memory",
			vm.Ref(), cmp.Or(paused.Reason, "no reason given"))
	}
	if disks := ephemeralDisks(vm.VMI); disks != "" {
		n.Warn("VM %s loses what it has written to its ephemeral disks (%s)", vm.Ref(), disks)
	}
	if disks := hotpluggedOnlyDisks(vm); disks != "" {
		n.Warn("VM %s comes back without the hot-plugged disks that its template lacks (%s)", vm.Ref(), disks)
	}
	if bridges := podNetworkBridges(vm.VMI); bridges != "" {
		n.Warn("VM %s is bridged to the pod network (%s), so it may come back with another IP address",
			vm.Ref(), bridges)
	}
	if hasVolatileTPM(vm.VMI) {
		n.Warn("VM %s has a TPM that is not persistent, and comes back with it empty: "+
			"a guest that keeps its disk key there will ask for the recovery key", vm.Ref())
	}
}

// ephemeralDisks lists the volumes whose contents end with a VMI.
func ephemeralDisks(vmi *cluster.VMI) string {
	return volumeNames(vmi, func(v virtv1.Volume) bool {
		return v.ContainerDisk != nil || v.EmptyDisk != nil || v.Ephemeral != nil
	})
}

// hotpluggedOnlyDisks lists the hot-plugged volumes that a VM will not have at its next boot.
func hotpluggedOnlyDisks(vm *VM) string {
	nextDisks := cluster.DisksOf(cluster.NextBoot(vm.Owner, vm.VMI))
	return volumeNames(vm.VMI, func(v virtv1.Volume) bool {
		claim, hotplugged := cluster.ClaimOf(&v)
		return hotplugged && !slices.Contains(nextDisks, claim)
	})
}

// podNetworkBridges lists the interfaces by which a guest takes over its pod's IP address.
func podNetworkBridges(vmi *cluster.VMI) string {
	return interfaceNames(vmi, func(i virtv1.Interface) bool {
		isItsPodNetwork := func(n virtv1.Network) bool { return n.Name == i.Name && n.Pod != nil }
		return i.Bridge != nil && slices.ContainsFunc(vmi.Spec.Networks, isItsPodNetwork)
	})
}

func hasVolatileTPM(vmi *cluster.VMI) bool {
	tpm := vmi.Spec.Domain.Devices.TPM
	return tpm != nil && ptr.Deref(tpm.Enabled, true) && !ptr.Deref(tpm.Persistent, false)
}

// volumeNames lists the wanted volumes of a VMI, with commas between them. It returns "" if there is none.
func volumeNames(vmi *cluster.VMI, wanted func(virtv1.Volume) bool) string {
	var names []string
	for _, volume := range vmi.Spec.Volumes {
		if wanted(volume) {
			names = append(names, volume.Name)
		}
	}
	return strings.Join(names, ", ")
}

// interfaceNames lists the wanted interfaces of a VMI, with commas between them. It returns "" if there is none.
func interfaceNames(vmi *cluster.VMI, wanted func(virtv1.Interface) bool) string {
	var names []string
	for _, i := range vmi.Spec.Domain.Devices.Interfaces {
		if wanted(i) {
			names = append(names, i.Name)
		}
	}
	return strings.Join(names, ", ")
}
