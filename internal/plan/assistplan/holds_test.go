package assistplan

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestWhichHoldsANodeNeeds(t *testing.T) {
	evictable := func(node string, options ...fixture.GuestOption) *fixture.Guest {
		app := fixture.LikePod(fixture.Labels(fixture.AppLabel, "a"))
		return fixture.VM("a", node, fixture.Eviction(virtv1.EvictionStrategyNone), app).With(options...)
	}
	here := evictable("n1")
	hold := fixture.Hold("n1", here.VMI)
	podOnN1 := here.Launcher.DeepCopy()
	podOnN1.Name = "other"
	openBudget := fixture.Budget("a")
	openBudget.Status.DisruptionsAllowed = 1
	evicted := evictable("n1")
	fixture.Terminating()(evicted.Launcher)
	restore := lockOfN1("ada on laptop", 0)
	restore.Labels = map[string]string{cluster.LockLabel: string(cluster.LockRestore)}

	type objects = []cluster.Object
	for name, test := range map[string]struct {
		objects   objects
		stage     platform.Stage
		evictable sets.Set[types.UID]
		want      string
	}{
		"an eviction would power it off": {objects{here}, platform.Taking, nil, "place"},
		"it is held":                     {objects{here, hold}, platform.Draining, nil, ""},
		"the node is only due":           {objects{here}, platform.Due, nil, ""},
		"KubeVirt protects it":           {objects{fixture.VM("a", "n1")}, platform.Taking, nil, ""},
		"it has been evicted":            {objects{evicted}, platform.Draining, nil, ""},
		"it has a budget":                {objects{here, fixture.Budget("a")}, platform.Taking, nil, ""},
		"which lets it go":               {objects{here, openBudget}, platform.Taking, nil, "unprotected"},
		"it has got a budget since":      {objects{here, hold, fixture.Budget("a")}, platform.Taking, nil, "finished"},
		"a plan lets it go":              {objects{here, hold}, platform.Taking, sets.New(here.VMI.UID), "needless"},
		"the updater has given up":       {objects{here, hold}, platform.Due, nil, "finished"},
		"it has left":                    {objects{evictable("n2"), podOnN1, hold}, platform.Draining, nil, "finished"},
		"its migration has yet to end": {
			objects{evictable("n2"), podOnN1, hold, fixture.Migration("m", "a")}, platform.Draining, nil, "",
		},
		"it is migrating here": {
			objects{evictable("n2"), podOnN1, fixture.Migration("m", "a")}, platform.Draining, nil, "place",
		},
		"with its source's hold": {
			objects{evictable("n2"), podOnN1, fixture.Migration("m", "a"), fixture.Hold("n2", here.VMI)},
			platform.Draining, nil, "",
		},
		"it has left for a node that is being taken": {
			objects{evictable("n2"), hold, fixture.Node("n2", drainedByMachineConfig)}, platform.Draining, nil, "",
		},
		"someone is restoring the node": {objects{here, restore}, platform.Taking, nil, ""},
	} {
		p := New(fixture.Snapshot(test.objects...), Options{})
		holds := p.HoldsOf("n1", platform.Update{Stage: test.stage}, test.evictable)
		got := strings.Repeat("place", len(holds.Place)) + strings.Repeat("unprotected", len(holds.Unprotected)) +
			strings.Repeat("needless", len(holds.Needless)) + strings.Repeat("finished", len(holds.Finished))
		if got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
