package plan

import (
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// GuestVolumes returns the PersistentVolumes of the VMs that a power cut takes off the node, or has taken off it.
func (n *Node) GuestVolumes(s *cluster.Snapshot) sets.Set[string] {
	volumes := sets.New[string]()
	if n.record != nil && n.record.PowerCut != nil {
		volumes.Insert(n.record.PowerCut.Volumes...)
	}
	for _, vm := range n.VMs {
		if !vm.staysThroughPowerCut() {
			volumes.Insert(volumesOfVM(s, vm)...)
		}
	}
	return volumes
}

func (vm *VM) staysThroughPowerCut() bool {
	return vm.Action == report.VMBlocked && !vm.awaitsConsent()
}

// Attachments sorts the volumes that are attached to the node into those that a power cut waits for, and the others.
// A VM's volume is one of the others if something that goes on running uses it too.
func (n *Node) Attachments(s *cluster.Snapshot) (awaited []*storagev1.VolumeAttachment, others []report.Finding) {
	ofGuests := n.GuestVolumes(s)
	users := n.lastingUsers(s)
	for _, attachment := range s.Attachments {
		volume := attachment.Spec.Source.PersistentVolumeName
		if attachment.Spec.NodeName != n.Name || volume == nil {
			continue
		}
		why := report.Why{Reason: report.ReasonAttached, Message: "no pod here uses it"}
		if user, used := users[*volume]; used {
			why.Message = "used by " + user
		} else if ofGuests.Has(*volume) {
			awaited = append(awaited, attachment)
			continue
		}
		others = append(others, report.Finding{Object: report.Object{Kind: report.KindVolume, Name: *volume}, Why: why})
	}
	return awaited, others
}

// lastingUsers names, by volume, a pod or a VM of the node that uses it and that a power cut leaves running.
func (n *Node) lastingUsers(s *cluster.Snapshot) map[string]string {
	users := map[string]string{}
	for _, pod := range s.PodsOn(n.Name) {
		if cluster.Finished(pod) || cluster.IsLauncher(pod) || cluster.IsHotplug(pod) {
			continue
		}
		for _, volume := range volumesOfClaims(s, pod.Namespace, cluster.ClaimsOf(pod)) {
			users[volume] = "pod " + cluster.Key(pod)
		}
	}
	for _, vm := range cluster.Filter(n.VMs, (*VM).staysThroughPowerCut) {
		for _, volume := range volumesOfVM(s, vm) {
			users[volume] = "VM " + vm.Ref().String()
		}
	}
	return users
}

// volumesOfVM returns the volumes of a VM's disks, and those that only its launcher names, such as its TPM's.
func volumesOfVM(s *cluster.Snapshot, vm *VM) []string {
	var claims []string
	if vm.VMI != nil {
		claims = cluster.DisksOf(vm.VMI)
	}
	if vm.Launcher != nil {
		claims = append(claims, cluster.ClaimsOf(vm.Launcher)...)
	}
	return volumesOfClaims(s, vm.Namespace, claims)
}

// volumesOfClaims returns the volumes to which some claims of a namespace are bound.
func volumesOfClaims(s *cluster.Snapshot, namespace string, claims []string) []string {
	var volumes []string
	for _, name := range claims {
		if claim := s.Claims.Get(namespace, name); claim != nil && claim.Spec.VolumeName != "" {
			volumes = append(volumes, claim.Spec.VolumeName)
		}
	}
	return volumes
}
