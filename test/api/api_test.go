// Package api_test holds the public packages to the API of the last release.
package api_test

import (
	"flag"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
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
	var breaks []string
	for _, change := range apidiff.ModuleChanges(released, load(t, root, nil)).Changes {
		if !change.Compatible {
			breaks = append(breaks, change.Message)
		}
	}
	slices.Sort(breaks)
	if diff := cmp.Diff(intendedBreaks(), breaks); diff != "" {
		t.Errorf("the incompatible changes differ (-intended +found):\n%s", diff)
	}
}

// intendedBreaks are the changes since the last release that the changelog announces, in alphabetical order.
// Empty the list when a release is recorded.
func intendedBreaks() []string {
	// The type of Why.Ways was internal, so no other module could use it. Why.Remedies has taken its place.
	// The other four types embed Why.
	return []string{
		"./pkg/report.Budget.Ways: removed",
		"./pkg/report.Finding.Ways: removed",
		"./pkg/report.Pod.Ways: removed",
		"./pkg/report.VM.Ways: removed",
		"./pkg/report.Why.Ways: removed",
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

func TestThePublicAPIHasNoInternalType(t *testing.T) {
	for _, p := range load(t, root, nil).Packages {
		source := string(stub(p))
		if strings.Contains(source, "/internal/") || strings.Contains(source, internalTypeNote) {
			t.Errorf("package %s exposes an internal type:\n%s", p.Name(), source)
		}
	}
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
		name := strings.TrimSuffix(file.Name(), ".txt")
		declarations, err := os.ReadFile(filepath.Join("testdata", file.Name()))
		check(t, err)
		overlay[filepath.Join(public, name, "released.go")] = declarations
	}
	return overlay
}

// record writes the public declarations of a checkout to testdata.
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
