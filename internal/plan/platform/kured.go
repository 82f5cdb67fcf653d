package platform

import (
	"encoding/json"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// KuredLockAnnotation is on kured's DaemonSet, and names the nodes that it is rebooting.
const KuredLockAnnotation = "weave.works/kured-node-lock"

// kuredLock is one node's entry in that annotation.
type kuredLock struct {
	Node    string        `json:"nodeID"`
	Created time.Time     `json:"created"`
	TTL     time.Duration `json:"TTL"`
}

// kuredClaim is a lock, and the DaemonSet that it is on.
type kuredClaim struct {
	kuredLock
	set *appsv1.DaemonSet
}

// kuredLocks has the locks of a snapshot that have not expired.
type kuredLocks struct {
	snapshot *cluster.Snapshot
	byNode   map[string][]kuredClaim
}

// findKuredLocks looks at every DaemonSet, since kured's may have any name and namespace.
func findKuredLocks(s *cluster.Snapshot) kuredLocks {
	locks := kuredLocks{snapshot: s, byNode: map[string][]kuredClaim{}}
	for _, set := range s.DaemonSets {
		for _, lock := range readKuredLocks(set) {
			expired := lock.TTL > 0 && s.Now.Sub(lock.Created) >= lock.TTL
			if !expired {
				locks.byNode[lock.Node] = append(locks.byNode[lock.Node], kuredClaim{kuredLock: lock, set: set})
			}
		}
	}
	return locks
}

// readKuredLocks returns the locks on a DaemonSet. The annotation is one lock or, with kured's --concurrency, a list.
func readKuredLocks(set *appsv1.DaemonSet) []kuredLock {
	text, found := set.Annotations[KuredLockAnnotation]
	if !found {
		return nil
	}
	var value struct {
		kuredLock
		Locks []kuredLock `json:"locks"`
	}
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		return nil // kured cannot read it either, and takes no node.
	}
	return append(value.Locks, value.kuredLock)
}

func (k kuredLocks) updateOf(node *corev1.Node) Update {
	update := Update{Updater: "kured", DelayFlag: "--drain-delay=10s", Unmarked: !markedByKured(node)}
	if !update.Unmarked {
		update.Stage = Due
	}
	for _, claim := range k.byNode[node.Name] {
		if k.isKured(claim.set, node) {
			update.Stage = drainingIfCordoned(node)
			update.UntilUncordon = claim.TTL > 0
		}
	}
	return update
}

// isKured reports whether a DaemonSet that claims a node is to be believed. Any tenant can annotate a DaemonSet, but
// none can mark a node, write to kube-system, or run a pod among the host's processes, as kured has to.
func (k kuredLocks) isKured(set *appsv1.DaemonSet, node *corev1.Node) bool {
	if markedByKured(node) || set.Namespace == metav1.NamespaceSystem {
		return true
	}
	return slices.ContainsFunc(k.snapshot.PodsOf(set.UID), func(pod *corev1.Pod) bool { return pod.Spec.HostPID })
}

// markedByKured reports whether kured has said that a node wants a reboot. It does so only with --annotate-nodes.
func markedByKured(node *corev1.Node) bool {
	return metav1.HasAnnotation(node.ObjectMeta, kuredMark)
}
