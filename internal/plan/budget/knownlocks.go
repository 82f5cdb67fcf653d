package budget

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// matcher reports whether a budget shows one sign of being a certain safety lock.
type matcher func(*evaluation) bool

// knownLocks lists the safety locks of well-known software. Many have no owner and no labels, and look
// just like a single replica with minAvailable: 1. The first that matches counts.
func knownLocks() []safetyLock {
	const unsealed = "the other servers are up and unsealed"
	spilo := hasLabel("application", "spilo")
	return []safetyLock{
		{
			holder:    "Rook/Ceph",
			opensWhen: osdLockOpens,
			perNode:   true,
			matchers:  []matcher{hasLabel("app", osdApp), namePrefix(osdApp)},
		},
		{
			holder:    "Rook/Ceph",
			opensWhen: "Ceph's other daemons are up and in quorum",
			matchers:  []matcher{ownerKind("CephCluster"), namePrefix("rook-ceph-"), hasLabel("app", "rook-ceph-mon")},
		},
		{
			holder:    "Longhorn",
			opensWhen: "no volume needs this node's engines or replicas, as its node-drain-policy setting decides",
			perNode:   true,
			matchers:  []matcher{hasLabel("longhorn.io/component", "instance-manager")},
		},
		{
			holder:    "Longhorn",
			opensWhen: "another replica runs elsewhere, or no volume is attached",
			perNode:   true,
			matchers: []matcher{
				allOf(namePrefix("csi-attacher"), hasLabel("app", "csi-attacher")),
				allOf(namePrefix("csi-provisioner"), hasLabel("app", "csi-provisioner")),
			},
		},
		{
			holder:    "CloudNativePG",
			opensWhen: "the cordon has led to a switchover, which takes every instance to be Ready",
			peerLabel: "cnpg.io/cluster",
			matchers: []matcher{
				ownerGroup("postgresql.cnpg.io"),
				allOf(
					hasLabel("cnpg.io/cluster", cluster.AnyLabelValue),
					not(hasLabel("cnpg.io/poolerName", cluster.AnyLabelValue)),
				),
			},
		},
		{
			holder:    "Zalando's Postgres operator",
			opensWhen: "the bootstrap or the major upgrade has ended",
			perNode:   true,
			matchers:  []matcher{allOf(spilo, hasLabel("critical-operation", "true"))},
		},
		{
			holder:    "Zalando's Postgres operator",
			opensWhen: "the operator or Patroni has switched the primary over",
			matchers:  []matcher{spilo},
		},
		{
			holder:    "OpenShift's quorum guard",
			opensWhen: "the other control-plane nodes are healthy",
			perNode:   true,
			matchers: []matcher{
				allOf(hasLabel("app", "guard"), nameSuffix("-guard-pdb")),
				namePrefix("etcd-quorum-guard"),
			},
		},
		{
			holder:    "Strimzi",
			opensWhen: "the other pods are Ready, or Drain Cleaner has had the operator roll this one",
			matchers:  []matcher{ownerGroup("kafka.strimzi.io"), hasLabel("strimzi.io/cluster", cluster.AnyLabelValue)},
		},
		{
			holder:    "the Elasticsearch operator",
			opensWhen: "the cluster is green, and has a second master, data and ingest node",
			matchers: []matcher{
				ownerKind("Elasticsearch"),
				hasLabel("elasticsearch.k8s.elastic.co/cluster-name", cluster.AnyLabelValue),
			},
		},
		{
			holder:    "Vault",
			opensWhen: unsealed,
			matchers:  []matcher{serverOfChart("vault")},
		},
		{
			holder:    "OpenBao",
			opensWhen: unsealed,
			matchers:  []matcher{serverOfChart("openbao")},
		},
		{
			holder:    "Portworx",
			opensWhen: "the operator finds that the storage can lose this node",
			perNode:   true,
			matchers: []matcher{
				ownerGroup("core.libopenstorage.org"),
				hasLabel("operator.libopenstorage.org/name", cluster.AnyLabelValue),
			},
		},
		{
			holder:    "cass-operator",
			opensWhen: "the other Cassandra nodes are up",
			matchers: []matcher{
				ownerKind("CassandraDatacenter"),
				hasLabel("cassandra.datastax.com/datacenter", cluster.AnyLabelValue),
			},
		},
		{
			holder:    "Slurm",
			opensWhen: "the worker's jobs have ended",
			perNode:   true,
			matchers:  []matcher{hasLabel("nodeset.slinky.slurm.net/pod-protect", cluster.AnyLabelValue)},
		},
		{
			holder:    "Agones",
			opensWhen: "the game server has shut down",
			perNode:   true,
			matchers:  []matcher{hasLabel("agones.dev/safe-to-evict", "false")},
		},
	}
}

// serverOfChart matches the server component of a Helm chart, even if the release has overridden the chart's name.
func serverOfChart(chart string) matcher {
	hasChartName := hasLabel("app.kubernetes.io/name", chart)
	isFromChart := func(e *evaluation) bool {
		return hasChartName(e) || strings.HasPrefix(e.pdb.Labels["helm.sh/chart"], chart+"-")
	}
	return allOf(hasLabel("component", "server"), isFromChart)
}

// namePrefix matches a budget whose name begins with a prefix.
func namePrefix(prefix string) matcher {
	return func(e *evaluation) bool { return strings.HasPrefix(e.pdb.Name, prefix) }
}

// nameSuffix matches a budget whose name ends with a suffix.
func nameSuffix(suffix string) matcher {
	return func(e *evaluation) bool { return strings.HasSuffix(e.pdb.Name, suffix) }
}

// ownerKind matches a budget that has an owner of a kind.
func ownerKind(kind string) matcher {
	isOfKind := func(owner metav1.OwnerReference) bool { return owner.Kind == kind }
	return func(e *evaluation) bool { return slices.ContainsFunc(e.pdb.OwnerReferences, isOfKind) }
}

// ownerGroup matches a budget that has an owner in an API group.
func ownerGroup(group string) matcher {
	isInGroup := func(owner metav1.OwnerReference) bool { return apiGroupOf(owner) == group }
	return func(e *evaluation) bool { return slices.ContainsFunc(e.pdb.OwnerReferences, isInGroup) }
}

func apiGroupOf(owner metav1.OwnerReference) string {
	return schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).Group
}

// hasLabel matches a label on the budget itself, or on a leaving pod, which has all the labels that
// the budget selects by. value may be cluster.AnyLabelValue.
func hasLabel(key, value string) matcher {
	isIn := func(labels map[string]string) bool {
		actual, found := labels[key]
		if !found {
			return false
		}
		return value == cluster.AnyLabelValue || value == actual
	}
	return func(e *evaluation) bool {
		if isIn(e.pdb.Labels) {
			return true
		}
		return slices.ContainsFunc(e.leaving, func(d Departure) bool { return isIn(d.Pod.Labels) })
	}
}

// not matches a budget that another matcher does not.
func not(matches matcher) matcher { return func(e *evaluation) bool { return !matches(e) } }

// allOf matches a budget that every one of some matchers does.
func allOf(matchers ...matcher) matcher {
	return func(e *evaluation) bool {
		for _, matches := range matchers {
			if !matches(e) {
				return false
			}
		}
		return true
	}
}
