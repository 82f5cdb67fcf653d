package budget_test

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// Each lock is put over a stateless single replica, which would be relaxed if it were missed.
func TestKnownLocks(t *testing.T) {
	const perNode, lone = "wait SafetyLock", "blocked SafetyLock"
	for _, test := range []struct {
		name, holder, want string
		// selector has keys and values in turn, and owner is "group/version Kind".
		selector, owner string
	}{
		{"rook-ceph-osd", "Rook", perNode, "app rook-ceph-osd", "ceph.rook.io/v1 CephCluster"},
		{"rook-ceph-osd-host-n1", "Rook", perNode, "topology-location-host n1", ""},
		{"rook-ceph-mon-pdb", "Rook", lone, "app rook-ceph-mon", ""},
		{"rook-ceph-mgr-pdb", "Rook", lone, "app rook-ceph-mgr", ""},
		{"rook-ceph-mds-files", "Rook", lone, "rook_file_system files", ""},
		{"rook-ceph-rgw-store", "Rook", lone, "rgw store", ""},
		{"instance-manager-1f", "Longhorn", perNode, "longhorn.io/component instance-manager", ""},
		{"csi-attacher", "Longhorn", perNode, "app csi-attacher", ""},
		{"csi-provisioner", "Longhorn", perNode, "app csi-provisioner", ""},
		{"orders-primary", "CloudNativePG", lone, "cnpg.io/cluster orders cnpg.io/instanceRole primary", ""},
		{"orders", "CloudNativePG", lone, "db orders", "postgresql.cnpg.io/v1 Cluster"},
		{"postgres-orders-pdb", "Zalando", lone, "application spilo spilo-role master", ""},
		{"postgres-orders-critical-op-pdb", "Zalando", perNode, "application spilo critical-operation true", ""},
		{"etcd-guard-pdb", "OpenShift", perNode, "app guard", ""},
		{"etcd-quorum-guard", "OpenShift", perNode, "k8s-app etcd-quorum-guard", ""},
		{"events-kafka", "Strimzi", lone, "strimzi.io/cluster events", ""},
		{"events-zookeeper", "Strimzi", lone, "name zookeeper", "kafka.strimzi.io/v1beta2 Kafka"},
		{"logs-es-default", "Elasticsearch operator", lone, "elasticsearch.k8s.elastic.co/cluster-name logs", ""},
		{
			"logs-es-default-master",
			"Elasticsearch operator",
			lone,
			"name logs",
			"elasticsearch.k8s.elastic.co/v1 Elasticsearch",
		},
		{"vault", "Vault", lone, "app.kubernetes.io/name vault component server", ""},
		{"bao", "OpenBao", lone, "app.kubernetes.io/name openbao component server", ""},
		{"px-storage", "Portworx", perNode, "operator.libopenstorage.org/name px", ""},
		{"px-kvdb", "Portworx", perNode, "kvdb true", "core.libopenstorage.org/v1 StorageCluster"},
		{"dc1-pdb", "cass-operator", lone, "name dc1", "cassandra.datastax.com/v1beta1 CassandraDatacenter"},
		{"dc2-pdb", "cass-operator", lone, "cassandra.datastax.com/datacenter dc2", ""},
		{"slurm-workers", "Slurm", perNode, "nodeset.slinky.slurm.net/pod-protect true", ""},
		{"agones-gameserver-safe-to-evict-false", "Agones", perNode, "agones.dev/safe-to-evict false", ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			pod := leaving()
			selector := strings.Fields(test.selector)
			s := scenario{
				objects: fixture.DeploymentWith("web", pod),
				pdb:     fixture.Budget(test.name, fixture.Covers(selector...)),
			}
			fixture.Labels(selector...)(pod)
			if version, kind, owned := strings.Cut(test.owner, " "); owned {
				fixture.BudgetOwner(version, cluster.Kind(kind))(s.pdb)
			}
			v := s.want(t, test.want)
			if !strings.Contains(v.Message, test.holder) || !strings.Contains(v.Message, "it opens when") ||
				!strings.Contains(remedyOf(v.Why), "--relax-pdb=default/"+test.name) {
				t.Errorf("it says %q, and offers %q", v.Message, remedyOf(v.Why))
			}
		})
	}
}

func TestLookalikesAreNoLocks(t *testing.T) {
	for _, selector := range []string{
		"app.kubernetes.io/name vault component webhook", "agones.dev/safe-to-evict true", "is-leader false",
		"team postmaster",
		"app guard", "app csi-attacher", "cnpg.io/cluster orders cnpg.io/poolerName pool",
	} {
		pairs := strings.Fields(selector)
		pod := leaving()
		s := scenario{objects: fixture.DeploymentWith("web", pod), pdb: fixture.Budget("web", fixture.Covers(pairs...))}
		fixture.Labels(pairs...)(pod)
		t.Run(selector, func(t *testing.T) { s.want(t, "relax SingleReplica") })
	}
}

func TestWhatManagesABudget(t *testing.T) {
	now := new(metav1.NewTime(fixture.Now()))
	for want, option := range map[string]fixture.BudgetOption{
		"the operator of Database owner": fixture.BudgetOwner("example.com/v1", "Database"),
		"Argo CD shop": func(b *budget.PDB) {
			b.Labels = map[string]string{"argocd.argoproj.io/instance": "shop"}
		},
		"Flux's HelmRelease shop": func(b *budget.PDB) {
			b.Labels = map[string]string{"helm.toolkit.fluxcd.io/name": "shop"}
		},
		"something unknown": func(*budget.PDB) {},
		"reconciler": func(b *budget.PDB) {
			b.ManagedFields = []metav1.ManagedFieldsEntry{
				{Manager: "reconciler", Time: now}, {Manager: "kubectl", Time: &b.CreationTimestamp},
				{Manager: "self", Time: now}, {Manager: "kube-controller-manager", Time: now, Subresource: "status"},
			}
		},
	} {
		if got := budget.ManagerOf(fixture.Budget("web", option), "self"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
