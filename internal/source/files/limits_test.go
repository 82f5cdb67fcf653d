package files

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestLimits(t *testing.T) {
	lim := limits{
		totalBytes:   1 << 20,
		archiveBytes: 2 << 20,
		objectBytes:  256 << 10,
		heapBytes:    1 << 40,
		values:       5000,
		batchBytes:   1 << 10,
	}
	long := strings.Repeat("x", 400<<10)
	deep := strings.Repeat("[", maxDepth+1)
	laughs := "a0: &a0 {x: y}\n"
	merges := "a0: &a0 {x: y}\n"
	for i := 1; i < 40; i++ {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
		merges += fmt.Sprintf("a%d: &a%[1]d {<<: [*a%d, *a%[2]d]}\n", i, i-1)
	}
	nested := node
	for range maxListDepth + 1 {
		nested = list(nested)
	}
	tests := map[string]struct{ text, want string }{
		"total": {gzipped(t, strings.Repeat(pod, 4900)), "the limit is 1 MiB"},
		"archive": {
			gzipped(t, files{"a.log": strings.Repeat(long, 6)}.tar(t)), "the limit for an archive is 2 MiB",
		},
		"JSON object":      {list(`"` + long + `"`), "line 1: object is too large: the limit is 256 KiB"},
		"JSON white space": {"{" + strings.Repeat(" ", 400<<10), "too large"},
		"YAML line":        {"a: " + long, "line 1: object is too large"},
		"YAML object":      {"a:\n" + strings.Repeat("- b\n", 100<<10), "too large"},
		"items":            {list(strings.Repeat("{},", 5000) + "{}"), "the limit is 5000 documents"},
		"documents":        {strings.Repeat("---\n", 5002), "the limit is 5000 documents"},
		"JSON depth":       {`{"a":` + deep, "exceeded max depth"},
		"YAML depth":       {"a: " + deep, "exceeded max depth of 10000"},
		"list depth":       {nested, "levels of Lists"},
		"keys":             {"{a" + strings.Repeat(",a", maxKeys) + "}", "the limit is 10000 in one mapping"},
		"alias bomb":       {laughs, "aliases expand too far"},
		"merge bomb":       {merges, "aliases expand too far"},
		"long aliases": {
			"a: &a " + long[:50<<10] + "\nb: [" + strings.Repeat("*a,", 1000) + "]", "aliases expand too far",
		},
		"alias cycle": {"a: &a [*a]\n# " + long[:50<<10], "10000 levels"},
		"merge cycle": {"&a {<<: *a}", "aliases expand too far"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			_, err := loadText(t, tt.text, lim)
			wantError(t, err, tt.want)
		})
	}
}

func TestMemoryLimit(t *testing.T) {
	lim := defaultLimits()
	lim.heapBytes = 1 << 10
	runtime.GC() // the heap is measured by the collector
	_, err := loadText(t, list(node, pod), lim)
	wantError(t, err, "the limit is 1 KiB of memory")
}

func TestAListMayBeLargerThanAnObject(t *testing.T) {
	lim := defaultLimits()
	lim.objectBytes = 128 << 10
	lim.batchBytes = 1 << 10
	items := []string{node}
	for i := range 2000 {
		items = append(items, strings.Replace(pod, `"name":"a"`, fmt.Sprintf(`"name":"p%d"`, i), 1))
	}
	for _, text := range []string{list(items...), asYAML(t, list(items...))} {
		s, err := loadText(t, text, lim)
		check(t, err)
		if len(s.Pods) != 2000 {
			t.Errorf("got %d pods", len(s.Pods))
		}
	}
}

func TestSizesThatAddUpToTooMuchAreRefusedBeforeAnyReading(t *testing.T) {
	lim := defaultLimits()
	lim.totalBytes = 1000
	// To read the first would give another error.
	content := files{
		"a.yaml": "kind: Pod\napiVersion: v1\nspec: [" + strings.Repeat(" ", 600),
		"b.json": strings.Repeat(" ", 600),
	}
	folder := content.folder(t)
	for _, paths := range [][]string{
		{folder}, {filepath.Join(folder, "a.yaml"), filepath.Join(folder, "b.json")}, {content.zip(t, keepHeader)},
	} {
		_, err := load(t.Context(), paths, nil, lim)
		wantError(t, err, "too large")
	}
}
