package e2e

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/controlplane"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

// wantRefusal checks that a command fails with one message, as text and as JSON, and changes nothing.
func (c *cluster) wantRefusal(fragment string, args ...string) {
	c.t.Helper()
	text := c.vmdrain(args...).wantExit(exitError).wantOnlyLocking()
	onlyAnError := text.stdout == "" && strings.HasPrefix(text.stderr, "error:") &&
		strings.Count(text.stderr, "error:") == 1
	if !onlyAnError || !strings.Contains(text.stderr, fragment) {
		c.t.Errorf("%s: want nothing but one error, with %q", text.command, fragment)
	}
	document := c.vmdrain(slices.Concat(args, []string{"-o", "json"})...).wantExit(exitError).wantOnlyLocking().report()
	if document.Result != report.Error || !strings.Contains(document.Error, fragment) {
		c.t.Errorf("%s: the report has the result %s and the error %q, want %q",
			text.command, document.Result, document.Error, fragment)
	}
}

func TestBadArguments(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))

	c.wantRefusal("n9", "n1", "n9")
	c.wantRefusal("rack=z", "-l", "rack=z")
	c.wantRefusal("not both", "n1", "-l", "rack=a")
	c.wantRefusal("needs a cluster", "n1", "--dry-run=server", "-f", "-")
	c.wantRefusal("--relax-pdb", "n1", "--relax-pdb=a/b/c")
	c.wantRefusal("--no-such-flag", "n1", "--no-such-flag")
}

func TestNoClusterToTalkTo(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.wantRefusal("absent", "n1", "--kubeconfig", filepath.Join(t.TempDir(), "absent"))

	server := httptest.NewServer(http.NotFoundHandler())
	server.Close()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	c.must(controlplane.WriteKubeconfig(kubeconfig, "nobody", &rest.Config{Host: server.URL}))
	c.as(kubeconfig).wantRefusal(server.Listener.Addr().String(), "n1")
}

// allowedAllBut returns a view of the cluster as a user who has only the given verbs on one resource.
func (c *cluster) allowedAllBut(withheld string, verbs ...string) *cluster {
	c.t.Helper()
	name := "without-" + strings.ReplaceAll(withheld, "/", "-")
	resources := strings.Fields(
		`nodes namespaces pods pods/eviction persistentvolumeclaims persistentvolumes resourcequotas services
		configmaps events deployments replicasets statefulsets daemonsets poddisruptionbudgets leases volumeattachments
		validatingwebhookconfigurations mutatingwebhookconfigurations apiservices
		kubevirts virtualmachines virtualmachineinstances virtualmachineinstancemigrations`)
	rules := []rbacv1.PolicyRule{
		{
			APIGroups: []string{"*"},
			Verbs:     []string{"*"},
			Resources: slices.DeleteFunc(resources, func(r string) bool { return r == withheld }),
		},
		{APIGroups: []string{"*"}, Verbs: verbs, Resources: []string{withheld}},
	}
	meta := metav1.ObjectMeta{Name: name}
	c.add(&rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: name}},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: name},
	})
	user, err := c.User(name)
	c.must(err)
	view := c.as(user.Kubeconfig)
	c.eventually("the role is in force", func() bool {
		return view.plainKubectl("get", "services").start().wait().code == exitOK
	})
	return view
}

func TestMissingPermissions(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1", fixture.VM("a", ""), fixture.Deployment("solo", 1), fixture.Budget("solo"))
	before := c.baseline()

	c.allowedAllBut("virtualmachineinstances", "get").wantRefusal("virtualmachineinstances", "n1")
	c.allowedAllBut(evictionResource, "get").wantRefusal(evictionResource, "n1")
	c.allowedAllBut(budgetResource, "get", "list", "watch").wantRefusal(budgetResource, "n1")
	c.wantBaseline(before)
	c.wantGuests(ledger.Copy)
}
