package cluster_test

import (
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestWhichAnswersCallForAnotherPlan(t *testing.T) {
	vm := fixture.VM("a", "n1").VM
	secret := cluster.Reference{Kind: "Secret", Namespace: "default", Name: "keys"}
	other := cluster.Reference{Kind: "Secret", Namespace: "default", Name: "other"}
	boot := cluster.Boot{VMI: "uid"}
	query := cluster.Query{
		References: []cluster.Reference{secret},
		Expansions: []*cluster.VM{vm},
		NextPods:   []cluster.NextPod{{Boot: boot}},
	}
	for name, test := range map[string]struct {
		now    cluster.Inventory
		agrees bool
	}{
		"it exists":              {cluster.Inventory{Exists: map[cluster.Reference]bool{secret: true}}, true},
		"it is missing":          {cluster.Inventory{Exists: map[cluster.Reference]bool{secret: false}}, false},
		"another one is missing": {cluster.Inventory{Exists: map[cluster.Reference]bool{other: false}}, true},
		"its pod is admitted":    {cluster.Inventory{Refusals: map[cluster.Boot]string{boot: ""}}, true},
		"its pod is refused":     {cluster.Inventory{Refusals: map[cluster.Boot]string{boot: "denied"}}, false},
		"its instancetype is missing": {
			cluster.Inventory{Expansions: map[types.UID]cluster.Expansion{vm.UID: {Missing: "not found"}}}, false,
		},
	} {
		if got := (cluster.Inventory{}).AgreesWith(test.now, query); got != test.agrees {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
