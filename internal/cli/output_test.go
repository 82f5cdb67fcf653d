package cli

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func lastLine(text string) string {
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	return lines[len(lines)-1]
}

func decodeJSON(t *testing.T, got outcome) *report.Report {
	t.Helper()
	var r report.Report
	if err := json.Unmarshal([]byte(got.stdout), &r); err != nil {
		t.Fatalf("got %+v: %v", got, err)
	}
	return &r
}

func TestStderrEndsWithTheVerdictIfStdoutIsNotForPeople(t *testing.T) {
	for args, want := range map[string]string{
		"n1":                       "n1 cannot be drained: 1 blocker. Nothing was changed.",
		"n2":                       "n2 can be drained: ",
		"check":                    "1 of 3 nodes cannot be drained: n1.",
		"roll n1 --unmovable=stop": "1 node can be rolled",
	} {
		line := "kubectl-vmdrain " + args + " -f " + example
		asText := run(t, line)
		if strings.Contains(asText.stderr, want) {
			t.Errorf("%s: the verdict is printed twice: %+v", args, asText)
		}
		for _, form := range []string{"json", "yaml", "csv", "html"} {
			verdict := lastLine(run(t, line+" -o "+form).stderr)
			if !strings.HasPrefix(verdict, want) || !strings.Contains(asText.stdout, verdict+"\n") {
				t.Errorf("%s -o %s: stderr ends with %q, want %q", args, form, verdict, want)
			}
		}
		var event report.Event
		logged := lastLine(run(t, line+" -o json --log-format=json").stderr)
		err := json.Unmarshal([]byte(logged), &event)
		if err != nil || event.Type != report.EventResult || !strings.HasPrefix(event.Message, want) {
			t.Errorf("%s: the JSON log ends with %s", args, logged)
		}
	}
}

func TestAReportSaysWhenAndHowItWasMade(t *testing.T) {
	args := []string{
		"kubectl-vmdrain", "roll", "n1", "--unmovable", "stop", "--output=json", "-f", example, "--context=prod",
		"--token", "hunter2", "--gate=./gate hunter2", "--", "./patch", "hunter2",
	}
	got := runArgs(t, nil, args)
	r := decodeJSON(t, got)
	want := []string{
		"roll", "n1", "--unmovable=stop", "-o", "json", "-f", example, "--context=prod",
		"--token=REDACTED", "--gate=./gate REDACTED", "--", "./patch", "REDACTED",
	}
	if !slices.Equal(r.Arguments, want) {
		t.Errorf("got  %q\nwant %q", r.Arguments, want)
	}
	if r.PlannedAt.IsZero() || r.Context != "" {
		t.Errorf("saved objects were planned at %v in the context %q", r.PlannedAt, r.Context)
	}

	r.Context = "prod"
	r.PlannedAt = time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC)
	saved, err := json.Marshal(r)
	if err != nil {
		t.Fatal(err)
	}
	page := run(t, "kubectl-vmdrain show -o html "+save(t, string(saved))).stdout
	for _, want := range []string{
		"Cluster:</b> prod", "1 Mar 2026, 12:00:00 UTC", "kubectl vmdrain roll n1 --unmovable=stop",
	} {
		if !strings.Contains(page, want) {
			t.Errorf("the ticket lacks %q", want)
		}
	}
}

func TestAReportNamesItsContext(t *testing.T) {
	// --cluster names none that exists, so no request is made.
	kubeconfig := save(t, `{"apiVersion": "v1", "kind": "Config", "current-context": "prod",
		"contexts": [{"name": "prod", "context": {"user": "a"}}, {"name": "test", "context": {"user": "a"}}],
		"clusters": [{"name": "unused", "cluster": {"server": "https://127.0.0.1:1"}}]}`)
	for flag, want := range map[string]string{"": "prod", "--context=test": "test"} {
		r := decodeJSON(t, run(t, "kubectl-vmdrain n1 -o json --cluster=missing --kubeconfig="+kubeconfig+" "+flag))
		if r.Context != want || r.PlannedAt.IsZero() {
			t.Errorf("%q: got %+v", flag, r)
		}
	}
}

func TestThePlanOfAnEventSaysHowItWasMade(t *testing.T) {
	var shown *report.Report
	show := origin{context: "prod", arguments: []string{"n1"}}.addToPlans(func(e report.Event) { shown = e.Plan })
	show(report.Event{Type: report.EventPlanned, Plan: &report.Report{}})
	if shown.Context != "prod" || !slices.Equal(shown.Arguments, []string{"n1"}) {
		t.Errorf("got %+v", shown)
	}
}

func TestAURLIsRepeatedWithoutItsCredentials(t *testing.T) {
	for address, want := range map[string]string{
		"https://api.example.com:6443":            "https://api.example.com:6443",
		"https://ada:hunter2@api.example.com":     "https://REDACTED@api.example.com",
		"https://hunter2@api.example.com":         "https://REDACTED@api.example.com",
		"https://api.example.com/k?token=hunter2": "https://api.example.com/k?REDACTED",
		"https://ada:12/hunter2@api.example.com":  "REDACTED",
		"https://ada:hun@ter/2@api.example.com":   "REDACTED",
		"ada:hunter2@api.example.com":             "REDACTED",
	} {
		if got := withoutSecret("server", address); got != want {
			t.Errorf("%s: got %q, want %q", address, got, want)
		}
	}
}

func TestTheWordsOfAMistypedCommandAreNotInTheArguments(t *testing.T) {
	for _, args := range []string{"roll n1 ssh admin hunter2", "roll n1 --gate check password hunter2"} {
		got := run(t, "kubectl-vmdrain "+args+" -o json -f "+example)
		if r := decodeJSON(t, got); got.code != exitError || len(r.Arguments) > 0 {
			t.Errorf("%s: got %+v", args, got)
		}
	}
}
