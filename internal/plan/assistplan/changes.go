package assistplan

import (
	"maps"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// A snapshot of a large cluster is costly, and nearly all that changes in it is of no concern to assist. So while it
// has nothing to do, it looks at each change by itself, and takes a snapshot only after one that matters.

// ConcernsNodes reports whether a change could give a node another action.
func ConcernsNodes(change cluster.Change) bool {
	switch change.Object().(type) {
	case *corev1.Node:
		return differs(change, sameNode)
	case *appsv1.DaemonSet:
		return annotationDiffers(change, platform.KuredLockAnnotation)
	case *coordinationv1.Lease:
		return change.Object().GetLabels()[cluster.LockLabel] != "" && differs(change, sameHolder)
	case *cluster.VM, *policyv1.PodDisruptionBudget:
		return annotationDiffers(change, undo.Annotation)
	default:
		return false
	}
}

// ConcernsGuests reports whether a change could bear on the note or the holds of a node that has them.
func ConcernsGuests(change cluster.Change) bool {
	switch o := change.Object().(type) {
	case *cluster.VMI:
		return differs(change, sameVMI)
	case *corev1.Pod:
		return cluster.IsLauncher(o) && differs(change, sameLauncher)
	case *cluster.Migration:
		return differs(change, func(a, b *cluster.Migration) bool { return a.IsFinal() == b.IsFinal() })
	case *cluster.VM, *policyv1.PodDisruptionBudget:
		return differs(change, func(a, b cluster.Object) bool { return a.GetGeneration() == b.GetGeneration() })
	default:
		return false
	}
}

// differs reports whether an object has come or gone, or is no longer the same by some measure.
func differs[T cluster.Object](change cluster.Change, same func(a, b T) bool) bool {
	before, existed := change.Before.(T)
	after, exists := change.After.(T)
	if !existed || !exists {
		return true
	}
	return cluster.Terminating(before) != cluster.Terminating(after) || !same(before, after)
}

func annotationDiffers(change cluster.Change, key string) bool {
	valueOn := func(o cluster.Object) string {
		if o == nil {
			return ""
		}
		return o.GetAnnotations()[key]
	}
	return valueOn(change.Before) != valueOn(change.After)
}

// sameNode looks only at our annotations and the updaters'. Others, such as a heartbeat, may change all the time.
func sameNode(a, b *corev1.Node) bool {
	marksOf := func(node *corev1.Node) map[string]string {
		annotations := maps.Clone(node.Annotations)
		maps.DeleteFunc(annotations, func(key, _ string) bool {
			return !strings.HasPrefix(key, "vmdrain.io/") && !platform.IsUpdatersAnnotation(key)
		})
		return annotations
	}
	sameMarks := maps.Equal(marksOf(a), marksOf(b)) && maps.Equal(a.Labels, b.Labels)
	sameBoot := cluster.NodeReady(a) == cluster.NodeReady(b) && a.Status.NodeInfo.BootID == b.Status.NodeInfo.BootID
	return sameMarks && sameBoot && equality.Semantic.DeepEqual(a.Spec, b.Spec)
}

func sameHolder(a, b *coordinationv1.Lease) bool {
	return ptr.Equal(a.Spec.HolderIdentity, b.Spec.HolderIdentity)
}

func sameVMI(a, b *cluster.VMI) bool {
	samePlace := a.Status.Phase == b.Status.Phase && a.Status.NodeName == b.Status.NodeName
	return samePlace && a.IsMigratable() == b.IsMigratable()
}

func sameLauncher(a, b *corev1.Pod) bool {
	samePlace := a.Status.Phase == b.Status.Phase && a.Spec.NodeName == b.Spec.NodeName
	return samePlace && cluster.GuestContainerEnded(a) == cluster.GuestContainerEnded(b)
}
