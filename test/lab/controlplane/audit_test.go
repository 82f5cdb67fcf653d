package controlplane

import (
	"os"
	"slices"
	"testing"
)

func TestRequestsBeginWithTheFirstWholeLineAfterTheMark(t *testing.T) {
	const first = `{"verb":"get"}` + "\n"
	const second = `{"verb":"patch"}` + "\n"
	const unfinished = `{"verb":`
	plane := &Plane{dir: t.TempDir()}
	if err := os.WriteFile(plane.path(auditLogFile), []byte(first+second+unfinished), 0o600); err != nil {
		t.Fatal(err)
	}
	for mark, want := range map[int][]string{
		0:                     {"get", "patch"},
		3:                     {"patch"},
		len(first):            {"patch"},
		len(first+second) + 3: nil,
	} {
		requests, err := plane.Requests(AuditMark(mark))
		var got []string
		for _, request := range requests {
			got = append(got, request.Verb)
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("from byte %d: got %q and %v, want %q", mark, got, err, want)
		}
	}
}
