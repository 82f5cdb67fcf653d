package schedule

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestARollKeepsOffANodeThatAnotherHasDrainedSinceItBegan(t *testing.T) {
	placed := func(stage undo.Stage, after time.Duration) fixture.NodeOption {
		return func(node *corev1.Node) {
			place := &undo.Roll{
				Header: undo.For(node.Name),
				ID:     "may",
				Stage:  stage,
				Time:   metav1.NewTime(fixture.Now().Add(after)),
			}
			place.Write(node)
		}
	}
	inService := fixture.Node("n2")
	drained := fixture.Node("n2", fixture.Cordoned(), fixture.OnRecord())
	ours := fixture.Node("n2", fixture.Cordoned(), fixture.OnRecord(), placed(undo.StageMaintain, 0))
	abandoned := fixture.Node("n2", fixture.Cordoned(), fixture.OnRecord(), placed(undo.StageMaintain, -time.Minute))
	rebooted := fixture.Node("n2", fixture.Cordoned(), fixture.OnRecord(), placed(undo.StageReturn, -time.Minute))
	for name, test := range map[string]struct {
		// firstRun is when an earlier run took n1, from the time of n2's record.
		firstRun    time.Duration
		before, now *corev1.Node
		takes       bool
	}{
		"in service":                            {time.Hour, inService, inService, true},
		"drained during this run":               {time.Hour, inService, drained, false},
		"drained before the roll":               {time.Hour, drained, drained, true},
		"drained between two runs":              {-time.Hour, drained, drained, false},
		"drained, and restored":                 {-time.Hour, drained, inService, true},
		"drained by an earlier run":             {-time.Hour, ours, ours, true},
		"drained after its turn was called off": {-time.Hour, abandoned, abandoned, false},
		"drained after its reboot":              {-time.Hour, rebooted, rebooted, false},
	} {
		finished := fixture.Node("n1", placed(undo.StageFinished, test.firstRun))
		roll := NewRoll(fixture.Snapshot(finished, test.before), []string{"n1", "n2"}, Rules{ID: "may", Width: 1},
			&plan.Options{})
		choice := roll.TakeOutNext(fixture.Snapshot(finished, test.now))
		if (len(choice.TakenOut) == 1) != test.takes || !test.takes && len(roll.pending) == 0 {
			t.Errorf("%s: got %+v", name, choice)
		}
	}
}
