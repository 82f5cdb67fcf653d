package files

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const utf8BOM = "\ufeff"

// forms returns the same node and pod, saved in every accepted way.
func forms(t testing.TB) map[string]string {
	t.Helper()
	asJSON := list(node, pod)
	yamlList := asYAML(t, asJSON)
	withCRLF := strings.ReplaceAll(yamlList, "\n", "\r\n")
	nodes := typedList("v1", "Node", "{"+nodeFields+"}")
	pods := typedList("v1", "Pod", "{"+podFields+"}")
	head, items, _ := strings.Cut(strings.TrimSuffix(yamlList, "kind: List\n"), "items:\n")
	foreign := `{"apiVersion":"longhorn.io/v1beta2","kind":"Node","metadata":{"name":"n9"},"spec":7}`
	return map[string]string{
		"JSON list":            asJSON,
		"kind first":           `{"kind":"List","apiVersion":"v1","items":[` + node + "," + pod + "]}",
		"type fields last":     "{" + nodeFields + `,"kind":"Node","apiVersion":"v1"}` + pod,
		"JSON documents":       node + "\n" + pod,
		"JSON with separators": node + "\n---\n" + pod,
		"JSON, then YAML":      node + "\n---\n" + asYAML(t, pod),
		"array":                "[" + node + "," + pod + "]",
		"typed lists":          nodes + pods,
		"lists in a list":      list(nodes, list(pod)),
		"seen twice":           list(pod, node, pod) + nodes,
		"unknown kinds":        list(node, foreign, pod) + `{"apiVersion":"x.io/v1","kind":"AllowList","items":[1]}`,
		"unknown fields": list(node,
			strings.Replace(pod, `"spec":{`, `"future":[1],"spec":{"NODENAME":"x",`, 1)),
		"YAML list":          yamlList,
		"YAML array":         items,
		"YAML indented list": head + "items:\n  " + strings.ReplaceAll(items, "\n", "\n  ") + "\nkind: List",
		"YAML documents": "# saved\n---\n" + asYAML(t, node) + "...\n--- # next\n---\n" + asYAML(t, pod) +
			"---\n",
		"YAML directive":     "%YAML 1.1\n---\n" + yamlList,
		"YAML appended":      asYAML(t, list(node)) + asYAML(t, list(pod)),
		"YAML typed lists":   asYAML(t, nodes) + "---\n" + asYAML(t, pods),
		"YAML flow style":    "{apiVersion: v1, kind: List, items: [" + node + ", " + pod + ",]}",
		"YAML unquoted date": strings.Replace(yamlList, `"2026-01-01"`, "2026-01-01", 1),
		"YAML anchors": "apiVersion: v1\nitems:\n- &n " + node + "\n- " + pod +
			"\n- {<<: *n}\n- *n\nkind: List\n",
		"YAML after a comment": "# kubectl get all -o yaml\n" + yamlList,
		"nulls in quotes": list(node,
			strings.Replace(pod, `"spec":{`,
				`"status":{"startTime":"null","conditions":"null","reason":"null"},"spec":{`, 1)),
		"CRLF":                 withCRLF,
		"BOM, JSON":            utf8BOM + asJSON,
		"BOM on each document": utf8BOM + asYAML(t, node) + utf8BOM + "---\n" + asYAML(t, pod),
		"UTF-16 LE":            asUTF16(t, withCRLF, unicode.LittleEndian, unicode.UseBOM),
		"UTF-16 BE":            asUTF16(t, asJSON, unicode.BigEndian, unicode.UseBOM),
		"gzip":                 gzipped(t, asJSON),
		"gzip members":         gzipped(t, node) + gzipped(t, pod),
		"gzip of UTF-16":       gzipped(t, asUTF16(t, yamlList, unicode.LittleEndian, unicode.UseBOM)),
		"tar.gz":               gzipped(t, files{"a/n.json": node, "a/p.yaml": asYAML(t, pod), "a/x.log": "{"}.tar(t)),
	}
}

func TestFormsGiveOneSnapshot(t *testing.T) {
	want := mustLoad(t, list(node, pod))
	if p := want.Pods.Get("ns", "a"); p == nil || *p.Spec.Priority != 7 || want.Node("n1").Labels["é"] != "1" {
		t.Fatalf("pod = %v, nodes = %v", p, want.Nodes)
	}
	for name, text := range forms(t) {
		t.Run(name, func(t *testing.T) {
			for _, lim := range []limits{defaultLimits(), smallBatches()} {
				got, err := loadText(t, text, lim)
				check(t, err)
				wantSame(t, want, got)
			}
		})
	}
}

func TestBrokenInputIsLocated(t *testing.T) {
	yamlHead := "apiVersion: v1\nitems:\n- " + node + "\n- " + pod + "\n"
	podWith := func(from, to string) string { return list(node, strings.Replace(pod, from, to, 1)) }
	zipped := gzipped(t, list(node, pod))
	tests := map[string]struct{ text, want string }{
		"empty":  {"", "found no Kubernetes objects"},
		"prose":  {"error from server\n", "found no Kubernetes objects"},
		"binary": {"\x7fELF\x00\x01", "binary data at offset 4"},
		"zip":    {"PK\x03\x04", "a zip cannot be read from a pipe"},
		"xz":     {"\xfd7zXZ\x00", "unpack this archive"},
		"cluster-info dump": {
			typedList("v1", "Node") + "==== START logs for container a of pod ns/a ====\n", "--output-directory",
		},
		"describe": {
			"Name:               n1\r\nRoles:              worker\r\n" +
				"Labels:             a=b\r\n                    c=d\r\n",
			"kubectl describe",
		},
		"describe of a pod": {"Name:  a\nNamespace:  ns\nEvents:\n  Type  Reason: x: y\n", "kubectl describe"},
		"prompt":            {"$ kubectl get nodes -o yaml\n" + yamlHead + "kind: List\n", "shell prompt"},
		"prompt of root":    {"[root@bastion ~]# oc get nodes -o json\n" + list(node, pod), "shell prompt"},
		"prompt with a path": {
			list(node) + "ada@ops:~/work$ kubectl get pods -A -o json\n" + list(pod), "shell prompt",
		},
		"prompt on Windows": {
			`PS C:\Users\ada> kubectl get nodes -o json` + "\r\n" + list(node, pod), "shell prompt",
		},
		"JSON syntax":  {list(node, "{oops}"), "line 3, offset"},
		"JSON trailer": {list(node, pod) + "}", "line 5, offset"},
		"JSON cut":     {list(node, pod)[:300], "line 3, offset 300: the file is cut short"},
		"JSON duplicate": {
			podWith(`"priority":7`, `"nodeName":"n2"`), `duplicate object member name, at "nodeName"`,
		},
		"invalid UTF-8": {podWith("one", "\xe9"), "line 3"},
		"wrong type": {
			podWith(`"priority":7`, `"priority":"7"`), "line 3: Pod ns/a: .spec.priority: wrong type",
		},
		"wrong label": {podWith(`"note":`, `"n":1,"note":`), ".metadata.annotations.n: wrong type"},
		"bad quantity": {
			podWith("1Gi", "lots"), "line 3: Pod ns/a: .spec.containers.0.resources.requests.memory",
		},
		"endless quantity":    {podWith("1Gi", "1e-999999999"), "not a usable quantity"},
		"no name":             {podWith(`"name":"a",`, ""), "line 3: Pod has no metadata.name"},
		"no apiVersion":       {node + "\n" + `{"kind":"Pod",` + podFields + "}", "line 2: Pod has no apiVersion"},
		"item without a kind": {list(node, "{"+podFields+"}"), "line 3: list item needs"},
		"items is not a list": {`{"apiVersion":"v1","kind":"PodList","items":{}}`, "items is not a list"},
		"YAML syntax":         {yamlHead + "- a: b: c\nkind: List\n", "line 5: invalid YAML"},
		"YAML cut":            {yamlHead, "line 1: the list that starts here has no kind"},
		"misspelled list":     {yamlHead + "kind: list\n", `has kind "list", not List`},
		"YAML duplicate": {
			yamlHead + "- a: 1\n  a: 2\nkind: List\n", `line 6: mapping key "a" already defined at line 5`,
		},
		"YAML items twice": {yamlHead + "items: []\nkind: List\n", `line 5: mapping key "items" already defined`},
		"YAML wrong type": {
			yamlHead + "- apiVersion: v1\n  kind: Pod\n  spec: 1\nkind: List\n", "line 5: Pod: .spec",
		},
		"YAML after the end":   {" apiVersion: v1\n kind: List\nitems: []\n", "invalid YAML"},
		"gzip cut":             {zipped[:len(zipped)-5], "cut short"},
		"gzip with a bad sum":  {zipped[:len(zipped)-8] + "12345678", "checksum"},
		"tar cut after a file": {files{"a.json": list(node, pod), "b.json": pod}.tar(t)[:1024], "offset 1024"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			for _, lim := range []limits{defaultLimits(), smallBatches()} {
				_, err := loadText(t, tt.text, lim)
				wantError(t, err, "standard input: ", tt.want)
			}
		})
	}
}

func TestNoPrefixOfAListGivesAnotherSnapshot(t *testing.T) {
	whole := list(node, pod, strings.Replace(pod, `"name":"a"`, `"name":"b"`, 1))
	want := mustLoad(t, whole)
	for _, text := range []string{whole, asYAML(t, whole), gzipped(t, asYAML(t, whole))} {
		for n := range len(text) {
			if got, err := loadText(t, text[:n], smallBatches()); err == nil {
				wantSame(t, want, got)
			}
		}
	}
}

func TestNewestCopyWinsInAnyOrder(t *testing.T) {
	copyOf := func(version, on string) string {
		return strings.NewReplacer(`"name":"a"`, `"name":"a","resourceVersion":"`+version+`"`, `"n1"`, `"`+on+`"`).
			Replace(pod)
	}
	root := files{
		"nodes": node,
		"old":   copyOf("9", "old"),
		"new":   copyOf("10", "n1"),
		"rival": copyOf("9", "rival"),
	}.folder(t)
	loadFiles := func(names ...string) (on, warnings string) {
		paths := []string{filepath.Join(root, "nodes")}
		for _, name := range names {
			paths = append(paths, filepath.Join(root, name))
		}
		s, err := Load(t.Context(), paths, nil)
		check(t, err)
		return s.Pods[0].Spec.NodeName, strings.Join(s.Warnings, "\n")
	}
	for _, order := range [][]string{{"old", "rival", "new"}, {"new", "old", "rival"}} {
		if on, warnings := loadFiles(order...); on != "n1" || strings.Contains(warnings, "more than once") {
			t.Errorf("%v: pod is on %s, with warnings %q", order, on, warnings)
		}
	}
	first, warnings := loadFiles("old", "rival")
	second, _ := loadFiles("rival", "old")
	if first != second || !strings.Contains(warnings, "one copy was picked: Pod ns/a") {
		t.Errorf("a tie gave %s, then %s, with warnings %q", first, second, warnings)
	}
}

func TestNow(t *testing.T) {
	const later = `"2026-02-02T00:00:00Z"`
	podWith := func(rest string) string { return `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"b"` + rest + "}" }
	tests := map[string]struct{ object, want string }{
		"creation":  {podWith(`,"creationTimestamp":` + later + "}"), "2026-02-02"},
		"deletion":  {podWith(`,"deletionTimestamp":` + later + "}"), "2026-01-01"},
		"condition": {podWith(`},"status":{"conditions":[{"lastTransitionTime":` + later + "}]}"), "2026-02-02"},
		"heartbeat": {
			`{"apiVersion":"v1","kind":"Node","metadata":{"name":"b",` +
				`"annotations":{"kubevirt.io/heartbeat":` + later + "}}}",
			"2026-02-02",
		},
		"lease": {
			`{"apiVersion":"coordination.k8s.io/v1","kind":"Lease","metadata":{"name":"b"},` +
				`"spec":{"renewTime":"2026-02-02T00:00:00.000000Z"}}`,
			"2026-02-02",
		},
	}
	for name, tt := range tests {
		if got := mustLoad(t, list(node, pod, tt.object)).Now.Format(time.DateOnly); got != tt.want {
			t.Errorf("%s: now = %s, want %s", name, got, tt.want)
		}
	}
}

func TestCancel(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, text := range []string{list(node, pod), asYAML(t, list(node, pod))} {
		if _, err := Load(ctx, []string{Stdin}, strings.NewReader(text)); !errors.Is(err, context.Canceled) {
			t.Errorf("error = %v", err)
		}
	}
}

func TestExampleIsComplete(t *testing.T) {
	s, err := Load(t.Context(), []string{"../../../examples/cluster.yaml"}, nil)
	check(t, err)
	if len(s.Warnings) > 0 || len(s.VMIsOn("n1")) != 3 {
		t.Errorf("warnings = %q, VMIs on n1 = %d", s.Warnings, len(s.VMIsOn("n1")))
	}
}
