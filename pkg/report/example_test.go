package report_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// What kubectl vmdrain prints with -o json decodes into a Report.
func ExampleNode_AllBlockers() {
	printed := `{"result": "blocked", "nodes": [{"name": "n1", "result": "blocked",
		"vms": [
			{"namespace": "shop", "name": "db", "action": "migrate"},
			{"namespace": "win", "name": "dc01", "action": "blocked", "reason": "NoTargetNode"}],
		"pods": [{"namespace": "ops", "name": "debug", "action": "blocked", "reason": "Unmanaged"}],
		"budgets": [{"namespace": "shop", "name": "web", "action": "blocked", "reason": "Unsatisfiable"}]}]}`

	var r report.Report
	if err := json.Unmarshal([]byte(printed), &r); err != nil {
		log.Fatal(err)
	}
	for _, blocker := range r.Nodes[0].AllBlockers() {
		fmt.Println(blocker.Kind, blocker.Object, blocker.Reason)
	}
	// Output:
	// VirtualMachine win/dc01 NoTargetNode
	// PodDisruptionBudget shop/web Unsatisfiable
	// Pod ops/debug Unmanaged
}
