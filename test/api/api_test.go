// Package api_test holds the public packages to the API of the last release.
package api_test

import (
	"flag"
	"os"
	"path"
	"path/filepath"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

var release = flag.String("release", "", "record in testdata the API of the checkout in this `folder`")

const root = "../.."

func TestNoReleasedAPIIsBroken(t *testing.T) {
	if *release != "" {
		record(t, *release)
	}
	released := load(t, root, stubs(t))
	for _, change := range apidiff.ModuleChanges(released, load(t, root, nil)).Changes {
		if !change.Compatible {
			t.Error(change.Message)
		}
	}
}

// load type-checks the public packages of a checkout, with some of its files replaced.
func load(t *testing.T, folder string, overlay map[string][]byte) *apidiff.Module {
	t.Helper()
	loaded, err := packages.Load(&packages.Config{
		Context: t.Context(), Dir: folder, Overlay: overlay,
		Mode: packages.NeedName | packages.NeedModule | packages.NeedTypes,
	}, "./pkg/...")
	if err != nil || len(loaded) == 0 || packages.PrintErrors(loaded) > 0 {
		t.Fatalf("cannot load the packages in %s: %v", folder, err)
	}
	module := &apidiff.Module{Path: loaded[0].Module.Path}
	for _, p := range loaded {
		module.Packages = append(module.Packages, p.Types)
	}
	return module
}

// stubs returns the overlay that puts the released declarations in place of today's.
func stubs(t *testing.T) map[string][]byte {
	t.Helper()
	public, err := filepath.Abs(filepath.Join(root, "pkg"))
	check(t, err)
	overlay := map[string][]byte{}
	sources, err := filepath.Glob(filepath.Join(public, "*", "*.go"))
	check(t, err)
	for _, source := range sources {
		overlay[source] = []byte("package " + filepath.Base(filepath.Dir(source)))
	}
	recorded, err := os.ReadDir("testdata")
	check(t, err)
	for _, file := range recorded {
		name := file.Name()[:len(file.Name())-len(".txt")]
		overlay[filepath.Join(public, name, "released.go")], err = os.ReadFile(filepath.Join("testdata", file.Name()))
		check(t, err)
	}
	return overlay
}

func record(t *testing.T, folder string) {
	t.Helper()
	for _, p := range load(t, folder, nil).Packages {
		check(t, os.WriteFile(filepath.Join("testdata", path.Base(p.Path())+".txt"), stub(p), 0o644))
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
