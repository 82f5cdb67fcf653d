package files

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

// FuzzLoad checks that no input crashes the loader, and that what it accepts means
// the same when compressed, when given twice, and wherever a YAML list is cut.
func FuzzLoad(f *testing.F) {
	for _, text := range forms(f) {
		f.Add(text)
	}
	f.Add(asYAML(f, list(node, launcher, vm, vmi)))
	whole := limits{
		totalBytes:   1 << 20,
		archiveBytes: 1 << 20,
		objectBytes:  1 << 20,
		heapBytes:    1 << 30,
		values:       10_000,
		batchBytes:   1 << 20,
	}
	cut := whole
	cut.batchBytes = 1

	f.Fuzz(func(t *testing.T, text string) {
		want, err := loadText(t, text, whole)
		got, cutErr := loadText(t, text, cut)
		if err != nil {
			if cutErr == nil {
				t.Fatalf("accepted only in batches: %v", err)
			}
			return
		}
		if cutErr == nil && !reflect.DeepEqual(want, got) {
			t.Fatal("the snapshot depends on the batches")
		}
		if text[:2] != gzipMagic {
			got, err = loadText(t, gzipped(t, text), whole)
			if err != nil || !reflect.DeepEqual(want, got) {
				t.Fatalf("the snapshot depends on compression (error: %v)", err)
			}
		}
		path := filepath.Join(files{"copy": text}.folder(t), "copy")
		got, err = load(t.Context(), []string{Stdin, path}, strings.NewReader(text), defaultLimits())
		if err != nil {
			t.Fatalf("given twice: %v", err)
		}
		got.Warnings = want.Warnings // those about skipped files name the source
		if !reflect.DeepEqual(want, got) {
			t.Fatal("a second copy changed the snapshot")
		}
	})
}

// FuzzZip checks that no archive crashes the loader.
func FuzzZip(f *testing.F) {
	seed, err := os.ReadFile(files{"a/n.json": node, "a/p.yaml": asYAML(f, pod)}.zip(f, keepHeader))
	check(f, err)
	f.Add(string(seed))
	f.Fuzz(func(t *testing.T, archive string) {
		s, err := Load(t.Context(), []string{filepath.Join(files{"a.zip": archive}.folder(t), "a.zip")}, nil)
		if err == nil && len(s.Nodes) == 0 {
			t.Fatal("accepted with no node")
		}
	})
}
