package budget

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// While all is well, Rook has one budget over the OSDs of a Ceph cluster. Once an OSD
// is down it swaps that for a shut one over each other failure domain. So no single
// budget shows whether the cluster can spare a node.
const (
	// CephBudget is the name of the usual budget, and the start of the others'.
	CephBudget   = osdApp
	osdApp       = "rook-ceph-osd"
	osdLockOpens = "Ceph is healthy enough to lose this node's OSDs"
	// locationPrefix begins the labels that place an OSD in a host, a rack, a zone and so on.
	locationPrefix = "topology-location-"
)

func isOSD(pod *corev1.Pod) bool { return pod.Labels["app"] == osdApp && !cluster.Finished(pod) }

// hostOf returns the node that an OSD runs on or is tied to, or "".
func (x *Index) hostOf(osd *corev1.Pod) string {
	if hostname, pinned := osd.Spec.NodeSelector[corev1.LabelHostname]; pinned && osd.Spec.NodeName == "" {
		for _, node := range x.snapshot.Nodes {
			if node.Labels[corev1.LabelHostname] == hostname {
				return node.Name
			}
		}
	}
	return osd.Spec.NodeName
}

// domainBudgets returns those that Rook has while a failure domain is down.
func (x *Index) domainBudgets(namespace string) []*PDB {
	return cluster.Filter(x.snapshot.Budgets.In(namespace), func(pdb *PDB) bool {
		return strings.HasPrefix(pdb.Name, CephBudget+"-")
	})
}

// domainLabel returns the label that tells failure domains apart. It is "" unless
// Rook has shown it, since the pools that decide it are not in the snapshot.
func (x *Index) domainLabel(namespace string) string {
	for _, pdb := range x.domainBudgets(namespace) {
		for _, key := range slices.Sorted(maps.Keys(ptr.Deref(pdb.Spec.Selector, metav1.LabelSelector{}).MatchLabels)) {
			if strings.HasPrefix(key, locationPrefix) {
				return key
			}
		}
	}
	return ""
}

// mayBeOneDomain reports whether the OSDs of some nodes can be in one failure domain.
func (x *Index) mayBeOneDomain(namespace string, nodes ...string) bool {
	if key := x.domainLabel(namespace); key != "" {
		domains := sets.New[string]()
		for _, pod := range x.snapshot.Pods.In(namespace) {
			if isOSD(pod) && slices.Contains(nodes, x.hostOf(pod)) {
				domains.Insert(pod.Labels[key])
			}
		}
		return len(domains) <= 1
	}
	return len(x.commonTopology(nodes...)) > 0
}

// commonTopology returns the labels of failure domains on which some nodes all agree.
func (x *Index) commonTopology(nodes ...string) sets.Set[string] {
	keys := sets.New[string]()
	if slices.ContainsFunc(nodes, func(name string) bool { return x.snapshot.Node(name) == nil }) || len(nodes) == 0 {
		return keys
	}
	for key, value := range x.snapshot.Node(nodes[0]).Labels {
		differs := func(name string) bool { return x.snapshot.Node(name).Labels[key] != value }
		if (key == corev1.LabelTopologyZone || strings.HasPrefix(key, "topology.rook.io/")) &&
			!slices.ContainsFunc(nodes, differs) {
			keys.Insert(key)
		}
	}
	return keys
}

// osds returns the OSDs of a Ceph cluster, with a stand-in for each that has no pod at all.
func (x *Index) osds(namespace string) []*corev1.Pod {
	pods := cluster.Filter(x.snapshot.Pods.In(namespace), isOSD)
	for _, set := range x.snapshot.ReplicaSets.In(namespace) {
		absent := &corev1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: set.Spec.Template.Spec}
		absent.Namespace = namespace
		absent.Name = set.Name
		if isOSD(absent) && ptr.Deref(set.Spec.Replicas, 1) > 0 &&
			!slices.ContainsFunc(x.snapshot.PodsOf(set.UID), isOSD) {
			pods = append(pods, absent)
		}
	}
	return pods
}

func (x *Index) osdUp(osd *corev1.Pod) bool {
	node := x.snapshot.Node(osd.Spec.NodeName)
	return cluster.Ready(osd) && (node == nil || cluster.NodeReady(node))
}

// missed reports whether a pod is an OSD that is down, has not been replaced, and that Ceph still counts on.
func (x *Index) missed(pod *corev1.Pod) bool {
	if !isOSD(pod) || x.osdUp(pod) || slices.ContainsFunc(x.snapshot.PodsOf(cluster.ControllerUID(pod)), x.osdUp) {
		return false
	}
	usual := x.snapshot.Budgets.Get(pod.Namespace, CephBudget)
	return usual == nil || !excuses(usual, pod)
}

// MissedOSDs returns a node's OSDs that are down.
func (x *Index) MissedOSDs(node string) []*corev1.Pod {
	return cluster.Filter(x.snapshot.Pods, func(pod *corev1.Pod) bool { return x.missed(pod) && x.hostOf(pod) == node })
}

// downOSDs returns those that keep a node's OSD from going.
func (x *Index) downOSDs(drain *Drain, ours *corev1.Pod) []string {
	namespace := ours.Namespace
	key := x.domainLabel(namespace)
	osds := x.osds(namespace)
	var hosts, names []string
	for _, pod := range osds {
		if host := x.hostOf(pod); x.snapshot.Node(host) != nil {
			hosts = append(hosts, host)
		}
	}
	// A zone that holds the whole cluster is no failure domain.
	everywhere := x.commonTopology(hosts...)
	for _, pod := range osds {
		switch host := x.hostOf(pod); {
		case !x.missed(pod) && !slices.Contains(drain.Beside, host):
		case host == drain.Node, slices.Contains(drain.Out, host), slices.Contains(drain.Rolled, host):
		case !drain.Since.IsZero() && movedByDrain(pod, drain.Since) && !slices.Contains(drain.Beside, host):
		case key != "" && pod.Labels[key] == ours.Labels[key],
			key == "" && !everywhere.IsSuperset(x.commonTopology(drain.Node, host)):
		default:
			names = append(names, pod.Name)
		}
	}
	return names
}

// movedByDrain reports whether an OSD is tied to no node, and is starting anew since the drain began.
func movedByDrain(osd *corev1.Pod, began time.Time) bool {
	_, pinned := osd.Spec.NodeSelector[corev1.LabelHostname]
	return !pinned && !osd.CreationTimestamp.Time.Before(began.Truncate(time.Second))
}

// excuses reports whether Rook has left an OSD out of its budget by name, as it does once Ceph is clean without it.
func excuses(pdb *PDB, osd *corev1.Pod) bool {
	return pdb.Spec.Selector != nil &&
		slices.ContainsFunc(pdb.Spec.Selector.MatchExpressions, func(e metav1.LabelSelectorRequirement) bool {
			return e.Operator == metav1.LabelSelectorOpNotIn && slices.Contains(e.Values, osd.Labels[e.Key])
		})
}

// cephLock explains why Ceph cannot spare an OSD, unless the user has named the budget.
func (x *Index) cephLock(drain *Drain, osd *corev1.Pod, pdb *PDB) (report.Why, bool) {
	if !isOSD(osd) || drain.names(pdb) && !neverRelax(pdb) {
		return report.Why{}, false
	}
	down := x.downOSDs(drain, osd)
	if len(down) == 0 {
		return report.Why{}, false
	}
	why := report.Why{
		Reason: report.ReasonSafetyLock,
		Message: fmt.Sprintf("a safety lock held by Rook/Ceph; it opens when %s, but OSDs are down elsewhere (%s)",
			osdLockOpens, text.Some(down)),
		Remedies: remedy.Of(remedy.Say("bring them back").
			Kubectl("get", "pods", "-n", osd.Namespace, "-l", "app="+osdApp, "-o", "wide")),
	}
	if !neverRelax(pdb) {
		offerRelax(&why, pdb, "at the risk of the data")
	}
	return why, true
}

// CephLock says why Ceph cannot spare a node, if so, for the OSDs that none of the
// verdicts covers: no budget selects them, or they are not to be evicted.
func (x *Index) CephLock(drain *Drain, verdicts []*Verdict) (report.Why, bool) {
	for _, pod := range x.snapshot.PodsOn(drain.Node) {
		if !isOSD(pod) || cluster.Terminating(pod) ||
			slices.ContainsFunc(verdicts, func(v *Verdict) bool { return slices.Contains(v.Queue(), pod) }) {
			continue
		}
		usual := &PDB{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: CephBudget}}
		if why, found := x.cephLock(drain, pod, append(x.over(pod), usual)[0]); found {
			return why, true
		}
	}
	return report.Why{}, false
}

// CephClusters returns the namespaces in which a node's maintenance will upset Rook's
// budgets, and in which nothing else would keep them from going back to normal.
func (x *Index) CephClusters(node string) []string {
	namespaces := sets.New[string]()
	for _, pod := range x.snapshot.Pods {
		if !isOSD(pod) || x.hostOf(pod) != node {
			continue
		}
		guarded := x.snapshot.Budgets.Get(pod.Namespace, CephBudget) != nil || len(x.domainBudgets(pod.Namespace)) > 0
		if guarded && len(x.downOSDs(&Drain{Node: node}, pod)) == 0 {
			namespaces.Insert(pod.Namespace)
		}
	}
	return sets.List(namespaces)
}

// CephUnsettled says what keeps Rook's budgets in a namespace from being normal, or returns "".
func (x *Index) CephUnsettled(namespace string) string {
	usual := x.snapshot.Budgets.Get(namespace, CephBudget)
	switch {
	case len(x.domainBudgets(namespace)) > 0:
		return "Rook still holds the other failure domains shut"
	case usual == nil:
		return "Rook has yet to make it anew"
	case !Counted(usual) || usual.Status.DisruptionsAllowed == 0:
		return "it allows no disruption yet"
	}
	return ""
}
