package e2e

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/proxy"
)

// A cluster is a lab on loan to one test. Its own methods end the test on any error.
type cluster struct {
	*lab.Lab
	t *testing.T
	// kubeconfig is what runs use: at first the tester's, who may do anything.
	kubeconfig string
	// pluginDir is the folder that holds the plugin.
	pluginDir string
}

// newCluster marks a test as parallel, and gives it a cluster with no nodes.
func newCluster(t *testing.T, options lab.Options) *cluster {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a control plane")
	}
	t.Parallel()
	// A build can take minutes, so it comes before anything in the test that has a time limit.
	pluginDir, err := pluginFor(t.Name()).folder()
	if err != nil {
		t.Fatal(err)
	}
	l, err := suite.labs.borrow(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			logStandIns(t, l)
		}
		if err := suite.labs.giveBack(l); err != nil {
			t.Error(err)
		}
	})
	return &cluster{Lab: l, t: t, kubeconfig: l.Tester().Kubeconfig, pluginDir: pluginDir}
}

func logStandIns(t *testing.T, l *lab.Lab) {
	t.Helper()
	log, err := os.ReadFile(filepath.Join(l.Dir(), lab.StandInLog))
	if err == nil && len(log) > 0 {
		t.Logf("the stand-ins logged:\n%s", log)
	}
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// as returns a view of the cluster whose runs use another kubeconfig.
func (c *cluster) as(kubeconfig string) *cluster {
	view := *c
	view.kubeconfig = kubeconfig
	return &view
}

// proxied returns a fault proxy, and a view of the cluster whose runs go through it.
func (c *cluster) proxied() (*cluster, *proxy.Proxy) {
	c.t.Helper()
	p, err := proxy.Start(c.Tester().Config(), c.t.TempDir())
	c.must(err)
	c.t.Cleanup(p.Close)
	return c.as(p.Kubeconfig), p
}

// add creates objects, leaves their placement to the scheduler, and waits until they have settled.
func (c *cluster) add(objects ...metav1.Object) {
	c.t.Helper()
	c.must(c.Add(c.t.Context(), objects...))
}

// addOn is add, with everything starting on one node.
func (c *cluster) addOn(node string, objects ...metav1.Object) {
	c.t.Helper()
	c.must(c.AddOn(c.t.Context(), node, objects...))
}

// eventually waits up to a minute for a condition.
func (c *cluster) eventually(what string, holds func() bool) {
	c.t.Helper()
	c.must(lab.Eventually(c.t.Context(), func(context.Context) error {
		return lab.Expect(holds(), "waiting until %s", what)
	}))
}

func (c *cluster) node(name string) *corev1.Node {
	c.t.Helper()
	node, err := c.Kube.CoreV1().Nodes().Get(c.t.Context(), name, metav1.GetOptions{})
	c.must(err)
	return node
}

// podsOn returns the pods on a node that have not ended.
func (c *cluster) podsOn(node string) []corev1.Pod {
	c.t.Helper()
	selector := "status.phase!=Succeeded,status.phase!=Failed,spec.nodeName=" + node
	pods, err := c.Kube.CoreV1().Pods("").List(c.t.Context(), metav1.ListOptions{FieldSelector: selector})
	c.must(err)
	return pods.Items
}

func (c *cluster) budget(namespace, name string) *policyv1.PodDisruptionBudget {
	c.t.Helper()
	budget, err := c.Kube.PolicyV1().PodDisruptionBudgets(namespace).Get(c.t.Context(), name, metav1.GetOptions{})
	c.must(err)
	return budget
}

func (c *cluster) vm(name string) *virtv1.VirtualMachine {
	c.t.Helper()
	vm, err := c.Virt.VirtualMachines(metav1.NamespaceDefault).Get(c.t.Context(), name, metav1.GetOptions{})
	c.must(err)
	return vm
}

// running maps the name of each running VMI to its node.
func (c *cluster) running() map[string]string {
	c.t.Helper()
	vmis, err := c.Virt.VirtualMachineInstances("").List(c.t.Context(), metav1.ListOptions{})
	c.must(err)
	nodes := map[string]string{}
	for _, vmi := range vmis.Items {
		if vmi.IsRunning() {
			nodes[vmi.Name] = vmi.Status.NodeName
		}
	}
	return nodes
}

func (c *cluster) migrations() []virtv1.VirtualMachineInstanceMigration {
	c.t.Helper()
	migrations, err := c.Virt.VirtualMachineInstanceMigrations("").List(c.t.Context(), metav1.ListOptions{})
	c.must(err)
	return migrations.Items
}
