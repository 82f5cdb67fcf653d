package lab

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	virtscheme "kubevirt.io/client-go/kubevirt/scheme"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

// Add creates objects, and waits until the cluster has settled.
func (l *Lab) Add(ctx context.Context, objects ...metav1.Object) error {
	if err := l.Create(ctx, objects...); err != nil {
		return err
	}
	return l.Settle(ctx)
}

// AddOn is Add, with every new pod but a DaemonSet's put on one node, whether
// or not it fits there. Nothing ties the pods' successors to the node, and only
// those successors are slowed by knob.StartTime.
func (l *Lab) AddOn(ctx context.Context, node string, objects ...metav1.Object) error {
	l.placer.node.Store(&node)
	defer l.placer.node.Store(nil)
	return l.Add(ctx, objects...)
}

// Create creates objects, and any namespace that they need, without waiting. It
// leaves out the pods and VMIs that have a controller, which will make them itself.
func (l *Lab) Create(ctx context.Context, objects ...metav1.Object) error {
	namespaces := sets.New(metav1.NamespaceNone, metav1.NamespaceDefault)
	for _, object := range fixture.Flatten(objects...) {
		if isMadeByController(object) {
			continue
		}
		if name := object.GetNamespace(); !namespaces.Has(name) {
			namespaces.Insert(name)
			err := l.create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
			if control.IgnoreAlreadyExists(err) != nil {
				return err
			}
		}
		if err := l.create(ctx, object); err != nil {
			return fmt.Errorf("creating %T %s: %w", object, object.GetName(), err)
		}
	}
	return nil
}

func isMadeByController(object metav1.Object) bool {
	switch object.(type) {
	case *corev1.Pod, *virtv1.VirtualMachineInstance:
		return metav1.GetControllerOfNoCopy(object) != nil
	default:
		return false
	}
}

// create submits one fixture, without the parts that only the cluster may fill in.
func (l *Lab) create(ctx context.Context, object metav1.Object) error {
	if node, ok := object.(*corev1.Node); ok {
		object = l.podLogs.Advertise(node)
	}
	client, content, err := l.clientFor(object)
	if err != nil {
		return err
	}
	content.SetUID("")
	if _, isVMI := object.(*virtv1.VirtualMachineInstance); isVMI {
		delete(content.Object, "status") // It has no subresource, so the server would keep it.
	}
	if annotations := content.GetAnnotations(); annotations[virtv1.VirtHandlerHeartbeat] != "" {
		annotations[virtv1.VirtHandlerHeartbeat] = time.Now().UTC().Format(time.RFC3339)
		content.SetAnnotations(annotations)
	}
	if _, err := client.Create(ctx, content, metav1.CreateOptions{}); err != nil {
		return err
	}
	// Creation drops the status, which is where a Manual VM is asked to start.
	if vm, ok := object.(*virtv1.VirtualMachine); ok && ptr.Deref(vm.Spec.RunStrategy, "") == virtv1.RunStrategyManual {
		patch := []byte(`{"status":{"stateChangeRequests":[{"action":"Start"}]}}`)
		_, err = client.Patch(ctx, vm.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		return err
	}
	return nil
}

// SetKnob sets a knob on an object that exists, of which only the type, namespace and name matter.
func (l *Lab) SetKnob(ctx context.Context, object metav1.Object, setting knob.Setting) error {
	client, _, err := l.clientFor(object)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, setting.Annotation, setting.Value)
	_, err = client.Patch(ctx, object.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// SetNodeKnob sets a knob on a node.
func (l *Lab) SetNodeKnob(ctx context.Context, name string, setting knob.Setting) error {
	return l.SetKnob(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, setting)
}

// clientFor returns the client for an object's kind and namespace, and the object in the form that it takes.
func (l *Lab) clientFor(object metav1.Object) (dynamic.ResourceInterface, *unstructured.Unstructured, error) {
	typed, _ := object.(runtime.Object)
	kinds, _, err := scheme.Scheme.ObjectKinds(typed)
	if err != nil {
		var virtErr error
		kinds, _, virtErr = virtscheme.Scheme.ObjectKinds(typed)
		if virtErr != nil {
			return nil, nil, errors.Join(err, virtErr)
		}
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return nil, nil, err
	}
	content := &unstructured.Unstructured{Object: fields}
	content.SetGroupVersionKind(kinds[0])
	resource, _ := meta.UnsafeGuessKindToResource(kinds[0])
	return l.Dynamic.Resource(resource).Namespace(object.GetNamespace()), content, nil
}
