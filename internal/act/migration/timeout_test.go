package migration

import (
	"errors"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestATimeoutIsToldFromACancellation(t *testing.T) {
	for _, test := range []struct {
		reason           string
		requested, wants bool
	}{
		{"Live migration is not completed after 300 seconds and has been aborted", false, true},
		{"Live migration stuck for 150 seconds and has been aborted", false, true},
		{"Live migration aborted ", true, false},
		{"Live migration has been aborted", false, true},
		{"Live migration has been aborted", true, false},
		{"Live migration failed: connection reset", false, false},
		{"", false, false},
	} {
		state := &copyState{Failed: true, FailureReason: test.reason, AbortRequested: test.requested}
		if got := abortedByKubeVirt(state); got != test.wants {
			t.Errorf("%+v: got %v", test, got)
		}
	}
	for requested, want := range map[bool]bool{false: true, true: false} {
		hungUp := &copyState{
			Failed:         true,
			FailureReason:  "client socket is closed",
			AbortStatus:    virtv1.MigrationAbortSucceeded,
			AbortRequested: requested,
		}
		if got := abortedByKubeVirt(hungUp); got != want {
			t.Errorf("%+v: got %v", hungUp, got)
		}
	}
}

func TestTheTimeLimitIsForEachDecimalGigabyteBegun(t *testing.T) {
	state := &copyState{
		VMIMConfigurationOptions: &virtv1.VMIMConfigurationOptions{CompletionTimeoutPerGiB: new(int64(30))},
	}
	for bytes, want := range map[int64]time.Duration{
		128 << 20: 30 * time.Second,
		1e9:       30 * time.Second,
		1 << 30:   time.Minute,
		16 << 30:  9 * time.Minute,
	} {
		if got := timeLimit(bytes, state); got != want {
			t.Errorf("%d bytes get %s, want %s", bytes, got, want)
		}
	}
}

func TestAStallIsToldFromABusyGuestWithoutTheLog(t *testing.T) {
	const aborted = "Live migration has been aborted"
	vmi := fixture.VM("a", "n1").VMI // Its 2 GiB are allowed 450 s.
	for _, test := range []struct {
		reason string
		took   time.Duration
		want   bool
	}{
		{"Live migration stuck for 150 seconds and has been aborted", 0, true},
		{aborted, 151 * time.Second, true},
		{aborted, 451 * time.Second, false},
		{aborted, 20 * time.Second, false},
		{"connection reset", 151 * time.Second, false},
	} {
		state := &copyState{
			Failed: true, FailureReason: test.reason,
			StartTimestamp:           new(metav1.NewTime(fixture.Now())),
			EndTimestamp:             new(metav1.NewTime(fixture.Now().Add(test.took))),
			VMIMConfigurationOptions: &virtv1.VMIMConfigurationOptions{CompletionTimeoutPerGiB: new(int64(150))},
		}
		if got := abortedForNoProgress(vmi, state); got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

func TestACopyThatMovesNoDataIsNeverThrottled(t *testing.T) {
	withMigrator(t, func(m *migrating) {
		m.Delete(m.Snapshot().VMIs[1])
		m.options.AutoConverge = true
		m.Busy = map[string]bool{"a": true}
		m.CopyTimes = map[string]time.Duration{"a": time.Minute}
		m.Log = func(vmi *cluster.VMI) (string, error) {
			line := logLine(string(vmi.Status.MigrationState.MigrationUID), 1, 2047, 0, 0)
			return line + strings.Replace(line, "4000ms", "8000ms", 1), nil
		}
		waits := m.stepFor(5 * time.Minute).Waits["n1"]
		if len(waits) != 1 || waits[0].Flag != "" || !strings.Contains(waits[0].Message, "network") {
			m.Errorf("got %+v", waits)
		}

		// The next run has no log to go by.
		m.resetAllAttempts()
		m.Migrator = NewMigrator(m.Cluster, m.options, m.log)
		m.stepFor(0)
		got := m.WriteLog("migrate", "allow")
		want := "migrate a, migrate a, migrate a"
		if got != want {
			m.Errorf("got the writes %q, want %q", got, want)
		}
	})
}

func TestWhatFollowsACopyThatRanOutOfTime(t *testing.T) {
	const throttled = "allow auto-converge, label a, migrate a"
	for name, test := range map[string]struct {
		options     plan.Options
		endless     bool
		story, flag string
	}{
		"nothing":                  {plan.Options{}, false, "migrate a", "--auto-converge"},
		"retries, if asked for":    {plan.Options{Attempts: 2}, false, "migrate a, migrate a", "--auto-converge"},
		"auto-converge":            {plan.Options{AutoConverge: true}, false, "migrate a, " + throttled, ""},
		"no attempt left for that": {plan.Options{AutoConverge: true, Attempts: 1}, false, "migrate a", ""},
		"our own timeout": {
			plan.Options{MigrationTimeout: time.Minute}, true, "migrate a, cancel a", "--auto-converge",
		},
		"throttled only once": {
			plan.Options{MigrationTimeout: time.Minute, AutoConverge: true},
			true,
			"migrate a, cancel a, " + throttled + ", cancel a",
			"",
		},
	} {
		t.Run(name, func(t *testing.T) {
			withMigrator(t, func(m *migrating) {
				m.Delete(m.Snapshot().VMIs[1])
				*m.options = test.options
				m.Busy = map[string]bool{"a": true}
				if test.endless {
					m.CopyTimes = map[string]time.Duration{"a": 24 * time.Hour}
				}
				var flag string
				waits := m.stepFor(5 * time.Minute).Waits["n1"]
				if len(waits) > 0 {
					flag = waits[0].Flag
					if waits[0].State != reconcile.Failed || !strings.Contains(waits[0].Message, "ran out of time") {
						m.Errorf("got %+v", waits[0])
					}
				}
				m.wantStory(test.story)
				if flag != test.flag {
					m.Errorf("it offers %q, want %q", flag, test.flag)
				}
			})
		})
	}
}

func TestAnyOtherFailureIsNoCauseToThrottle(t *testing.T) {
	withMigrator(t, func(m *migrating) {
		m.FailedCopies = map[string]int{"a": 1}
		m.options.AutoConverge = true
		m.stepFor(time.Minute)
		m.wantStory("migrate a, migrate b, migrate a")
	})
}

func TestTheTimeoutSparesPostCopy(t *testing.T) {
	withMigrator(t, func(m *migrating) {
		m.CopyTimes = map[string]time.Duration{"a": time.Hour}
		m.options.MigrationTimeout = time.Minute
		m.stepFor(0)
		a := m.Snapshot().VMIs[0].DeepCopy()
		a.Status.MigrationState.Mode = virtv1.MigrationPostCopy
		m.Put(a)
		m.stepFor(5 * time.Minute)
		m.wantStory("migrate a, migrate b")
	})
}

func TestADrainNeedsNoLog(t *testing.T) {
	diverging := func(vmi *cluster.VMI) (string, error) {
		return strings.Repeat(logLine(string(vmi.Status.MigrationState.MigrationUID), 4, 100, 800, 900), 2), nil
	}
	failing := func(err error) func(*cluster.VMI) (string, error) {
		return func(*cluster.VMI) (string, error) { return "", err }
	}
	for name, test := range map[string]struct {
		log      func(*cluster.VMI) (string, error)
		warnings []string
	}{
		"a diverging copy": {diverging, []string{"not converging", "not converging"}},
		"no permission": {
			failing(apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no"))),
			[]string{"may not get pods/log"},
		},
		"no way to kubelet": {failing(errors.New("no route to host")), nil},
	} {
		t.Run(name, func(t *testing.T) {
			withMigrator(t, func(m *migrating) {
				var warnings []string
				m.log = reconcile.NewLog(func(e report.Event) {
					if e.Type == report.EventWarning {
						warnings = append(warnings, e.Message)
					}
				})
				m.Log = test.log
				m.CopyTimes = map[string]time.Duration{"a": time.Minute, "b": time.Minute}
				waits := m.stepFor(2 * time.Minute).Waits["n1"]
				if len(waits) > 0 || len(warnings) != len(test.warnings) {
					m.Fatalf("got the waits %+v, and the warnings %q", waits, warnings)
				}
				for i, words := range test.warnings {
					if !strings.Contains(warnings[i], words) {
						m.Errorf("%q does not say %q", warnings[i], words)
					}
				}
				m.wantStory("migrate a, migrate b")
			})
		})
	}
}
