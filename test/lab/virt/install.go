package virt

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/url"
	"text/template"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	virtclient "kubevirt.io/client-go/kubevirt/typed/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/controlplane"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/admit"
)

//go:embed manifests.yaml
var manifests string

// Install gives a control plane KubeVirt's CRDs, webhooks and aggregated API.
func Install(ctx context.Context, plane *controlplane.Plane) (*API, error) {
	a := &API{}
	var err error
	a.server, err = admit.Serve(plane, a.handler(), appAPI+"."+Namespace+".svc")
	if err != nil {
		return nil, err
	}
	if err := a.register(ctx, plane); err != nil {
		a.Close()
		return nil, fmt.Errorf("installing KubeVirt's API: %w", err)
	}
	return a, nil
}

// register tells the API server of KubeVirt's API, and waits until it serves that.
func (a *API) register(ctx context.Context, plane *controlplane.Plane) error {
	if err := a.createManifests(ctx, plane); err != nil {
		return err
	}
	if err := a.registerWebhooks(ctx, plane); err != nil {
		return err
	}
	return WaitUntilServed(ctx, plane)
}

// WaitUntilServed waits until the API server answers for all of KubeVirt's API.
func WaitUntilServed(ctx context.Context, plane *controlplane.Plane) error {
	const group = "/apis/kubevirt.io/v1/"
	client := plane.Client().Discovery().RESTClient()
	for _, path := range []string{
		group + "kubevirts", group + "virtualmachines", group + "virtualmachineinstances",
		group + "virtualmachineinstancemigrations",
		policiesPath, "/apis/" + subresourceAPI,
	} {
		var last error
		err := wait.PollUntilContextTimeout(ctx, 25*time.Millisecond, time.Minute, true,
			func(ctx context.Context) (bool, error) {
				last = client.Get().AbsPath(path).MaxRetries(0).Do(ctx).Error()
				return last == nil, nil
			})
		if err != nil {
			return fmt.Errorf("waiting for %s: %w", path, errors.Join(err, last))
		}
	}
	return nil
}

// Configure creates the KubeVirt object, which reports the profile's version.
func Configure(
	ctx context.Context, client virtclient.KubevirtV1Interface, profile Profile,
	configuration virtv1.KubeVirtConfiguration,
) error {
	installs := client.KubeVirts(Namespace)
	install, err := installs.Create(ctx, &virtv1.KubeVirt{
		ObjectMeta: metav1.ObjectMeta{Name: Namespace},
		Spec:       virtv1.KubeVirtSpec{Configuration: configuration},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	install.Status = virtv1.KubeVirtStatus{
		Phase:                   virtv1.KubeVirtPhaseDeployed,
		ObservedKubeVirtVersion: string(profile),
		TargetKubeVirtVersion:   string(profile),
		DefaultArchitecture:     "amd64",
	}
	_, err = installs.UpdateStatus(ctx, install, metav1.UpdateOptions{})
	return err
}

func (a *API) createManifests(ctx context.Context, plane *controlplane.Plane) error {
	rendered, err := a.renderManifests(plane.CA())
	if err != nil {
		return err
	}
	client, err := dynamic.NewForConfig(plane.Admin().Config())
	if err != nil {
		return err
	}
	documents := yaml.NewYAMLToJSONDecoder(rendered)
	for {
		var object unstructured.Unstructured
		err := documents.Decode(&object)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		_, err = client.Resource(resource).Namespace(object.GetNamespace()).Create(ctx, &object, metav1.CreateOptions{})
		if err != nil {
			return err
		}
	}
}

func (a *API) renderManifests(ca []byte) (io.Reader, error) {
	address, err := url.Parse(a.server.URL)
	if err != nil {
		return nil, err
	}
	parsed, err := template.New("manifests").Parse(manifests)
	if err != nil {
		return nil, err
	}
	values := struct{ Port, CA string }{Port: address.Port(), CA: base64.StdEncoding.EncodeToString(ca)}
	var rendered bytes.Buffer
	err = parsed.Execute(&rendered, values)
	return &rendered, err
}

func (a *API) registerWebhooks(ctx context.Context, plane *controlplane.Plane) error {
	mutating := &registrationv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "virt-api-mutator"}}
	validating := &registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "virt-api-validator"},
	}
	for _, hook := range webhooks() {
		group := virtv1.GroupVersion.Group
		if hook.resource == evictions {
			group = ""
		}
		entry := registrationv1.ValidatingWebhook{
			Name: hook.name + ".kubevirt.io",
			ClientConfig: registrationv1.WebhookClientConfig{
				URL:      ptr.To(a.server.URL + "/" + hook.name),
				CABundle: plane.CA(),
			},
			Rules:                   admit.Rules(hook.operation, group, hook.resource),
			SideEffects:             ptr.To(registrationv1.SideEffectClassNoneOnDryRun),
			AdmissionReviewVersions: []string{"v1"},
		}
		if hook.condition != "" {
			entry.MatchConditions = []registrationv1.MatchCondition{{Name: "narrow", Expression: hook.condition}}
		}
		if hook.mutating {
			mutating.Webhooks = append(mutating.Webhooks, registrationv1.MutatingWebhook{
				Name: entry.Name, ClientConfig: entry.ClientConfig, Rules: entry.Rules,
				MatchConditions: entry.MatchConditions,
				SideEffects:     entry.SideEffects, AdmissionReviewVersions: entry.AdmissionReviewVersions,
			})
		} else {
			validating.Webhooks = append(validating.Webhooks, entry)
		}
	}
	client := plane.Client().AdmissionregistrationV1()
	if _, err := client.MutatingWebhookConfigurations().Create(ctx, mutating, metav1.CreateOptions{}); err != nil {
		return err
	}
	_, err := client.ValidatingWebhookConfigurations().Create(ctx, validating, metav1.CreateOptions{})
	return err
}
