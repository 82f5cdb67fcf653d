package e2e

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	virtv1 "kubevirt.io/api/core/v1"
)

// A chronicle has every version of the nodes, VMIs and migrations. The lab has one etcd, so
// their resource versions say what was true at once, however late a watch may have been.
type chronicle struct {
	c *cluster

	mu     sync.Mutex
	events []change
}

type change struct {
	*unstructured.Unstructured
	deleted bool
}

func chronicled() []schema.GroupVersionResource {
	return []schema.GroupVersionResource{
		corev1.SchemeGroupVersion.WithResource("nodes"),
		virtv1.SchemeGroupVersion.WithResource("virtualmachineinstances"),
		virtv1.SchemeGroupVersion.WithResource("virtualmachineinstancemigrations"),
	}
}

// chronicle begins one.
func (c *cluster) chronicle() *chronicle {
	c.t.Helper()
	h := &chronicle{c: c}
	for _, resource := range chronicled() {
		present, err := c.Dynamic.Resource(resource).List(c.t.Context(), metav1.ListOptions{})
		c.must(err)
		for _, object := range present.Items {
			h.record(change{Unstructured: &object})
		}
		watcher, err := c.Dynamic.Resource(resource).Watch(c.t.Context(), metav1.ListOptions{
			ResourceVersion: present.GetResourceVersion(),
		})
		c.must(err)
		go func() {
			for event := range watcher.ResultChan() {
				if object, ok := event.Object.(*unstructured.Unstructured); ok && event.Type != watch.Error {
					h.record(change{object, event.Type == watch.Deleted})
				}
			}
		}()
	}
	return h
}

func (h *chronicle) record(e change) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events = append(h.events, e)
}

// changes returns all up to the present, in order.
func (h *chronicle) changes() (events []change) {
	h.c.t.Helper()
	for _, resource := range chronicled() {
		present, err := h.c.Dynamic.Resource(resource).List(h.c.t.Context(), metav1.ListOptions{})
		h.c.must(err)
		for _, object := range present.Items {
			h.c.eventually("the chronicle has "+object.GetName(), func() bool {
				h.mu.Lock()
				defer h.mu.Unlock()
				events = slices.Clone(h.events)
				return slices.ContainsFunc(events, func(e change) bool {
					return e.GetResourceVersion() == object.GetResourceVersion()
				})
			})
		}
	}
	version := func(e change) int {
		number, err := strconv.Atoi(e.GetResourceVersion())
		h.c.must(err)
		return number
	}
	slices.SortFunc(events, func(a, b change) int { return cmp.Compare(version(a), version(b)) })
	return events
}

// peaks are the most nodes that were out at once, and the most migrations that wanted a slot.
type peaks struct{ Out, Migrations int }

// review also checks that no VM was ever on its way to a node that was out.
func (h *chronicle) review() (most peaks) {
	h.c.t.Helper()
	out := sets.New[string]()
	cordoned := sets.New[string]()
	misdirected := sets.New[string]()
	vmis := map[string]*virtv1.VirtualMachineInstance{}
	// unfinished has the migrations whose VM has yet to leave.
	unfinished := map[string]string{}
	seen := sets.New[string]()
	for _, e := range h.changes() {
		switch name := e.GetName(); e.GetKind() {
		case "Node":
			node := decode[corev1.Node](h.c, e)
			out.Delete(name)
			if !e.deleted && isOut(node) {
				out.Insert(name)
			}
			cordoned.Delete(name)
			if node.Spec.Unschedulable {
				cordoned.Insert(name)
			}
		case "VirtualMachineInstance":
			vmi := decode[virtv1.VirtualMachineInstance](h.c, e)
			if before := vmis[name]; before != nil && before.Status.NodeName != vmi.Status.NodeName {
				maps.DeleteFunc(unfinished, func(_, vm string) bool { return vm == name })
				// A restore starts the VMs that were stopped after the uncordon, and before it drops the record.
				if starts := before.Status.NodeName == ""; cordoned.Has(vmi.Status.NodeName) ||
					!starts && out.Has(vmi.Status.NodeName) {
					misdirected.Insert(name + " to " + vmi.Status.NodeName)
				}
			}
			vmis[name] = vmi
		default:
			if m := decode[virtv1.VirtualMachineInstanceMigration](h.c, e); e.deleted || m.IsFinal() {
				delete(unfinished, name)
			} else if !seen.Has(name) {
				unfinished[name] = m.Spec.VMIName
			}
			seen.Insert(name)
		}
		for name, vmi := range vmis {
			if state := vmi.Status.MigrationState; state != nil && !state.Completed && !state.Failed &&
				out.Has(state.TargetNode) {
				misdirected.Insert(name + " to " + state.TargetNode)
			}
		}
		most = peaks{max(most.Out, len(out)), max(most.Migrations, len(unfinished))}
	}
	wantNoDiff(h.c.t, "the VMs that were sent to a node that was out", sets.List(misdirected), nil)
	return most
}

func decode[T any](c *cluster, e change) *T {
	c.t.Helper()
	var object T
	c.must(runtime.DefaultUnstructuredConverter.FromUnstructured(e.Object, &object))
	return &object
}
