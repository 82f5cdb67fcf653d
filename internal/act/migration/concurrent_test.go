package migration

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// busyVMs returns a cluster in which the VM a on n1 and the VM b on n2 move only with auto-converge.
func busyVMs() *fake.Cluster {
	c := fake.New(fixture.KubeVirt("v1.9.0"),
		fixture.Node("n1"), fixture.VM("a", "n1"),
		fixture.Node("n2"), fixture.VM("b", "n2"))
	c.Busy = map[string]bool{"a": true, "b": true}
	return c
}

// stepNode runs one Step for the VMs of a node, and reports whether there were any.
func stepNode(ctx context.Context, m *Migrator, s *cluster.Snapshot, node string) bool {
	var moves []Move
	for _, vmi := range s.VMIsOn(node) {
		moves = append(moves, Move{Node: node, VMI: vmi, Launcher: s.Launcher(vmi), QuotaSlots: 9})
	}
	m.Step(ctx, s, moves, false)
	return len(moves) > 0
}

// The drains of a roll share one Migrator, and each tidies up in a goroutine of its own.
// It takes the race detector to see most of what this test is for.
func TestTheDrainsOfARollCanShareAMigrator(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := busyVMs()
		c.Refuse = fake.Refusing("forbid auto-converge", errors.New("EOF"))
		m := NewMigrator(c, &plan.Options{AutoConverge: true}, reconcile.NewLog(nil))

		var drains sync.WaitGroup
		for node, vm := range map[string]string{"n1": "a", "n2": "b"} {
			drains.Go(func() {
				for stepNode(t.Context(), m, c.Snapshot(), node) {
					time.Sleep(time.Second)
				}
				s := c.Snapshot()
				vmi := s.VMIs.Get(fixture.Namespace, vm)
				if freeze := m.DescribeFreeze(vmi); freeze != "" {
					t.Errorf("%s %s", vm, freeze)
				}
				left := m.RemovePolicies(t.Context(), s, node)
				if len(left) != 1 || left[0].Name != vm {
					t.Errorf("%s is left with %+v, want the policy of %s", node, left, vm)
				}
			})
		}
		drains.Wait()

		if policies := len(c.Writes("allow")); policies != 2 {
			t.Errorf("got the writes %q, want a policy for each VM", c.WriteLog())
		}
	})
}

func TestRemovePoliciesDoesNotWaitForTheStepOfAnotherNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := busyVMs()
		serverAnswers := make(chan struct{})
		c.Refuse = func(write string) error {
			if write == "migrate b" {
				<-serverAnswers
				return errors.New("EOF")
			}
			return nil
		}
		m := NewMigrator(c, &plan.Options{AutoConverge: true}, reconcile.NewLog(nil))
		for stepNode(t.Context(), m, c.Snapshot(), "n1") {
			time.Sleep(time.Second)
		}

		go stepNode(t.Context(), m, c.Snapshot(), "n2")
		synctest.Wait()
		left := m.RemovePolicies(t.Context(), c.Snapshot(), "n1")
		close(serverAnswers)

		if len(left) > 0 || len(c.Writes("forbid")) != 1 {
			t.Errorf("got %+v after the writes %q", left, c.WriteLog())
		}
	})
}
