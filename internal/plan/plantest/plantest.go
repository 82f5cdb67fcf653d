// Package plantest has the fixtures that the tests of several planning packages share.
package plantest

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// OnDrain annotates a VMI with what a drain is to do with it.
func OnDrain(asked string) fixture.GuestOption {
	return func(vmi *cluster.VMI) { vmi.Annotations = map[string]string{"vmdrain.io/on-drain": asked} }
}

// OwnedBy gives a pod a controller that is not in the snapshot.
func OwnedBy(kind cluster.Kind) fixture.PodOption {
	return func(pod *corev1.Pod) {
		pod.OwnerReferences = fixture.Controller("apps/v1", kind, new(fixture.Meta(kind, pod.Namespace, "owner")))
	}
}

// ManagedPod returns a pod of a ReplicaSet that is not in the snapshot.
func ManagedPod(name, node string, options ...fixture.PodOption) *corev1.Pod {
	return fixture.Pod(name, node, append(options, OwnedBy(cluster.KindReplicaSet))...)
}

// WantWords fails the test unless a text contains all the words.
func WantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q does not say %q", text, word)
		}
	}
}

// OSD returns the pod of a Rook OSD, which is tied to its node.
func OSD(node, zone string, options ...fixture.PodOption) *corev1.Pod {
	pod := fixture.Pod("osd-"+node, node, fixture.Selects(corev1.LabelHostname, node),
		fixture.Labels("app", "rook-ceph-osd", "osd", node, "topology-location-host", node, "topology-location-zone",
			zone))
	pod.OwnerReferences = fixture.Controller("apps/v1", cluster.KindReplicaSet,
		new(fixture.Meta(cluster.KindReplicaSet, pod.Namespace, pod.Name)))
	for _, option := range options {
		option(pod)
	}
	return pod
}

// Names qualifies names with the fixtures' namespace.
func Names(names ...string) (all []types.NamespacedName) {
	for _, name := range names {
		all = append(all, types.NamespacedName{Namespace: fixture.Namespace, Name: name})
	}
	return all
}

// NodeAnnotation annotates a node.
func NodeAnnotation(key, value string) fixture.NodeOption {
	return func(node *corev1.Node) { metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, value) }
}

// Draining gives a node the record of a drain that began an hour before fixture.Now.
func Draining(residents ...undo.Resident) fixture.NodeOption {
	return func(node *corev1.Node) {
		record := &undo.Node{
			Header: undo.For(node.Name),
			Time:   metav1.NewTime(fixture.Now().Add(-time.Hour)),
			VMs:    residents,
		}
		record.SetCordon(node)
		record.Write(node)
	}
}

// Resident returns a VM's entry for a node's record.
func Resident(name string) undo.Resident {
	return undo.Resident{Namespace: fixture.Namespace, Name: name}
}

// ArrivedAgo makes a guest one that migrated from n1 to its node some time ago.
func ArrivedAgo(ago time.Duration) fixture.GuestOption {
	return func(vmi *cluster.VMI) {
		at := new(metav1.NewTime(fixture.Now().Add(-ago)))
		vmi.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{
			SourceNode: "n1", TargetNode: vmi.Status.NodeName, TargetPod: "virt-launcher-" + vmi.Name,
			StartTimestamp: at, EndTimestamp: at, Completed: true,
		}
	}
}

// Hotplugging changes a guest's VMI and not its launcher, as KubeVirt does.
func Hotplugging(condition virtv1.VirtualMachineInstanceConditionType, change func(*fixture.Guest)) *fixture.Guest {
	g := fixture.VM("a", "n1")
	g.VMI.Status.Conditions = append(g.VMI.Status.Conditions,
		virtv1.VirtualMachineInstanceCondition{Type: condition, Status: corev1.ConditionTrue})
	change(g)
	return g
}

// HotpluggingMemory returns a guest on n1 whose memory hot-plug is pending.
func HotpluggingMemory(from, to string) *fixture.Guest {
	return Hotplugging(virtv1.VirtualMachineInstanceMemoryChange, func(g *fixture.Guest) {
		g.VMI.Status.Memory = &virtv1.MemoryStatus{GuestRequested: new(resource.MustParse(from))}
		g.VMI.Spec.Domain.Memory = &virtv1.Memory{Guest: new(resource.MustParse(to))}
		fixture.Memory(to)(g.VMI)
	})
}
