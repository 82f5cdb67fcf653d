package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const shutdownOfExample = "kubectl-vmdrain shutdown -f " + example

func TestThePlanOfAShutdownInEveryForm(t *testing.T) {
	for flags, want := range map[string]struct {
		code  int
		words string
	}{
		"":                                {exitBlocked, "--unmovable=stop"},
		"--skip-blocked":                  {exitBlocked, "Nothing was changed"},
		"--stop-vm=shop/*":                {exitBlocked, "--stop-vm=win/dc01"},
		"--stop-vm=shop/*,win/*":          {exitOK, "can be stopped"},
		"--unmovable=stop --until=1s":     {exitOK, "after the power has gone"},
		"n2 --unmovable=stop":             {exitOK, "on 1 node can be stopped"},
		"--unmovable=stop -o wide":        {exitOK, "VM win/dc01"},
		"--unmovable=stop -o json":        {exitOK, `"command": "shutdown"`},
		"--unmovable=stop -o yaml":        {exitOK, "reason: PowerCut"},
		"--unmovable=stop -o csv":         {exitOK, "n1,VM,win,dc01,stop,off until restore"},
		"--unmovable=stop -o html":        {exitOK, "The VMs can be shut down for the power cut"},
		"--dry-run --skip-blocked -o csv": {exitBlocked, "n1,VM,win,dc01,blocked"},
	} {
		t.Run(flags, func(t *testing.T) {
			got := run(t, shutdownOfExample+" "+flags)
			if got.code != want.code || !strings.Contains(got.stdout, want.words) {
				t.Errorf("got %+v, want exit %d and %q", got, want.code, want.words)
			}
		})
	}
}

func TestASavedShutdownIsShownAndApprovesNoDrain(t *testing.T) {
	saved := filepath.Join(t.TempDir(), "plan.json")
	plan := run(t, shutdownOfExample+" --unmovable=stop -o json").stdout
	if err := os.WriteFile(saved, []byte(plan), 0o600); err != nil {
		t.Fatal(err)
	}
	want := run(t, shutdownOfExample+" --unmovable=stop").stdout
	if got := run(t, "kubectl-vmdrain show "+saved).stdout; got != want {
		t.Errorf("show prints\n%s\nwant\n%s", got, want)
	}
	got := run(t, "kubectl-vmdrain n1 -f "+example+" --approved="+saved)
	if got.code != exitError || !strings.Contains(got.stderr, "about a shutdown") {
		t.Errorf("got %+v", got)
	}
}
