package plan

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// warnOfVMs says what the migrations and shutdowns will cost.
func (d *drain) warnOfVMs(n *Node) {
	if len(d.promised) > 0 && len(n.VMs) > 0 {
		n.Warn("room is kept for %s, which another run is bringing back", text.Some(d.promised))
	}
	for _, vm := range n.VMs {
		if vm.VMI == nil || vm.Launcher == nil || vm.Underway {
			continue
		}
		warnOfHarvesterLabel(vm)
		for _, warning := range d.budgets.Uncountable(vm.Launcher) {
			n.Warn("%s", warning)
		}
		links := interfaces(vm.VMI, func(i virtv1.Interface) bool { return i.SRIOV != nil })
		if vm.Action == report.VMMigrate && links != "" {
			n.Warn("VM %s loses its SR-IOV link (%s) for the length of its migration", vm.Ref(), links)
		}
		d.warnOfLeasedAddress(vm)
		if vm.ShutsDown() && !vm.discarded {
			d.warnOfShutdown(vm)
		}
	}
}

// warnOfLeasedAddress is for an address that belongs to the launcher, and so ends with it.
func (d *drain) warnOfLeasedAddress(vm *VM) {
	if len(d.snapshot.Networks) == 0 {
		return
	}
	var names []string
	for _, ref := range d.snapshot.AddressedNetworks(vm.VMI) {
		network := d.snapshot.Networks.Get(ref.Namespace, ref.Name)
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
			vm.Ref(), text.Some(names))
	case vm.ShutsDown() && !vm.discarded:
		vm.node.Warn(leased+"it may come back with another", vm.Ref(), text.Some(names))
	}
}

func (d *drain) warnOfShutdown(vm *VM) {
	warn := func(format, what string) {
		if what != "" {
			vm.node.Warn("VM %s "+format, vm.Ref(), what)
		}
	}
	next := cluster.NextBoot(vm.Owner, vm.VMI)
	if paused := cluster.TrueCondition(vm.VMI, virtv1.VirtualMachineInstancePaused); paused != nil {
		warn("is paused (%s): it cannot shut down cleanly, and loses what is in its memory",
			cmp.Or(paused.Reason, "no reason given"))
	}
	warn("loses what it has written to its ephemeral disks (%s)", volumes(vm.VMI, func(v virtv1.Volume) bool {
		return v.ContainerDisk != nil || v.EmptyDisk != nil || v.Ephemeral != nil
	}))
	warn("comes back without the hot-plugged disks that its template lacks (%s)",
		volumes(vm.VMI, func(v virtv1.Volume) bool {
			claim, hotplugged := cluster.ClaimOf(&v)
			return hotplugged && !slices.Contains(cluster.DisksOf(next), claim)
		}))
	warn("is bridged to the pod network (%s), so it may come back with another IP address",
		interfaces(vm.VMI, func(i virtv1.Interface) bool {
			return i.Bridge != nil &&
				slices.ContainsFunc(vm.VMI.Spec.Networks, func(n virtv1.Network) bool {
					return n.Name == i.Name && n.Pod != nil
				})
		}))
	if hasVolatileTPM(vm.VMI) {
		vm.node.Warn("VM %s has a TPM that is not persistent, and comes back with it empty: "+
			"a guest that keeps its disk key there will ask for the recovery key", vm.Ref())
	}
}

func hasVolatileTPM(vmi *cluster.VMI) bool {
	tpm := vmi.Spec.Domain.Devices.TPM
	return tpm != nil && ptr.Deref(tpm.Enabled, true) && !ptr.Deref(tpm.Persistent, false)
}

func volumes(vmi *cluster.VMI, wanted func(virtv1.Volume) bool) string {
	var names []string
	for _, volume := range vmi.Spec.Volumes {
		if wanted(volume) {
			names = append(names, volume.Name)
		}
	}
	return strings.Join(names, ", ")
}

func interfaces(vmi *cluster.VMI, wanted func(virtv1.Interface) bool) string {
	var names []string
	for _, i := range vmi.Spec.Domain.Devices.Interfaces {
		if wanted(i) {
			names = append(names, i.Name)
		}
	}
	return strings.Join(names, ", ")
}

// warnOfPods says what the evictions will cost.
func (d *drain) warnOfPods(n *Node) {
	var causes, imports, exports []string
	stranded := map[string][]string{}
	for _, pod := range n.Pods {
		name := pod.Ref().String()
		if pod.Action == report.PodSkip {
			continue
		}
		if pod.Stranded {
			cause := describeRejections(pod.Successor.Rejected)
			stranded[cause] = append(stranded[cause], name)
			if len(stranded[cause]) == 1 {
				causes = append(causes, cause)
			}
			if pod.Message == "" {
				pod.Message = "its replacement will stay Pending (" + cause + ")"
			}
		}
		if platform.IsCDITransfer(pod.Object) {
			imports = append(imports, name)
		}
		if export := exportServedBy(pod.Object); export != "" {
			exports = append(exports, export)
		}
	}
	for _, cause := range causes {
		n.Warn("the replacement of %s will stay Pending (%s)", text.Some(stranded[cause]), cause)
	}
	if len(imports) > 0 {
		n.Warn("a CDI import, upload or clone will start over: %s", text.Some(imports))
	}
	if len(exports) > 0 {
		n.Warn("any download from a VM export will break off when its pod is evicted: %s", text.Some(exports))
	}
	if len(d.snapshot.Nodes) == 1 {
		n.Warn("this is the only node: if it reboots while cordoned, logging in may not work, " +
			"and the restore needs a kubeconfig with a client certificate")
	}
}

// exportServedBy names the VirtualMachineExport whose disks a pod is serving, or returns "".
func exportServedBy(pod *corev1.Pod) string {
	if pod.Status.Phase != corev1.PodRunning || !cluster.ControlledBy(pod, "VirtualMachineExport") {
		return ""
	}
	return pod.Namespace + "/" + metav1.GetControllerOfNoCopy(pod).Name
}

// describeRejections says in one line why nodes refuse a pod.
func describeRejections(rejected []report.Rejection) string {
	if len(rejected) == 0 {
		return "there is no other node"
	}
	parts := make([]string, len(rejected))
	for i, r := range rejected {
		parts[i] = text.Some(r.Nodes) + ": " + r.Message
	}
	return strings.Join(parts, "; ")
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
