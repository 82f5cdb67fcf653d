package e2e

import (
	"os/exec"
	"strings"
	"testing"
)

// checkout is the top of the repository.
const checkout = "../.."

// runIn runs a program that needs no cluster, such as a build, and returns its standard output.
func runIn(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout))
}

// findOC returns the path of oc, or skips a test that has no way to get it.
func findOC(t *testing.T) string {
	t.Helper()
	if _, err := exec.LookPath("micromamba"); err == nil {
		return runIn(t, checkout, "hack/tool", "oc")
	}
	path, err := exec.LookPath("oc")
	if err != nil {
		t.Skip("needs oc, or micromamba to install it")
	}
	return path
}

// gitIdentity returns the flags with which git can commit and tag, whatever the user's own settings are.
func gitIdentity() []string {
	return []string{
		"-c", "user.name=test", "-c", "user.email=test@example.com",
		"-c", "commit.gpgSign=false", "-c", "tag.gpgSign=false",
	}
}
