package roll

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/nodestatus"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// withNoSpare is withThreeNodes with no other node to go to, so that the first node's VM moves twice.
func withNoSpare(t *testing.T, test func(*enginetest.Cluster, *maintenance)) {
	t.Helper()
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		c.Delete(fixture.Node(fake.Spare))
		test(c, m)
	})
}

func (m *maintenance) mustRoll(options Options) {
	m.c.Helper()
	if _, err := m.roll(options); err != nil {
		m.c.Fatal(err)
	}
}

// stopAt runs a roll whose command fails on a node.
func (m *maintenance) stopAt(node string, options Options) {
	m.c.Helper()
	m.failOn = []string{node}
	if _, err := m.roll(options); err == nil {
		m.c.Fatal("the roll did not stop")
	}
	m.failOn = nil
}

func (m *maintenance) bringBack() {
	m.c.Helper()
	if _, err := m.c.RestoreWith(m.c.Context(), plan.RestoreOptions{BringBack: true}, "n1", "n2", "n3"); err != nil {
		m.c.Fatal(err)
	}
}

// hosts returns the nodes of the VMs a, b and c.
func (m *maintenance) hosts() (nodes [3]string) {
	for i, vmi := range m.c.Snapshot().VMIs {
		nodes[i] = vmi.Status.NodeName
	}
	return nodes
}

func (m *maintenance) wantAllHome() {
	m.c.Helper()
	if got := m.hosts(); got != [3]string{"n1", "n2", "n3"} {
		m.c.Errorf("a, b and c run on %v", got)
	}
	for _, node := range m.c.Snapshot().Nodes {
		if list := node.Annotations[undo.AwayAnnotation]; list != "" {
			m.c.Errorf("a list is left: %s", list)
		}
	}
}

// moveByHand migrates a VM to a node, into a new launcher.
func (m *maintenance) moveByHand(vm, node string) {
	s := m.c.Snapshot()
	vmi := s.VMIs.Get(fixture.Namespace, vm).DeepCopy()
	pod := s.Launcher(vmi).DeepCopy()
	vmi.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{
		SourceNode: vmi.Status.NodeName, TargetNode: node, Completed: true,
	}
	vmi.Status.NodeName = node
	pod.Spec.NodeName = node
	pod.UID += "-moved"
	m.c.Put(vmi, pod)
}

func TestAVMsHomeIsWhereItRanBeforeTheRoll(t *testing.T) {
	for name, history := range map[string]func(*maintenance){
		"with no ID": func(m *maintenance) { m.mustRoll(Options{}) },
		"with an ID": func(m *maintenance) { m.mustRoll(Options{ID: "june"}) },
		"given up":   func(m *maintenance) { m.stopAt("n3", Options{}) },
		"run again with no ID": func(m *maintenance) {
			m.stopAt("n3", Options{})
			m.mustRoll(Options{})
		},
		"resumed a week later": func(m *maintenance) {
			m.stopAt("n2", Options{ID: "june"})
			time.Sleep(7 * 24 * time.Hour)
			m.mustRoll(Options{ID: "june"})
		},
		"drained by hand first": func(m *maintenance) {
			m.c.MustDrain("n1")
			m.mustRoll(Options{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			withNoSpare(t, func(_ *enginetest.Cluster, m *maintenance) {
				history(m)
				m.bringBack()
				m.wantAllHome()
			})
		})
	}
}

func TestALaterRollHasHomesOfItsOwn(t *testing.T) {
	for name, earlier := range map[string]func(*maintenance){
		"after a finished one": func(m *maintenance) { m.mustRoll(Options{}) },
		"long after one that was given up": func(m *maintenance) {
			m.stopAt("n3", Options{})
			m.mustRestore("n3")
			time.Sleep(7 * 24 * time.Hour)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withNoSpare(t, func(c *enginetest.Cluster, m *maintenance) {
				earlier(m)
				before := m.hosts()
				m.mustRoll(Options{})
				m.bringBack()
				if got := m.hosts(); got != before {
					c.Errorf("the VMs run on %v, and ran on %v", got, before)
				}
			})
		})
	}
}

func TestAVMThatHasMovedSinceTheRollStays(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		m.mustRoll(Options{})
		m.moveByHand("a", "n2")
		m.bringBack()
		if got := m.hosts(); got != [3]string{"n2", "n2", "n3"} {
			c.Errorf("a, b and c run on %v", got)
		}
	})
}

// noteAhead notes the VMs of a pending node, as a run of a roll does that is killed before it takes the node.
func (m *maintenance) noteAhead(id, node string) {
	m.c.Helper()
	r := &roll{NodeTask: m.c.Session().NewTask(""), thisRun: newRollRun(m.c.Snapshot(), id)}
	if err := r.noteHomes(m.c.Context(), node); err != nil {
		m.c.Fatal(err)
	}
}

func TestAVMThatLeavesBeforeTheCordonKeepsItsHome(t *testing.T) {
	withNoSpare(t, func(c *enginetest.Cluster, m *maintenance) {
		m.noteAhead("june", "n3")
		m.noteAhead("june", "n3")
		c.WantWrites("mark n3")
		if status := nodestatus.Of(c.Snapshot(), nil); len(status.Nodes)+len(status.Rolls) > 0 {
			c.Errorf("the status is %+v", status)
		}
		m.moveByHand("c", "n1")
		m.mustRoll(Options{ID: "june"})
		m.bringBack()
		m.wantAllHome()
	})
}

func TestAListThatCannotBeReadIsLeftAlone(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		const newer = `{"version":99,"node":"n1"}`
		c.ChangeNode("n1", func(node *corev1.Node) { node.Annotations[undo.AwayAnnotation] = newer })
		m.mustRoll(Options{})
		if got := c.Snapshot().Node("n1").Annotations[undo.AwayAnnotation]; got != newer {
			c.Errorf("it has become %q", got)
		}
	})
}
