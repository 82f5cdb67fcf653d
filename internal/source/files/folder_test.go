//go:build unix

package files

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestMustGather(t *testing.T) {
	root := files{
		"cluster-scoped-resources/core/nodes/n1": asYAML(t, node),
		"namespaces/ns/core/pods.yaml.gz":        gzipped(t, asYAML(t, typedList("v1", "Pod", pod))),
		"namespaces/ns/pods/a/a.yaml":            "---\n" + asYAML(t, pod),
		"namespaces/ns/pods/a/._a.yaml":          "\x00\x05\x16\x07",
		"namespaces/ns/pods/a/logs/current.log":  "apiVersion: {{{",
		"audit_logs/audit.log.gz":                gzipped(t, `{"kind":"Event","apiVersion":"audit.k8s.io/v1","le`),
		"etcd_info/members.json":                 `{"items":[1,2],"kind":7}`,
		"config.yaml":                            "- a\n- b: c\n",
		"empty.yaml":                             "",
		"timestamp":                              "2026-01-01 00:00:00 +0000 UTC",
		"core":                                   "\x7fELF\x00\x00",
	}.folder(t)
	check(t, syscall.Mkfifo(filepath.Join(root, "pipe.yaml"), 0o600))
	for link, target := range map[string]string{
		"up":            ".",
		"namespaces/up": "..",
		"self":          "self",
		"to-pipe.yaml":  "pipe.yaml",
	} {
		check(t, os.Symlink(target, filepath.Join(root, link)))
	}
	for _, path := range []string{root, filepath.Join(root, "up")} {
		got, err := Load(t.Context(), []string{path}, nil)
		check(t, err)
		wantSame(t, mustLoad(t, list(node, pod)), got)
	}
}

func TestBrokenObjectFileInAFolder(t *testing.T) {
	for name, text := range (files{
		"pods.yaml":    strings.TrimSuffix(asYAML(t, list(pod)), "kind: List\n"),
		"pods.json":    pod[:50],
		"pods.txt":     pod[:50],
		"pods.json.gz": gzipped(t, pod)[:30],
	}) {
		_, err := Load(t.Context(), []string{files{"all.json": list(node, pod), name: text}.folder(t)}, nil)
		wantError(t, err, name+": ")
	}
}

func TestWhatAFolderSkipsIsNamed(t *testing.T) {
	root := files{"all.json": list(node, pod), "zeroed.yaml": "\x00\x00\x00"}.folder(t)
	check(t, os.Symlink("gone", filepath.Join(root, "dangling.yaml")))
	check(t, os.Symlink(t.TempDir(), filepath.Join(root, "outside")))
	s, err := Load(t.Context(), []string{root}, nil)
	check(t, err)
	for _, name := range []string{"zeroed.yaml", "dangling.yaml", "outside"} {
		if !slices.ContainsFunc(s.Warnings, func(w string) bool { return strings.Contains(w, name) }) {
			t.Errorf("warnings %q do not name %s", s.Warnings, name)
		}
	}
}

func TestOversizedFileIsRefusedUnread(t *testing.T) {
	path := filepath.Join(files{"big.json": strings.Repeat(node, 100)}.folder(t), "big.json")
	check(t, os.Truncate(path, defaultLimits().totalBytes+1))
	_, err := Load(t.Context(), []string{path}, nil)
	wantError(t, err, "big.json", "the limit is 2 GiB")
}

func TestAFileWithNoObjectIsSkippedOnlyInAFolder(t *testing.T) {
	for name, text := range (files{
		"Chart.yaml":    "apiVersion: v1\nname: shop\nversion: 1.0.0\n",
		"settings.yaml": "apiVersion: v1\nmetadata: {name: lab}\nregion: north\n",
		"settings.json": `{"apiVersion":"apps/v1","region":"north"}`,
		"target.yaml":   "kind: Deployment\nname: web\n",
	}) {
		root := files{"all.json": list(node, pod), name: text}.folder(t)
		s, err := Load(t.Context(), []string{root}, nil)
		check(t, err)
		if !slices.ContainsFunc(s.Warnings, func(w string) bool { return strings.Contains(w, name) }) {
			t.Errorf("warnings %q do not name %s", s.Warnings, name)
		}
		_, err = Load(t.Context(), []string{root, filepath.Join(root, name)}, nil)
		wantError(t, err, name+": line 1")
	}
}

func TestWhatMayBeCutShortIsNotSkipped(t *testing.T) {
	const settings = "apiVersion: v1\ndata: {region: north}\n"
	for name, text := range (files{
		"first-line.yaml":     "apiVersion: v1\n",
		"no-items-yet.yaml":   "apiVersion: v1\nitems:\n",
		"untyped-items.yaml":  "apiVersion: v1\nitems:\n- metadata: {name: a}\n",
		"after-objects.yaml":  asYAML(t, pod) + "---\n" + settings,
		"before-objects.yaml": settings + "---\n" + asYAML(t, pod),
		"no-version.yaml":     "kind: Pod\nmetadata: {name: a}\n",
	}) {
		_, err := Load(t.Context(), []string{files{"all.json": list(node, pod), name: text}.folder(t)}, nil)
		wantError(t, err, name+": line ")
	}
}
