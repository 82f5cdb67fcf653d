package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"
)

// SubresourceGroup is the aggregated API that starts and restarts VMs.
const SubresourceGroup = "subresources.kubevirt.io"

// Editable is a typed API object.
type Editable interface {
	metav1.Object
	runtime.Object
}

// Patcher is the Patch method of a typed client.
type Patcher[T Editable] interface {
	Patch(
		ctx context.Context, name string, kind types.PatchType, data []byte, options metav1.PatchOptions,
		subresources ...string,
	) (T, error)
}

// Edit applies edit to a copy of an object and sends only the difference, so
// that fields unknown to this program survive. It fails with a conflict if the
// object has changed since it was read.
func Edit[T Editable](ctx context.Context, client Patcher[T], object T, edit func(T), dryRun ...string) (T, error) {
	before, _ := object.DeepCopyObject().(T)
	after, _ := object.DeepCopyObject().(T)
	edit(after)
	// Left out of one side, the version shows up in the patch as its precondition.
	before.SetResourceVersion("")
	for _, o := range []T{before, after} {
		// The cached object may be trimmed. With a key on both sides, an emptied
		// map is not sent as a null that would remove the keys we cannot see.
		o.SetAnnotations(withPlaceholder(o.GetAnnotations()))
	}
	patch, err := mergePatch(before, after)
	if err != nil {
		return object, fmt.Errorf("computing a patch for %s: %w", object.GetName(), err)
	}
	return Call(ctx, func(ctx context.Context) (T, error) {
		return client.Patch(ctx, object.GetName(), types.MergePatchType, patch, metav1.PatchOptions{
			FieldManager: FieldManager,
			DryRun:       dryRun,
		})
	})
}

// withPlaceholder adds a key that no annotation can have, so that the map is never empty.
func withPlaceholder(annotations map[string]string) map[string]string {
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[""] = ""
	return annotations
}

// mergePatch returns the JSON merge patch that turns one object into the other.
func mergePatch(before, after Editable) ([]byte, error) {
	old, err := json.Marshal(before)
	if err != nil {
		return nil, err
	}
	edited, err := json.Marshal(after)
	if err != nil {
		return nil, err
	}
	return jsonpatch.CreateMergePatch(old, edited)
}

// Evict asks once for the eviction of exactly this pod, never of a namesake.
// client-go's own retries would hold the request for up to 100 s.
func (c *Client) Evict(ctx context.Context, pod *corev1.Pod, options metav1.DeleteOptions) error {
	options.Preconditions = metav1.NewUIDPreconditions(string(pod.UID))
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &options,
	}
	request := c.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
		SubResource("eviction")
	for _, dryRun := range options.DryRun {
		// Some webhooks look for it only in the URL.
		request = request.Param("dryRun", dryRun)
	}
	return Do(ctx, func(ctx context.Context) error { return request.Body(eviction).MaxRetries(0).Do(ctx).Error() })
}

// DeletePod deletes exactly this pod, past every budget and eviction webhook.
func (c *Client) DeletePod(ctx context.Context, pod *corev1.Pod, options metav1.DeleteOptions) error {
	options.Preconditions = metav1.NewUIDPreconditions(string(pod.UID))
	return Do(ctx, func(ctx context.Context) error {
		return c.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, options)
	})
}

// Command sends a request such as "restart" to virt-api. The generated client
// would repeat it after some errors, and a second restart is not harmless.
func (c *Client) Command(ctx context.Context, resource string, target metav1.Object, verb string, body []byte) error {
	request := c.Virt.RESTClient().Put().
		AbsPath("/apis", SubresourceGroup, "v1", "namespaces", target.GetNamespace(), resource, target.GetName(), verb).
		SetHeader("Content-Type", runtime.ContentTypeJSON).
		Body(body).
		MaxRetries(0)
	return Do(ctx, func(ctx context.Context) error { return request.Do(ctx).Error() })
}

// CancelEvacuation takes the mark for evacuation off a VMI, and leaves any migration.
// It reports false if KubeVirt cannot do that, as it cannot before 1.7.
func (c *Client) CancelEvacuation(ctx context.Context, vmi metav1.Object, node string) (bool, error) {
	body, err := json.Marshal(virtv1.EvacuateCancelOptions{EvacuationNodeName: node})
	if err != nil {
		return false, fmt.Errorf("encoding the request: %w", err)
	}
	err = c.Command(ctx, "virtualmachineinstances", vmi, "evacuate/cancel", body)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

// RecordEvent leaves an Event on a node.
func (c *Client) RecordEvent(ctx context.Context, node *corev1.Node, reason, message string) error {
	return c.createEvent(ctx, node, c.Now().UnixNano(), corev1.EventTypeNormal, reason, message)
}

// RecordWarning leaves a warning Event on a node. Its name follows from
// what it says, so that a second run that says the same adds none.
func (c *Client) RecordWarning(ctx context.Context, node *corev1.Node, reason, message string) error {
	id := crc32.ChecksumIEEE([]byte(reason + message))
	return c.createEvent(ctx, node, int64(id), corev1.EventTypeWarning, reason, message)
}

// createEvent creates an Event on a node. id sets its name apart from the node's other Events.
func (c *Client) createEvent(
	ctx context.Context, node *corev1.Node, id int64, eventType, reason, message string,
) error {
	now := metav1.NewTime(c.Now())
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("%.200s.%x", node.Name, id)},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID},
		Type:           eventType,
		Reason:         reason,
		Message:        message,
		Source:         corev1.EventSource{Component: FieldManager},
		FirstTimestamp: now,
		LastTimestamp:  now,
		Count:          1,
	}
	return Do(ctx, func(ctx context.Context) error {
		_, err := c.CoreV1().Events(metav1.NamespaceDefault).
			Create(ctx, event, metav1.CreateOptions{FieldManager: FieldManager})
		return err
	})
}
