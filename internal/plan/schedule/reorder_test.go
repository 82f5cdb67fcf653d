package schedule

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// zonePairs returns nodes in three zones, each with six VMs and room for eight. An anti-affinity keeps every VM out
// of the zone of its partner on a neighbouring node, so it can move only to the third.
func zonePairs(nodes int) (s *cluster.Snapshot, names []string) {
	var objects []cluster.Object
	for i := range nodes {
		name := fmt.Sprintf("n%02d", i)
		names = append(names, name)
		objects = append(objects, sized(name, "18Gi", fixture.Zone(fmt.Sprint("z", i%3))))
		for j := range 6 {
			pair := fmt.Sprint(i/2, "-", j)
			apart := fixture.AwayFrom(fixture.Term(corev1.LabelTopologyZone, "pair", pair))
			vm := fixture.VM(fmt.Sprint(name, "-", j), name, fixture.LikePod(fixture.Labels("pair", pair), apart))
			objects = append(objects, vm)
		}
	}
	return snapshotOf(objects...), names
}

func TestZonesGoInTurnIfVMsHaveToLeaveThem(t *testing.T) {
	s, names := zonePairs(30)
	for _, width := range []int{1, 4, 10} {
		forecast, err := NewRoll(s, names, wide(width), &plan.Options{}).Forecast(t.Context(), s, func(*plan.Node) {})
		if err != nil || forecast.Result != report.Drainable {
			t.Fatalf("at width %d the roll is %s: %v", width, forecast.Result, err)
		}
		taken := make([]int, 3)
		for _, name := range namesIn(forecast) {
			taken[slices.Index(names, name)%3]++
			if slices.Max(taken)-slices.Min(taken) > 2 {
				t.Fatalf("at width %d the zones have had %v nodes taken", width, taken)
			}
		}
	}
}

func TestZonesDoNotMatterIfVMsMayStayInThem(t *testing.T) {
	s := snapshotOf(nodesWith(fixture.Zone("z1"), "a", "b"), nodesWith(fixture.Zone("z2"), "c", "d"),
		fixture.VM("x", "d", avoidsZoneOf("dc")))
	wantChoice(t, NewRoll(s, []string{"a", "b", "c", "d"}, wide(2), &plan.Options{}).TakeOutNext(s), "[a b] []")
}

// The VM on b can go only to c, which has no room for it until its own drain. By load, b would go first.
func TestANodeThatWouldStopAVMForLackOfRoomGoesLater(t *testing.T) {
	fast := inPool("fast")
	s := snapshotOf(sized("b", "24Gi", fast), sized("c", "24Gi", fast), sized("spare", "24Gi"),
		large("confined", "b", needsPool("fast")), large("free", "c"), fixture.VM("small", "c"))
	for _, width := range []int{1, 2} {
		r := NewRoll(s, []string{"b", "c"}, wide(width), &plan.Options{StopUnmovable: true})
		wantChoice(t, r.Clone().TakeOutNext(s), "[c] []")
		wantEveryVMPlaced(t, r, s)
	}
}

func TestANodeWhoseVMCanNeverMoveKeepsItsPlace(t *testing.T) {
	s := snapshotOf(sized("b", "24Gi", inPool("fast")), sized("c", "24Gi"), sized("spare", "24Gi"),
		large("confined", "b", needsPool("fast")), large("free", "c"), fixture.VM("small", "c"))
	wantChoice(t, NewRoll(s, []string{"b", "c"}, wide(1), &plan.Options{StopUnmovable: true}).TakeOutNext(s), "[b] []")
}

// If the emptiest go first, the VM on d finds a, the only other node of its pool, full.
func TestARollTriesAgainWithTheNodeThatItCrowdedOutFirst(t *testing.T) {
	fast := inPool("fast")
	s := snapshotOf(sized("a", "27Gi", fast), sized("b", "27Gi"), sized("c", "27Gi"), sized("d", "18Gi", fast),
		fixture.VM("v", "a", fixture.Memory("8Gi"), needsPool("fast")),
		fixture.VM("w", "b", fixture.Memory("17Gi")), fixture.VM("x", "b", fixture.Memory("8Gi")),
		fixture.VM("y", "c", fixture.Memory("26Gi")),
		fixture.VM("z", "d", fixture.Memory("8Gi"), needsPool("fast")))
	for _, options := range []*plan.Options{{}, {StopUnmovable: true}} {
		r := NewRoll(s, []string{"a", "b", "c", "d"}, wide(1), options)
		wantEveryVMPlaced(t, r, s)
		wantChoice(t, r.TakeOutNext(s), "[d] []")
	}
}

func TestARollSaysWhenItIsTheCauseOfABlocker(t *testing.T) {
	s := snapshotOf(sized("a", "24Gi"), sized("b", "24Gi", inPool("fast")), sized("spare", "24Gi", inPool("fast")),
		large("early", "a"), large("late", "b", needsPool("fast")))
	b := forecastOf(t, NewRoll(s, []string{"a", "b"}, inOrder(1), &plan.Options{}), s).Nodes[1]
	if b.Result != report.Blocked || len(b.Warnings) != 1 {
		t.Fatalf("got %+v", b)
	}
	plantest.WantWords(t, b.Warnings[0], "have room now, but not after the roll's earlier nodes")
}

func TestANodeThatPlainlyLacksRoomIsRefusedWithoutAPlan(t *testing.T) {
	fast := inPool("fast")
	s := snapshotOf(sized("a", "24Gi", fast), sized("b", "24Gi", fast), sized("c", "8Gi", fast), sized("d", "64Gi"),
		fixture.VM("x", "b", fixture.Memory("6Gi"), needsPool("fast")),
		fixture.VM("y", "b", fixture.Memory("6Gi"), needsPool("fast")))
	r := NewRoll(s, []string{"a", "b"}, wide(2), &plan.Options{})
	wantChoice(t, r.TakeOutNext(s), "[a] [b:OthersOut]")
	n, refusal := r.newNodeCheck(plan.New(s, r.options, plan.Hints{})).judge("b")
	if n != nil {
		t.Error("it was planned")
	}
	plantest.WantWords(t, refusal.Message,
		"need 12.5 GiB of memory, and the nodes that could take them have 8 GiB free")
}
