package lifecycle

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestWhatTheEndOfAGuestMeans(t *testing.T) {
	type story = []fixture.EndingStep
	const (
		none     = virtv1.EvictionStrategyNone
		live     = virtv1.EvictionStrategyLiveMigrate
		external = virtv1.EvictionStrategyExternal
	)
	evicted := story{fixture.PodEvicted, fixture.GuestEnds}
	deleted := story{fixture.PodDeleted, fixture.GuestEnds}
	for name, test := range map[string]struct {
		strategy virtv1.EvictionStrategy
		story    story
		// due is set if the drain was to shut it down, and discarded if for good.
		due, discarded bool
		want           EndVerdict
	}{
		"stopped by its owner": {
			strategy: live,
			story:    story{fixture.VMIDeleted, fixture.GuestFails},
			want:     VerdictStopped,
		},
		"powered off": {
			strategy: live,
			story:    story{fixture.GuestEnds, fixture.PodEnds},
			want:     VerdictStopped,
		},
		"powered off, or not":            {strategy: live, story: story{fixture.GuestEnds}, want: VerdictOpen},
		"crashed":                        {strategy: live, story: story{fixture.GuestFails}, want: VerdictLost},
		"crashed, or killed by eviction": {strategy: none, story: story{fixture.GuestFails}, want: VerdictOpen},
		"crashed before its restart": {
			strategy: none,
			story:    story{fixture.GuestFails, fixture.PodEnds},
			due:      true,
			want:     VerdictLost,
		},
		"evicted, as it allows": {strategy: none, story: evicted, want: VerdictRestart},
		"evicted, and killed": {
			strategy: none,
			story:    story{fixture.PodEvicted, fixture.GuestFails},
			want:     VerdictRestart,
		},
		"evicted past KubeVirt's webhook": {strategy: live, story: evicted, want: VerdictLost},
		"its pod deleted":                 {strategy: none, story: deleted, want: VerdictLost},
		"preempted": {
			strategy: none,
			story:    story{fixture.PodPreempted, fixture.GuestEnds},
			want:     VerdictLost,
		},
		"its pod deleted before its turn": {strategy: live, story: deleted, due: true, want: VerdictRestart},
		"discarded": {
			strategy:  live,
			story:     deleted,
			due:       true,
			discarded: true,
			want:      VerdictStopped,
		},
		"taken off by its own controller": {strategy: external, story: deleted, want: VerdictStopped},
		"crashed under its own controller": {
			strategy: external,
			story:    story{fixture.GuestFails, fixture.PodEnds},
			want:     VerdictLost,
		},
	} {
		g := fixture.VM("a", "n1", fixture.Eviction(test.strategy))
		entry := plantest.Resident("a")
		entry.Down = test.due
		s := fixture.Snapshot(g, fixture.Node("n1", plantest.Draining(entry)))
		s.EndHistory = fixture.WatchedEndings(g, test.story...)
		var discarded []types.NamespacedName
		if test.discarded {
			discarded = []types.NamespacedName{{Namespace: fixture.Namespace, Name: "a"}}
		}
		if got := JudgeEnd(s, discarded, g.VMI); got.Verdict != test.want {
			t.Errorf("%s: got %+v, want verdict %d", name, got, test.want)
		}
	}
}

func TestWhichLossesALaterRunFinds(t *testing.T) {
	for name, test := range map[string]struct {
		end              fixture.EndingStep
		arrived, ended   time.Duration
		podLeft, drained bool
		want             bool
	}{
		"it crashed": {
			end:     fixture.GuestFails,
			arrived: 30 * time.Minute,
			ended:   time.Minute,
			podLeft: true,
			want:    true,
		},
		"its pod went as it arrived": {
			end:     fixture.GuestEnds,
			arrived: time.Minute,
			ended:   time.Minute,
			want:    true,
		},
		"it shut itself down as it arrived": {
			end:     fixture.GuestEnds,
			arrived: time.Minute,
			ended:   time.Minute,
			podLeft: true,
		},
		"it ended later, and its pod went": {end: fixture.GuestEnds, arrived: 30 * time.Minute, ended: time.Minute},
		"it crashed before the drain":      {end: fixture.GuestFails, arrived: 3 * time.Hour, ended: 2 * time.Hour},
		"it crashed after the drain": {
			end:     fixture.GuestFails,
			arrived: 30 * time.Minute,
			ended:   time.Minute,
			drained: true,
		},
	} {
		g := fixture.VM("a", "n2", plantest.ArrivedAgo(test.arrived)).RunStrategy(virtv1.RunStrategyManual)
		g.VMI.Status.PhaseTransitionTimestamps = []virtv1.VirtualMachineInstancePhaseTransitionTimestamp{
			{Phase: virtv1.Running, PhaseTransitionTimestamp: metav1.NewTime(fixture.Now().Add(-24 * time.Hour))},
		}
		test.end(g.VMI, nil, fixture.Now().Add(-test.ended))
		g.Launcher.Status.Phase = corev1.PodSucceeded
		if !test.podLeft {
			g.Launcher = nil
		}
		node := fixture.Node("n1", plantest.Draining(plantest.Resident("a")))
		record, _ := undo.ReadNode(node)
		record.Drained = test.drained
		record.Write(node)
		s := fixture.Snapshot(g, node)
		for _, o := range s.Objects() {
			s.EndHistory.Observe(o, cluster.FromList, s.Now)
		}
		if got := UnnoticedLosses(s, nil, "n1"); (len(got) == 1) != test.want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
