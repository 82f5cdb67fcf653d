package restore_test

import (
	"context"
	"errors"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine/restore"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestRestoreDoesWhatItsDryRunSays(t *testing.T) {
	for name, test := range map[string]struct {
		guest   *fixture.Guest
		options plan.RestoreOptions
		story   string
	}{
		"a stopped VM": {
			enginetest.Stopped("a", "n1").RunStrategy(virtv1.RunStrategyManual),
			plan.RestoreOptions{},
			"halt a, uncordon n1, resume a, start a",
		},
		"a VM away": {
			fixture.VM("a", "n1"), plan.RestoreOptions{BringBack: true}, "migrate a, uncordon n1, migrate a",
		},
	} {
		t.Run(name, func(t *testing.T) {
			enginetest.With(t, enginetest.Objects(test.guest), func(c *enginetest.Cluster) {
				c.MustDrain("n1")
				dryRun := func() *report.Report {
					return restore.DryRun(c.Session(), []string{"n1"}, restore.Options{RestoreOptions: test.options})
				}
				planned := dryRun()
				done, err := c.RestoreWith(c.Context(), test.options, "n1")
				if err != nil {
					c.Fatal(err)
				}
				c.WantWrites(test.story, "migrate", "halt", "uncordon", "resume", "start")
				if diff := gocmp.Diff(planned.Nodes[0].Undone, done.Nodes[0].Undone); diff != "" ||
					len(done.Nodes[0].Undone) != 3 {
					c.Errorf("got %+v (-planned +done):\n%s", done.Nodes[0].Undone, diff)
				}
				if left := dryRun().Nodes[0].Undone; len(left) > 0 ||
					undo.OfNode(c.Snapshot(), "n1") != nil {
					c.Errorf("the restore left %+v, or its record", left)
				}
			})
		})
	}
}

func TestRestoreAsksOnlyForThePermissionsThatItNeeds(t *testing.T) {
	enginetest.With(t, enginetest.Objects(fixture.VM("db", "n1"), enginetest.Stopped("pinned", "n2")),
		func(c *enginetest.Cluster) {
			c.MustDrain("n1", "n2")
			for name, test := range map[string]struct {
				node    string
				options plan.RestoreOptions
				want    func(*run.Permissions, string)
			}{
				"the node alone": {"n1", plan.RestoreOptions{}, func(*run.Permissions, string) {}},
				"a VM away":      {"n1", plan.RestoreOptions{BringBack: true}, (*run.Permissions).Migrate},
				"a stopped VM":   {"n2", plan.RestoreOptions{}, (*run.Permissions).StopAndStart},
			} {
				var want run.Permissions
				want.EditNodes()
				test.want(&want, fixture.Namespace)
				s := c.LockedSession(test.node)
				var got []kube.Permission
				c.CheckPermissions = func(needs []kube.Permission) error {
					got = needs
					return errors.New("missing permission")
				}
				_, _ = restore.Run(c.Context(), s, []string{test.node}, restore.Options{RestoreOptions: test.options})
				c.CheckPermissions = nil
				if diff := gocmp.Diff(sets.New(want...), sets.New(got...)); diff != "" {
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
			enginetest.With(t, enginetest.Objects(enginetest.Stopped("a", "n1"), enginetest.Stopped("b", "n2")),
				func(c *enginetest.Cluster) {
					c.MustDrain("n1", "n2")
					c.Options.Timeout = test.timeout
					c.Refuse = fake.Refusing("resume a", test.refusal)
					r, err := c.Restore("n1", "n2")
					c.WantWrites("uncordon n1, uncordon n2, resume b", "uncordon", "resume")
					if r.Nodes[0].Result != report.Incomplete || r.Nodes[1].Result != report.Restored ||
						undo.OfNode(c.Snapshot(), "n1") == nil {
						c.Errorf("got %+v, or the record of n1 is gone", r.Nodes)
					}
					if timedOut := test.timeout > 0; errors.Is(err, context.DeadlineExceeded) != timedOut ||
						errors.Is(err, run.ErrNotRestored) == timedOut {
						c.Errorf("got the error %v", err)
					}
				})
		})
	}
}

func TestVMsComeHomeFromSeveralNodesAtOnce(t *testing.T) {
	enginetest.With(t, enginetest.Objects(fixture.VM("a", "n1"), fixture.VM("b", "n1"), fixture.VM("c", "n1")),
		func(c *enginetest.Cluster) {
			c.MustDrain("n1")
			s := c.Snapshot()
			c.Delete(s.Launcher(s.VMIs[0]))
			elsewhere := fixture.VM("a", "n2")
			elsewhere.Launcher.UID = "second"
			c.Put(elsewhere)
			if _, err := c.RestoreWith(c.Context(), plan.RestoreOptions{BringBack: true}, "n1"); err != nil {
				c.Fatal(err)
			}
			if back := c.Writes("migrate")[3:]; len(back) != 3 || back[0].After != back[2].After {
				c.Errorf("got %v", back)
			}
		})
}

func TestARestoredNodeIsLeftAloneWhileOthersGoOn(t *testing.T) {
	enginetest.With(t, enginetest.Objects(fixture.VM("a", "n2")), func(c *enginetest.Cluster) {
		c.MustDrain("n1", "n2")
		time.AfterFunc(fake.CopyTime/2, func() { c.Put(fixture.Node("n1", fixture.Cordoned())) })
		options := plan.RestoreOptions{BringBack: true, Uncordon: true}
		if _, err := c.RestoreWith(c.Context(), options, "n1", "n2"); err != nil {
			c.Fatal(err)
		}
		c.WantWrites("uncordon n1, uncordon n2", "uncordon")
	})
}

func TestRestoreKnowsADeletedNodeByWhatItLeft(t *testing.T) {
	enginetest.With(t, enginetest.Objects(enginetest.Stopped("a", "n1")), func(c *enginetest.Cluster) {
		c.MustDrain("n1", "n2")
		c.Delete(fixture.Nodes("n1", "n2"))
		for name, want := range map[string]error{"n1": nil, "n2": run.UnknownNodeError("n2")} {
			_, err := restore.ResolveNodes(c.Session(), c.Snapshot(), run.Nodes{Names: []string{name}})
			if !errors.Is(err, want) {
				c.Errorf("%s: got %v, want %v", name, err, want)
			}
		}
	})
}
