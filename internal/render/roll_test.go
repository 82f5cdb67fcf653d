package render

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/schedule"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestSchedules(t *testing.T) {
	names := []string{"n1", "n2", "n3", "n4", "n5", "n6"}
	objects := []cluster.Object{fixture.KubeVirt("v1.9.0")}
	for i, node := range names {
		if i < 3 {
			objects = append(objects, fixture.Node(node, fixture.ControlPlane()))
		} else {
			objects = append(objects, fixture.Node(node))
		}
		for j := range i + 1 {
			objects = append(objects, fixture.VM(fmt.Sprint(node, "-vm", j), node, fixture.Memory("16Gi")))
		}
	}
	asks := func(action string) cluster.Object {
		return fixture.VM("fussy", "n1", fixture.Annotated(lifecycle.OnDrainAnnotation, action))
	}
	cordoned := fixture.Node("n7")
	record := &undo.Node{Header: undo.For("n7")}
	record.SetCordon(cordoned)
	record.Write(cordoned)
	for name, test := range map[string]struct {
		rules schedule.Rules
		extra cluster.Object
		cause string
	}{
		"wide": {schedule.Rules{Width: 3}, asks("restart"), ""},
		"late": {
			schedule.Rules{Width: 1, Window: new(30 * time.Minute)},
			asks("migrate"),
			"no time in the window for n2, n4, n5, n6",
		},
		"closed": {
			schedule.Rules{Width: 1, Window: new(time.Minute)},
			cordoned,
			"no time in the window for n7, n1, n2, n3, n4 and 2 more",
		},
		"skipped": {schedule.Rules{Width: 2, SkipBlocked: true}, asks("block"), "n1 cannot be drained"},
	} {
		s := fixture.Snapshot(fixture.All(objects...), test.extra)
		test.rules.RebootTime = 10 * time.Minute
		r, err := schedule.NewRoll(s, transform(s.Nodes, (*corev1.Node).GetName), test.rules, &plan.Options{}).
			Forecast(t.Context(), s, func(*plan.Node) {})
		if err != nil {
			t.Fatal(err)
		}
		r.DryRun = true
		r.Error = test.cause
		golden(t, "schedule-"+name,
			Roll(r, Style{Width: 80, Now: noon(), Invocation: typed("roll", "-l", "pool=a", "--dry-run")}))
	}
}
