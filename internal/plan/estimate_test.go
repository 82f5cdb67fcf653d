package plan

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// With no history, a VM of 2 GiB migrates in 18 s, shuts down in 30 and boots in 30. A pod starts in 10 s and
// stops in 1.
func TestTimeline(t *testing.T) {
	restart := plantest.OnDrain("restart")
	stop := plantest.OnDrain("stop")
	order := fixture.Annotated(OrderAnnotation, "1")
	var web []*corev1.Pod
	for i := range 5 {
		web = append(web,
			fixture.Pod(fmt.Sprint("web-", i), "n1", func(p *corev1.Pod) {
				p.CreationTimestamp.Time = p.CreationTimestamp.AddDate(-1, 0, 0)
			}))
	}
	type objects = []cluster.Object
	for name, test := range map[string]struct {
		options Options
		objects objects
		want    string
	}{
		"nothing": {Options{}, nil, "[] []"},
		"two slots for each node": {
			Options{},
			objects{fixture.VM("a", "n1"), fixture.VM("b", "n1"), fixture.VM("c", "n1"), fixture.VM("d", "n2")},
			"[{migrate 0 36}] [{migrate 0 18}]",
		},
		"--parallel": {
			Options{Parallel: 1},
			objects{fixture.VM("a", "n1"), fixture.VM("d", "n2")},
			"[{migrate 0 18}] [{migrate 0 36}]",
		},
		"shutdowns come after": {
			Options{},
			objects{fixture.VM("a", "n1", stop), fixture.VM("b", "n1", stop), fixture.VM("d", "n2")},
			"[{shutdown 18 48}] [{migrate 0 18}]",
		},
		"restarts by namespace": {
			Options{},
			objects{
				fixture.VM("a", "n1", restart),
				fixture.VM("b", "n1", restart),
				fixture.VM("c", "n1", restart, inNamespace("other")),
			}, "[{shutdown 0 120}] []",
		},
		"the order of stops": {
			Options{},
			objects{fixture.VM("a", "n1", stop), fixture.VM("b", "n2", stop, order)},
			"[{shutdown 30 60}] [{shutdown 0 30}]",
		},
		"pods in rounds": {
			Options{},
			objects{
				fixture.All(fixture.DeploymentWith("web", web...)...),
				fixture.Budget("web", fixture.MaxUnavailable("2")),
			},
			"[{evict 0 21}] []",
		},
	} {
		s := fixture.Snapshot(append(test.objects, fixture.Nodes("n1", "n2", "n3"), fixture.KubeVirt("v1.9.0"))...)
		r := New(s, &test.options, Hints{}).Plan("n1", "n2")
		if got := fmt.Sprint(r.Nodes[0].Timeline, r.Nodes[1].Timeline); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
		e := r.Estimate
		if e.Seconds != max(r.Nodes[0].Estimate.Seconds, r.Nodes[1].Estimate.Seconds) ||
			e.Low >= e.Seconds || e.High <= e.Seconds || e.Basis == "" {
			t.Errorf("%s: the whole is %+v", name, e)
		}
	}
}

func TestMemoryBeforeAndAfter(t *testing.T) {
	const gib = 1 << 30
	s := fixture.Snapshot(fixture.KubeVirt("v1.9.0"), roomFor("n1", 64), roomFor("n2", 32), sized("a", 8, 0),
		sized("b", 4, 0, plantest.OnDrain("stop")))
	want := []report.Memory{
		{Node: "n1", AllocatableBytes: 64 * gib, BeforeBytes: 12 * gib},
		{Node: "n2", AllocatableBytes: 32 * gib, AfterBytes: 8 * gib},
	}
	if diff := cmp.Diff(want, New(s, &Options{}, Hints{}).Plan("n1").Memory); diff != "" {
		t.Errorf("in a plan (-want +got):\n%s", diff)
	}
	want[0].AfterBytes = 12 * gib
	if diff := cmp.Diff(want, New(s, &Options{}, Hints{}).Check("n1", "n2").Memory); diff != "" {
		t.Errorf("in a check (-want +got):\n%s", diff)
	}
}
