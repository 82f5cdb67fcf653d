package lab

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	virtv1 "kubevirt.io/api/core/v1"
)

// A Clone is a copy of a running VM, and the node on which it is to run.
type Clone struct {
	Name, Node string
}

// CloneVM adds running copies of a VM, far more quickly than the stand-ins could start them. They are copied as
// text, so the names of the VM and of its node must be part of no other word in its objects.
func (l *Lab) CloneVM(ctx context.Context, namespace, name string, clones []Clone) error {
	vm, err := l.readOriginal(ctx, namespace, name)
	if err != nil {
		return err
	}
	// The stand-ins would end a guest of which they have seen only some of the objects.
	l.standIns.Stop()
	for _, clone := range clones {
		if err := l.storeClone(ctx, vm, clone); err != nil {
			return fmt.Errorf("storing VM %s: %w", clone.Name, err)
		}
	}
	return l.startStandIns(ctx, l.options)
}

// An original is the VM that is cloned.
type original struct {
	namespace, name, node string
	// objects are its VM, VMI and launcher, owners first.
	objects []originalObject
}

type originalObject struct {
	resource schema.GroupResource
	name     string
	uid      types.UID
	json     string
}

func (l *Lab) readOriginal(ctx context.Context, namespace, name string) (original, error) {
	vmi, err := l.Virt.VirtualMachineInstances(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return original{}, err
	}
	byName := metav1.ListOptions{FieldSelector: "metadata.name=" + name}
	parts := []struct {
		resource schema.GroupVersionResource
		selector metav1.ListOptions
	}{
		{virtv1.GroupVersion.WithResource("virtualmachines"), byName},
		{virtv1.GroupVersion.WithResource("virtualmachineinstances"), byName},
		{
			corev1.SchemeGroupVersion.WithResource("pods"),
			metav1.ListOptions{LabelSelector: virtv1.CreatedByLabel + "=" + string(vmi.UID)},
		},
	}
	vm := original{namespace: namespace, name: name, node: vmi.Status.NodeName}
	for _, part := range parts {
		list, err := l.Dynamic.Resource(part.resource).Namespace(namespace).List(ctx, part.selector)
		if err != nil {
			return original{}, err
		}
		for _, object := range list.Items {
			object.SetResourceVersion("") // It is etcd's revision, and is not stored.
			data, err := object.MarshalJSON()
			if err != nil {
				return original{}, err
			}
			vm.objects = append(vm.objects, originalObject{
				resource: part.resource.GroupResource(),
				name:     object.GetName(),
				uid:      object.GetUID(),
				json:     string(data),
			})
		}
	}
	return vm, nil
}

func (l *Lab) storeClone(ctx context.Context, vm original, clone Clone) error {
	pairs := []string{vm.name, clone.Name, vm.node, clone.Node}
	for _, object := range vm.objects {
		pairs = append(pairs, string(object.uid), string(uuid.NewUUID()))
	}
	renamer := strings.NewReplacer(pairs...)
	for _, object := range vm.objects {
		data := []byte(renamer.Replace(object.json))
		if err := l.Store(ctx, object.resource, vm.namespace, renamer.Replace(object.name), data); err != nil {
			return err
		}
	}
	return nil
}
