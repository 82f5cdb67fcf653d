package lab

import (
	"context"
	"encoding/json"
	"net/http/httptest"
	"sync/atomic"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/controlplane"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/admit"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

// A placer is a webhook that binds new pods to a chosen node. Unlike a
// selector it leaves no trace, and unlike cordoning the other nodes it does
// not race with the scheduler's cache.
type placer struct {
	server *httptest.Server
	// node is nil while the scheduler decides.
	node atomic.Pointer[string]
}

func startPlacer(ctx context.Context, plane *controlplane.Plane) (*placer, error) {
	p := &placer{}
	var err error
	p.server, err = admit.Serve(plane, admit.Webhook(p.place))
	if err != nil {
		return nil, err
	}
	_, err = plane.Client().AdmissionregistrationV1().MutatingWebhookConfigurations().
		Create(ctx, &registrationv1.MutatingWebhookConfiguration{
			ObjectMeta: metav1.ObjectMeta{Name: "lab-placer"},
			Webhooks: []registrationv1.MutatingWebhook{{
				Name:                    "placer.lab.vmdrain.test",
				ClientConfig:            registrationv1.WebhookClientConfig{URL: &p.server.URL, CABundle: plane.CA()},
				Rules:                   admit.Rules(registrationv1.Create, corev1.GroupName, "pods"),
				SideEffects:             ptr.To(registrationv1.SideEffectClassNone),
				FailurePolicy:           ptr.To(registrationv1.Ignore),
				AdmissionReviewVersions: []string{"v1"},
			}},
		}, metav1.CreateOptions{})
	return p, err
}

func (p *placer) place(_ context.Context, request *admit.Request) (*admit.Response, error) {
	node := p.node.Load()
	if node == nil {
		return admit.Allow(), nil
	}
	var pod corev1.Pod
	if err := json.Unmarshal(request.Object.Raw, &pod); err != nil {
		return nil, err
	}
	owner := metav1.GetControllerOf(&pod)
	hasItsNode := pod.Spec.NodeName != "" || owner != nil && owner.Kind == "DaemonSet"
	isMigrationTarget := metav1.HasLabel(pod.ObjectMeta, virtv1.MigrationJobLabel)
	if hasItsNode || isMigrationTarget {
		return admit.Allow(), nil
	}
	pod.Spec.NodeName = *node
	delete(pod.Annotations, string(knob.StartTime))
	return admit.Mutate(pod.ObjectMeta, pod.Spec)
}

// waitUntilCalled waits until the API server has heard of the webhook.
func (p *placer) waitUntilCalled(ctx context.Context, client kubernetes.Interface) error {
	const name = "probe"
	p.node.Store(ptr.To(name))
	defer p.node.Store(nil)
	probe := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: name, Image: name}}},
	}
	return Eventually(ctx, func(ctx context.Context) error {
		pod, err := client.CoreV1().Pods(metav1.NamespaceDefault).
			Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil {
			return err
		}
		return Expect(pod.Spec.NodeName == name, "the placer is not called")
	})
}
