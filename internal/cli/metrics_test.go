package cli

import (
	"io"
	"strings"
	"testing"
)

func TestACheckPrintsMetricsWithItsUsualExitCode(t *testing.T) {
	for nodes, want := range map[string]struct {
		code   int
		sample string
	}{
		"":           {exitBlocked, `vmdrain_node_blockers{node="n1",reason="NoTargetNode"} 1`},
		"n2 node/n2": {exitOK, `vmdrain_node_drainable{node="n2"} 1`},
	} {
		got := run(t, "kubectl-vmdrain check "+nodes+" -o prometheus -f "+example)
		if got.code != want.code || strings.Count(got.stdout, "\n"+want.sample+"\n") != 1 {
			t.Errorf("check %s: got %+v, want %+v", nodes, got, want)
		}
	}
}

func TestAnErrorPrintsNoMetrics(t *testing.T) {
	silent, writer := io.Pipe()
	t.Cleanup(func() { _ = writer.Close() })
	for args, want := range map[string]string{
		"check":                     "no kubeconfig",
		"check --nonsense":          "unknown flag",
		"check n9 -f " + example:    "not found",
		"check -f - --timeout=10ms": "timed out",
		"status":                    "no kubeconfig",
		"status --watch":            "--watch conflicts with -o prometheus",
	} {
		got := runWith(t, silent, "kubectl-vmdrain "+args+" -o prometheus")
		looksLikeAResult := got.code == exitOK || got.code == exitBlocked || got.stdout != ""
		if looksLikeAResult || !strings.Contains(got.stderr, want) {
			t.Errorf("%s: got %+v, want only an error that says %q", args, got, want)
		}
	}
}

func TestOnlyCheckAndStatusKnowOfMetrics(t *testing.T) {
	for _, line := range commandLines() {
		printsMetrics := strings.HasSuffix(line, " check") || strings.HasSuffix(line, " status")
		completion := append(strings.Fields(strings.Replace(line, "-", "_complete-", 1)), "-o", "")
		for place, text := range map[string]string{
			"--help":      run(t, line+" --help").stdout,
			"--help-all":  run(t, line+" --help-all").stdout,
			"completion":  runArgs(t, nil, completion).stdout,
			"usage error": run(t, line+" -o xml").stderr,
		} {
			if strings.Contains(text, outputPrometheus) != printsMetrics {
				t.Errorf("the %s of %s is:\n%s", place, line, text)
			}
		}
		got := run(t, line+" n1 -o prometheus")
		isRefused := got.code == exitError && strings.Contains(got.stderr, "only check and status print metrics")
		if isRefused == printsMetrics || got.stdout != "" {
			t.Errorf("%s: got %+v", line, got)
		}
	}
}
