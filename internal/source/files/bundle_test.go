package files

import (
	"archive/zip"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
)

// The shapes are those that each tool's source writes.
func TestBundles(t *testing.T) {
	const subscription = "apiVersion: operators.coreos.com/v1alpha1\nkind: Subscription\n" +
		"metadata:\n  name: a\n---------------\n"
	const events = "apiVersion: v1\nitems:\n- apiVersion: v1\n  involvedObject:\n    kind: Pod\n" +
		"  kind: Event\n  message: 'cut"
	const resources = `[{"kind":"APIResourceList","resources":[{"kind":"Pod"}]},` +
		`{"kind":"APIResourceList","apiVersion":"v1"}]`
	unprobed := strings.Replace(pod, `"spec":{`,
		`"status":{"conditions":[{"lastProbeTime":null,"type":"Ready"}],"reason":""},"spec":{`, 1)
	asHarvesterSaves := func(text string) string {
		return asYAML(t, strings.NewReplacer(`null,`, `"null",`, `""`, `"null"`).Replace(list(text)))
	}
	for name, bundle := range map[string]files{
		"KubeVirt's must-gather": {
			"nodes/n1.yaml": asYAML(t, node), "ns/pods.yaml": asYAML(t, list(unprobed)),
			"ns/subscriptions": subscription + subscription, "ns/events.yaml": events,
		},
		"troubleshoot": {
			"cluster-resources/nodes.json":       typedList("v1", "Node", node),
			"cluster-resources/pods/ns.json":     typedList("v1", "Pod", unprobed),
			"cluster-resources/resources.json":   resources,
			"cluster-resources/pods-errors.json": `["forbidden"]`,
		},
		"Harvester": {
			"yamls/cluster/v1/nodes.yaml":      asHarvesterSaves(node),
			"yamls/namespaced/ns/v1/pods.yaml": asHarvesterSaves(unprobed),
			"metadata.yaml":                    "projectName: Harvester\n",
			"nodes/n1.zip":                     "PK\x03\x04\x00",
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, path := range []string{bundle.folder(t), bundle.zip(t, keepHeader), Stdin} {
				got, err := Load(t.Context(), []string{path}, strings.NewReader(gzipped(t, bundle.tar(t))))
				check(t, err)
				got.Warnings = slices.DeleteFunc(got.Warnings, func(w string) bool {
					return strings.HasPrefix(w, "skipped")
				})
				wantSame(t, mustLoad(t, list(node, unprobed)), got)
			}
		})
	}
}

func TestNullIsKeptInNamesAndLabelValues(t *testing.T) {
	const podOfNulls = `{"apiVersion":"v1","kind":"Pod",
		"metadata":{"name":"null","namespace":"null","labels":{"null":"null"},"annotations":"null"},
		"spec":{"schedulerName":"null","tolerations":[{"key":"null","value":"null","effect":"null"}],
		"affinity":{"podAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":[
			{"labelSelector":{"matchExpressions":[{"values":["a", "null"]}]}}]}}}}`
	s := mustLoad(t, list(node, podOfNulls))
	p := s.Pods.Get("null", "null")
	if p == nil {
		t.Fatalf("got %v", s.Pods)
	}
	term := p.Spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0]
	values := term.LabelSelector.MatchExpressions[0].Values
	got := fmt.Sprint(p.Labels, p.Annotations, p.Spec.SchedulerName, p.Spec.Tolerations, values)
	if got != "map[null:null] map[][{null  null  <nil>}] [a null]" {
		t.Errorf("got %s", got)
	}
}

func TestABrokenFileThatHoldsAKindThatIsRead(t *testing.T) {
	const other = "apiVersion: x.io/v1\nkind: Other\n"
	const budget = "apiVersion: policy/v1\nkind: PodDisruptionBudget\nmetadata: {name: a}\n"
	for name, text := range map[string]string{
		"before the fault": budget + "---\n" + other + "a: b: c\n",
		"after the fault":  other + "a: b: c\n---\n" + budget,
		"at the fault":     budget + "a: b: c\n",
		"in a list": "apiVersion: v1\nkind: List\nitems:\n- kind: Other\n- a: b: c\n" +
			"- apiVersion: v1\n  kind: Pod\n",
		"in JSON":            `{"kind":"List","items":[{"kind":"Other"},oops,` + pod,
		"cut after an owner": "apiVersion: policy/v1\nitems:\n- metadata:\n    ownerReferences:\n    - kind: Cluster\n",
		"the same in JSON":   `{"apiVersion":"policy/v1","items":[{"metadata":{"ownerReferences":[{"kind":"Cluster"}`,
		"cut within a kind":  "kind: List\napiVersion: v1\nitems:\n- kind: PodDis",
		"cut before kind":    "apiVersion: policy/v1\nitems:\n- metadata: {name: a}\n",
	} {
		t.Run(name, func(t *testing.T) {
			path := files{"all.json": list(node, pod), "more.yaml": text}.zip(t, keepHeader)
			_, err := Load(t.Context(), []string{path}, nil)
			wantError(t, err, "bundle:more.yaml: line ")
		})
	}
}

func TestBadZips(t *testing.T) {
	lim := defaultLimits()
	one := files{"all.json": list(node, pod)}
	many := files{}
	lim.objectBytes = 64 << 10
	for i := range 2000 {
		many[fmt.Sprint("file", i)] = ""
	}
	cut := one.zip(t, keepHeader)
	check(t, os.Truncate(cut, 200))
	for want, path := range map[string]string{
		"the limit for an archive is 16 GiB": one.zip(t, func(h *zip.FileHeader) {
			h.UncompressedSize64 = math.MaxUint64
		}),
		"the limit is 2 GiB of YAML and JSON": one.zip(t, func(h *zip.FileHeader) { h.UncompressedSize64 = 3 << 30 }),
		"all.json: line 1: zip: not a valid":  one.zip(t, func(h *zip.FileHeader) { h.UncompressedSize64 = 10 }),
		"checksum":                            one.zip(t, func(h *zip.FileHeader) { h.CRC32++ }),
		"the list of a zip's files is 64 KiB": many.zip(t, keepHeader),
		"bundle: zip: not a valid zip file":   cut,
	} {
		_, err := load(t.Context(), []string{path}, nil, lim)
		wantError(t, err, want)
	}
}
