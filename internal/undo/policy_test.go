package undo

import (
	"encoding/json"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

func TestATemporaryPolicyKeepsTheSitesValuesAndWins(t *testing.T) {
	policy := func(name, spec string) *cluster.MigrationPolicy {
		p := &cluster.MigrationPolicy{ObjectMeta: metav1.ObjectMeta{Name: name}}
		p.Spec.Raw = json.RawMessage(spec)
		return p
	}
	site := []*cluster.MigrationPolicy{
		policy("all", `{"selectors":{}}`),
		policy("another-vm",
			`{"selectors":{"virtualMachineInstanceSelector":{"tier":"web","os":"linux","size":"xl"}}}`),
		policy("by-namespace",
			`{"selectors":{"namespaceSelector":{"team":"dba","kubernetes.io/metadata.name":"prod"}}}`),
		policy("by-vm",
			`{"allowAutoConverge":false,"bandwidthPerMigration":"64Mi","later":7,`+
				`"selectors":{"namespaceSelector":{"team":"dba"},"virtualMachineInstanceSelector":{"tier":"db"}}}`),
		policy("by-vm-too",
			`{"selectors":{"namespaceSelector":{"team":"dba"},"virtualMachineInstanceSelector":{"tier":"db"}}}`),
		policy("none", `{}`),
	}
	namespace := &corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"team": "dba", corev1.LabelMetadataName: "prod"}},
	}
	vmi := &cluster.VMI{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "prod",
			Name:      "db",
			UID:       "uid",
			Labels:    map[string]string{"tier": "db"},
		},
	}

	ours, err := AutoConverge("n1", vmi, cluster.PolicyFor(site, vmi, namespace))
	if err != nil {
		t.Fatal(err)
	}
	const want = `{"allowAutoConverge":true,"bandwidthPerMigration":"64Mi","later":7,"selectors":{` +
		`"namespaceSelector":{"kubernetes.io/metadata.name":"prod","team":"dba"},` +
		`"virtualMachineInstanceSelector":{"tier":"db","vmdrain.io/auto-converge":"uid"}}}`
	if got := string(ours.Spec.Raw); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	all := append(slices.Clip(site), ours)
	if got := cluster.PolicyFor(all, vmi, namespace); got.Name != "by-vm" {
		t.Errorf("without the label, %s applies", got.Name)
	}
	vmi.Labels[PolicyLabel] = "uid"
	if cluster.PolicyFor(all, vmi, namespace) != ours {
		t.Error("it does not apply to its VMI")
	}

	copied := policy("kept-for-good", "{}")
	copied.Annotations = ours.Annotations
	if got := Policies(append(all, copied), "n1"); len(got) != 1 || got[0] != ours || len(Policies(all, "n2")) > 0 {
		t.Errorf("these are taken for ours: %v", got)
	}
}
