package estimate

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// migrated returns a migration that waited for a slot, and then took 5 s more than its copy.
func migrated(
	vm string, queued, copying time.Duration, phase virtv1.VirtualMachineInstanceMigrationPhase,
) *cluster.Migration {
	m := fixture.Migration(fmt.Sprint(vm, copying), vm)
	at := func(d time.Duration) metav1.Time { return metav1.NewTime(m.CreationTimestamp.Add(queued + d)) }
	m.Status = virtv1.VirtualMachineInstanceMigrationStatus{
		Phase: phase,
		MigrationState: &virtv1.VirtualMachineInstanceMigrationState{
			StartTimestamp: new(at(4 * time.Second)),
			EndTimestamp:   new(at(4*time.Second + copying)),
		},
		PhaseTransitionTimestamps: []virtv1.VirtualMachineInstanceMigrationPhaseTransitionTimestamp{
			{Phase: virtv1.MigrationScheduling, PhaseTransitionTimestamp: at(time.Second)},
			{Phase: phase, PhaseTransitionTimestamp: at(5*time.Second + copying)},
		},
	}
	return m
}

func TestWhatAMigrationIsExpectedToTake(t *testing.T) {
	const done, failed = virtv1.MigrationSucceeded, virtv1.MigrationFailed
	limited := fixture.KubeVirt("v1.9.0")
	limited.Spec.Configuration.MigrationConfiguration = &virtv1.MigrationConfiguration{
		BandwidthPerMigration: new(resource.MustParse("64Mi")),
	}
	other := func(name string, copying time.Duration) cluster.Object {
		return fixture.All(fixture.VM(name, "n2"), migrated(name, time.Hour, copying, done))
	}
	withOutliers := []cluster.Object{other("slow", time.Hour), other("quick", 0)}
	for i := range 8 {
		withOutliers = append(withOutliers, other(fmt.Sprint("usual", i), 4*time.Second))
	}
	remembers := fixture.VM("b", "n2")
	remembers.VMI.Status.MigrationState = migrated("b", 0, 6*time.Second, done).Status.MigrationState
	remembers.VMI.Status.MigrationState.Completed = true
	movedDisks := migrated("a", 0, 4*time.Hour, done)
	movedDisks.Labels = map[string]string{virtv1.VolumesUpdateMigration: "a"}
	type objects = []cluster.Object
	for name, test := range map[string]struct {
		objects objects
		seconds float64
		basis   string
	}{
		"no history":             {nil, 10 + 32, "an assumed 256 MiB/s"},
		"a configured bandwidth": {objects{limited}, 10 + 128, "bandwidthPerMigration of 64 MiB/s"},
		"a failure":              {objects{migrated("a", 0, time.Hour, failed)}, 10 + 32, "no earlier migration"},
		"a storage migration":    {objects{movedDisks}, 10 + 32, "no earlier migration"},
		"others' speed": {
			objects{limited, other("b", 4*time.Second)},
			5 + 16,
			"1 earlier migration ran at about 512 MiB/s, plus 5 s each",
		},
		"its own first": {
			objects{other("b", 4*time.Second), migrated("a", 0, 100*time.Second, done)},
			5 + 100,
			"2 earlier migrations",
		},
		"outliers":             {withOutliers, 5 + 16, "10 earlier migrations"},
		"only a VMI's state":   {objects{remembers}, 10 + 24, "1 earlier migration"},
		"too quick to measure": {objects{other("b", 0)}, 5 + 2, "4 GiB/s"},
	} {
		guest := fixture.VM("a", "n1", fixture.Memory("8Gi"))
		model := NewModel(fixture.Snapshot(append(test.objects, guest)...))
		got, begun := model.Migration(guest.VMI)
		if got.Seconds() != test.seconds || begun || !strings.Contains(model.Basis, test.basis) {
			t.Errorf("%s: got %v, since %s; want %v", name, got, model.Basis, test.seconds)
		}
	}
}

func TestAMigrationUnderWayNeedsOnlyTheRest(t *testing.T) {
	for elapsed, want := range map[time.Duration]float64{10 * time.Second: 8, time.Hour: 0.9} {
		guest := fixture.VM("a", "n1")
		m := fixture.Migration("m", "a")
		target := guest.Launcher.DeepCopy()
		target.Name = "target"
		target.CreationTimestamp.Time = fixture.Now().Add(-elapsed)
		target.Labels[virtv1.MigrationJobLabel] = string(m.UID)
		got, begun := NewModel(fixture.Snapshot(guest, m, target)).Migration(guest.VMI)
		if got.Seconds() != want || !begun {
			t.Errorf("after %s: got %v, want %v", elapsed, got, want)
		}
	}
}

// canStart reports whether the move at index next gets a slot while some others run.
func canStart(slots Slots, moves []Move, running []int, next int) bool {
	var fromNode, inNamespace int
	for _, i := range running {
		if moves[i].Node == moves[next].Node {
			fromNode++
		}
		if moves[i].Namespace == moves[next].Namespace {
			inNamespace++
		}
	}
	quota := moves[next].QuotaSlots
	quotaAllows := quota == 0 || inNamespace < quota
	slotIsFree := len(running) < slots.PerCluster && fromNode < slots.PerNode
	return slotIsFree && quotaAllows
}

func TestAScheduleKeepsToTheSlotsAndLeavesNoneIdle(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		slots := Slots{PerNode: 1 + random.IntN(3), PerCluster: 1 + random.IntN(5)}
		moves := make([]Move, 1+random.IntN(12))
		for i := range moves {
			namespace := random.IntN(2)
			moves[i] = Move{
				Node:       fmt.Sprint(random.IntN(3)),
				Namespace:  fmt.Sprint(namespace),
				QuotaSlots: namespace,
				Takes:      About(float64(1 + random.IntN(9))),
			}
		}
		ends := Schedule(moves, slots)
		for now := 0.5; now < 120; now++ {
			var running, waiting []int
			for i, end := range ends {
				if start := end[likely] - moves[i].Takes[likely]; start > now {
					waiting = append(waiting, i)
				} else if end[likely] > now {
					running = append(running, i)
				}
			}
			for i, move := range running {
				if !canStart(slots, moves, slices.Delete(slices.Clone(running), i, i+1), move) {
					t.Fatalf("seed %d: at %v, %v run in %+v", seed, now, running, slots)
				}
			}
			for _, move := range waiting {
				if canStart(slots, moves, running, move) {
					t.Fatalf("seed %d: at %v, move %d waits though a slot is free", seed, now, move)
				}
			}
		}
	}
}

func TestTheTimeForWhichSourcePodsLingeredIsLearnt(t *testing.T) {
	migration := migrated("a", 0, 4*time.Second, virtv1.MigrationSucceeded)
	migration.Status.MigrationState.SourcePod = "source"
	source := fixture.Pod("source", "n2", fixture.Phase(corev1.PodSucceeded))
	source.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: cluster.GuestContainer,
		State: corev1.ContainerState{
			Terminated: &corev1.ContainerStateTerminated{
				FinishedAt: metav1.NewTime(phaseEnteredAt(migration, virtv1.MigrationSucceeded).Add(8 * time.Second)),
			},
		}}}

	if got := NewModel(fixture.Snapshot(fixture.VM("a", "n1"), migration, source)).Linger().Seconds(); got != 8 {
		t.Errorf("got %v s", got)
	}
	if got := NewModel(fixture.Snapshot(fixture.VM("a", "n1"), migration)).Linger().Seconds(); got != 0 {
		t.Errorf("with the pod gone: got %v s", got)
	}
}
