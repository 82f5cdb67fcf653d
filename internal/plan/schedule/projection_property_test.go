package schedule

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// randomCluster builds a crowded cluster with everything that a planner indexes by node.
type randomCluster struct {
	*rand.Rand
	nodes   []string
	objects []cluster.Object
}

func (c *randomCluster) oneOf(choices ...string) string { return choices[c.IntN(len(choices))] }

func (c *randomCluster) add(objects ...cluster.Object) { c.objects = append(c.objects, objects...) }

func newRandomCluster(seed uint64) *randomCluster {
	c := &randomCluster{Rand: rand.New(rand.NewPCG(seed, 0)), nodes: []string{"n1", "n2", "n3", "n4"}}
	for _, name := range c.nodes {
		memory := fixture.Allocatable(corev1.ResourceMemory, c.oneOf("8Gi", "12Gi", "32Gi"))
		c.add(fixture.Node(name, memory, fixture.Zone(c.oneOf("a", "b"))), fixture.AttachLimit(name, 2+c.Int32N(3)))
	}
	c.add(fixture.BoundVolume(fixture.Volume("shared-a")), fixture.BoundVolume(fixture.Volume("shared-b")))
	for i := range 6 {
		c.addVM(fmt.Sprint("vm", i))
		c.addDeployment(fmt.Sprint("app", i))
	}
	c.addWebhook("app0")
	return c
}

// rule returns a random rule of placement, or one that restricts nothing.
func (c *randomCluster) rule() fixture.PodOption {
	term := fixture.Term(c.oneOf(corev1.LabelHostname, corev1.LabelTopologyZone), "team", c.oneOf("x", "y", "z"))
	rules := []fixture.PodOption{fixture.AwayFrom(term), fixture.Near(term), fixture.Spread(term)}
	if i := c.IntN(12); i < len(rules) {
		return rules[i]
	}
	return fixture.Tolerates("nothing")
}

func (c *randomCluster) addVM(name string) {
	vm := fixture.VM(name, c.oneOf(c.nodes...), fixture.Memory(c.oneOf("1Gi", "2Gi", "4Gi")), fixture.Disk(name),
		fixture.LikePod(fixture.Labels("team", c.oneOf("x", "y", "z")), c.rule()))
	c.add(vm, fixture.BoundVolume(fixture.Volume(name)))
	switch c.IntN(5) {
	case 0:
		c.add(fixture.AttachmentPod(vm, "shared-a"))
	case 1: // The source pod of its last migration has yet to end.
		plantest.ArrivedAgo(time.Second)(vm.VMI)
		source := vm.Launcher.DeepCopy()
		source.Name += "-old"
		source.UID += "-old"
		source.Spec.NodeName = "n1"
		c.add(source)
	}
}

func (c *randomCluster) addDeployment(name string) {
	extras := []fixture.PodOption{
		fixture.Mounts("shared-a"), fixture.Mounts("shared-b"), fixture.HostPort(80), fixture.Priority(c.Int32N(3) - 1),
	}
	options := []fixture.PodOption{
		fixture.Labels("team", c.oneOf("x", "y", "z")),
		fixture.Requests(corev1.ResourceMemory, c.oneOf("512Mi", "1Gi", "3Gi")),
		c.rule(),
		extras[c.IntN(len(extras))],
	}
	var pods []*corev1.Pod
	for i := range 1 + c.IntN(3) {
		pods = append(pods, fixture.Pod(fmt.Sprint(name, "-", i), c.oneOf(c.nodes...), options...))
	}
	c.add(fixture.DeploymentWith(name, pods...)...)
	c.add(fixture.Budget(name))
}

func (c *randomCluster) addWebhook(app string) {
	ref := &admissionv1.ServiceReference{Namespace: fixture.Namespace, Name: app}
	c.add(&corev1.Service{
		ObjectMeta: fixture.Meta(cluster.KindService, fixture.Namespace, app),
		Spec:       corev1.ServiceSpec{Selector: map[string]string{fixture.AppLabel: app}},
	}, &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: fixture.Meta(cluster.KindValidatingWebhook, "", app),
		Webhooks:   []admissionv1.ValidatingWebhook{{ClientConfig: admissionv1.WebhookClientConfig{Service: ref}}},
	})
}

func TestAProjectedPlannerEqualsANewOne(t *testing.T) {
	t.Parallel()
	options := &plan.Options{RestartUnmovable: true}
	moves := 0
	for seed := range uint64(40) {
		c := newRandomCluster(seed)
		first := plan.New(snapshotOf(c.objects...), options, plan.Hints{})
		before := answersOf(first, c.nodes)
		p := first.Clone()
		for range 4 {
			node := c.oneOf(c.nodes...)
			moves += len(p.Snapshot().PodsOn(node))
			p = applyMaintenance(p, p.Drain(node)...)
			s := p.Snapshot()
			moves -= len(s.PodsOn(node))
			want := answersOf(plan.New(cluster.New(s.Now, s.Objects()...), options, plan.Hints{}), c.nodes)
			if got := answersOf(p, c.nodes); !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d, after %s: %s", seed, node, gocmp.Diff(want, got))
			}
		}
		if after := answersOf(first, c.nodes); !reflect.DeepEqual(after, before) {
			t.Fatalf("seed %d: the first planner has changed: %s", seed, gocmp.Diff(before, after))
		}
	}
	if moves < 200 {
		t.Errorf("only %d pods moved", moves)
	}
}

// plannerAnswers are all that a planner and its snapshot say of some nodes.
type plannerAnswers struct {
	Check *report.Report
	Loads []plan.Load
	Pods  [][]*corev1.Pod
	VMIs  [][]*cluster.VMI
	Waves []plan.Wave
}

func answersOf(p *plan.Planner, nodes []string) plannerAnswers {
	answers := plannerAnswers{Check: p.Check(nodes...)}
	for _, node := range nodes {
		answers.Loads = append(answers.Loads, p.LoadOf(node))
		// The copies make nil of a list that is empty.
		answers.Pods = append(answers.Pods, append([]*corev1.Pod(nil), p.Snapshot().PodsOn(node)...))
		answers.VMIs = append(answers.VMIs, append([]*cluster.VMI(nil), p.Snapshot().VMIsOn(node)...))
		for _, pod := range p.Verdicts(node)[0].Pods {
			answers.Waves = append(answers.Waves, pod.Wave)
		}
	}
	return answers
}

func TestAPlanDoesNotDependOnWhatTheLastOneBooked(t *testing.T) {
	t.Parallel()
	options := &plan.Options{RestartUnmovable: true}
	for seed := range uint64(20) {
		c := newRandomCluster(seed)
		s := snapshotOf(c.objects...)
		p := plan.New(s, options, plan.Hints{})
		var out []plan.OutNode
		for _, node := range c.nodes[:3] {
			out = append(out, plan.OutNode{Node: node, Work: p.Drain(node)[0].Work()})
		}
		for _, others := range [][]plan.OutNode{out[:1], out[:2], out[:2], out[:1], out[1:], nil, out} {
			hints := plan.Hints{RollHints: plan.RollHints{OutEarlier: others}}
			got := p.WithHints(hints).Plan("n4")
			if want := plan.New(s, options, hints).Plan("n4"); !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d, beside %v: %s", seed, hints.OtherNodes(), gocmp.Diff(want, got))
			}
		}
	}
}
