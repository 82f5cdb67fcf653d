// Package cluster holds the Snapshot, the picture of a cluster that every
// decision is made from, and the facts that can be read off single objects.
package cluster

import (
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"
)

// Snapshot is a cluster at one moment. Its objects are shared: never change them.
type Snapshot struct {
	// Now is the only clock that a plan may read.
	Now time.Time
	// Warnings say what the source could not supply.
	Warnings []string
	// Unsaved are the kinds that saved objects leave out.
	Unsaved []Kind
	// Inventory is what has been looked up about the VMs' next launchers.
	Inventory Inventory
	// EndHistory has what the watches have shown of how guests ended. Saved objects have none.
	EndHistory EndHistory

	Nodes              List[*corev1.Node]
	Namespaces         List[*corev1.Namespace]
	Pods               List[*corev1.Pod]
	Claims             List[*corev1.PersistentVolumeClaim]
	Volumes            List[*corev1.PersistentVolume]
	Quotas             List[*corev1.ResourceQuota]
	LimitRanges        List[*corev1.LimitRange]
	Services           List[*corev1.Service]
	ConfigMaps         List[*corev1.ConfigMap]
	Replications       List[*corev1.ReplicationController]
	Deployments        List[*appsv1.Deployment]
	ReplicaSets        List[*appsv1.ReplicaSet]
	StatefulSets       List[*appsv1.StatefulSet]
	DaemonSets         List[*appsv1.DaemonSet]
	Budgets            List[*policyv1.PodDisruptionBudget]
	Leases             List[*coordinationv1.Lease]
	Attachments        List[*storagev1.VolumeAttachment]
	CSINodes           List[*storagev1.CSINode]
	DeviceClasses      List[*resourcev1.DeviceClass]
	Networks           List[*Network]
	ValidatingWebhooks List[*admissionv1.ValidatingWebhookConfiguration]
	MutatingWebhooks   List[*admissionv1.MutatingWebhookConfiguration]
	APIServices        List[*APIService]
	KubeVirts          List[*virtv1.KubeVirt]
	VMs                List[*VM]
	VMIs               List[*VMI]
	Migrations         List[*Migration]
	Policies           List[*MigrationPolicy]
	// Holds are the PodDisruptionBudgets that assist has made. They are not among the Budgets.
	Holds List[*policyv1.PodDisruptionBudget]

	// otherObjects are all but the pods and the VMIs.
	otherObjects    []Object
	podsByNode      map[string][]*corev1.Pod
	podsByOwner     map[types.UID][]int // positions in Pods
	podLabels       *podLabels
	vmisByNode      map[string][]*VMI
	migrationsByVMI map[types.NamespacedName][]*Migration
}

// New sorts and indexes objects, each of which must appear once.
func New(now time.Time, objects ...Object) *Snapshot {
	s := &Snapshot{
		Now:                now,
		Nodes:              listOf[*corev1.Node](objects),
		Namespaces:         listOf[*corev1.Namespace](objects),
		Pods:               listOf[*corev1.Pod](objects),
		Claims:             listOf[*corev1.PersistentVolumeClaim](objects),
		Volumes:            listOf[*corev1.PersistentVolume](objects),
		Quotas:             listOf[*corev1.ResourceQuota](objects),
		LimitRanges:        listOf[*corev1.LimitRange](objects),
		Services:           listOf[*corev1.Service](objects),
		ConfigMaps:         listOf[*corev1.ConfigMap](objects),
		Replications:       listOf[*corev1.ReplicationController](objects),
		Deployments:        listOf[*appsv1.Deployment](objects),
		ReplicaSets:        listOf[*appsv1.ReplicaSet](objects),
		StatefulSets:       listOf[*appsv1.StatefulSet](objects),
		DaemonSets:         listOf[*appsv1.DaemonSet](objects),
		Budgets:            listOf[*policyv1.PodDisruptionBudget](objects),
		Leases:             listOf[*coordinationv1.Lease](objects),
		Attachments:        listOf[*storagev1.VolumeAttachment](objects),
		CSINodes:           listOf[*storagev1.CSINode](objects),
		DeviceClasses:      listOf[*resourcev1.DeviceClass](objects),
		Networks:           listOf[*Network](objects),
		ValidatingWebhooks: listOf[*admissionv1.ValidatingWebhookConfiguration](objects),
		MutatingWebhooks:   listOf[*admissionv1.MutatingWebhookConfiguration](objects),
		APIServices:        listOf[*APIService](objects),
		KubeVirts:          listOf[*virtv1.KubeVirt](objects),
		VMs:                listOf[*VM](objects),
		VMIs:               listOf[*VMI](objects),
		Migrations:         listOf[*Migration](objects),
		Policies:           listOf[*MigrationPolicy](objects),

		otherObjects:    Filter(objects, func(o Object) bool { return !isPodOrVMI(o) }),
		podsByNode:      map[string][]*corev1.Pod{},
		podsByOwner:     map[types.UID][]int{},
		podLabels:       &podLabels{byNamespace: map[string]*LabelIndex{}},
		vmisByNode:      map[string][]*VMI{},
		migrationsByVMI: map[types.NamespacedName][]*Migration{},
	}
	s.Holds = Filter(s.Budgets, isHold)
	s.Budgets = slices.DeleteFunc(s.Budgets, isHold)
	for i, pod := range s.Pods {
		s.podsByNode[pod.Spec.NodeName] = append(s.podsByNode[pod.Spec.NodeName], pod)
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
			s.podsByOwner[owner.UID] = append(s.podsByOwner[owner.UID], i)
		}
	}
	for _, vmi := range s.VMIs {
		s.vmisByNode[vmi.Status.NodeName] = append(s.vmisByNode[vmi.Status.NodeName], vmi)
	}
	for _, m := range s.Migrations {
		key := types.NamespacedName{Namespace: m.Namespace, Name: m.Spec.VMIName}
		s.migrationsByVMI[key] = append(s.migrationsByVMI[key], m)
	}
	return s
}

func isPodOrVMI(o Object) bool {
	_, isPod := o.(*corev1.Pod)
	_, isVMI := o.(*VMI)
	return isPod || isVMI
}

// Node returns the named node, or nil.
func (s *Snapshot) Node(name string) *corev1.Node { return s.Nodes.Get("", name) }

// PodsOn returns the pods bound to a node, finished ones included.
func (s *Snapshot) PodsOn(node string) []*corev1.Pod { return s.podsByNode[node] }

// PodOn returns the named pod if it is bound to a node, and otherwise nil.
func (s *Snapshot) PodOn(node, namespace, name string) *corev1.Pod {
	return List[*corev1.Pod](s.podsByNode[node]).Get(namespace, name)
}

// PodsOf returns the pods whose controller has the given UID.
func (s *Snapshot) PodsOf(owner types.UID) []*corev1.Pod { return s.Pods.At(s.podsByOwner[owner]) }

// VMIsOn returns the VMIs whose status names a node, final ones included.
func (s *Snapshot) VMIsOn(node string) []*VMI { return s.vmisByNode[node] }

// HasCSIVolumes reports whether any volume could count against an attach limit.
func (s *Snapshot) HasCSIVolumes() bool {
	return slices.ContainsFunc(s.Volumes, func(pv *corev1.PersistentVolume) bool { return pv.Spec.CSI != nil })
}

// With returns the snapshot with some objects replaced by others of the same name. It indexes the whole cluster
// anew, which ApplyMoves does not.
func (s *Snapshot) With(changed map[Object]Object) *Snapshot {
	if len(changed) == 0 {
		return s
	}
	objects := s.Objects()
	for i, o := range objects {
		if replacement, found := changed[o]; found {
			objects[i] = replacement
		}
	}
	next := New(s.Now, objects...)
	next.Warnings = s.Warnings
	next.Unsaved = s.Unsaved
	next.Inventory = s.Inventory
	next.EndHistory = s.EndHistory
	return next
}

// Objects returns what the snapshot was made from, to make another one.
func (s *Snapshot) Objects() []Object {
	objects := slices.Clone(s.otherObjects)
	for _, vmi := range s.VMIs {
		objects = append(objects, vmi)
	}
	for _, pod := range s.Pods {
		objects = append(objects, pod)
	}
	return objects
}
