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
// is down it swaps that for one over each other failure domain, which allows no disruption.
// So no single budget shows whether the cluster can spare a node.
const (
	// CephBudget is the name of the usual budget, and the start of the others'.
	CephBudget   = osdApp
	osdApp       = "rook-ceph-osd"
	osdLockOpens = "Ceph is healthy enough to lose this node's OSDs"
	// locationPrefix begins the labels that place an OSD in a host, a rack, a zone and so on.
	locationPrefix = "topology-location-"
)

// isOSD reports whether a pod is an unfinished Ceph OSD of Rook's.
func isOSD(pod *corev1.Pod) bool { return pod.Labels["app"] == osdApp && !cluster.Finished(pod) }

// hostOf returns the node that an OSD runs on, or else the one that its node selector ties it to, or "".
func (x *Index) hostOf(osd *corev1.Pod) string {
	hostname, pinned := osd.Spec.NodeSelector[corev1.LabelHostname]
	if osd.Spec.NodeName != "" || !pinned {
		return osd.Spec.NodeName
	}
	for _, node := range x.snapshot.Nodes {
		if node.Labels[corev1.LabelHostname] == hostname {
			return node.Name
		}
	}
	return ""
}

// failureDomainBudgets returns the budgets that Rook keeps over the other failure domains while one is down.
func (x *Index) failureDomainBudgets(namespace string) []*PDB {
	return cluster.Filter(x.snapshot.Budgets.In(namespace), func(pdb *PDB) bool {
		return strings.HasPrefix(pdb.Name, CephBudget+"-")
	})
}

// failureDomainLabel returns the label that tells failure domains apart. It is "" unless
// Rook has shown it, since the pools that decide it are not in the snapshot.
func (x *Index) failureDomainLabel(namespace string) string {
	for _, pdb := range x.failureDomainBudgets(namespace) {
		selector := ptr.Deref(pdb.Spec.Selector, metav1.LabelSelector{})
		for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
			if strings.HasPrefix(key, locationPrefix) {
				return key
			}
		}
	}
	return ""
}

// mayShareFailureDomain reports whether the OSDs of some nodes can all be in one failure domain. Unless
// Rook has shown which label decides that, any zone or rack that the nodes share will do.
func (x *Index) mayShareFailureDomain(namespace string, nodes ...string) bool {
	key := x.failureDomainLabel(namespace)
	if key == "" {
		return len(x.sharedTopologyKeys(nodes...)) > 0
	}
	domains := sets.New[string]()
	for _, pod := range x.snapshot.Pods.In(namespace) {
		if isOSD(pod) && slices.Contains(nodes, x.hostOf(pod)) {
			domains.Insert(pod.Labels[key])
		}
	}
	return len(domains) <= 1
}

// sharedTopologyKeys returns the keys of the zone and Rook topology labels that have one value on all of
// some nodes. It returns none if any of the nodes is unknown.
func (x *Index) sharedTopologyKeys(nodes ...string) sets.Set[string] {
	keys := sets.New[string]()
	isUnknown := func(name string) bool { return x.snapshot.Node(name) == nil }
	if len(nodes) == 0 || slices.ContainsFunc(nodes, isUnknown) {
		return keys
	}
	for key, value := range x.snapshot.Node(nodes[0]).Labels {
		isTopologyKey := key == corev1.LabelTopologyZone || strings.HasPrefix(key, "topology.rook.io/")
		differs := func(name string) bool { return x.snapshot.Node(name).Labels[key] != value }
		if isTopologyKey && !slices.ContainsFunc(nodes, differs) {
			keys.Insert(key)
		}
	}
	return keys
}

// osds returns the OSD pods of a Ceph cluster. For an OSD that has no pod at all, it makes one from the
// ReplicaSet's template.
func (x *Index) osds(namespace string) []*corev1.Pod {
	pods := cluster.Filter(x.snapshot.Pods.In(namespace), isOSD)
	for _, set := range x.snapshot.ReplicaSets.In(namespace) {
		template := &corev1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: set.Spec.Template.Spec}
		template.Namespace = namespace
		template.Name = set.Name
		wantsOSD := isOSD(template) && ptr.Deref(set.Spec.Replicas, 1) > 0
		if wantsOSD && !slices.ContainsFunc(x.snapshot.PodsOf(set.UID), isOSD) {
			pods = append(pods, template)
		}
	}
	return pods
}

// osdUp reports whether an OSD is Ready, and its node is not known to be down.
func (x *Index) osdUp(osd *corev1.Pod) bool {
	node := x.snapshot.Node(osd.Spec.NodeName)
	nodeIsDown := node != nil && !cluster.NodeReady(node)
	return cluster.Ready(osd) && !nodeIsDown
}

// isDownOSD reports whether a pod is an OSD that is down, has not been replaced, and that Ceph still counts on.
func (x *Index) isDownOSD(pod *corev1.Pod) bool {
	if !isOSD(pod) || x.osdUp(pod) {
		return false
	}
	replaced := slices.ContainsFunc(x.snapshot.PodsOf(cluster.ControllerUID(pod)), x.osdUp)
	if replaced {
		return false
	}
	usualBudget := x.snapshot.Budgets.Get(pod.Namespace, CephBudget)
	return usualBudget == nil || !excludesOSD(usualBudget, pod)
}

// DownOSDsOn returns a node's OSDs that are down, and that Ceph still counts on.
func (x *Index) DownOSDsOn(node string) []*corev1.Pod {
	return cluster.Filter(x.snapshot.Pods, func(pod *corev1.Pod) bool {
		return x.isDownOSD(pod) && x.hostOf(pod) == node
	})
}

// blockingOSDs names the OSDs that are down in another failure domain than a leaving one, and so keep it from going.
func (x *Index) blockingOSDs(drain *Drain, leaving *corev1.Pod) []string {
	osds := x.osds(leaving.Namespace)
	domainKey := x.failureDomainLabel(leaving.Namespace)
	// A zone that holds the whole cluster is no failure domain.
	sharedByAll := x.sharedTopologyKeys(x.knownHostsOf(osds)...)
	inSameDomain := func(osd *corev1.Pod) bool {
		if domainKey != "" {
			return osd.Labels[domainKey] == leaving.Labels[domainKey]
		}
		sharedWithDrained := x.sharedTopologyKeys(drain.Node, x.hostOf(osd))
		return !sharedByAll.IsSuperset(sharedWithDrained)
	}

	var names []string
	for _, osd := range osds {
		if x.isDownApartFromDrain(drain, osd) && !inSameDomain(osd) {
			names = append(names, osd.Name)
		}
	}
	return names
}

// knownHostsOf returns the node of each OSD, if that node is in the snapshot.
func (x *Index) knownHostsOf(osds []*corev1.Pod) []string {
	var hosts []string
	for _, osd := range osds {
		if host := x.hostOf(osd); x.snapshot.Node(host) != nil {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// isDownApartFromDrain reports whether an OSD will be down during a drain, and not because of that drain.
// One on a node that a roll still has out counts, even if it is up just now.
func (x *Index) isDownApartFromDrain(drain *Drain, osd *corev1.Pod) bool {
	host := x.hostOf(osd)
	drainedTogether := host == drain.Node || slices.Contains(drain.Out, host)
	if drainedTogether || slices.Contains(drain.RestoredFirst, host) {
		return false
	}
	if slices.Contains(drain.StillOut, host) {
		return true
	}
	evictedByDrain := !drain.Since.IsZero() && movedByDrain(osd, drain.Since)
	return !evictedByDrain && x.isDownOSD(osd)
}

// movedByDrain reports whether an OSD is tied to no node, and is starting anew since the drain began.
func movedByDrain(osd *corev1.Pod, began time.Time) bool {
	_, pinned := osd.Spec.NodeSelector[corev1.LabelHostname]
	return !pinned && !osd.CreationTimestamp.Time.Before(began.Truncate(time.Second))
}

// excludesOSD reports whether Rook has left an OSD out of its budget by name, as it does once Ceph is clean without it.
func excludesOSD(pdb *PDB, osd *corev1.Pod) bool {
	if pdb.Spec.Selector == nil {
		return false
	}
	return slices.ContainsFunc(pdb.Spec.Selector.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool {
		return r.Operator == metav1.LabelSelectorOpNotIn && slices.Contains(r.Values, osd.Labels[r.Key])
	})
}

// cephLock explains why Ceph cannot spare a pod, if it is an OSD and others are down. It finds
// nothing if the user has overridden the budget with --relax-pdb.
func (x *Index) cephLock(drain *Drain, osd *corev1.Pod, pdb *PDB) (why report.Why, found bool) {
	overridden := drain.isNamed(pdb) && !neverRelax(pdb)
	if !isOSD(osd) || overridden {
		return report.Why{}, false
	}
	down := x.blockingOSDs(drain, osd)
	if len(down) == 0 {
		return report.Why{}, false
	}
	listOSDs := remedy.Advise("bring them back").
		Kubectl("get", "pods", "-n", osd.Namespace, "-l", "app="+osdApp, "-o", "wide")
	why = report.Why{
		Reason: report.ReasonSafetyLock,
		Message: fmt.Sprintf("a safety lock held by Rook/Ceph; it opens when %s, but OSDs are down elsewhere (%s)",
			osdLockOpens, text.ShortList(down)),
		Remedies: remedy.List(listOSDs),
	}
	if !neverRelax(pdb) {
		offerRelax(&why, pdb, "at the risk of the data")
	}
	return why, true
}

// CephLock says why Ceph cannot spare a node, if so, for the OSDs that none of the
// verdicts covers: no budget selects them, or they are not to be evicted.
func (x *Index) CephLock(drain *Drain, verdicts []*Verdict) (why report.Why, found bool) {
	for _, pod := range x.snapshot.PodsOn(drain.Node) {
		if !isOSD(pod) || cluster.Terminating(pod) {
			continue
		}
		hasVerdict := slices.ContainsFunc(verdicts, func(v *Verdict) bool {
			return slices.Contains(v.EvictionOrder(), pod)
		})
		if hasVerdict {
			continue
		}
		if why, found := x.cephLock(drain, pod, x.budgetToOverride(pod)); found {
			return why, true
		}
	}
	return report.Why{}, false
}

// budgetToOverride returns the budget that --relax-pdb has to name to let an OSD go: the first that
// selects it, or else an empty one with Rook's usual name.
func (x *Index) budgetToOverride(osd *corev1.Pod) *PDB {
	if budgets := x.BudgetsOf(osd); len(budgets) > 0 {
		return budgets[0]
	}
	return &PDB{ObjectMeta: metav1.ObjectMeta{Namespace: osd.Namespace, Name: CephBudget}}
}

// CephClusters returns the namespaces of the Ceph clusters that have an OSD on a node, and whose budgets
// can be expected to go back to normal after its maintenance, since no OSD is down elsewhere.
func (x *Index) CephClusters(node string) []string {
	namespaces := sets.New[string]()
	for _, pod := range x.snapshot.Pods {
		if !isOSD(pod) || x.hostOf(pod) != node {
			continue
		}
		hasUsualBudget := x.snapshot.Budgets.Get(pod.Namespace, CephBudget) != nil
		hasBudgets := hasUsualBudget || len(x.failureDomainBudgets(pod.Namespace)) > 0
		if hasBudgets && len(x.blockingOSDs(&Drain{Node: node}, pod)) == 0 {
			namespaces.Insert(pod.Namespace)
		}
	}
	return sets.List(namespaces)
}

// CephUnsettled says what keeps Rook's budgets in a namespace from being normal, or returns "".
func (x *Index) CephUnsettled(namespace string) string {
	usual := x.snapshot.Budgets.Get(namespace, CephBudget)
	switch {
	case len(x.failureDomainBudgets(namespace)) > 0:
		return "Rook still holds the other failure domains shut"
	case usual == nil:
		return "Rook has yet to make it anew"
	case !StatusIsCurrent(usual) || usual.Status.DisruptionsAllowed == 0:
		return "it allows no disruption yet"
	}
	return ""
}
