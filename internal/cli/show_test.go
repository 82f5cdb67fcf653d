package cli

import (
	"bytes"
	"encoding/json"
	"math/rand"
	"os"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/randfill"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func TestShowReadsAnyValidJSON(t *testing.T) {
	const saved = `{"apiVersion": "vmdrain.io\/v1", "kind": "Report", "result": "drained",
		"warnings": ["CHG-7 \ud83d\udd27"]}`
	got := runWith(t, strings.NewReader(saved), "kubectl-vmdrain show -")
	if got.code != exitOK || !strings.Contains(got.stdout, "CHG-7 \U0001f527") ||
		!strings.Contains(got.stdout, "lists no node") {
		t.Errorf("got %+v", got)
	}
}

func TestAReportPastALimitIsRefused(t *testing.T) {
	huge := save(t, "")
	if err := os.Truncate(huge, 5<<30); err != nil {
		t.Fatal(err)
	}
	longList := save(t, `{"nodes": [`+strings.Repeat("{},", 3_000_000)+`{}]}`)
	for _, path := range []string{huge, longList} {
		for _, line := range []string{"kubectl-vmdrain show ", examplePlan + " --approved="} {
			if got := run(t, line+path); got.code != exitError ||
				!strings.Contains(got.stderr, "is too large: the limit is") {
				t.Errorf("%s: got %+v", line, got)
			}
		}
	}
	piped := runWith(t, strings.NewReader(strings.Repeat("x", 65<<20)), "kubectl-vmdrain show -")
	if piped.code != exitError || !strings.Contains(piped.stderr, "is too large") {
		t.Errorf("got %+v", piped)
	}
}

// oneOf fills a field with one of the values that mean something to a renderer.
func oneOf[T any](values ...T) func(*T, randfill.Continue) {
	return func(field *T, c randfill.Continue) { *field = values[c.Intn(len(values))] }
}

func TestShowTakesAReportThatHasBeenEditedInAnyWay(t *testing.T) {
	filler := randfill.New().RandSource(rand.NewSource(1)).NilChance(0.3).NumElements(0, 2).Funcs(
		oneOf("", "n1", "n2"),
		oneOf(0, 1, 1, 60, -5, 1e18, -1e300),
		oneOf(0, 1, -1, 1<<62),
		oneOf[int64](0, 1<<30, -1, 1<<62),
		oneOf(time.Time{}, time.Unix(1e9, 0).UTC()),
		oneOf(report.Drainable, report.Blocked, report.Drained, report.Incomplete, report.Restored, report.Recovered),
		oneOf("", report.CommandDrain, report.CommandCheck, report.CommandRoll, report.CommandRestore,
			report.CommandRecover),
		oneOf(report.VMMigrate, report.VMRestart, report.VMStop, report.VMBlocked, report.VMHandover),
		oneOf(report.PodEvict, report.PodSkip, report.PodBlocked),
		oneOf(report.BudgetRelax, report.BudgetRespect, report.BudgetBlocked, report.BudgetSurge, report.BudgetWait),
		oneOf(report.StageMigrate, report.StageMaintain, "unheard of"),
		oneOf("", report.ReasonDeadline, report.ReasonNotRestartable, report.ReasonSingleReplica,
			report.ReasonStrategyNone),
	)
	for range 400 {
		var r report.Report
		filler.Fill(&r)
		r.APIVersion = report.APIVersion
		r.Kind = report.Kind
		saved, err := json.Marshal(r)
		if err != nil {
			t.Fatal(err)
		}
		for _, form := range []string{"", " -o wide", " -o csv", " -o html"} {
			if got := runWith(t, bytes.NewReader(saved), "kubectl-vmdrain show -"+form); got.code != exitOK {
				t.Fatalf("%s%s: got %+v", saved, form, got)
			}
		}
	}
}
