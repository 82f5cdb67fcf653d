package engine

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestRestoreDoesWhatItsDryRunSays(t *testing.T) {
	for name, test := range map[string]struct {
		guest  *fixture.Guest
		choice plan.RestoreOptions
		story  string
	}{
		"a stopped VM": {
			stopped("a", "n1").RunStrategy(virtv1.RunStrategyManual),
			plan.RestoreOptions{},
			"halt a, uncordon n1, resume a, start a",
		},
		"a VM away": {
			fixture.VM("a", "n1"), plan.RestoreOptions{BringBack: true}, "migrate a, uncordon n1, migrate a",
		},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, objects(test.guest), func(c *fakeCluster) {
				c.mustDrain("n1")
				r := c.worker().newRestore([]string{"n1"}, test.choice)
				planned := r.outstanding(c.Snapshot())
				done, err := r.run(c.Context())
				if err != nil {
					c.Fatal(err)
				}
				c.wantStory(test.story, "migrate", "halt", "uncordon", "resume", "start")
				if diff := cmp.Diff(planned.Nodes[0].Undone, done.Nodes[0].Undone); diff != "" ||
					len(done.Nodes[0].Undone) != 3 {
					c.Errorf("got %+v (-planned +done):\n%s", done.Nodes[0].Undone, diff)
				}
				if left := r.outstanding(c.Snapshot()).Nodes[0].Undone; len(left) > 0 ||
					undo.OfNode(c.Snapshot(), "n1") != nil {
					c.Errorf("the restore left %+v, or its record", left)
				}
			})
		})
	}
}

func TestRestoreAsksOnlyForThePermissionsThatItNeeds(t *testing.T) {
	withCluster(t, objects(fixture.VM("db", "n1"), stopped("pinned", "n2")), func(c *fakeCluster) {
		c.mustDrain("n1", "n2")
		for name, test := range map[string]struct {
			node   string
			choice plan.RestoreOptions
			want   func(*permissions, string)
		}{
			"the node alone": {"n1", plan.RestoreOptions{}, func(*permissions, string) {}},
			"a VM away":      {"n1", plan.RestoreOptions{BringBack: true}, (*permissions).migrate},
			"a stopped VM":   {"n2", plan.RestoreOptions{}, (*permissions).power},
		} {
			var want permissions
			want.mark("")
			test.want(&want, fixture.Namespace)
			got := c.worker().newRestore([]string{test.node}, test.choice).permissions(c.Snapshot())
			if diff := cmp.Diff(sets.New(want...), sets.New(got...)); diff != "" {
				c.Errorf("%s (-want +got):\n%s", name, diff)
			}
		}
	})
}

func TestANodeThatCannotBeRestoredKeepsNoOtherOut(t *testing.T) {
	for name, test := range map[string]struct {
		refusal error
		timeout time.Duration
	}{
		"refused":     {apierrors.NewBadRequest("no"), 0},
		"out of time": {apierrors.NewServiceUnavailable("later"), 3 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, objects(stopped("a", "n1"), stopped("b", "n2")), func(c *fakeCluster) {
				c.mustDrain("n1", "n2")
				c.options.Timeout = test.timeout
				c.Refuse = fake.Refusing("resume a", test.refusal)
				r, err := Conclude(c.worker().newRestore([]string{"n1", "n2"}, plan.RestoreOptions{}).run(c.Context()))
				c.wantStory("uncordon n1, uncordon n2, resume b", "uncordon", "resume")
				if r.Nodes[0].Result != report.Incomplete || r.Nodes[1].Result != report.Restored ||
					undo.OfNode(c.Snapshot(), "n1") == nil {
					c.Errorf("got %+v, or the record of n1 is gone", r.Nodes)
				}
				if timedOut := test.timeout > 0; errors.Is(err, context.DeadlineExceeded) != timedOut ||
					errors.Is(err, ErrNotRestored) == timedOut {
					c.Errorf("got the error %v", err)
				}
			})
		})
	}
}

func TestVMsComeHomeFromSeveralNodesAtOnce(t *testing.T) {
	withCluster(t, objects(fixture.VM("a", "n1"), fixture.VM("b", "n1"), fixture.VM("c", "n1")), func(c *fakeCluster) {
		c.mustDrain("n1")
		s := c.Snapshot()
		c.Delete(s.Launcher(s.VMIs[0]))
		elsewhere := fixture.VM("a", "n2")
		elsewhere.Launcher.UID = "second"
		c.Put(elsewhere)
		if _, err := c.worker().newRestore([]string{"n1"}, plan.RestoreOptions{BringBack: true}).run(c.Context()); err != nil {
			c.Fatal(err)
		}
		if back := c.Writes("migrate")[3:]; len(back) != 3 || back[0].After != back[2].After {
			c.Errorf("got %v", back)
		}
	})
}

func TestARestoredNodeIsLeftAloneWhileOthersGoOn(t *testing.T) {
	withCluster(t, objects(fixture.VM("a", "n2")), func(c *fakeCluster) {
		c.mustDrain("n1", "n2")
		time.AfterFunc(fake.CopyTime/2, func() { c.Put(fixture.Node("n1", fixture.Cordoned())) })
		if _, err := c.worker().newRestore([]string{"n1", "n2"}, plan.RestoreOptions{BringBack: true, Uncordon: true}).
			run(c.Context()); err != nil {
			c.Fatal(err)
		}
		c.wantStory("uncordon n1, uncordon n2", "uncordon")
	})
}

func TestRestoreKnowsADeletedNodeByWhatItLeft(t *testing.T) {
	withCluster(t, objects(stopped("a", "n1")), func(c *fakeCluster) {
		c.mustDrain("n1", "n2")
		c.Delete(fixture.Nodes("n1", "n2"))
		for name, want := range map[string]error{"n1": nil, "n2": UnknownNodeError("n2")} {
			if _, err := (Nodes{Names: []string{name}}).resolveForRestore(c.Snapshot()); !errors.Is(err, want) {
				c.Errorf("%s: got %v, want %v", name, err, want)
			}
		}
	})
}
