package cluster

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virtv1 "kubevirt.io/api/core/v1"
)

// Object is anything that a Snapshot holds.
type Object = metav1.Object

type (
	// VM is a VirtualMachine, which says whether a guest should run, and from what template.
	VM = virtv1.VirtualMachine
	// VMI is a VirtualMachineInstance: one run of a guest.
	VMI = virtv1.VirtualMachineInstance
	// Migration is a VirtualMachineInstanceMigration.
	Migration = virtv1.VirtualMachineInstanceMigration
)

// APIService is the part of an apiregistration.k8s.io APIService that says
// which Service is behind an aggregated API.
type APIService struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              APIServiceSpec `json:"spec"`
}

// APIServiceSpec has no Service if the API server serves the group itself.
type APIServiceSpec struct {
	Group   string                        `json:"group"`
	Service *admissionv1.ServiceReference `json:"service,omitempty"`
}

// Kind is the name of a kind that a Snapshot holds.
type Kind string

// The kinds that a Snapshot holds.
const (
	KindNode              Kind = "Node"
	KindNamespace         Kind = "Namespace"
	KindPod               Kind = "Pod"
	KindClaim             Kind = "PersistentVolumeClaim"
	KindVolume            Kind = "PersistentVolume"
	KindQuota             Kind = "ResourceQuota"
	KindLimitRange        Kind = "LimitRange"
	KindService           Kind = "Service"
	KindConfigMap         Kind = "ConfigMap"
	KindDeployment        Kind = "Deployment"
	KindReplicaSet        Kind = "ReplicaSet"
	KindStatefulSet       Kind = "StatefulSet"
	KindReplication       Kind = "ReplicationController"
	KindDaemonSet         Kind = "DaemonSet"
	KindBudget            Kind = "PodDisruptionBudget"
	KindLease             Kind = "Lease"
	KindAttachment        Kind = "VolumeAttachment"
	KindCSINode           Kind = "CSINode"
	KindDeviceClass       Kind = "DeviceClass"
	KindValidatingWebhook Kind = "ValidatingWebhookConfiguration"
	KindMutatingWebhook   Kind = "MutatingWebhookConfiguration"
	KindAPIService        Kind = "APIService"
	KindKubeVirt          Kind = "KubeVirt"
	KindVM                Kind = "VirtualMachine"
	KindVMI               Kind = "VirtualMachineInstance"
	KindMigration         Kind = "VirtualMachineInstanceMigration"
)

// Type says where the objects of a kind are served, and what to decode them into.
type Type struct {
	Kind     Kind
	Resource schema.GroupVersionResource
	New      func() Object
}

// Types lists the kinds that a Snapshot holds, and that every cluster with KubeVirt serves.
func Types() []Type {
	core := corev1.SchemeGroupVersion
	apps := appsv1.SchemeGroupVersion
	admission := admissionv1.SchemeGroupVersion
	virt := virtv1.SchemeGroupVersion
	registration := schema.GroupVersion{Group: "apiregistration.k8s.io", Version: "v1"}
	return []Type{
		typeOf[corev1.Node](KindNode, core, "nodes"),
		typeOf[corev1.Namespace](KindNamespace, core, "namespaces"),
		typeOf[corev1.Pod](KindPod, core, "pods"),
		typeOf[corev1.PersistentVolumeClaim](KindClaim, core, "persistentvolumeclaims"),
		typeOf[corev1.PersistentVolume](KindVolume, core, "persistentvolumes"),
		typeOf[corev1.ResourceQuota](KindQuota, core, "resourcequotas"),
		typeOf[corev1.LimitRange](KindLimitRange, core, "limitranges"),
		typeOf[corev1.Service](KindService, core, "services"),
		typeOf[corev1.ConfigMap](KindConfigMap, core, "configmaps"),
		typeOf[corev1.ReplicationController](KindReplication, core, "replicationcontrollers"),
		typeOf[appsv1.Deployment](KindDeployment, apps, "deployments"),
		typeOf[appsv1.ReplicaSet](KindReplicaSet, apps, "replicasets"),
		typeOf[appsv1.StatefulSet](KindStatefulSet, apps, "statefulsets"),
		typeOf[appsv1.DaemonSet](KindDaemonSet, apps, "daemonsets"),
		typeOf[policyv1.PodDisruptionBudget](KindBudget, policyv1.SchemeGroupVersion, "poddisruptionbudgets"),
		typeOf[coordinationv1.Lease](KindLease, coordinationv1.SchemeGroupVersion, "leases"),
		typeOf[storagev1.VolumeAttachment](KindAttachment, storagev1.SchemeGroupVersion, "volumeattachments"),
		typeOf[storagev1.CSINode](KindCSINode, storagev1.SchemeGroupVersion, "csinodes"),
		typeOf[admissionv1.ValidatingWebhookConfiguration](KindValidatingWebhook, admission,
			"validatingwebhookconfigurations"),
		typeOf[admissionv1.MutatingWebhookConfiguration](KindMutatingWebhook, admission,
			"mutatingwebhookconfigurations"),
		typeOf[APIService](KindAPIService, registration, "apiservices"),
		typeOf[virtv1.KubeVirt](KindKubeVirt, virt, "kubevirts"),
		typeOf[VM](KindVM, virt, "virtualmachines"),
		typeOf[VMI](KindVMI, virt, "virtualmachineinstances"),
		typeOf[Migration](KindMigration, virt, "virtualmachineinstancemigrations"),
	}
}

// OptionalTypes lists the kinds that a Snapshot holds, and that a cluster need not serve.
func OptionalTypes() []Type {
	multus := schema.GroupVersion{Group: "k8s.cni.cncf.io", Version: "v1"}
	return []Type{
		typeOf[resourcev1.DeviceClass](KindDeviceClass, resourcev1.SchemeGroupVersion, "deviceclasses"),
		typeOf[Network](KindNetwork, multus, "network-attachment-definitions"),
	}
}

// objectPointer is a pointer to T that is an Object.
type objectPointer[T any] interface {
	*T
	Object
}

// typeOf describes a kind whose objects are decoded into a T.
func typeOf[T any, P objectPointer[T]](kind Kind, version schema.GroupVersion, resource string) Type {
	return Type{Kind: kind, Resource: version.WithResource(resource), New: func() Object { return P(new(T)) }}
}
