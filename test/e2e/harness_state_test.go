package e2e

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/diff"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

// The annotations of an undo record and of a note, restated because they are a contract.
const (
	recordKey = "vmdrain.io/undo"
	noteKey   = "vmdrain.io/noted"
)

// A baseline is all that a drain may edit, and that a restore must therefore put back.
type baseline struct {
	Nodes, Budgets, VMs map[string]editable
}

// An editable is the part of one object that a drain may edit.
type editable struct {
	Labels map[string]string
	Record string
	Spec   any
}

func editableOf(meta metav1.ObjectMeta, spec any) editable {
	return editable{Labels: meta.Labels, Record: meta.Annotations[recordKey] + meta.Annotations[noteKey], Spec: spec}
}

// baseline reads the cluster, and starts the ledger afresh.
func (c *cluster) baseline() baseline {
	c.t.Helper()
	c.Ledger.Clear()
	return c.editables()
}

// editables reads the cluster as baseline does, but leaves the ledger alone.
func (c *cluster) editables() baseline {
	c.t.Helper()
	b := baseline{Nodes: map[string]editable{}, Budgets: map[string]editable{}, VMs: map[string]editable{}}
	nodes, err := c.Kube.CoreV1().Nodes().List(c.t.Context(), metav1.ListOptions{})
	c.must(err)
	for _, node := range nodes.Items {
		// Kubernetes' own taints follow the cordon, a moment later.
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool {
			return strings.HasPrefix(t.Key, "node.kubernetes.io/")
		})
		b.Nodes[node.Name] = editableOf(node.ObjectMeta, node.Spec)
	}
	budgets, err := c.Kube.PolicyV1().PodDisruptionBudgets("").List(c.t.Context(), metav1.ListOptions{})
	c.must(err)
	for _, pdb := range budgets.Items {
		if metav1.GetControllerOf(&pdb) == nil { // KubeVirt's come and go with their VMIs.
			b.Budgets[pdb.Name] = editableOf(pdb.ObjectMeta, pdb.Spec)
		}
	}
	vms, err := c.Virt.VirtualMachines("").List(c.t.Context(), metav1.ListOptions{})
	c.must(err)
	for _, vm := range vms.Items {
		b.VMs[vm.Name] = editableOf(vm.ObjectMeta, vm.Spec)
	}
	return b
}

// wantBaseline checks that everything is as it began, with no record left.
func (c *cluster) wantBaseline(before baseline) {
	c.t.Helper()
	if after := c.editables(); !equality.Semantic.DeepEqual(before, after) {
		c.t.Errorf("the cluster is not as it began:\n%s", diff.Diff(before, after))
	}
}

// wantBudgetsAsIn checks that every budget is as it began, with no record left.
func (c *cluster) wantBudgetsAsIn(before baseline) {
	c.t.Helper()
	if after := c.editables(); !equality.Semantic.DeepEqual(before.Budgets, after.Budgets) {
		c.t.Errorf("the budgets are not as they began:\n%s", diff.Diff(before.Budgets, after.Budgets))
	}
}

// wantGuests checks to which guests something has happened. A name counts once each time.
func (c *cluster) wantGuests(kind ledger.Kind, names ...string) {
	c.t.Helper()
	got := c.Ledger.Of(kind).VMs()
	want := slices.Sorted(slices.Values(names))
	if !slices.Equal(got, want) {
		c.t.Errorf("the ledger has a %s of %v, want %v", kind, got, want)
	}
}

// wantDowntime checks that only these guests went down, once each and in good order.
func (c *cluster) wantDowntime(names ...string) {
	c.t.Helper()
	c.wantGuests(ledger.Shutdown, names...)
	c.wantGuests(ledger.Crash)
}

// wantHosted checks that exactly these guests run on a node.
func (c *cluster) wantHosted(node string, names ...string) {
	c.t.Helper()
	var got []string
	for name, host := range c.running() {
		if host == node {
			got = append(got, name)
		}
	}
	slices.Sort(got)
	if want := slices.Sorted(slices.Values(names)); !slices.Equal(got, want) {
		c.t.Errorf("%s runs %v, want %v", node, got, want)
	}
}

// wantRebootable checks that a node is cordoned, with no pod but those of DaemonSets.
func (c *cluster) wantRebootable(node string) {
	c.t.Helper()
	if !c.node(node).Spec.Unschedulable {
		c.t.Errorf("%s is not cordoned", node)
	}
	for _, pod := range c.podsOn(node) {
		if owner := metav1.GetControllerOf(&pod); owner == nil || owner.Kind != "DaemonSet" {
			c.t.Errorf("pod %s is still on %s", pod.Name, node)
		}
	}
}

// awaitCopies waits until so many migrations have begun to copy memory.
func (c *cluster) awaitCopies(count int) {
	c.t.Helper()
	c.eventually("the copying has begun", func() bool { return len(c.Ledger.Copies()) >= count })
}

func (c *cluster) wantNoMigrationLeft() {
	c.t.Helper()
	for _, migration := range c.migrations() {
		if !migration.IsFinal() {
			c.t.Errorf("migration %s is still %s", migration.Name, migration.Status.Phase)
		}
	}
}
