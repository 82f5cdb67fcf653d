package engine

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// fakeCluster is the nodes n1, n2 and fake.Spare, and a run that has their locks.
type fakeCluster struct {
	*fake.Cluster
	*testing.T
	options plan.Options
	hints   plan.RollHints
	// lockError, if set, says how the locks stand.
	lockError func() error
}

func withCluster(t *testing.T, objects []cluster.Object, test func(*fakeCluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(&fakeCluster{
			T:       t,
			Cluster: fake.New(append(objects, fixture.Nodes("n1", "n2"), fixture.KubeVirt("v1.9.0"))...),
		})
	})
}

func objects(all ...cluster.Object) []cluster.Object { return all }

func (c *fakeCluster) Check(...string) error {
	if c.lockError == nil {
		return nil
	}
	return c.lockError()
}

func (c *fakeCluster) Since(string) metav1.Time { return metav1.NewTime(fixture.Now()) }
func (c *fakeCluster) Release(context.Context)  {}

func (c *fakeCluster) WhileHeld(ctx context.Context, _ string) (context.Context, context.CancelFunc) {
	return context.WithCancel(ctx)
}

func (c *fakeCluster) WithShutdowns(_ context.Context, work func(func() error) error) error {
	return work(func() error { return nil })
}

func (c *fakeCluster) worker() *worker {
	options, err := c.options.Complete()
	if err != nil {
		c.Fatal(err)
	}
	return &worker{
		client:  c.Cluster,
		steps:   reconcile.NewLoop(c.Cluster),
		locks:   c,
		options: &options,
		log:     reconcile.NewLog(nil),
		user:    "admin",
		origin:  time.Now(),
	}
}

func (c *fakeCluster) drain(ctx context.Context, names ...string) (*report.Report, error) {
	c.Helper()
	d := c.worker().newDrain(names)
	d.hints.RollHints = c.hints
	if planned, refused := d.look(c.Snapshot(), d.plan(c.Snapshot())); refused {
		c.Fatalf("the drain is refused: %+v", planned.Nodes)
	}
	err := d.run(ctx)
	return d.report(c.Snapshot()), err
}

func (c *fakeCluster) mustDrain(names ...string) *report.Report {
	c.Helper()
	r, err := c.drain(c.Context(), names...)
	if err != nil {
		c.Fatalf("%v, after %s: %+v", err, c.Story(), r.Nodes)
	}
	return r
}

func (c *fakeCluster) wantStory(want string, verbs ...string) {
	c.Helper()
	if got := c.Story(verbs...); got != want {
		c.Errorf("got the writes\n  %s\nwant\n  %s", got, want)
	}
}

// rounds counts the migrations that began in each fake.CopyTime.
func (c *fakeCluster) rounds() (counts []int) {
	for _, w := range c.Writes("migrate") {
		for len(counts) <= int(w.After/fake.CopyTime) {
			counts = append(counts, 0)
		}
		counts[len(counts)-1]++
	}
	return counts
}

func restarted(name, node string, options ...fixture.GuestOption) *fixture.Guest {
	return fixture.VM(name, node, fixture.Eviction(virtv1.EvictionStrategyNone)).With(options...)
}

func stopped(name, node string) *fixture.Guest {
	return fixture.VM(name, node, fixture.Annotated("vmdrain.io/on-drain", "stop"))
}

// replica is a Deployment's only pod.
func replica(name, node string, options ...fixture.PodOption) cluster.Object {
	return fixture.All(fixture.DeploymentWith(name, fixture.Pod(name, node, options...))...)
}

// toleratesFor makes a guest outlast the taint "going" by a while.
func toleratesFor(d time.Duration) fixture.GuestOption {
	return fixture.Spec(func(spec *virtv1.VirtualMachineInstanceSpec) {
		spec.Tolerations = []corev1.Toleration{
			{
				Key:               "going",
				Operator:          corev1.TolerationOpExists,
				Effect:            corev1.TaintEffectNoExecute,
				TolerationSeconds: new(int64(d.Seconds())),
			},
		}
	})
}
