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

// A clusterHistory has every version of the nodes, VMIs and migrations. The lab has one etcd, so
// their resource versions say what was true at once, however late a watch may have been.
type clusterHistory struct {
	c *cluster

	mu     sync.Mutex
	events []change
}

type change struct {
	*unstructured.Unstructured
	deleted bool
}

func recordedResources() []schema.GroupVersionResource {
	return []schema.GroupVersionResource{
		corev1.SchemeGroupVersion.WithResource("nodes"),
		virtv1.SchemeGroupVersion.WithResource("virtualmachineinstances"),
		virtv1.SchemeGroupVersion.WithResource("virtualmachineinstancemigrations"),
	}
}

// recordHistory begins to record the cluster's history.
func (c *cluster) recordHistory() *clusterHistory {
	c.t.Helper()
	h := &clusterHistory{c: c}
	for _, resource := range recordedResources() {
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

func (h *clusterHistory) record(e change) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events = append(h.events, e)
}

// changes waits until the watches have caught up, and returns all changes in order.
func (h *clusterHistory) changes() (events []change) {
	h.c.t.Helper()
	for _, resource := range recordedResources() {
		present, err := h.c.Dynamic.Resource(resource).List(h.c.t.Context(), metav1.ListOptions{})
		h.c.must(err)
		for _, object := range present.Items {
			h.c.eventually("the history has "+object.GetName(), func() bool {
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

// review replays the history and returns its peaks. It fails the test if a VM was ever sent to a node that
// was out.
func (h *clusterHistory) review() peaks {
	h.c.t.Helper()
	r := &replay{
		out:         sets.New[string](),
		cordoned:    sets.New[string](),
		vmis:        map[string]*virtv1.VirtualMachineInstance{},
		migrations:  sets.New[string](),
		unfinished:  map[string]string{},
		misdirected: sets.New[string](),
	}
	var most peaks
	for _, e := range h.changes() {
		switch e.GetKind() {
		case "Node":
			r.applyNode(decode[corev1.Node](h.c, e), e.deleted)
		case "VirtualMachineInstance":
			r.applyVMI(decode[virtv1.VirtualMachineInstance](h.c, e))
		default:
			r.applyMigration(decode[virtv1.VirtualMachineInstanceMigration](h.c, e), e.deleted)
		}
		r.checkTargets()
		most.Out = max(most.Out, len(r.out))
		most.Migrations = max(most.Migrations, len(r.unfinished))
	}
	wantNoDiff(h.c.t, "the VMs that were sent to a node that was out", sets.List(r.misdirected), nil)
	return most
}

// A replay is the state of the cluster at one point of its history.
type replay struct {
	// out and cordoned hold the names of nodes.
	out, cordoned sets.Set[string]
	vmis          map[string]*virtv1.VirtualMachineInstance
	// migrations names all that there have been.
	migrations sets.Set[string]
	// unfinished maps each migration whose VM has yet to leave to that VM.
	unfinished map[string]string
	// misdirected has "VM to NODE" for each VM that was sent to a node that was out.
	misdirected sets.Set[string]
}

func (r *replay) applyNode(node *corev1.Node, deleted bool) {
	r.out.Delete(node.Name)
	if !deleted && isOut(node) {
		r.out.Insert(node.Name)
	}
	r.cordoned.Delete(node.Name)
	if node.Spec.Unschedulable {
		r.cordoned.Insert(node.Name)
	}
}

func (r *replay) applyVMI(vmi *virtv1.VirtualMachineInstance) {
	before := r.vmis[vmi.Name]
	r.vmis[vmi.Name] = vmi
	node := vmi.Status.NodeName
	if before == nil || before.Status.NodeName == node {
		return
	}
	maps.DeleteFunc(r.unfinished, func(_, vm string) bool { return vm == vmi.Name })
	// A VM may boot on a node that is out but not cordoned: a restore starts the VMs that were stopped
	// after the uncordon, and before it drops the record.
	migrated := before.Status.NodeName != ""
	migratedToNodeThatIsOut := migrated && r.out.Has(node)
	if r.cordoned.Has(node) || migratedToNodeThatIsOut {
		r.misdirected.Insert(vmi.Name + " to " + node)
	}
}

func (r *replay) applyMigration(m *virtv1.VirtualMachineInstanceMigration, deleted bool) {
	if deleted || m.IsFinal() {
		delete(r.unfinished, m.Name)
	} else if !r.migrations.Has(m.Name) {
		r.unfinished[m.Name] = m.Spec.VMIName
	}
	r.migrations.Insert(m.Name)
}

// checkTargets notes each VM that is migrating to a node that is out.
func (r *replay) checkTargets() {
	for name, vmi := range r.vmis {
		state := vmi.Status.MigrationState
		migrating := state != nil && !state.Completed && !state.Failed
		if migrating && r.out.Has(state.TargetNode) {
			r.misdirected.Insert(name + " to " + state.TargetNode)
		}
	}
}

func decode[T any](c *cluster, e change) *T {
	c.t.Helper()
	var object T
	c.must(runtime.DefaultUnstructuredConverter.FromUnstructured(e.Object, &object))
	return &object
}
