package cluster_test

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

type changes = []fixture.EndingStep

// Each sequence of changes must give one cause, whichever of the two watches is ahead.
func TestHowAGuestEnded(t *testing.T) {
	for name, test := range map[string]struct {
		changes changes
		want    cluster.EndCause
	}{
		"it still runs":                 {nil, cluster.EndUnknown},
		"its pod is only being deleted": {changes{fixture.PodDeleted}, cluster.EndUnknown},
		"it powers off, and lingers":    {changes{fixture.GuestEnds}, cluster.EndUndecided},
		"it powers off":                 {changes{fixture.GuestEnds, fixture.PodEnds}, cluster.EndPoweredOff},
		"and is evicted as it lingers":  {changes{fixture.GuestEnds, fixture.PodEvicted}, cluster.EndPoweredOff},
		"and KubeVirt clears it away": {
			changes{fixture.GuestEnds, fixture.VMIDeleted, fixture.PodDeleted}, cluster.EndPoweredOff,
		},
		"it is stopped": {
			changes{fixture.VMIDeleted, fixture.PodDeleted, fixture.GuestEnds}, cluster.EndStopped,
		},
		"it is stopped, and ends as Failed": {
			changes{fixture.VMIDeleted, fixture.PodDeleted, fixture.GuestFails}, cluster.EndStopped,
		},
		"it is evicted": {
			changes{fixture.PodEvicted, fixture.GuestEnds, fixture.VMIDeleted}, cluster.EndEvicted,
		},
		"its pod is deleted": {
			changes{fixture.PodDeleted, fixture.GuestEnds, fixture.VMIDeleted}, cluster.EndPodRemoved,
		},
		"and evicted afterwards": {
			changes{fixture.PodDeleted, fixture.PodEvicted, fixture.GuestEnds}, cluster.EndPodRemoved,
		},
		"it is preempted": {changes{fixture.PodPreempted, fixture.GuestEnds}, cluster.EndPodRemoved},
		"its kubelet shuts it down": {
			changes{fixture.GuestEnds, fixture.PodEndedByKubelet}, cluster.EndPodRemoved,
		},
		"it crashes":                {changes{fixture.GuestFails, fixture.PodEnds}, cluster.EndCrashed},
		"and is evicted afterwards": {changes{fixture.GuestFails, fixture.PodEvicted}, cluster.EndCrashed},
	} {
		g := fixture.VM("a", "n1")
		versions := fixture.Versions(g, test.changes...)
		pods := cluster.Filter(versions, func(o cluster.Object) bool {
			return cluster.ControlledBy(o, cluster.KindVMI)
		})
		vmis := cluster.Filter(versions, func(o cluster.Object) bool { return !slices.Contains(pods, o) })
		for order, seen := range map[string][]cluster.Object{
			"in order":   versions,
			"pods first": slices.Concat(pods, vmis),
			"VMIs first": slices.Concat(vmis, pods),
		} {
			s := fixture.Snapshot(g)
			for _, version := range seen {
				s.EndHistory.Observe(version, cluster.FromWatch, fixture.Now())
			}
			if got := s.ObservedEndOf(g.VMI.UID).Cause; got != test.want {
				t.Errorf("%s, %s: got cause %d, want %d", name, order, got, test.want)
			}
		}
	}
}

func TestAnOlderPodOnTheSameNodeIsNotTheGuests(t *testing.T) {
	g := fixture.VM("a", "n1")
	older := g.Launcher.DeepCopy()
	older.Name = "older"
	older.UID = "older"
	older.ResourceVersion = "1"
	older.Status.Phase = corev1.PodSucceeded
	s := fixture.Snapshot(g, older)
	s.EndHistory.Observe(older, cluster.FromList, fixture.Now())
	for _, version := range fixture.Versions(g, fixture.PodEnds, fixture.PodDeleted, fixture.GuestEnds)[1:] {
		s.EndHistory.Observe(version, cluster.FromWatch, fixture.Now())
	}
	if got := s.ObservedEndOf(g.VMI.UID).Cause; got != cluster.EndPodRemoved {
		t.Errorf("got cause %d", got)
	}
}

func TestOnlyTheTimeThatAShutdownTookProvesAKill(t *testing.T) {
	for name, test := range map[string]struct {
		changes changes
		took    time.Duration
		origin  cluster.Origin
		want    bool
	}{
		"stopped, and killed": {
			changes{fixture.VMIDeleted, fixture.GuestFails}, 30 * time.Second, cluster.FromWatch, true,
		},
		"evicted, and killed": {
			changes{fixture.PodEvicted, fixture.GuestFails}, 30 * time.Second, cluster.FromWatch, true,
		},
		"obeyed, and ended as Failed": {
			changes{fixture.VMIDeleted, fixture.GuestFails}, 2 * time.Second, cluster.FromWatch, false,
		},
		"obeyed at the last moment": {
			changes{fixture.VMIDeleted, fixture.GuestEnds}, 30 * time.Second, cluster.FromWatch, false,
		},
		"ended at an unknown time": {
			changes{fixture.VMIDeleted, fixture.GuestFails}, time.Hour, cluster.FromList, false,
		},
	} {
		g := fixture.VM("a", "n1",
			fixture.Spec(func(spec *virtv1.VirtualMachineInstanceSpec) {
				spec.TerminationGracePeriodSeconds = new(int64(30))
			}))
		s := fixture.Snapshot(g)
		versions := fixture.Versions(g, test.changes...)
		s.EndHistory.Observe(versions[0], cluster.FromWatch, fixture.Now())
		s.EndHistory.Observe(versions[1], test.origin, fixture.Now().Add(test.took))
		if got := s.ObservedEndOf(g.VMI.UID).Killed; got != test.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestAPodThatIsFirstSeenTerminatingIsJudgedByItsTimestamps(t *testing.T) {
	// The steps are a second apart.
	wait := fixture.EndingStep(func(vmi *cluster.VMI, _ *corev1.Pod, _ time.Time) cluster.Object { return vmi })
	for want, steps := range map[cluster.EndCause]changes{
		cluster.EndEvicted:    {fixture.PodEvicted, fixture.GuestEnds},
		cluster.EndPoweredOff: {fixture.GuestEnds, wait, wait, fixture.PodEvicted},
	} {
		g := fixture.VM("a", "n1")
		s := fixture.Snapshot(g)
		for _, version := range fixture.Versions(g, steps...) {
			s.EndHistory.Observe(version, cluster.FromList, fixture.Now())
		}
		if got := s.ObservedEndOf(g.VMI.UID).Cause; got != want {
			t.Errorf("got cause %d, want %d", got, want)
		}
	}
}

func TestAnEndIsForgottenLongAfterItsVMIHasGone(t *testing.T) {
	gone := fixture.VM("a", "n1").VMI
	left := fixture.VM("b", "n1").VMI
	recent := fixture.VM("c", "n1").VMI
	later := fixture.Now().Add(time.Hour)
	s := fixture.Snapshot()
	earlier := fixture.Snapshot()
	s.EndHistory.Observe(gone, cluster.FromDeleteEvent, fixture.Now())
	s.EndHistory.Observe(fixture.GuestEnds(left, nil, fixture.Now()), cluster.FromWatch, fixture.Now())
	s.EndHistory.Observe(recent, cluster.FromDeleteEvent, later)
	earlier.EndHistory = s.EndHistory.Clone()

	s.EndHistory.Forget([]cluster.Object{left}, later)

	for vmi, want := range map[*cluster.VMI]bool{gone: false, left: true, recent: true} {
		if got := s.ObservedEndOf(vmi.UID).Seen; got != want {
			t.Errorf("the end of %s is remembered: %v, want %v", vmi.Name, got, want)
		}
	}
	if !earlier.ObservedEndOf(gone.UID).Seen {
		t.Error("an earlier snapshot has changed")
	}
}
