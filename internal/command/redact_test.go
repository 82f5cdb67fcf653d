package command

import (
	"strings"
	"testing"
)

func TestOnlyTheProgramIsEverRepeated(t *testing.T) {
	for _, test := range []struct {
		command Command
		want    string
	}{
		{Command{"./missing.sh"}, "./missing.sh"},
		{Command{"./missing.sh", "--password", "hunter2"}, "./missing.sh REDACTED"},
		{Command{"./missing.sh --password hunter2"}, "./missing.sh REDACTED"},
		{Command{"missing --password hunter2"}, "missing REDACTED"},
		{Command{"PASSWORD=hunter2", "./missing.sh"}, "REDACTED"},
	} {
		if got := test.command.String(); got != test.want {
			t.Errorf("got %q, want %q", got, test.want)
		}
		if err := test.command.Find(); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got the error %v", test.want, err)
		}
	}
}

func TestARedactedCommandIsNotRun(t *testing.T) {
	err := Command{"go", "version"}.Redact().Find()
	if err == nil || !strings.Contains(err.Error(), "in place of REDACTED") {
		t.Errorf("got %v", err)
	}
}

func TestAnArgumentThatIsPrintedBackIsScrubbed(t *testing.T) {
	got := Command{"check", "-v", "--token=hunter2", "s3cret-word"}.scrub("bad token hunter2 for s3cret-word; try -v")
	if want := "bad token REDACTED for REDACTED; try -v"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAValueInAScriptIsScrubbed(t *testing.T) {
	for _, script := range []string{
		`check "https://host/health?token=hunter2&v=1"`,
		`check https://admin:hunter2@host/`,
		`check -v --password 'hunter2' host`,
		`check -u admin:hunter2`,
		`TOKEN=hunter2 check`,
	} {
		if got := (Command{"sh", "-c", script}).scrub("check refuses hunter2"); got != "check refuses REDACTED" {
			t.Errorf("%s: got %q", script, got)
		}
	}
}
