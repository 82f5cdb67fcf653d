package roll

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// maintenance stands in for a roll's command. It takes a minute, and notes the nodes in the order in which it began.
type maintenance struct {
	c *enginetest.Cluster
	// failOn are the nodes on which it fails, and noReboot those that it does not reboot.
	failOn, noReboot []string

	mu           sync.Mutex
	nodes        []string
	active, peak int
}

func (m *maintenance) run(_ context.Context, node string) error {
	if s := m.c.Snapshot(); len(s.VMIsOn(node)) > 0 || !s.Node(node).Spec.Unschedulable {
		m.c.Errorf("the command began on %s before that was drained", node)
	}
	m.mu.Lock()
	m.nodes = append(m.nodes, node)
	m.active++
	m.peak = max(m.peak, m.active)
	m.mu.Unlock()
	time.Sleep(time.Minute)
	m.mu.Lock()
	m.active--
	m.mu.Unlock()
	if slices.Contains(m.failOn, node) {
		return errors.New("the patch did not apply")
	}
	if !slices.Contains(m.noReboot, node) {
		m.reboot(node)
	}
	return nil
}

// reboot gives a node a new boot ID now. A little later, every node's virt-handler sends a heartbeat.
func (m *maintenance) reboot(name string) {
	m.c.ChangeNode(name, func(node *corev1.Node) { node.Status.NodeInfo.BootID += "+" })
	time.AfterFunc(10*time.Second, func() {
		for _, node := range m.c.Snapshot().Nodes {
			m.c.ChangeNode(node.Name, func(node *corev1.Node) {
				node.Annotations[virtv1.VirtHandlerHeartbeat] = m.c.Now().Format(time.RFC3339)
			})
		}
	})
}

// roll takes n1, n2 and n3 through this maintenance, in that order.
func (m *maintenance) roll(options Options) (*report.Report, error) {
	options.Maintain = m.run
	options.InOrder = true
	return run.Conclude(Run(m.c.Context(), m.c.Session(), []string{"n1", "n2", "n3"}, options))
}

func (m *maintenance) wantNodes(want ...string) {
	m.c.Helper()
	if !slices.Equal(m.nodes, want) {
		m.c.Errorf("the command ran on %v, want %v", m.nodes, want)
	}
}

func (m *maintenance) wantCordoned(want ...string) {
	m.c.Helper()
	var cordoned []string
	for _, node := range m.c.Snapshot().Nodes {
		if node.Spec.Unschedulable {
			cordoned = append(cordoned, node.Name)
		}
		if undo.Pending(node) {
			m.c.Errorf("%s still has the roll's taint", node.Name)
		}
	}
	if !slices.Equal(cordoned, want) {
		m.c.Errorf("%v are cordoned, want %v", cordoned, want)
	}
}

// withThreeNodes has one VM on each of n1, n2 and n3.
func withThreeNodes(t *testing.T, test func(*enginetest.Cluster, *maintenance)) {
	t.Helper()
	objects := enginetest.Objects(fixture.Node("n3"), fixture.VM("a", "n1"), fixture.VM("b", "n2"),
		fixture.VM("c", "n3"))
	enginetest.With(t, objects, func(c *enginetest.Cluster) { test(c, &maintenance{c: c}) })
}

func TestARollKeepsToItsWidth(t *testing.T) {
	for _, width := range []int{1, 2} {
		withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
			r, err := m.roll(Options{MaxUnavailable: intstr.FromInt(width)})
			if err != nil || r.Result != report.Restored {
				c.Fatalf("got %v: %+v", err, r)
			}
			if len(m.nodes) != 3 || m.peak != width {
				c.Errorf("the command ran on %v, on %d at once, want %d", m.nodes, m.peak, width)
			}
			m.wantCordoned()
		})
	}
}

func TestAFailedCommandStopsTheRollUnlessFailuresAreAllowed(t *testing.T) {
	for allowed, want := range [][]string{{"n1"}, {"n1", "n2", "n3"}} {
		withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
			m.failOn = []string{"n1"}
			r, err := m.roll(Options{MaxFailures: allowed})
			if !errors.Is(err, run.ErrIncomplete) {
				c.Errorf("got %v", err)
			}
			c.WantRemaining(r, report.ReasonCommandFailed, "the patch did not apply")
			m.wantNodes(want...)
			m.wantCordoned("n1")
		})
	}
}

func TestANodeThatIsStillDrainingIsPutBackWhenTheRollStops(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		c.CopyTimes = map[string]time.Duration{"b": time.Hour}
		m.failOn = []string{"n1"}
		r, _ := m.roll(Options{MaxUnavailable: intstr.FromInt(2)})
		if !run.HasReason(r.Nodes[1].Remaining, report.ReasonCalledOff) {
			c.Errorf("got %+v", r.Nodes[1])
		}
		m.wantNodes("n1")
		m.wantCordoned("n1")
	})
}

func TestASecondRunWithTheSameIDRepeatsNoFinishedNode(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		m.failOn = []string{"n2"}
		if _, err := m.roll(Options{ID: "june"}); err == nil {
			c.Fatal("the first run succeeded")
		}
		m.failOn = nil
		if _, err := m.roll(Options{ID: "june"}); err != nil {
			c.Fatal(err)
		}
		m.wantNodes("n1", "n2", "n2", "n3")
		m.wantCordoned()
	})
}

func TestANodeThatNeverRebootsIsNotRestored(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		m.noReboot = []string{"n1"}
		r, err := m.roll(Options{SettleTimeout: time.Minute})
		if !errors.Is(err, errNotSettled) {
			c.Errorf("got %v", err)
		}
		c.WantRemaining(r, report.ReasonSettling, "waiting for it to reboot")
		m.wantNodes("n1")
		m.wantCordoned("n1")
	})
}

func TestAPrecheckThatNeverPassesChangesNothing(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		unhealthy := func(context.Context, string) error { return errors.New("Ceph is degraded") }
		r, err := m.roll(Options{Precheck: unhealthy, SettleTimeout: time.Minute, MaxFailures: 2})
		if !errors.Is(err, errPrecheck) {
			c.Errorf("got %v", err)
		}
		c.WantRemaining(r, report.ReasonPrecheck, "Ceph is degraded")
		c.WantWrites("")
	})
}

func TestTheNextNodeWaitsForTheGate(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		opensAt := c.Now().Add(3 * time.Minute)
		gate := func(context.Context, string) error {
			if c.Now().Before(opensAt) {
				return errors.New("not yet")
			}
			return nil
		}
		if _, err := m.roll(Options{Gate: gate}); err != nil {
			c.Fatal(err)
		}
		c.WantMinutes("cordon n1 0, cordon n2 3, cordon n3 4", "cordon")
	})
}

func TestARollIsRefusedOnlyByALiveRoll(t *testing.T) {
	for _, alive := range []bool{true, false} {
		withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
			c.Rolls = []kube.OtherRoll{{Holder: "the night shift", Nodes: []string{"n3"}, Live: alive}}
			_, err := m.roll(Options{})
			if refused := errors.Is(err, run.ErrIncomplete); refused != alive || len(c.Writes()) == 0 != alive {
				c.Errorf("beside a roll with live=%v, got %v after %q", alive, err, c.WriteLog())
			}
		})
	}
}

func TestOnlyTheTaintsOfDeadRollsAreStale(t *testing.T) {
	tainted := fixture.Taint(undo.PendingTaint, "", corev1.TaintEffectPreferNoSchedule)
	nodes := enginetest.Objects(fixture.Node("n1", tainted), fixture.Node("n2", tainted))
	enginetest.With(t, nodes, func(c *enginetest.Cluster) {
		c.Rolls = []kube.OtherRoll{{Nodes: []string{"n1"}, Live: true}, {Nodes: []string{"n2"}}}
		planned := StaleTaints(c.Context(), c.Session())
		removed, left := RemoveStaleTaints(c.Context(), c.Session(), nil)
		if len(removed) != 1 || len(left) > 0 || !slices.Equal(planned, removed) {
			c.Errorf("planned %v, removed %v, left %v", planned, removed, left)
		}
		c.WantWrites("mark n2")
	})
}

func TestWidth(t *testing.T) {
	const refused = 0
	for value, want := range map[string]int{
		"0": 1, "3": 3, "25%": 2, "1%": 1, "100%": 10, "0%": refused, "101%": refused, "-1": refused, "many": refused,
	} {
		got, err := Width(intstr.Parse(value), 10)
		if got != want || (err != nil) != (want == refused) {
			t.Errorf("%s: got %d and %v, want %d", value, got, err, want)
		}
	}
}
