// Package fake is a cluster in memory, for tests of what the engine and the actors decide. Under
// testing/synctest a drain of it takes milliseconds. It enforces no budget, version or
// permission: what depends on the API server is tested in the lab.
package fake

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// Spare is the node to which VMs go unless they are steered.
const Spare = "spare"

// Cluster has the methods of a live.Cluster. Set its fields before it is used.
type Cluster struct {
	// CopyTimes has, by the VM's name, how long a migration takes if that is not CopyTime.
	CopyTimes map[string]time.Duration
	// BootTimes has, by the VM's name, how long a new VMI runs before it is Ready.
	BootTimes map[string]time.Duration
	// ShutdownTimes has, by the VM's name, how long a guest takes to shut down.
	ShutdownTimes map[string]time.Duration
	// FailedCopies has, by the VM's name, how many migrations fail before one succeeds.
	FailedCopies map[string]int
	// Busy has the VMs whose copies run out of time unless a policy lets them be throttled.
	Busy map[string]bool
	// Log, if set, supplies the log of a VMI's launcher.
	Log func(*cluster.VMI) (string, error)
	// Refuse may fail a write, which it knows by its line in Writes.
	Refuse func(write string) error

	mu      sync.Mutex
	began   time.Time
	objects []cluster.Object
	version int
	endings cluster.EndHistory
	writes  []Write
	changed chan struct{}
	notify  func(cluster.Change)
}

// Write is a request that changed something, such as "migrate db".
type Write struct {
	Line string
	// After is the time since the cluster was made.
	After time.Duration
}

// New returns a cluster of the objects and the node Spare.
func New(objects ...cluster.Object) *Cluster {
	return &Cluster{
		began:   time.Now(),
		objects: append(fixture.Flatten(objects...), fixture.Node(Spare)),
		changed: make(chan struct{}, 1),
		notify:  func(cluster.Change) {},
	}
}

// Now begins at fixture.Now.
func (c *Cluster) Now() time.Time { return fixture.Now().Add(time.Since(c.began)) }

// Snapshot is never behind.
func (c *Cluster) Snapshot() *cluster.Snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := cluster.New(c.Now(), c.objects...)
	s.EndHistory = c.endings.Clone()
	return s
}

// Changed signals that the next snapshot differs.
func (c *Cluster) Changed() <-chan struct{} { return c.changed }

// OnChange has a function called for each change.
func (c *Cluster) OnChange(notify func(cluster.Change)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.notify = notify
}

// Put adds objects, each in place of any of its kind and name.
func (c *Cluster) Put(objects ...cluster.Object) { c.replace(objects, objects) }

// Delete removes objects at once.
func (c *Cluster) Delete(objects ...cluster.Object) { c.replace(objects, nil) }

// replace removes the objects in before and adds those in after, as one change.
func (c *Cluster) replace(before, after []cluster.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	after = fixture.Flatten(after...)
	for _, old := range fixture.Flatten(before...) {
		if !slices.ContainsFunc(after, sameAs(old)) {
			c.objects = slices.DeleteFunc(c.objects, sameAs(old))
			c.endings.Observe(old, cluster.FromDeleteEvent, c.Now())
			c.notify(cluster.Change{Before: old})
		}
	}
	for _, o := range after {
		change := cluster.Change{After: o}
		if i := slices.IndexFunc(c.objects, sameAs(o)); i >= 0 {
			change.Before = c.objects[i]
			c.objects = slices.Delete(c.objects, i, i+1)
		}
		c.version++
		o.SetResourceVersion(strconv.Itoa(c.version))
		c.objects = append(c.objects, o)
		c.endings.Observe(o, cluster.FromWatch, c.Now())
		c.notify(change)
	}
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

// sameAs returns the test of whether an object has the kind and the name of another.
func sameAs(other cluster.Object) func(cluster.Object) bool {
	return func(o cluster.Object) bool {
		return reflect.TypeOf(o) == reflect.TypeOf(other) && cluster.Key(o) == cluster.Key(other)
	}
}

// Writes returns, in order, the writes that begin with any of the verbs, or all if none is given.
func (c *Cluster) Writes(verbs ...string) []Write {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.writes), func(w Write) bool {
		return len(verbs) > 0 && !slices.Contains(verbs, strings.Fields(w.Line)[0])
	})
}

// WriteLog returns the lines of Writes, joined by commas.
func (c *Cluster) WriteLog(verbs ...string) string {
	var lines []string
	for _, w := range c.Writes(verbs...) {
		lines = append(lines, w.Line)
	}
	return strings.Join(lines, ", ")
}

// write notes a request and carries it out, unless it is refused.
func (c *Cluster) write(verb, name string, effect func()) error {
	line := fmt.Sprint(verb, " ", name)
	if c.Refuse != nil {
		if err := c.Refuse(line); err != nil {
			return err
		}
	}
	c.mu.Lock()
	c.writes = append(c.writes, Write{Line: line, After: time.Since(c.began)})
	c.mu.Unlock()
	effect()
	return nil
}

// An objectPointer is an object that can be compared with nil.
type objectPointer interface {
	comparable
	cluster.Object
}

// get is List.Get with the API server's error for an object that is missing.
func get[T objectPointer](list cluster.List[T], namespace, name string) (T, error) {
	var none T
	found := list.Get(namespace, name)
	if found == none {
		return none, apierrors.NewNotFound(schema.GroupResource{}, name)
	}
	return found, nil
}

// EditNode writes "cordon", "uncordon" or "mark".
func (c *Cluster) EditNode(_ context.Context, node *corev1.Node, edit func(*corev1.Node)) error {
	if current := c.Snapshot().Node(node.Name); current != nil {
		node = current // A stale copy must not undo another's write.
	}
	edited := node.DeepCopy()
	verb := "mark"
	edit(edited)
	switch {
	case edited.Spec.Unschedulable && !node.Spec.Unschedulable:
		verb = "cordon"
	case node.Spec.Unschedulable && !edited.Spec.Unschedulable:
		verb = "uncordon"
	}
	return c.write(verb, node.Name, func() { c.Put(edited) })
}

// Evict writes "evict". The pod goes at once, and nothing replaces it.
func (c *Cluster) Evict(_ context.Context, pod *corev1.Pod, _ metav1.DeleteOptions) error {
	return c.write("evict", pod.Name, func() { c.Delete(pod) })
}

// GetPod reads a pod.
func (c *Cluster) GetPod(_ context.Context, namespace, name string) (*corev1.Pod, error) {
	return get(c.Snapshot().Pods, namespace, name)
}

// EditPod writes "surge" or "return". Nothing replaces the pod.
func (c *Cluster) EditPod(_ context.Context, pod *corev1.Pod, edit func(*corev1.Pod)) error {
	edited := pod.DeepCopy()
	verb := "return"
	edit(edited)
	if record, _ := undo.ReadPod(edited); record != nil {
		verb = "surge"
	}
	return c.write(verb, pod.Name, func() { c.Put(edited) })
}

// DeletePod writes "delete". A launcher takes its VMI with it.
func (c *Cluster) DeletePod(_ context.Context, pod *corev1.Pod, _ metav1.DeleteOptions) error {
	return c.write("delete", pod.Name, func() {
		if vmi := c.Snapshot().VMIOf(pod); vmi != nil {
			c.Delete(vmi)
		}
		c.Delete(pod)
	})
}

// RecordEvent keeps nothing.
func (*Cluster) RecordEvent(context.Context, *corev1.Node, string, string) error { return nil }

// Events has none.
func (*Cluster) Events(context.Context, cluster.Object) []corev1.Event { return nil }

// Refresh has nothing to catch up with.
func (*Cluster) Refresh(context.Context, cluster.Kind, metav1.ListOptions) error { return nil }

// Reload has nothing to catch up with.
func (*Cluster) Reload(context.Context, cluster.Kind, string) error { return nil }

// Recheck has nothing to catch up with.
func (*Cluster) Recheck(context.Context, cluster.Query) {}

// LookUp finds nothing new.
func (*Cluster) LookUp(context.Context, cluster.Query, time.Time) (bool, error) {
	return false, nil
}

// target returns the node that a selector names, or else Spare. Without that, it is the first that is not cordoned.
func target(s *cluster.Snapshot, selector map[string]string) string {
	if name := selector[corev1.LabelHostname]; name != "" || s.Node(Spare) != nil {
		return cmp.Or(name, Spare)
	}
	return cluster.Filter(s.Nodes, func(node *corev1.Node) bool { return !node.Spec.Unschedulable })[0].Name
}

// Refusing returns a value for Cluster.Refuse that fails one write, however often it is sent.
func Refusing(line string, err error) func(string) error {
	return func(write string) error {
		if write == line {
			return err
		}
		return nil
	}
}
