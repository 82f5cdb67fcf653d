package files

import (
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const howToSave = "save the file as UTF-8, or as UTF-16 with a byte order mark"

func TestUTF16NeedsAByteOrderMark(t *testing.T) {
	const budget = `{"apiVersion":"policy/v1","kind":"PodDisruptionBudget","metadata":{"name":"b","namespace":"ns"}}`
	rest := list(node, pod)
	want := mustLoad(t, rest+budget)
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		for name, text := range map[string]string{
			"budget.json": budget,
			"budget.yaml": asYAML(t, budget),
			"budget.txt":  asYAML(t, budget),
		} {
			marked := files{"all.json": rest, name: asUTF16(t, text, order, unicode.UseBOM)}
			for _, paths := range waysToName(t, marked, name) {
				got, err := Load(t.Context(), paths, strings.NewReader(marked.tar(t)))
				check(t, err)
				wantSame(t, want, got)
			}

			unmarked := files{"all.json": rest, name: asUTF16(t, text, order, unicode.IgnoreBOM)}
			for _, paths := range waysToName(t, unmarked, name) {
				_, err := Load(t.Context(), paths, strings.NewReader(unmarked.tar(t)))
				wantError(t, err, name+": ", howToSave)
			}
		}
	}
}

// waysToName returns the paths that give all.json and one more file: by name, in a folder, in a zip, and on stdin.
func waysToName(t *testing.T, content files, name string) [][]string {
	t.Helper()
	folder := content.folder(t)
	return [][]string{
		{filepath.Join(folder, "all.json"), filepath.Join(folder, name)},
		{folder},
		{content.zip(t, keepHeader)},
		{Stdin},
	}
}

func TestReadTextNeedsAByteOrderMarkForUTF16(t *testing.T) {
	const report = `{"kind": "Report", "note": "é"}`
	const limit = 1 << 10
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		marked := asUTF16(t, report, order, unicode.UseBOM)
		got, err := ReadText(Stdin, strings.NewReader(marked), limit)
		check(t, err)
		if string(got) != report {
			t.Errorf("got %q, want %q", got, report)
		}

		folder := files{"plan.json": asUTF16(t, report, order, unicode.IgnoreBOM)}.folder(t)
		_, err = ReadText(filepath.Join(folder, "plan.json"), nil, limit)
		wantError(t, err, "plan.json: ", howToSave)
	}
}

func TestReadTextHoldsAPipeToItsLimit(t *testing.T) {
	for _, limit := range []int{10, 2 * headSize} {
		_, err := ReadText(Stdin, strings.NewReader(strings.Repeat("x", limit+1)), int64(limit))
		wantError(t, err, "is too large")
	}
}
