package cluster_test

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

func TestTrim(t *testing.T) {
	tests := []struct {
		name     string
		kind     cluster.Kind
		in, want string
		dropped  bool
	}{{
		name: "metadata keeps all but the bookkeeping",
		kind: cluster.KindVMI,
		in: `metadata: {labels: {a: b}, finalizers: [f], ownerReferences: [{name: vm}], managedFields: [{manager: m}],
  annotations: {vmdrain.io/on-drain: stop, kubectl.kubernetes.io/last-applied-configuration: "{}"}}`,
		want: `metadata: {labels: {a: b}, finalizers: [f], ownerReferences: [{name: vm}],
  annotations: {vmdrain.io/on-drain: stop}}`,
	}, {
		name: "a budget keeps its managers",
		kind: cluster.KindBudget,
		in: `metadata: {managedFields: [{manager: argo, operation: Apply, subresource: status,
  time: "2026-01-01T00:00:00Z", fieldsType: FieldsV1, fieldsV1: {"f:spec": {}}}]}`,
		want: `metadata: {managedFields: [{manager: argo, operation: Apply, subresource: status,
  time: "2026-01-01T00:00:00Z"}]}`,
	}, {
		name: "a pod keeps what places it and what it would lose",
		kind: cluster.KindPod,
		in: `
spec:
  nodeSelector: {a: b}
  initContainers: [{name: side, restartPolicy: Always, command: [sh]}]
  containers:
  - name: main
    env: [{name: A}]
    resources: {requests: {cpu: 1}}
    ports: [{containerPort: 1}, {containerPort: 2, hostPort: 2}]
  volumes:
  - {name: s, secret: {}}
  - {name: e, emptyDir: {}}
  - {name: h, hostPath: {}}
  - {name: p, persistentVolumeClaim: {}}
  - {name: g, ephemeral: {}}
status:
  conditions: [{type: Ready}]
  containerStatuses: [{name: main, imageID: x, ready: true, restartCount: 3,
    state: {running: {}}, lastState: {terminated: {}}, allocatedResources: {cpu: 2}}]`,
		want: `
spec:
  nodeSelector: {a: b}
  initContainers: [{name: side, restartPolicy: Always}]
  containers: [{name: main, resources: {requests: {cpu: 1}}, ports: [{containerPort: 2, hostPort: 2}]}]
  volumes:
  - {name: e, emptyDir: {}}
  - {name: h, hostPath: {}}
  - {name: p, persistentVolumeClaim: {}}
  - {name: g, ephemeral: {}}
status:
  conditions: [{type: Ready}]
  containerStatuses: [{name: main, ready: true, restartCount: 3,
    state: {running: {}}, lastState: {terminated: {}}, allocatedResources: {cpu: 2}}]`,
	}, {
		name: "a template on the host's network keeps its ports",
		kind: cluster.KindDeployment,
		in: `spec: {template: {spec: {hostNetwork: true, tolerations: [{key: k}],
  containers: [{args: [x], ports: [{containerPort: 80}]}]}}}`,
		want: `spec: {template: {spec: {hostNetwork: true, tolerations: [{key: k}],
  containers: [{ports: [{containerPort: 80}]}]}}}`,
	}, {
		name: "a node loses its images",
		kind: cluster.KindNode,
		in:   `status: {images: [{sizeBytes: 1}], volumesInUse: [v]}`,
		want: `status: {volumesInUse: [v]}`,
	}, {
		name: "a webhook loses its certificates",
		kind: cluster.KindMutatingWebhook,
		in:   `webhooks: [{clientConfig: {caBundle: YQ==, service: {name: s}}}]`,
		want: `webhooks: [{clientConfig: {service: {name: s}}}]`,
	}, {
		name: "an election record",
		kind: cluster.KindConfigMap,
		in:   `{metadata: {annotations: {control-plane.alpha.kubernetes.io/leader: "{}"}}, data: {a: b}}`,
		want: `{metadata: {annotations: {control-plane.alpha.kubernetes.io/leader: "{}"}}}`,
	}, {
		name: "a leader for life",
		kind: cluster.KindConfigMap,
		in:   `metadata: {ownerReferences: [{kind: Pod}]}`,
		want: `metadata: {ownerReferences: [{kind: Pod}]}`,
	}, {
		name:    "any other ConfigMap",
		kind:    cluster.KindConfigMap,
		in:      `data: {a: b}`,
		want:    `{}`,
		dropped: true,
	}}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			got := parseObject(t, tt.kind, tt.in)
			want := parseObject(t, tt.kind, tt.want)
			for range 2 {
				if keep := cluster.Trim(got); keep == tt.dropped {
					t.Errorf("keep = %v", keep)
				}
				if diff := cmp.Diff(want, got); diff != "" {
					t.Errorf("(-want +got):\n%s", diff)
				}
			}
		})
	}
}

func parseObject(t *testing.T, kind cluster.Kind, text string) cluster.Object {
	t.Helper()
	data, err := yaml.YAMLToJSONStrict([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	for _, typ := range cluster.Types() {
		if typ.Kind == kind {
			o := typ.New()
			if err := json.Unmarshal(data, o); err != nil {
				t.Fatal(err)
			}
			return o
		}
	}
	t.Fatalf("unknown kind %s", kind)
	return nil
}
