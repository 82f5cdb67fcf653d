package files

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

const (
	nodeFields = `"metadata":{"name":"n1","creationTimestamp":"2026-01-01T00:00:00Z",` +
		`"labels":{"day":"2026-01-01","on":"true","é":"1"}}`
	podFields = `"metadata":{"name":"a","namespace":"ns","annotations":{"note":"one\n- two\n---\nitems:\n"}},` +
		`"spec":{"nodeName":"n1","priority":7,` +
		`"containers":[{"name":"c","resources":{"requests":{"cpu":"1","memory":"1Gi"}}}]}`

	node = `{"apiVersion":"v1","kind":"Node",` + nodeFields + `}`
	pod  = `{"apiVersion":"v1","kind":"Pod",` + podFields + `}`
)

// list wraps items as kubectl does, with the kind last.
func list(items ...string) string { return typedList("v1", "", items...) }

func typedList(apiVersion, kind string, items ...string) string {
	const format = `{"apiVersion":"%s","items":[` + "\n%s\n" + `],"kind":"%sList"}` + "\n"
	return fmt.Sprintf(format, apiVersion, strings.Join(items, ",\n"), kind)
}

func loadText(t testing.TB, text string, lim limits) (*cluster.Snapshot, error) {
	t.Helper()
	return load(t.Context(), []string{Stdin}, strings.NewReader(text), lim)
}

func mustLoad(t testing.TB, text string) *cluster.Snapshot {
	t.Helper()
	s, err := loadText(t, text, defaultLimits())
	check(t, err)
	return s
}

// smallBatches cuts a YAML list after every item.
func smallBatches() limits {
	lim := defaultLimits()
	lim.batchBytes = 1
	return lim
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("error = %.300v, want one with %q", err, part)
		}
	}
}

func wantSame(t testing.TB, want, got *cluster.Snapshot) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(cluster.Snapshot{}, cluster.EndHistory{})); diff != "" {
		t.Errorf("snapshot (-want +got):\n%s", diff)
	}
}

func asYAML(t testing.TB, text string) string {
	t.Helper()
	data, err := yaml.JSONToYAML([]byte(text))
	check(t, err)
	return string(data)
}

func asUTF16(t testing.TB, text string, order unicode.Endianness, bom unicode.BOMPolicy) string {
	t.Helper()
	encoded, err := unicode.UTF16(order, bom).NewEncoder().String(text)
	check(t, err)
	return encoded
}

func gzipped(t testing.TB, text string) string {
	t.Helper()
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write([]byte(text))
	check(t, err)
	check(t, w.Close())
	return out.String()
}

// files has the content of each file, by its path.
type files map[string]string

func (f files) folder(t testing.TB) string {
	t.Helper()
	root := t.TempDir()
	for name, text := range f {
		path := filepath.Join(root, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		check(t, os.WriteFile(path, []byte(text), 0o600))
	}
	return root
}

func (f files) tar(t testing.TB) string {
	t.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	check(t, w.AddFS(os.DirFS(f.folder(t))))
	check(t, w.Close())
	return out.String()
}

// zip returns the path of an archive. edit may falsify each member's header.
func (f files) zip(t testing.TB, edit func(*zip.FileHeader)) string {
	t.Helper()
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for name, text := range f {
		size := uint64(len(text))
		header := &zip.FileHeader{
			Name:               name,
			CRC32:              crc32.ChecksumIEEE([]byte(text)),
			CompressedSize64:   size,
			UncompressedSize64: size,
		}
		edit(header)
		member, err := w.CreateRaw(header)
		check(t, err)
		_, err = io.WriteString(member, text)
		check(t, err)
	}
	check(t, w.Close())
	return filepath.Join(files{"bundle": out.String()}.folder(t), "bundle")
}

func keepHeader(*zip.FileHeader) {}
