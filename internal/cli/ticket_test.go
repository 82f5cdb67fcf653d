package cli

import (
	"encoding/csv"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

const examplePlan = "kubectl-vmdrain n1 --stop-vm=win/* -f " + example

func save(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "plan.json")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// withoutOrigin takes out what differs between two runs that make the same plan: the time, and the value of -o.
func withoutOrigin(got outcome) outcome {
	differing := regexp.MustCompile(`plannedAt"?: \S+|Planned:</b> [^<]+| -o \w+|\n- -o\n- \w+`)
	got.stdout = differing.ReplaceAllString(got.stdout, "")
	return got
}

func TestShowPrintsWhatTheCommandWouldHave(t *testing.T) {
	for _, line := range []string{examplePlan, "kubectl-vmdrain check n1 --stop-vm=win/* -f " + example} {
		saved := save(t, run(t, line+" -o json").stdout)
		for _, form := range []string{"", " -o wide", " -o csv", " -o html", " -o json", " -o yaml"} {
			direct := withoutOrigin(run(t, line+form))
			shown := withoutOrigin(run(t, "kubectl-vmdrain show "+saved+form))
			if diff := cmp.Diff(direct, shown, cmp.AllowUnexported(outcome{})); diff != "" {
				t.Errorf("%s%s (-direct +show):\n%s", line, form, diff)
			}
		}
	}
}

func TestShowKeepsTheRemediesOfABlockedPlan(t *testing.T) {
	blocked := run(t, "kubectl-vmdrain n1 -o yaml -f "+example)
	for _, form := range []string{"", " -o html"} {
		got := runWith(t, strings.NewReader(blocked.stdout), "kubectl-vmdrain show -"+form)
		if got.code != exitOK || !strings.Contains(got.stdout, "uncordon node n3") ||
			!strings.Contains(got.stdout, "--stop-vm=win/dc01") {
			t.Errorf("got %+v", got)
		}
	}
}

func TestAPlanReadsTheSameHoweverItWasSaved(t *testing.T) {
	clean := run(t, examplePlan+" -o json").stdout
	powerShell, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().
		String(strings.ReplaceAll(clean, "\n", "\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	const released = `{"apiVersion": "vmdrain.io/v1", "kind": "Report", "dryRun": true, "result": "drainable",
		"warnings": [], "nodes": [{"name": "n1", "result": "drainable",
		"vms": [{"namespace": "win", "name": "dc01", "action": "stop"}],
		"budgets": [{"namespace": "shop", "name": "billing", "action": "relax"}], "unforeseen": 1}]}`
	for name, content := range map[string]string{
		"with a mark": "\ufeff" + clean, "by PowerShell": powerShell, "as YAML": run(t, examplePlan+" -o yaml").stdout,
		"with tabs": strings.ReplaceAll(clean, "  ", "\t"), "by another release": released,
	} {
		path := save(t, content)
		if got := run(t, examplePlan+" --approved="+path); got.code != exitOK {
			t.Errorf("%s: got %+v", name, got)
		}
		for _, form := range []string{"wide", "csv", "html"} {
			if got := run(t, "kubectl-vmdrain show "+path+" -o "+form); got.code != exitOK ||
				!strings.Contains(got.stdout, "dc01") {
				t.Errorf("%s, as %s: got %+v", name, form, got)
			}
		}
	}
}

func TestAFileThatIsNoPlanIsNamed(t *testing.T) {
	plan := run(t, examplePlan+" -o json").stdout
	for want, content := range map[string]string{
		"is empty":           " \n",
		"is no report":       run(t, examplePlan).stdout,
		"is a Status":        `{"apiVersion": "vmdrain.io/v1", "kind": "Status"}`,
		"needs the apiV":     strings.Replace(plan, "vmdrain.io/v1", "vmdrain.io/v9", 1),
		"is no report of":    plan[:len(plan)/2],
		"report of a run":    strings.Replace(plan, `"dryRun": true`, `"dryRun": false`, 1),
		"report of an error": run(t, "kubectl-vmdrain n9 -o json -f "+example).stdout,
	} {
		path := save(t, content)
		if got := run(t, examplePlan+" --approved="+path); got.code != exitError || got.stdout != "" ||
			!strings.Contains(got.stderr, path) || !strings.Contains(got.stderr, want) {
			t.Errorf("got %+v, want %q", got, want)
		}
	}
	if got := run(t, "kubectl-vmdrain n2 -f "+example+" --approved="+save(t, plan)); got.code != exitError ||
		!strings.Contains(got.stderr, "is for n1, and not for n2") {
		t.Errorf("got %+v", got)
	}
}

func TestBadConsent(t *testing.T) {
	for args, want := range map[string]string{
		"--stop-vm=win/dc1":          "--stop-vm=win/dc1 matches no VM",
		"--restart-vm=dc01":          "NAMESPACE/NAME",
		"--max-shutdowns=few":        "whole number",
		"--approved=":                "must name a file",
		"--approved=/no/such/file":   "/no/such/file",
		"--expendable-namespaces=a,": "names or patterns",
	} {
		for _, form := range []string{"", " -o csv", " -o html"} {
			if got := run(t, examplePlan+" "+args+form); got.code != exitError || got.stdout != "" ||
				!strings.Contains(got.stderr, want) {
				t.Errorf("%s%s: got %+v", args, form, got)
			}
		}
	}
}

func TestCSVOfABlockedPlanSaysSoOnTheSide(t *testing.T) {
	got := run(t, "kubectl-vmdrain n1 -o csv -f "+example)
	rows, err := csv.NewReader(strings.NewReader(got.stdout)).ReadAll()
	if err != nil || got.code != exitBlocked || !strings.Contains(got.stderr, "n1 cannot be drained") {
		t.Fatalf("got %+v: %v", got, err)
	}
	impacts := map[string]string{}
	for _, row := range rows[1:] {
		impacts[row[3]] = row[5]
	}
	if diff := cmp.Diff(map[string]string{"db": "none", "cache": "none", "dc01": "blocked", "billing": "PDB opened"},
		impacts); diff != "" {
		t.Error(diff)
	}
}

func TestAFirstWordThatIsNoNodeGetsASuggestion(t *testing.T) {
	for args, want := range map[string]string{
		"drain n1 --force -f " + example: "kubectl vmdrain n1 --force -f " + example + "\n",
		"plan n1 -f " + example:          "kubectl vmdrain n1 -f " + example + " --dry-run\n",
		"drain -f " + example:            "kubectl vmdrain NODE -f ",
		"drain -l a=b":                   "kubectl vmdrain -l a=b\n",
		"uncordon -l a=b --context=x":    "kubectl vmdrain restore -l a=b --context=x\n",
		"undo n1 --bring-back":           `the command "restore"`,
		"stauts -f " + example:           `the command "status"`,
	} {
		if got := run(t, "kubectl-vmdrain "+args); got.code != exitError || !strings.Contains(got.stderr, want) {
			t.Errorf("%s: got %+v, want %q", args, got, want)
		}
	}
	if got := run(t, "kubectl-vmdrain --version"); got != run(t, "kubectl-vmdrain version") ||
		!strings.Contains(got.stdout, "v1.2.3") {
		t.Errorf("got %+v", got)
	}
}
