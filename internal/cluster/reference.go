package cluster

import (
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
)

// The kinds whose existence is looked up by name. KindConfigMap is another.
const (
	KindSecret         Kind = "Secret"
	KindServiceAccount Kind = "ServiceAccount"
	KindNetwork        Kind = "NetworkAttachmentDefinition"
	KindPriorityClass  Kind = "PriorityClass"
	KindRuntimeClass   Kind = "RuntimeClass"
	KindResourceClaim  Kind = "ResourceClaim"
	KindClaimTemplate  Kind = "ResourceClaimTemplate"
)

// ReferencedTypes lists the kinds that References returns. A look-up reads only their metadata.
func ReferencedTypes() []Type {
	type metadata = metav1.PartialObjectMetadata
	core := corev1.SchemeGroupVersion
	multus := schema.GroupVersion{Group: "k8s.cni.cncf.io", Version: "v1"}
	return []Type{
		typeOf[metadata](KindSecret, core, "secrets"),
		typeOf[metadata](KindConfigMap, core, "configmaps"),
		typeOf[metadata](KindServiceAccount, core, "serviceaccounts"),
		typeOf[metadata](KindNetwork, multus, "network-attachment-definitions"),
		typeOf[metadata](KindPriorityClass, schedulingv1.SchemeGroupVersion, "priorityclasses"),
		typeOf[metadata](KindRuntimeClass, nodev1.SchemeGroupVersion, "runtimeclasses"),
		typeOf[metadata](KindResourceClaim, resourcev1.SchemeGroupVersion, "resourceclaims"),
		typeOf[metadata](KindClaimTemplate, resourcev1.SchemeGroupVersion, "resourceclaimtemplates"),
	}
}

// Reference names an object without which a launcher cannot start.
type Reference struct {
	Kind            Kind
	Namespace, Name string
}

func (r Reference) String() string {
	if r.Namespace == "" {
		return string(r.Kind) + " " + r.Name
	}
	return string(r.Kind) + " " + r.Namespace + "/" + r.Name
}

// NextBoot returns what a VM's next VMI will be made from. Either may be nil, but not both.
func NextBoot(vm *VM, vmi *VMI) *VMI {
	if vm == nil || vm.Spec.Template == nil {
		if vmi == nil {
			return &VMI{}
		}
		return vmi
	}
	next := &VMI{ObjectMeta: vm.Spec.Template.ObjectMeta, Spec: vm.Spec.Template.Spec}
	next.Namespace = vm.Namespace
	next.Name = vm.Name
	return next
}

// References returns the objects that a VMI's launcher needs, other than its PVCs.
func (s *Snapshot) References(vmi *VMI) []Reference {
	refs := &references{namespace: vmi.Namespace, ownDefaultNetwork: s.controllerReadsNetworks()}
	refs.addClass(KindPriorityClass, vmi.Spec.PriorityClassName)
	refs.addClass(KindRuntimeClass, s.KubeVirtConfig().DefaultRuntimeClass)
	for _, claim := range vmi.Spec.ResourceClaims {
		refs.add(KindResourceClaim, ptr.Deref(claim.ResourceClaimName, ""))
		refs.add(KindClaimTemplate, ptr.Deref(claim.ResourceClaimTemplateName, ""))
	}
	for i := range vmi.Spec.Volumes {
		refs.addVolume(&vmi.Spec.Volumes[i].VolumeSource)
	}
	for _, credential := range vmi.Spec.AccessCredentials {
		if key := credential.SSHPublicKey; key != nil && key.Source.Secret != nil {
			refs.add(KindSecret, key.Source.Secret.SecretName)
		}
		if password := credential.UserPassword; password != nil && password.Source.Secret != nil {
			refs.add(KindSecret, password.Source.Secret.SecretName)
		}
	}
	refs.add(KindServiceAccount, vmi.Spec.ServiceAccountName)
	refs.addNetworks(&vmi.Spec)
	var hooks []struct{ ConfigMap corev1.LocalObjectReference }
	_ = json.Unmarshal([]byte(vmi.Annotations["hooks.kubevirt.io/hookSidecars"]), &hooks) // Most have none.
	for _, hook := range hooks {
		refs.add(KindConfigMap, hook.ConfigMap.Name)
	}
	return refs.found
}

// controllerReadsNetworks reports whether virt-controller is known to read each network definition before it
// makes a pod. A feature gate ends that, and is on by default from KubeVirt 1.9.
func (s *Snapshot) controllerReadsNetworks() bool {
	const gate = "ExternalNetResourceInjection"
	config := ptr.Deref(s.KubeVirtConfig().DeveloperConfiguration, virtv1.DeveloperConfiguration{})
	if slices.Contains(config.FeatureGates, gate) {
		return false
	}
	return slices.Contains(config.DisabledFeatureGates, gate) || s.KubeVirtRelease().Before(1, 9, 0)
}

// references collects the objects that one VMI names.
type references struct {
	namespace string
	// ownDefaultNetwork is set if a default network that is named without a namespace has to be in the VM's.
	// Multus itself has a namespace of its own for those.
	ownDefaultNetwork bool
	found             []Reference
}

// addClass adds an object of a kind that is in no namespace, if its name is valid.
func (r *references) addClass(kind Kind, name string) {
	if len(validation.IsDNS1123Subdomain(name)) == 0 {
		r.found = append(r.found, Reference{Kind: kind, Name: name})
	}
}

// add adds an object of the VMI's namespace.
func (r *references) add(kind Kind, name string) { r.addIn(kind, r.namespace, name) }

// addIn ignores a name that is empty or invalid, since the VM's owner wrote it and it goes into a URL.
func (r *references) addIn(kind Kind, namespace, name string) {
	if name == "" {
		return
	}
	validNamespace := len(validation.IsDNS1123Label(namespace)) == 0
	validName := len(validation.IsDNS1123Subdomain(name)) == 0
	if validNamespace && validName {
		r.found = append(r.found, Reference{Kind: kind, Namespace: namespace, Name: name})
	}
}

func (r *references) addLocal(kind Kind, refs ...*corev1.LocalObjectReference) {
	for _, ref := range refs {
		if ref != nil {
			r.add(kind, ref.Name)
		}
	}
}

func (r *references) addVolume(v *virtv1.VolumeSource) {
	switch {
	case v.Secret != nil && !ptr.Deref(v.Secret.Optional, false):
		r.add(KindSecret, v.Secret.SecretName)
	case v.ConfigMap != nil && !ptr.Deref(v.ConfigMap.Optional, false):
		r.add(KindConfigMap, v.ConfigMap.Name)
	case v.ServiceAccount != nil:
		r.add(KindServiceAccount, v.ServiceAccount.ServiceAccountName)
	case v.CloudInitNoCloud != nil:
		r.addLocal(KindSecret, v.CloudInitNoCloud.UserDataSecretRef, v.CloudInitNoCloud.NetworkDataSecretRef)
	case v.CloudInitConfigDrive != nil:
		r.addLocal(KindSecret, v.CloudInitConfigDrive.UserDataSecretRef, v.CloudInitConfigDrive.NetworkDataSecretRef)
	case v.Sysprep != nil:
		r.addLocal(KindSecret, v.Sysprep.Secret)
		r.addLocal(KindConfigMap, v.Sysprep.ConfigMap)
	}
}

// addNetworks adds the definitions of the Multus networks that have not been unplugged.
func (r *references) addNetworks(spec *virtv1.VirtualMachineInstanceSpec) {
	for _, network := range spec.Networks {
		unplugged := slices.ContainsFunc(spec.Domain.Devices.Interfaces, func(i virtv1.Interface) bool {
			return i.Name == network.Name && i.State == virtv1.InterfaceStateAbsent
		})
		if network.Multus == nil || unplugged {
			continue
		}
		if namespace, name, found := strings.Cut(network.Multus.NetworkName, "/"); found {
			r.addIn(KindNetwork, namespace, name)
		} else if !network.Multus.Default || r.ownDefaultNetwork {
			r.add(KindNetwork, network.Multus.NetworkName)
		}
	}
}
