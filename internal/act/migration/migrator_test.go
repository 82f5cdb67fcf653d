package migration

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// migrating is a Migrator at work on the VMs a and b of n1.
type migrating struct {
	*testing.T
	*fake.Cluster
	*Migrator
	quotaSlots int
	halt       bool
}

func withMigrator(t *testing.T, test func(*migrating)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := fake.New(fixture.Node("n1"), fixture.KubeVirt("v1.9.0"), fixture.VM("a", "n1"), fixture.VM("b", "n1"))
		test(&migrating{
			T:          t,
			Cluster:    c,
			Migrator:   NewMigrator(c, &plan.Options{Attempts: 2}, reconcile.NewLog(nil)),
			quotaSlots: 9,
		})
	})
}

// stepFor repeats a Step for the VMs on n1 for a while, and at least once. It returns the last Result.
func (m *migrating) stepFor(d time.Duration) (last Result) {
	const interval = 300 * time.Millisecond
	for began := time.Now(); time.Since(began) <= d; time.Sleep(interval) {
		s := m.Snapshot()
		var moves []Move
		for _, vmi := range s.VMIsOn("n1") {
			moves = append(moves, Move{Node: "n1", VMI: vmi, Launcher: s.Launcher(vmi), QuotaSlots: m.quotaSlots})
		}
		last = m.Step(m.Context(), s, moves, m.halt)
	}
	return last
}

func (m *migrating) resetAllAttempts() {
	m.Helper()
	everyVM := func(report.Object) bool { return true }
	if err := m.ResetAttempts(m.Context(), m.Snapshot(), "n1", everyVM); err != nil {
		m.Fatal(err)
	}
}

func (m *migrating) wantStory(want string) {
	m.Helper()
	if got := m.WriteLog(); got != want {
		m.Errorf("got the writes %q, want %q", got, want)
	}
}

func TestAVMThatFailsYieldsItsSlotAndThenGivesUp(t *testing.T) {
	withMigrator(t, func(m *migrating) {
		m.FailedCopies = map[string]int{"a": 9}
		m.options.Parallel = 1
		last := m.stepFor(time.Minute)
		m.wantStory("migrate a, migrate b, migrate a")
		if waits := last.Waits["n1"]; len(waits) != 1 || !Exhausted(waits)(waits[0].Object) {
			m.Errorf("got %+v", waits)
		}
		if avoid := last.Avoid[m.Snapshot().VMIs[0].UID]; !slices.Contains(avoid, fake.Spare) {
			m.Errorf("it is to avoid %v", avoid)
		}
	})
}

func TestAttemptsCarryOverToTheNextRunUntilTheyAreReset(t *testing.T) {
	withMigrator(t, func(m *migrating) {
		m.FailedCopies = map[string]int{"a": 2}
		rerun := func() {
			m.Migrator = NewMigrator(m.Cluster, m.options, m.log)
			m.stepFor(time.Minute)
		}
		rerun()
		rerun()
		m.wantStory("migrate a, migrate b, migrate a")
		m.resetAllAttempts()
		rerun()
		m.wantStory("migrate a, migrate b, migrate a, settle a, settle a, migrate a")
	})
}

func TestAnothersMigrationIsAdoptedAndTakesASlot(t *testing.T) {
	withMigrator(t, func(m *migrating) {
		if _, err := m.CreateMigration(m.Context(), fixture.Migration("theirs", "b")); err != nil {
			m.Fatal(err)
		}
		m.options.Parallel = 1
		m.stepFor(fake.CopyTime / 2)
		m.wantStory("migrate b")
		m.stepFor(fake.CopyTime)
		m.wantStory("migrate b, migrate a")
	})
}

func TestWhatKeepsAMigrationFromStarting(t *testing.T) {
	for name, test := range map[string]struct {
		set    func(*migrating)
		story  string
		reason report.Reason
	}{
		"room in the quota for one": {func(m *migrating) { m.quotaSlots = 1 }, "migrate a", report.ReasonQuota},
		"a guest that runs twice":   {func(m *migrating) { m.halt = true }, "", report.ReasonQueued},
	} {
		t.Run(name, func(t *testing.T) {
			withMigrator(t, func(m *migrating) {
				test.set(m)
				b := m.stepFor(0).Waits["n1"][1]
				if b.Reason != test.reason {
					m.Errorf("got %+v", b)
				}
				m.wantStory(test.story)
			})
		})
	}
}

func TestPostCopyIsNeverCancelled(t *testing.T) {
	withMigrator(t, func(m *migrating) {
		m.stepFor(0)
		behind := m.Snapshot()
		a := behind.VMIs[0].DeepCopy()
		a.Status.MigrationState.Mode = virtv1.MigrationPostCopy
		m.Put(a)
		m.Cancel(m.Context(), behind, "n1", Unfinished(behind, "n1"))
		m.wantStory("migrate a, migrate b, cancel b")
	})
}

func TestAGuestThatHasSwitchedOverIsNeverCancelled(t *testing.T) {
	for name, switchOver := range map[string]func(*virtv1.VirtualMachineInstance){
		"it runs on the target": func(vmi *virtv1.VirtualMachineInstance) {
			vmi.Status.MigrationState.TargetNodeDomainReadyTimestamp = new(metav1.Now())
		},
		"its VMI names the target": func(vmi *virtv1.VirtualMachineInstance) { vmi.Status.NodeName = fake.Spare },
	} {
		t.Run(name, func(t *testing.T) {
			withMigrator(t, func(m *migrating) {
				m.stepFor(0)
				behind := m.Snapshot()
				a := behind.VMIs[0].DeepCopy()
				switchOver(a)
				m.Put(a)
				m.Cancel(m.Context(), behind, "n1", Unfinished(behind, "n1"))
				m.wantStory("migrate a, migrate b, cancel b")
			})
		})
	}
}
