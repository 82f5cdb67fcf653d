package remedy

import (
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"
)

func TestLine(t *testing.T) {
	prod := []string{"--context=prod"}
	for want, tc := range map[string]struct {
		in  Invocation
		fix Remedy
	}{
		"--force": {fix: Remedy{}.WithFlags("--force")},
		"kubectl vmdrain n1 --dry-run --force": {
			Invocation{Args: []string{"n1", "--dry-run"}, DryRun: true}, Remedy{}.WithFlags("--force"),
		},
		"oc vmdrain roll n1 --force -- sh -c 'a; b'": {
			Invocation{OC: true, Args: []string{"roll", "n1"}, Command: []string{"sh", "-c", "a; b"}},
			Remedy{}.WithFlags("--force"),
		},
		"kubectl vmdrain restore n2 --dry-run --context=prod": {
			Invocation{DryRun: true, Connection: prod}, Restore("n2"),
		},
		"oc adm uncordon n3 --context=prod && oc vmdrain restore n3 --context=prod": {
			Invocation{OC: true, Connection: prod}, Kubectl("uncordon", "n3").Restore("n3"),
		},
		"virtctl start a --context=prod": {
			Invocation{Connection: prod}, Remedy{}.WithCommand(ProgramVirtctl, "start", "a"),
		},
		"": {
			fix: Kubectl("get", "two\nlines"),
		},
	} {
		if got := tc.in.CommandLine(tc.fix); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAnyTextIsOneWord(t *testing.T) {
	const alphabet = `ab '"\$()` + "`" + `;&|<>#~*?![]{}=é`
	random := rand.New(rand.NewPCG(1, 0))
	letters := []rune(alphabet)
	args := make([]string, 500)
	for i := range args {
		for range random.IntN(6) {
			args[i] += string(letters[random.IntN(len(letters))])
		}
	}
	line := Invocation{}.CommandLine(Kubectl(args...))
	if got, err := shellquote.Split(line); err != nil || !slices.Equal(got[1:], args) {
		t.Fatalf("%s splits into %q: %v", line, got, err)
	}
	// Only a real shell shows that nothing is expanded.
	out, err := exec.CommandContext(t.Context(), "sh", "-c", `kubectl() { printf '%s\n' "$@"; }; `+line).Output()
	if want := strings.Join(args, "\n") + "\n"; err != nil || string(out) != want {
		t.Errorf("sh got %q, want %q: %v", out, want, err)
	}
}
