package cluster

import (
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// networkStatusAnnotation is where Multus lists a pod's networks and their addresses.
const networkStatusAnnotation = "k8s.v1.cni.cncf.io/network-status"

// Network is a NetworkAttachmentDefinition.
type Network struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              NetworkSpec `json:"spec"`
}

// NetworkSpec holds the configuration of one CNI plugin or of a chain, as JSON.
type NetworkSpec struct {
	Config string `json:"config"`
}

// UsesWhereabouts reports whether the network's addresses come from whereabouts, which leases each to one pod.
func (n *Network) UsesWhereabouts() bool {
	type plugin struct {
		IPAM struct{ Type string }
	}
	var config struct {
		plugin
		Plugins []plugin
	}
	if err := json.Unmarshal([]byte(n.Spec.Config), &config); err != nil {
		return false
	}
	usesIt := func(p plugin) bool { return p.IPAM.Type == "whereabouts" }
	return usesIt(config.plugin) || slices.ContainsFunc(config.Plugins, usesIt)
}

// AddressedNetworks returns the Multus networks of a VMI, except those on which its launcher is known to have
// no address.
func (s *Snapshot) AddressedNetworks(vmi *VMI) []Reference {
	refs := &references{namespace: vmi.Namespace}
	refs.addNetworks(&vmi.Spec)
	launcher := s.Launcher(vmi)
	if len(refs.found) == 0 || launcher == nil {
		return refs.found
	}
	type attachment struct {
		Name string
		IPs  []string
	}
	var attachments []attachment
	if err := json.Unmarshal([]byte(launcher.Annotations[networkStatusAnnotation]), &attachments); err != nil {
		return refs.found
	}
	return slices.DeleteFunc(refs.found, func(ref Reference) bool {
		return slices.ContainsFunc(attachments, func(a attachment) bool {
			return a.Name == ref.Namespace+"/"+ref.Name && len(a.IPs) == 0
		})
	})
}

// HasAddressedNetworks reports whether any VMI has AddressedNetworks.
func (s *Snapshot) HasAddressedNetworks() bool {
	return slices.ContainsFunc(s.VMIs, func(vmi *VMI) bool { return len(s.AddressedNetworks(vmi)) > 0 })
}
