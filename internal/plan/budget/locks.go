package budget

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// safetyLock is a budget that something holds shut on purpose, to protect data or a quorum.
type safetyLock struct {
	holder string
	// opens completes "it opens when".
	opens string
	// marks recognise it. One is enough.
	marks []mark
	// perNode locks guard one pod each by design, so being alone means nothing.
	perNode bool
	// peers is the label that the instances share, where one budget covers only some of them.
	peers string
}

type mark func(*evaluation) bool

// catalogue lists the known locks. Many have no owner and no labels, and look
// just like a single replica with minAvailable: 1.
func catalogue() []safetyLock {
	spilo := labelled("application", "spilo")
	unsealed := "the other servers are up and unsealed"
	return []safetyLock{
		{
			holder:  "Rook/Ceph",
			opens:   osdLockOpens,
			perNode: true,
			marks:   []mark{labelled("app", osdApp), named(osdApp)},
		},
		{
			holder: "Rook/Ceph",
			opens:  "Ceph's other daemons are up and in quorum",
			marks:  []mark{ownedBy("CephCluster"), named("rook-ceph-"), labelled("app", "rook-ceph-mon")},
		},
		{holder: "Longhorn",
			opens:   "no volume needs this node's engines or replicas, as its node-drain-policy setting decides",
			perNode: true,
			marks:   []mark{labelled("longhorn.io/component", "instance-manager")}},
		{holder: "Longhorn", opens: "another replica runs elsewhere, or no volume is attached", perNode: true,
			marks: []mark{
				all(named("csi-attacher"), labelled("app", "csi-attacher")),
				all(named("csi-provisioner"), labelled("app", "csi-provisioner")),
			}},
		{holder: "CloudNativePG", opens: "the cordon has led to a switchover, which takes every instance to be Ready",
			peers: "cnpg.io/cluster",
			marks: []mark{
				ownedIn("postgresql.cnpg.io"),
				all(labelled("cnpg.io/cluster", ""), not(labelled("cnpg.io/poolerName", ""))),
			}},
		{holder: "Zalando's Postgres operator", opens: "the bootstrap or the major upgrade has ended", perNode: true,
			marks: []mark{all(spilo, labelled("critical-operation", "true"))}},
		{
			holder: "Zalando's Postgres operator",
			opens:  "the operator or Patroni has switched the primary over",
			marks:  []mark{spilo},
		},
		{holder: "OpenShift's quorum guard", opens: "the other control-plane nodes are healthy", perNode: true,
			marks: []mark{all(labelled("app", "guard"), suffixed("-guard-pdb")), named("etcd-quorum-guard")}},
		{holder: "Strimzi", opens: "the other pods are Ready, or Drain Cleaner has had the operator roll this one",
			marks: []mark{ownedIn("kafka.strimzi.io"), labelled("strimzi.io/cluster", "")}},
		{holder: "the Elasticsearch operator",
			opens: "the cluster is green, and has a second master, data and ingest node",
			marks: []mark{ownedBy("Elasticsearch"), labelled("elasticsearch.k8s.elastic.co/cluster-name", "")}},
		{holder: "Vault", opens: unsealed, marks: []mark{serverOfChart("vault")}},
		{holder: "OpenBao", opens: unsealed, marks: []mark{serverOfChart("openbao")}},
		{holder: "Portworx", opens: "the operator finds that the storage can lose this node", perNode: true,
			marks: []mark{ownedIn("core.libopenstorage.org"), labelled("operator.libopenstorage.org/name", "")}},
		{
			holder: "cass-operator",
			opens:  "the other Cassandra nodes are up",
			marks:  []mark{ownedBy("CassandraDatacenter"), labelled("cassandra.datastax.com/datacenter", "")},
		},
		{
			holder:  "Slurm",
			opens:   "the worker's jobs have ended",
			perNode: true,
			marks:   []mark{labelled("nodeset.slinky.slurm.net/pod-protect", "")},
		},
		{
			holder:  "Agones",
			opens:   "the game server has shut down",
			perNode: true,
			marks:   []mark{labelled("agones.dev/safe-to-evict", "false")},
		},
	}
}

// serverOfChart also knows a release that has overridden the chart's name.
func serverOfChart(chart string) mark {
	return all(labelled("component", "server"), func(c *evaluation) bool {
		return labelled("app.kubernetes.io/name", chart)(c) ||
			strings.HasPrefix(c.pdb.Labels["helm.sh/chart"], chart+"-")
	})
}

func suffixed(suffix string) mark {
	return func(c *evaluation) bool { return strings.HasSuffix(c.pdb.Name, suffix) }
}

func not(m mark) mark { return func(c *evaluation) bool { return !m(c) } }

func named(prefix string) mark {
	return func(c *evaluation) bool { return strings.HasPrefix(c.pdb.Name, prefix) }
}

func ownedBy(kind string) mark {
	return func(c *evaluation) bool {
		return slices.ContainsFunc(c.pdb.OwnerReferences, func(owner metav1.OwnerReference) bool {
			return owner.Kind == kind
		})
	}
}

func ownedIn(group string) mark {
	return func(c *evaluation) bool {
		return slices.ContainsFunc(c.pdb.OwnerReferences, func(owner metav1.OwnerReference) bool {
			return groupOf(owner) == group
		})
	}
}

func groupOf(owner metav1.OwnerReference) string {
	return schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).Group
}

// labelled looks at the budget itself and at the leaving pods, which bear all
// that the selector asks for. An empty value stands for any.
func labelled(key, value string) mark {
	return func(c *evaluation) bool {
		bears := func(set labels.Set) bool { return set.Has(key) && (value == "" || value == set[key]) }
		return bears(c.pdb.Labels) ||
			slices.ContainsFunc(c.leaving, func(d Departure) bool { return bears(d.Pod.Labels) })
	}
}

func all(marks ...mark) mark {
	return func(c *evaluation) bool { return !slices.ContainsFunc(marks, func(m mark) bool { return !m(c) }) }
}

// findLock returns nil if the budget is no lock.
func (c *evaluation) findLock() *safetyLock {
	if isKubeVirtComponent(c.pdb) {
		return nil
	}
	for _, l := range catalogue() {
		if slices.ContainsFunc(l.marks, func(m mark) bool { return m(c) }) {
			return &l
		}
	}
	if key := c.roleKey(); key != "" {
		return &safetyLock{
			holder: "whatever sets the label " + key,
			opens:  "the role has moved to a pod on another node",
		}
	}
	for _, owner := range c.pdb.OwnerReferences {
		if isCustom(owner) && !c.stateless() {
			return &safetyLock{
				holder: "the operator of " + owner.Kind + " " + owner.Name,
				opens:  "that operator finds it safe",
			}
		}
	}
	return nil
}

func isKubeVirtComponent(pdb *PDB) bool { return pdb.Labels[virtv1.AppLabel] == pdb.Name }

func isCustom(owner metav1.OwnerReference) bool {
	group := groupOf(owner)
	return strings.Contains(group, ".") && !strings.HasSuffix(group, ".k8s.io")
}

// stateless reports whether the budget covers only Deployments' pods with no PVC.
func (c *evaluation) stateless() bool {
	return !slices.ContainsFunc(c.pods, func(pod *corev1.Pod) bool {
		w := c.snapshot.WorkloadOf(pod)
		return w == nil || w.Deployment == nil || len(cluster.ClaimsOf(pod)) > 0
	})
}

// roleKey returns the label by which the selector picks a leading role, or "".
func (c *evaluation) roleKey() string {
	isRole := func(word string) bool {
		return slices.Contains([]string{"primary", "master", "leader"}, strings.ToLower(word))
	}
	picks := func(key string, values ...string) bool {
		// Either role=primary, or a flag such as example.com/is-leader=true.
		parts := strings.FieldsFunc(key, func(r rune) bool { return strings.ContainsRune("/.-_", r) })
		flag := len(parts) > 0 && isRole(parts[len(parts)-1]) && (len(values) == 0 || slices.Contains(values, "true"))
		return flag || slices.ContainsFunc(values, isRole)
	}
	selector := c.pdb.Spec.Selector
	for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
		if picks(key, selector.MatchLabels[key]) {
			return key
		}
	}
	for _, e := range selector.MatchExpressions {
		if (e.Operator == metav1.LabelSelectorOpIn || e.Operator == metav1.LabelSelectorOpExists) &&
			picks(e.Key, e.Values...) {
			return e.Key
		}
	}
	return ""
}

// lone reports whether the one pod under a lock has no peer that could take over.
func (c *evaluation) lone() bool {
	if len(c.pods) != 1 || len(c.workloads) == 1 && c.workloads[0].Replicas > 1 {
		return false
	}
	pod := c.pods[0]
	kin := labels.Set{}
	if key := c.roleKey(); key != "" {
		maps.Copy(kin, c.pdb.Spec.Selector.MatchLabels)
		delete(kin, key)
	}
	owner := cluster.ControllerUID(pod)
	return !slices.ContainsFunc(c.snapshot.Pods.In(pod.Namespace), func(other *corev1.Pod) bool {
		related := owner != "" && cluster.ControllerUID(other) == owner ||
			len(kin) > 0 && kin.AsSelector().Matches(labels.Set(other.Labels))
		return other != pod && !cluster.Finished(other) && related
	})
}

// downElsewhere names the pods that keep a lock shut and that no cordon will mend.
// OSDs are judged by their failure domains instead.
func (c *evaluation) downElsewhere(l *safetyLock) []string {
	pods := c.pods
	if group := c.leaving[0].Pod.Labels[l.peers]; group != "" {
		pods = cluster.Filter(c.snapshot.Pods.In(c.pdb.Namespace), func(pod *corev1.Pod) bool {
			return pod.Labels[l.peers] == group && !cluster.Finished(pod) &&
				cluster.ControllerUID(pod) == cluster.ControllerUID(c.leaving[0].Pod)
		})
	}
	return namesOf(cluster.Filter(pods, func(pod *corev1.Pod) bool {
		return c.assess(pod) == sick && pod.Spec.NodeName != c.drain.Node && !c.isReplacement(pod) && !isOSD(pod) &&
			!slices.Contains(c.drain.Rolled, pod.Spec.NodeName)
	}))
}

// waitsForItself reports whether a lock that counts its members would, after the first of
// this node's has gone, wait for that to come back. Of an unknown operator nothing is certain.
func (c *evaluation) waitsForItself(l *safetyLock) bool {
	return len(l.marks) > 0 && !l.perNode && c.roleKey() == "" && c.missedByLast(c.counted()) > 0
}

// lostWithOtherNodes names the pods that the drain's other nodes take from a lock
// before ours can go. Rook lets a whole failure domain go together.
func (c *evaluation) lostWithOtherNodes() []string {
	if isOSD(c.leaving[0].Pod) && c.mayBeOneDomain(c.pdb.Namespace, slices.Concat(c.drain.Out, c.drain.Beside)...) {
		return nil
	}
	return namesOf(cluster.Filter(c.pods, func(pod *corev1.Pod) bool {
		turn, lost := c.drain.Lost[pod.UID]
		return lost && turn < slices.MaxFunc(c.leaving, byTurn).Turn
	}))
}
