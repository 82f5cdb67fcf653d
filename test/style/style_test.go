// Package style_test holds the module to the rules of plain code for which golangci-lint has no linter.
package style_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const root = "../.."

func TestTheModuleKeepsTheRules(t *testing.T) {
	names := goFiles(t)
	if !slices.Contains(names, "cmd/kubectl-vmdrain/main.go") {
		t.Fatalf("%s is not the root of the module: it has %q", root, names)
	}
	positions := token.NewFileSet()
	for _, name := range names {
		file, err := parser.ParseFile(positions, filepath.Join(root, name), nil, parser.ParseComments)
		if err != nil {
			t.Error(err)
			continue
		}
		for _, v := range violations(file) {
			t.Errorf("%s:%d: %s", name, positions.Position(v.pos).Line, v.message)
		}
	}
}

// goFiles lists the module's Go files, tests and those of other platforms included.
func goFiles(t *testing.T) []string {
	t.Helper()
	var names []string
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && isOutsideModule(name) {
			return fs.SkipDir
		}
		if !entry.IsDir() && path.Ext(name) == ".go" {
			names = append(names, name)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return names
}

// isOutsideModule reports whether a folder is hidden, or holds test data or others' code.
func isOutsideModule(folder string) bool {
	base := path.Base(folder)
	hidden := folder != "." && strings.HasPrefix(base, ".")
	return hidden || base == "testdata" || base == "vendor"
}
