package build

import (
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

// A NodeBuilder builds a Node.
type NodeBuilder struct{ node corev1.Node }

// PlainNode begins a Ready node that KubeVirt has not touched, with 64 CPUs,
// 512 GiB and room for 1000 pods.
func PlainNode(name string) *NodeBuilder {
	b := &NodeBuilder{node: corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Status: corev1.NodeStatus{
			Capacity:   corev1.ResourceList{},
			NodeInfo:   corev1.NodeSystemInfo{BootID: "boot-0"},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", LastTransitionTime: metav1.Now()}},
		},
	}}
	return b.Label(corev1.LabelHostname, name).Label(corev1.LabelArchStable, "amd64").Label(corev1.LabelOSStable, "linux").
		CPU("64").Memory("512Gi").Resource(corev1.ResourcePods, "1000").Resource(corev1.ResourceEphemeralStorage, "1Ti")
}

// Node begins a PlainNode that can run VMs, with an Intel Icelake-Server CPU.
func Node(name string) *NodeBuilder {
	b := PlainNode(name)
	metav1.SetMetaDataAnnotation(&b.node.ObjectMeta, virtv1.VirtHandlerHeartbeat, time.Now().UTC().Format(time.RFC3339))
	for _, label := range []string{
		virtv1.NodeSchedulable,
		virtv1.SupportedMachineTypeLabel + "q35",
		virtv1.SupportedMachineTypeLabel + "pc-q35-rhel9.6.0",
		virtv1.CPUModelVendorLabel + "Intel",
		virtv1.CPUModelLabel + "Icelake-Server",
		virtv1.HostModelCPULabel + "Icelake-Server",
		virtv1.SupportedHostModelMigrationCPU + "Icelake-Server",
		virtv1.HostModelRequiredFeaturesLabel + "vmx",
		virtv1.CPUFeatureLabel + "vmx",
	} {
		b.Label(label, "true")
	}
	for _, device := range []corev1.ResourceName{"kvm", "tun", "vhost-net"} {
		b.Resource("devices.kubevirt.io/"+device, "1k")
	}
	return b
}

// Nodes makes a Node with each name.
func Nodes(names ...string) List {
	var nodes List
	for _, name := range names {
		nodes = append(nodes, Node(name).Objects()...)
	}
	return nodes
}

// Objects implements Builder.
func (b *NodeBuilder) Objects() []Object {
	node := b.node.DeepCopy()
	node.Status.Allocatable = node.Status.Capacity
	return List{node}
}

// Edit makes any change.
func (b *NodeBuilder) Edit(edit func(*corev1.Node)) *NodeBuilder {
	edit(&b.node)
	return b
}

// With sets a knob.
func (b *NodeBuilder) With(setting knob.Setting) *NodeBuilder {
	setting.Apply(&b.node.ObjectMeta)
	return b
}

// Label sets a label.
func (b *NodeBuilder) Label(key, value string) *NodeBuilder {
	metav1.SetMetaDataLabel(&b.node.ObjectMeta, key, value)
	return b
}

// Resource sets how much of a resource the node has.
func (b *NodeBuilder) Resource(name corev1.ResourceName, quantity string) *NodeBuilder {
	b.node.Status.Capacity[name] = resource.MustParse(quantity)
	return b
}

// CPU sets the number of CPUs.
func (b *NodeBuilder) CPU(quantity string) *NodeBuilder {
	return b.Resource(corev1.ResourceCPU, quantity)
}

// Memory sets the amount of memory.
func (b *NodeBuilder) Memory(quantity string) *NodeBuilder {
	return b.Resource(corev1.ResourceMemory, quantity)
}

// Taint adds a taint.
func (b *NodeBuilder) Taint(key, value string, effect corev1.TaintEffect) *NodeBuilder {
	b.node.Spec.Taints = append(b.node.Spec.Taints, corev1.Taint{Key: key, Value: value, Effect: effect})
	return b
}

// Cordoned makes the node unschedulable.
func (b *NodeBuilder) Cordoned() *NodeBuilder {
	b.node.Spec.Unschedulable = true
	return b
}

// ControlPlane gives the node that role, with no taint.
func (b *NodeBuilder) ControlPlane() *NodeBuilder {
	return b.Label("node-role.kubernetes.io/control-plane", "")
}

// TSC describes the node's time stamp counter.
func (b *NodeBuilder) TSC(hertz int64, scalable bool) *NodeBuilder {
	frequency := strconv.FormatInt(hertz, 10)
	return b.Label(virtv1.CPUTimerLabel+"tsc-frequency", frequency).
		Label(virtv1.CPUTimerLabel+"tsc-scalable", strconv.FormatBool(scalable)).
		Label("scheduling.node.kubevirt.io/tsc-frequency-"+frequency, "true")
}
