package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const example = "../../examples/cluster.yaml"

type outcome struct {
	code           int
	stdout, stderr string
}

// run runs a command line with an empty kubeconfig, under the program name that it starts with.
func run(t *testing.T, line string) outcome {
	t.Helper()
	return runWith(t, strings.NewReader(""), line)
}

func runWith(t *testing.T, stdin io.Reader, line string) outcome {
	t.Helper()
	return runArgs(t, stdin, strings.Fields(line))
}

func runArgs(t *testing.T, stdin io.Reader, args []string) outcome {
	t.Helper()
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "none"))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	var stdout, stderr bytes.Buffer
	code := Run(t.Context(), Process{
		Args: args, Getenv: func(string) string { return "" }, Version: "v1.2.3",
		Streams: genericiooptions.IOStreams{In: stdin, Out: &stdout, ErrOut: &stderr},
	})
	return outcome{code, stdout.String(), stderr.String()}
}

func TestBadInput(t *testing.T) {
	for args, want := range map[string]string{
		"":                                       "name a node",
		"n1":                                     "no kubeconfig",
		"n1 --kubeconfig /no/such/file":          "/no/such/file",
		"n1 -l a=b":                              "not both",
		"pod/web":                                "not a node",
		"node/":                                  "empty",
		"-l a=(":                                 "--selector",
		"n1 --nonsense":                          "unknown flag",
		"n1 --unmovable=delete":                  "restart, stop",
		"n1 --relax-pdb=web":                     "NAMESPACE/NAME",
		"n1 --relax-pdbs=always":                 "auto, never",
		"n1 --taint=a=b":                         "EFFECT",
		"n1 --taint=a=b!:NoSchedule":             "alphanumeric",
		"n1 --retries=-1":                        "--retries must not be negative",
		"n1 --timeout=-1s":                       "--timeout must not be negative",
		"n1 --dry-run=true":                      "none, client, server",
		"n1 --dry-run server":                    "--dry-run=server",
		"n1 --dry-run=server -f " + example:      "needs a cluster",
		"n1 --dry-run=none -f " + example:        "can only plan",
		"n1 -f /no/such/file":                    "/no/such/file",
		"n9 -f " + example:                       `node "n9" not found`,
		"chek -f " + example:                     `did you mean the command "check"`,
		"-l no=match -f " + example:              "no node matches",
		"restore":                                "name a node",
		"restore n1 --dry-run=server":            "none, client",
		"roll n1":                                "give the command",
		"roll n1 -- no-such-program":             "cannot run no-such-program",
		"roll n1 --gate=no-such-program -- true": "cannot run no-such-program",
		"roll n1 --precheck=no-such-program -- true": "cannot run no-such-program",
		"roll n1 --precheck= -- true":                "must be a command",
		"roll n1 --max-unavailable=0 -- true":        "a number from 1",
		"roll n1 --max-unavailable=-1 -- true":       "a number from 1",
		"roll n1 --max-unavailable=0% -- true":       "from 1% to 100%",
		"roll n1 --max-unavailable=101% -- true":     "from 1% to 100%",
		"roll n1 --max-unavailable=1.5 -- true":      "a number from 1",
		"roll n1 --max-failures=-1 -- true":          "--max-failures must not be negative",
		"roll n1 --reboot-time=-1s -- true":          "--reboot-time must not be negative",
		"roll n1 --until=5am -- true":                "a clock time such as 05:00",
		"roll --pause":                               "needs the --id",
		"roll --id=a --pause":                        "no kubeconfig",
		"roll n1 --id=a --pause":                     "no nodes and no command",
		"roll -l a=b --id=a --pause":                 "no nodes and no command",
		"roll --id=a --pause -- true":                "no nodes and no command",
		"roll --id=a --pause --dry-run":              "neither --dry-run nor -f",
		"shutdown --unmovable=restart":               "must be stop",
		"shutdown --unmovable=stop --selector=":      "the selector is blank",
		"shutdown n1 -l a=b":                         "not both",
		"shutdown --dry-run=none -f " + example:      "can only plan",
		"shutdown --stop-vm=no/such -f " + example:   "matches no VM",
		"node/shutdown -f " + example:                `node "shutdown" not found`,
		"restore --all n1":                           "name none",
		"restore --all -l a=b":                       "name none",
		"restore --all --timeout=-1s":                "--timeout must not be negative",
		"n1 -- n2":                                   "only roll takes a command",
	} {
		t.Run(args, func(t *testing.T) {
			got := run(t, "kubectl-vmdrain "+args)
			if got.code != exitError || got.stdout != "" || strings.Count(got.stderr, "\n") != 1 ||
				!strings.Contains(got.stderr, want) {
				t.Errorf("got %+v, want exit 1 and one line that says %q", got, want)
			}
			first, command, _ := strings.Cut(args, " -- ")
			if command != "" {
				command = " -- " + command
			}
			var r report.Report
			got = run(t, "kubectl-vmdrain "+first+" -o json"+command)
			if err := json.Unmarshal([]byte(got.stdout), &r); err != nil || r.Result != report.Error ||
				!strings.Contains(r.Error, want) {
				t.Errorf("with -o json: got %+v (%v)", got, err)
			}
		})
	}
}

func TestEachFormOfANodesName(t *testing.T) {
	want := run(t, "kubectl-vmdrain n2 -f "+example)
	if want.code != exitOK || !strings.Contains(want.stdout, "n2 can be drained") {
		t.Fatalf("got %+v", want)
	}
	for _, args := range []string{
		"node/n2",
		"node n2",
		"nodes/n2 n2",
		"-l kubernetes.io/hostname=n2",
		"nodes -l kubernetes.io/hostname=n2",
		"n2 --delete-local-data",
	} {
		got := run(t, "kubectl-vmdrain "+args+" -f "+example)
		if diff := cmp.Diff(want, got, cmp.AllowUnexported(outcome{})); diff != "" {
			t.Errorf("%s:\n%s", args, diff)
		}
	}
}

func TestTheSuggestedCommandWorks(t *testing.T) {
	blocked := run(t, "kubectl-vmdrain n1 -f "+example)
	const program = "kubectl vmdrain"
	suggestion := blocked.stdout[strings.LastIndex(blocked.stdout, program)+len(program):]
	if got := run(t, "kubectl-vmdrain "+suggestion); blocked.code != exitBlocked || got.code != exitOK {
		t.Errorf("got exit %d, and then %+v", blocked.code, got)
	}
}

func TestTheSuggestedCommandHasNoCredentials(t *testing.T) {
	for _, flag := range []string{"--token=hunter2", "--token hunter2", "--proxy-url=bob:hunter2@proxy"} {
		got := run(t, "kubectl-vmdrain n1 "+flag+" -f "+example)
		if strings.Contains(got.stdout+got.stderr, "hunter2") || !strings.Contains(got.stdout, "REDACTED -f") {
			t.Errorf("with %s: got %+v", flag, got)
		}
	}
}

func TestTimeoutEndsTheWaitForASilentPipe(t *testing.T) {
	silent, writer := io.Pipe()
	t.Cleanup(func() { _ = writer.Close() })
	if got := runWith(t, silent, "kubectl-vmdrain n1 -f - --timeout=10ms"); got.code != exitIncomplete ||
		!strings.Contains(got.stderr, "timed out after 10ms") {
		t.Errorf("got %+v", got)
	}
}

func TestAStalledReaderDoesNotOutlastTheTimeout(t *testing.T) {
	reader, stalled := io.Pipe()
	t.Cleanup(func() { _ = reader.Close() })
	process := Process{
		Args:   []string{"kubectl-vmdrain", "n2", "-f", example, "--timeout=500ms"},
		Getenv: func(string) string { return "" },
	}
	process.Streams.Out = stalled
	process.Streams.ErrOut = stalled
	if code := Run(t.Context(), process); code == exitOK {
		t.Error("a report that nobody has read counts as printed")
	}
}

func TestExitCodes(t *testing.T) {
	for want, err := range map[int]error{
		0: nil, 1: errors.New("other"), 3: engine.ErrBlocked, 4: fmt.Errorf("%w: timed out", engine.ErrIncomplete),
		5: errors.Join(engine.ErrIncomplete, engine.ErrNotRestored),
	} {
		if got := exitCode(err); got != want {
			t.Errorf("%v: got %d, want %d", err, got, want)
		}
	}
}

func TestTheProgramsName(t *testing.T) {
	for line, want := range map[string]string{
		"/bin/kubectl-vmdrain --help":              "kubectl vmdrain n1 --dry-run",
		"oc-vmdrain restore --help":                "oc vmdrain restore n1 --bring-back",
		"kubectl-vmdrain version":                  "v1.2.3",
		"kubectl-vmdrain version -o json":          `"version": "v1.2.3"`,
		"kubectl_complete-vmdrain res":             "restore",
		"oc_complete-vmdrain n1 --unm":             "--unmovable",
		"kubectl_complete-vmdrain roll --cordon a": "after-migration",
	} {
		if got := run(t, line); got.code != exitOK || !strings.Contains(got.stdout, want) {
			t.Errorf("%s: got %+v, want %q", line, got, want)
		}
	}
}
