// Package enginetest runs the engine's use cases on the cluster of package fake, in the simulated time of
// testing/synctest, so that a test of their decisions takes milliseconds.
package enginetest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/drain"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/restore"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// Cluster has the nodes n1, n2 and fake.Spare, and is the run.Client of its test.
type Cluster struct {
	*fake.Cluster
	*testing.T
	// Options are those of the next session.
	Options plan.Options
	// LockError, if set, says how the locks stand.
	LockError func() error
	// Heartbeats, if set, supplies those of a node.
	Heartbeats func() cluster.NodeHeartbeats
	// Rolls are the other rolls that the cluster knows of.
	Rolls []kube.OtherRoll
	// Pauses, if set, delivers the name of each user who pauses the roll.
	Pauses chan string
	// CheckPermissions, if set, answers for the API server.
	CheckPermissions func([]kube.Permission) error

	mu  sync.Mutex
	log []report.Event
}

// With runs a test on a cluster of some objects, which take the place of any default of the same name.
func With(t *testing.T, objects []cluster.Object, test func(*Cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := &Cluster{T: t, Cluster: fake.New(fixture.Nodes("n1", "n2"), fixture.KubeVirt("v1.9.0"))}
		c.Put(objects...)
		test(c)
	})
}

// Session returns a new session, which has locked nothing.
func (c *Cluster) Session() *run.Session {
	c.Helper()
	options, err := c.Options.Complete()
	if err != nil {
		c.Fatal(err)
	}
	s := run.NewSession(c, options, reconcile.NewLog(c.keep))
	s.Loop.Tick = time.Second // Every round costs real time, and some tests wait for simulated minutes.
	return s
}

// LockedSession returns a new session that has locked some nodes.
func (c *Cluster) LockedSession(names ...string) *run.Session {
	c.Helper()
	s := c.Session()
	if err := s.Lock(c.Context(), kube.LockRequest{}, names...); err != nil {
		c.Fatal(err)
	}
	return s
}

func (c *Cluster) keep(event report.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if event.Type != report.EventProgress {
		c.log = append(c.log, event)
	}
}

// TimesLogged counts the events, of all sessions, whose message has some words.
func (c *Cluster) TimesLogged(words string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(cluster.Filter(c.log, func(e report.Event) bool { return strings.Contains(e.Message, words) }))
}

// Drain runs a drain, which must not be refused.
func (c *Cluster) Drain(ctx context.Context, names ...string) (*report.Report, error) {
	c.Helper()
	r, err := drain.New(c.LockedSession(names...), names, drain.Options{}).Run(ctx)
	if r != nil && r.Result == report.Blocked {
		c.Fatalf("the drain is refused: %+v", r.Nodes)
	}
	return r, err
}

// MustDrain runs a drain, which must succeed.
func (c *Cluster) MustDrain(names ...string) *report.Report {
	c.Helper()
	r, err := c.Drain(c.Context(), names...)
	if err != nil || r.Result != report.Drained {
		c.Fatalf("%v, after %s: %+v", err, c.WriteLog(), r)
	}
	return r
}

// Restore runs a restore with no options.
func (c *Cluster) Restore(names ...string) (*report.Report, error) {
	c.Helper()
	return c.RestoreWith(c.Context(), plan.RestoreOptions{}, names...)
}

// RestoreWith runs a restore.
func (c *Cluster) RestoreWith(
	ctx context.Context, options plan.RestoreOptions, names ...string,
) (*report.Report, error) {
	c.Helper()
	return run.Conclude(restore.Run(ctx, c.LockedSession(names...), names, restore.Options{RestoreOptions: options}))
}

// ChangeNode edits a node as someone else would, so that it counts as no write.
func (c *Cluster) ChangeNode(name string, edit func(*corev1.Node)) {
	node := c.Snapshot().Node(name).DeepCopy()
	edit(node)
	c.Put(node)
}

// EndGuest makes each of the writes with which a guest goes down.
func (c *Cluster) EndGuest(name string, steps ...fixture.EndingStep) {
	s := c.Snapshot()
	vmi := s.VMIs.Get(fixture.Namespace, name)
	pod := s.Launcher(vmi)
	for _, step := range steps {
		vmi = vmi.DeepCopy()
		pod = pod.DeepCopy()
		c.Put(step(vmi, pod, c.Now()))
	}
}

// WantWrites checks the writes that begin with any of the verbs, or all if none is given.
func (c *Cluster) WantWrites(want string, verbs ...string) {
	c.Helper()
	if got := c.WriteLog(verbs...); got != want {
		c.Errorf("got the writes\n  %s\nwant\n  %s", got, want)
	}
}

// WantMinutes is WantWrites, with the minute of each write after the first.
func (c *Cluster) WantMinutes(want string, verbs ...string) {
	c.Helper()
	var got []string
	writes := c.Writes(verbs...)
	for _, w := range writes {
		minute := (w.After - writes[0].After).Round(time.Minute).Minutes()
		got = append(got, fmt.Sprint(w.Line, " ", int(minute)))
	}
	if strings.Join(got, ", ") != want {
		c.Errorf("got  %s\nwant %s", strings.Join(got, ", "), want)
	}
}

// WantRemaining checks that a report's first node has something remaining for a reason, with some words.
func (c *Cluster) WantRemaining(r *report.Report, reason report.Reason, words string) {
	c.Helper()
	matches := func(f report.Finding) bool { return f.Reason == reason && strings.Contains(f.Message, words) }
	if !slices.ContainsFunc(r.Nodes[0].Remaining, matches) {
		c.Errorf("nothing remains for %s with %q: %+v", reason, words, r.Nodes[0].Remaining)
	}
}
