package assistplan

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func drainedByMachineConfig(node *corev1.Node) {
	fixture.MachineConfig("desiredDrain", "drain-new")(node)
	fixture.Cordoned()(node)
}

func TestWhichNodesAreAboutToComeBack(t *testing.T) {
	justBooted := func(n *corev1.Node) { n.Status.Conditions[0].LastTransitionTime = metav1.NewTime(fixture.Now()) }
	noHandler := fixture.NodeLabels(virtv1.NodeSchedulable, "false")
	handlerLongGone := plantest.NodeAnnotation(virtv1.VirtHandlerHeartbeat, "2026-01-01T00:00:00Z")
	noted := func(n *corev1.Node) { undo.WriteNote(n, nil) }
	cordonTaint := fixture.Taint(corev1.TaintNodeUnschedulable, "", corev1.TaintEffectNoSchedule)
	medik8s := fixture.Taint("medik8s.io/drain", "", corev1.TaintEffectNoSchedule)
	n2 := func(options ...fixture.NodeOption) *corev1.Node { return fixture.Node("n2", options...) }
	type objects = []cluster.Object
	for name, test := range map[string]struct {
		objects objects
		want    bool
	}{
		"in service":                      {objects{n2(justBooted)}, false},
		"emptied by an updater":           {objects{n2(drainedByMachineConfig)}, true},
		"still being emptied":             {objects{n2(drainedByMachineConfig), fixture.VM("a", "n2")}, false},
		"out until someone ends that":     {objects{n2(medik8s, fixture.Cordoned())}, false},
		"about to be uncordoned":          {objects{n2(justBooted, noted, fixture.Cordoned())}, true},
		"cordoned by hand":                {objects{n2(justBooted, fixture.Cordoned())}, false},
		"with the taint of its cordon":    {objects{n2(justBooted, cordonTaint)}, true},
		"its handler is starting":         {objects{n2(justBooted, noHandler)}, true},
		"its handler has failed":          {objects{n2(noHandler)}, false},
		"it has had no handler for weeks": {objects{n2(justBooted, noHandler, handlerLongGone)}, false},
	} {
		progress := NewProgress()
		progress.Observe(New(fixture.Snapshot(test.objects...), Options{}))
		if got := progress.Returning(fixture.Now(), time.Minute); (len(got) > 0) != test.want {
			t.Errorf("%s: got %v", name, got)
		}
		if got := progress.Returning(fixture.Now().Add(time.Minute), time.Minute); len(got) > 0 {
			t.Errorf("%s: after the limit, got %v", name, got)
		}
	}
}

func TestNodesThatTheUpdaterHasFinishedAreTheBestTargets(t *testing.T) {
	config := func(name string) fixture.NodeOption {
		return fixture.MachineConfig("currentConfig", name, "desiredConfig", name)
	}
	source := fixture.Node("source", config("old"), fixture.MachineConfig("desiredConfig", "new"))
	progress := NewProgress()
	progress.Observe(New(fixture.Snapshot(fixture.Node("seen", drainedByMachineConfig)), Options{}))
	p := New(fixture.Snapshot(source, fixture.Node("seen"), fixture.Node("new", config("new")),
		fixture.Node("old", config("old")), fixture.Node("other-pool", config("other")),
		fixture.Node("marked", fixture.MarkedByKured()), fixture.Node("out", drainedByMachineConfig)), Options{})
	const want = "[[new seen] [other-pool] [marked old]]"
	if got := fmt.Sprint(progress.Targets(p, source)); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
