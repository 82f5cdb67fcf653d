package cli

import (
	"regexp"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/pflag"
)

func newTestApp() *app {
	return newApp(Process{Args: []string{"kubectl-vmdrain"}, Getenv: func(string) string { return "" }})
}

// commandLines returns how each command is called.
func commandLines() []string {
	lines := []string{"kubectl-vmdrain"}
	for _, cmd := range newTestApp().newRoot().Commands() {
		lines = append(lines, "kubectl-vmdrain "+cmd.Name())
	}
	return lines
}

func TestHelpFitsAScreen(t *testing.T) {
	for _, line := range commandLines() {
		short := run(t, line+" --help")
		all := run(t, line+" --help-all")
		if short.code != exitOK || all.code != exitOK {
			t.Fatalf("%s: got %+v and %+v", line, short, all)
		}
		if count := strings.Count(short.stdout, "\n"); count > 50 {
			t.Errorf("%s --help has %d lines", line, count)
		}
		for row := range strings.SplitSeq(short.stdout+all.stdout, "\n") {
			if len(row) > 80 {
				t.Errorf("%s: wider than 80 columns: %q", line, row)
			}
		}
	}
}

func TestHelpAllListsEveryFlagThatHelpNames(t *testing.T) {
	flagName := regexp.MustCompile(`--[a-z][a-z-]*`)
	for _, line := range commandLines() {
		_, common, found := strings.Cut(run(t, line+" --help").stdout, "Common flags:")
		if !found {
			t.Errorf("%s has no common flags", line)
		}
		common, _, _ = strings.Cut(common, "For every flag")
		all := run(t, line+" --help-all").stdout
		for _, name := range flagName.FindAllString(common, -1) {
			if !regexp.MustCompile(`(?m)^  (-\w, )?` + name + `($|[=\[])`).MatchString(all) {
				t.Errorf("%s --help-all lacks %s", line, name)
			}
		}
	}
}

func TestHelpAllListsEveryFlagThatIsNotHidden(t *testing.T) {
	for i, cmd := range withSubcommands(newTestApp().newRoot()) {
		all := run(t, commandLines()[i]+" --help-all").stdout
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			offered := !f.Hidden && f.Name != "help-all"
			if offered && !strings.Contains(all, "--"+f.Name) {
				t.Errorf("the --help-all of %s lacks --%s", cmd.Name(), f.Name)
			}
		})
	}
}

func TestHelpOffersNothingThatACommandCannotDo(t *testing.T) {
	for command, words := range map[string][]string{
		"status":  {"html", "csv", "--log-format"},
		"assist":  {"--output", "--cordon", "--restore-on-failure", "--dry-run", "--failover"},
		"show":    {"--timeout", "--kubeconfig", "--log-format"},
		"version": {"html", "wide", "--timeout", "--kubeconfig"},
		"restore": {"client|server", "roll's"},
	} {
		help := run(t, "kubectl-vmdrain "+command+" --help").stdout
		help += run(t, "kubectl-vmdrain "+command+" --help-all").stdout
		for _, word := range words {
			if strings.Contains(help, word) {
				t.Errorf("the help of %s offers %s", command, word)
			}
		}
	}
	forms := runArgs(t, nil, []string{"kubectl_complete-vmdrain", "status", "-o", ""}).stdout
	if !strings.HasPrefix(forms, "json\nyaml\nwide\nprometheus\n:") {
		t.Errorf("status -o is completed with %q", forms)
	}
}

func TestAFlagThatIsNotOfferedIsStillAccepted(t *testing.T) {
	for _, args := range []string{"version --context=a --timeout=1s", "--context a -o json version"} {
		if got := run(t, "kubectl-vmdrain "+args); got.code != exitOK || !strings.Contains(got.stdout, "v1.2.3") {
			t.Errorf("%s: got %+v", args, got)
		}
	}
}

func TestTheFlagsOfEveryExampleParse(t *testing.T) {
	for _, cmd := range withSubcommands(newTestApp().newRoot()) {
		for line := range strings.Lines(cmd.Example) {
			line, isCommand := strings.CutPrefix(strings.TrimSpace(line), "kubectl vmdrain ")
			if !isCommand {
				continue
			}
			args, err := shellquote.Split(line)
			if err != nil {
				t.Fatal(err)
			}
			found, rest, err := newTestApp().newRoot().Find(args)
			if err != nil {
				t.Fatal(err)
			}
			if err := found.ParseFlags(rest); err != nil {
				t.Errorf("%s: %v", line, err)
			}
		}
	}
}

func TestAValueOfASimilarFlagNamesThatFlag(t *testing.T) {
	for args, want := range map[string]string{
		"n1 --relax-pdbs=shop/db":     "did you mean --relax-pdb=shop/db?",
		"n1 --relax-pdb=never":        "did you mean --relax-pdbs=never?",
		"check --relax-pdb auto":      "did you mean --relax-pdbs=auto?",
		"n1 --unmovable=dev/a":        "did you mean --restart-vm=dev/a or --stop-vm=dev/a?",
		"n1 --stop-vm=stop":           "did you mean --unmovable=stop?",
		"n1 --log-format=yaml":        "did you mean --output=yaml?",
		"n1 -o text":                  "did you mean --log-format=text?",
		"assist --cordon=true":        "did you mean --on-cordon=true?",
		"roll n1 --max-failures=25%":  "did you mean --max-unavailable=25%?",
		"roll n1 --timeout=05:00":     "did you mean --until=05:00?",
		"roll n1 --no-reboot=20m":     "did you mean --reboot-time=20m?",
		"n1 --relax-pdbs=always":      "see kubectl vmdrain --help-all",
		"n1 --timeout=05:00":          "see kubectl vmdrain --help-all",
		"status --log-format=html":    "see kubectl vmdrain status --help-all",
		"assist --log-format=yaml":    "see kubectl vmdrain assist --help-all",
		"assist --on-cordon=at-first": "see kubectl vmdrain assist --help-all",
	} {
		got := run(t, "kubectl-vmdrain "+args)
		if got.code != exitError || got.stdout != "" || !strings.HasSuffix(got.stderr, want+"\n") {
			t.Errorf("%s: got %+v, want %q", args, got, want)
		}
	}
}

func TestABlankValueIsAUsageError(t *testing.T) {
	for line, want := range map[string]string{
		"roll n1 --dry-run --gate=BLANK":       "--gate: must be a command",
		"roll n1 --dry-run --gate='BLANK'":     "--gate: must be a command",
		"roll n1 --dry-run --precheck=BLANK":   "--precheck: must be a command",
		"recover n1 --fence=BLANK":             "--fence: must be a command",
		"roll n1 --dry-run -- BLANK":           "the command after -- is blank",
		"roll n1 -- BLANK now":                 "the command after -- is blank",
		"n1 -f BLANK":                          "must name a file",
		"check --approved=BLANK":               "must name a file",
		"n1 --kubeconfig=BLANK":                "must name a file",
		"status --client-key=BLANK":            "must name a file",
		"status --client-certificate=BLANK":    "must name a file",
		"status --certificate-authority=BLANK": "must name a file",
		"n1 --target-selector=BLANK":           "must be a label selector",
		"show BLANK":                           "name one saved report",
	} {
		for _, blank := range []string{"", " \t"} {
			args := strings.Fields("kubectl-vmdrain " + line)
			for i := range args {
				args[i] = strings.ReplaceAll(args[i], "BLANK", blank)
			}
			if got := runArgs(t, nil, args); got.code != exitError || !strings.Contains(got.stderr, want) {
				t.Errorf("%q: got %+v, want %q", args, got, want)
			}
		}
	}
	// As in kubectl, these select everything.
	if got := run(t, "kubectl-vmdrain n2 --selector= --pod-selector= -f "+example); got.code != exitOK {
		t.Errorf("got %+v", got)
	}
}
