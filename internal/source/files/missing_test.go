package files

import (
	"strings"
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

const (
	launcher = `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"l","labels":{"kubevirt.io":"virt-launcher"},` +
		`"ownerReferences":[{"kind":"VirtualMachineInstance","name":"v","uid":"vmi","controller":true}]}}`
	vm  = `{"apiVersion":"kubevirt.io/v1","kind":"VirtualMachine","metadata":{"name":"v"},"status":{"ready":true}}`
	vmi = `{"apiVersion":"kubevirt.io/v1","kind":"VirtualMachineInstance","status":{"phase":"Running"},` +
		`"metadata":{"name":"v","uid":"vmi",` +
		`"ownerReferences":[{"kind":"VirtualMachine","name":"v","controller":true}]}}`
)

func TestMissingEssentials(t *testing.T) {
	for want, text := range map[string]string{
		"no Nodes": list(pod),
		"no Pods":  list(node),
		"but not their VirtualMachineInstances (l)":              list(node, launcher),
		"running VirtualMachines but no VirtualMachineInstances": list(node, pod, vm),
		"but not their virt-launcher Pods (v)":                   list(node, pod, vm, vmi),
		"not the VirtualMachines that own them":                  list(node, launcher, vmi),
	} {
		_, err := loadText(t, text, defaultLimits())
		wantError(t, err, want, "kubectl get nodes,namespaces,pods,", " -A -o json", "--vms_details")
	}
}

func TestMissingKindWarnings(t *testing.T) {
	const admission = "admissionregistration.k8s.io/v1"
	base := node + typedList("v1", "Service") + typedList("apiregistration.k8s.io/v1", "APIService") +
		typedList(admission, "ValidatingWebhookConfiguration") + typedList(admission, "MutatingWebhookConfiguration")
	// An object of a second namespace shows that the dump was made with -A.
	base += `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"other","namespace":"other"}}`
	budgets := typedList("policy/v1", "PodDisruptionBudget")
	podWith := func(from, to string) string { return strings.Replace(pod, from, to, 1) }
	tests := map[string]struct{ text, want string }{
		"an empty cluster":        {node + typedList("v1", "Pod"), ""},
		"nothing else can matter": {base + budgets + pod, ""},
		"null items count as well": {
			base + `{"apiVersion":"policy/v1","kind":"PodDisruptionBudgetList","items":null}` + pod, "",
		},
		"budgets": {
			base + pod,
			"the saved objects have no PodDisruptionBudget; if the cluster has any, " +
				"the plan cannot judge disruption budgets",
		},
		"claims": {
			base + budgets + podWith(`"priority":7`, `"volumes":[{"persistentVolumeClaim":{}}]`),
			"the saved objects have no PersistentVolumeClaim or PersistentVolume; " +
				"if the cluster has any, the plan cannot judge volume topology",
		},
		"DaemonSets": {
			base + budgets +
				podWith(`"name":"a"`, `"name":"a","ownerReferences":[{"kind":"DaemonSet","controller":true}]`),
			"the saved objects have no DaemonSet; if the cluster has any, the plan cannot judge pods' owners",
		},
		"some nodes": {
			base + budgets + podWith(`"n1"`, `"n2"`),
			"pods run on nodes that were not saved, so these cannot be judged as targets: n2",
		},
	}
	for name, tt := range tests {
		if got := strings.Join(mustLoad(t, tt.text).Warnings, "\n"); got != tt.want {
			t.Errorf("%s: warnings = %q, want %q", name, got, tt.want)
		}
	}
}

func TestAnObjectIsMissingOnlyIfOthersOfItsKindWereSaved(t *testing.T) {
	s := mustLoad(t, list(node, pod,
		`{"apiVersion":"v1","kind":"Secret","metadata":{"name":"saved","namespace":"ns"},"data":{"key":"c2VjcmV0"}}`,
		`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"saved","namespace":"ns"}}`))
	for ref, want := range map[cluster.Reference]bool{
		{Kind: cluster.KindSecret, Namespace: "ns", Name: "saved"}:        false,
		{Kind: cluster.KindSecret, Namespace: "ns", Name: "gone"}:         true,
		{Kind: cluster.KindSecret, Namespace: "other", Name: "gone"}:      false,
		{Kind: cluster.KindConfigMap, Namespace: "ns", Name: "saved"}:     false,
		{Kind: cluster.KindConfigMap, Namespace: "ns", Name: "gone"}:      true,
		{Kind: cluster.KindServiceAccount, Namespace: "ns", Name: "gone"}: false,
		{Kind: cluster.KindClaim, Namespace: "ns", Name: "gone"}:          false,
	} {
		if got := s.Missing(ref); got != want {
			t.Errorf("%s: missing is %v", ref, got)
		}
	}
}

func TestOneWholeVMDoesNotHideAPartialOne(t *testing.T) {
	elsewhere := strings.NewReplacer(
		`"metadata":{`, `"metadata":{"namespace":"prod",`, `"uid":"vmi"`, `"uid":"other"`).Replace
	deleted := strings.NewReplacer(`"metadata":{`, `"metadata":{"deletionTimestamp":"2026-01-01T00:00:00Z",`).Replace
	for name, tc := range map[string]struct {
		objects []string
		want    string
	}{
		"whole":       {[]string{vm, vmi, launcher}, ""},
		"no launcher": {[]string{vm, vmi}, "Pods (prod/v)"},
		"only an earlier launcher": {
			[]string{vm, vmi, strings.Replace(launcher, `"metadata"`, `"spec":{"nodeName":"n9"},"metadata"`, 1)},
			"Pods (prod/v)",
		},
		"no VMI":                    {[]string{vm, launcher}, "VirtualMachineInstances (prod/l)"},
		"no VM":                     {[]string{vmi, launcher}, "own them (prod/v)"},
		"a launcher on its way out": {[]string{deleted(launcher)}, ""},
		"a VMI on its way out":      {[]string{deleted(vmi)}, ""},
	} {
		_, err := loadText(t, list(node, vm, vmi, launcher)+elsewhere(list(tc.objects...)), defaultLimits())
		if tc.want != "" {
			wantError(t, err, tc.want)
		} else if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestNodesThatRunKubeVirtWithNoneOfItsKinds(t *testing.T) {
	host := strings.Replace(node, `"labels":{`, `"labels":{"kubevirt.io/schedulable":"true",`, 1)
	for text, want := range map[string]bool{
		list(node, pod): false,
		list(host, pod): true,
		list(host, pod) + typedList("kubevirt.io/v1", "VirtualMachineInstance"): false,
	} {
		warnings := strings.Join(mustLoad(t, text).Warnings, "\n")
		if strings.Contains(warnings, "are not seen: n1") != want {
			t.Errorf("%s: warnings = %q", text, warnings)
		}
	}
}

func TestADumpOfOneNamespaceIsSuspect(t *testing.T) {
	elsewhere := strings.Replace(pod, `"namespace":"ns"`, `"namespace":"other"`, 1)
	namespace := `{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"other"}}`
	for name, tt := range map[string]struct {
		text string
		want bool
	}{
		"one":                       {list(node, pod), true},
		"one, and other Namespaces": {list(node, pod, namespace), true},
		"two":                       {list(node, pod, elsewhere), false},
		"none":                      {node + typedList("v1", "Pod"), false},
	} {
		warnings := strings.Join(mustLoad(t, tt.text).Warnings, "\n")
		if strings.Contains(warnings, "all of namespace ns; if they were saved without -A") != tt.want {
			t.Errorf("%s: warnings = %q", name, warnings)
		}
	}
}
