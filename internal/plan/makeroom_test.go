package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// mayReceive is the rule of --make-room: a VM goes only to another node that would take it but for room.
func (c tightCluster) mayReceive(vm, n int) bool {
	return n != 0 && n != c.vms[vm].node && !c.hasGroupMate(c.vms[vm], n)
}

// fewestMoves tries every sequence of moves, the shortest first. It returns -1 if none lets n1 be drained.
func (c tightCluster) fewestMoves() int {
	seen := sets.New[int]()
	states := []tightCluster{c}
	for moves := 0; len(states) > 0; moves++ {
		var next []tightCluster
		for _, state := range states {
			if state.fewestLeftOut(c.vmsOn(0), c.mayReceive) == 0 {
				return moves
			}
			next = append(next, c.afterOneMoreMove(state, seen)...)
		}
		states = next
	}
	return -1
}

// afterOneMoreMove returns the states that have not been seen, and that moving one more VM leads to.
func (c tightCluster) afterOneMoreMove(state tightCluster, seen sets.Set[int]) []tightCluster {
	var states []tightCluster
	for i, vm := range state.vms {
		mayMove := vm.node != 0 && !vm.restarts && vm.node == c.vms[i].node
		for n := range c.nodes {
			if !mayMove || !c.mayReceive(i, n) || !state.fits(vm, n) {
				continue
			}
			after := state.with(i, n)
			if !seen.Has(after.key()) {
				seen.Insert(after.key())
				states = append(states, after)
			}
		}
	}
	return states
}

// key tells apart the ways to place the VMs.
func (c tightCluster) key() int {
	key := 0
	for _, vm := range c.vms {
		key = key*len(c.nodes) + vm.node
	}
	return key
}

// carryOut makes the migrations of a plan, and fails the test if one does not fit. It holds back each that waits for
// room, and makes all the others at once, with their source pods still in place.
func (c tightCluster) carryOut(t *testing.T, n *Node) tightCluster {
	t.Helper()
	left := MovesInOrder([]*Node{n})
	for len(left) > 0 {
		var waiting []*VM
		during := c
		for i, vm := range left {
			leavesTarget := func(other *VM) bool { return other.From == vm.Target }
			if vm.AwaitsRoom() && slices.ContainsFunc(left[:i], leavesTarget) {
				waiting = append(waiting, vm)
				continue
			}
			successor := c.vms[tightVMIndex(vm.Name)]
			successor.node = tightNodeIndex(vm.Target)
			if !during.fits(successor, successor.node) {
				t.Fatalf("%s does not fit on %s in %+v", vm.Name, vm.Target, during)
			}
			during.vms = append(slices.Clip(during.vms), successor)
			c = c.with(tightVMIndex(vm.Name), successor.node)
		}
		left = waiting
	}
	return c
}

func TestMakeRoomAgainstBruteForce(t *testing.T) {
	byMoves := map[int]int{}
	for seed := range uint64(1000) {
		c := newTightCluster(seed, 4+int(seed%2))
		fewest := c.fewestMoves()
		if fewest == 0 && seed%10 != 0 {
			continue // Most clusters need no move.
		}
		byMoves[fewest]++

		s := c.snapshot()
		n := New(s, &Options{MakeRoom: true}, Hints{}).Drain("n1")[0]
		if n.Blocked() != (fewest < 0) || fewest >= 0 && len(n.MakeRoom) != fewest {
			t.Fatalf("seed %d: %v (blocked: %t), and brute force needs %d moves in %+v",
				seed, n.reportRoomMoves(), n.Blocked(), fewest, c)
		}
		if n.Blocked() {
			continue
		}
		if left := c.carryOut(t, n).vmsOn(0); len(left) > 0 {
			t.Fatalf("seed %d: %v stay on n1", seed, left)
		}
		for _, vm := range New(s, &Options{}, Hints{}).Drain("n1")[0].VMs {
			if vm.Action == report.VMBlocked && vm.Flag != "--make-room" {
				t.Fatalf("seed %d: %s is offered %q", seed, vm.Name, vm.Flag)
			}
		}
	}
	t.Log("clusters by the fewest moves:", byMoves)
	for moves := -1; moves <= 3; moves++ {
		if byMoves[moves] < 5 {
			t.Errorf("only %d clusters need %d moves", byMoves[moves], moves)
		}
	}
}

// roomInPieces has 12 GiB to move off n1, and 10 GiB free on each other node.
func roomInPieces(big, small []fixture.GuestOption, more ...cluster.Object) []cluster.Object {
	return append(more, nodeOf(16, "n1"), nodeOf(16, "n2"), nodeOf(16, "n3"),
		fixture.VM("big", "n1", append(big, launcherOf(12))...),
		fixture.VM("small2", "n2", append(small, launcherOf(6))...),
		fixture.VM("small3", "n3", append(small, launcherOf(6))...))
}

func TestMakeRoomMovesOnlyWhatADrainWouldMigrate(t *testing.T) {
	none := fixture.Eviction(virtv1.EvictionStrategyNone)
	for name, test := range map[string]struct {
		small      fixture.GuestOption
		migrateAll bool
		moves      bool
	}{
		"LiveMigrateIfPossible":   {small: fixture.Eviction(virtv1.EvictionStrategyLiveMigrateIfPossible), moves: true},
		"None":                    {small: none},
		"None with --migrate-all": {small: none, migrateAll: true, moves: true},
		"External":                {small: fixture.Eviction(virtv1.EvictionStrategyExternal)},
		"annotated migrate":       {small: plantest.OnDrain("migrate"), moves: true},
		"annotated restart":       {small: plantest.OnDrain("restart")},
		"annotated block":         {small: plantest.OnDrain("block")},
		"not migratable":          {small: unmigratable},
		"another scheduler": {
			small: fixture.Spec(func(spec *virtv1.VirtualMachineInstanceSpec) { spec.SchedulerName = "other" }),
		},
	} {
		t.Run(name, func(t *testing.T) {
			objects := roomInPieces(nil, []fixture.GuestOption{test.small})
			n := planN1(Options{MakeRoom: true, MigrateAll: test.migrateAll}, objects...)
			if n.Blocked() == test.moves || (len(n.MakeRoom) == 1) != test.moves {
				t.Errorf("moves %v, and big is %+v", n.reportRoomMoves(), n.VMs[0].VM)
			}
			offered := planN1(Options{MigrateAll: test.migrateAll}, objects...).VMs[0].Flag == "--make-room"
			if offered != test.moves {
				t.Errorf("--make-room is offered: %t", offered)
			}
		})
	}
}

func TestMakeRoomComesBeforeAShutdown(t *testing.T) {
	objects := roomInPieces(nil, nil)
	remedies := remedyOf(planN1(Options{}, objects...).VMs[0].Why)
	if room := strings.Index(remedies, "--make-room"); room < 0 || room > strings.Index(remedies, "--stop-vm") {
		t.Errorf("the remedies are %q", remedies)
	}
	stopped := planN1(Options{StopUnmovable: true}, objects...).VMs[0]
	plantest.WantWords(t, remedyOf(stopped.Why), "add --make-room")

	n := planN1(Options{MakeRoom: true, StopUnmovable: true}, objects...)
	big := n.VMs[0]
	if !big.Migrates() || big.WaitsForRoom != n.MakeRoom[0].Ref() || big.AddedNodeSelector == nil {
		t.Errorf("big is %+v, after %v", big.VM, big.WaitsForRoom)
	}
	if both := big.EstimatedSeconds + n.MakeRoom[0].EstimatedSeconds; n.SecondsLeft() < both {
		t.Errorf("the estimate is %v s, and the two migrations take %v s", n.SecondsLeft(), both)
	}
}

func TestMakeRoomForARestart(t *testing.T) {
	objects := roomInPieces([]fixture.GuestOption{fixture.Eviction(virtv1.EvictionStrategyNone)}, nil)
	if flag := planN1(Options{}, objects...).VMs[0].Flag; flag != "--make-room" {
		t.Errorf("the flag is %q", flag)
	}
	n := planN1(Options{MakeRoom: true, StopUnmovable: true}, objects...)
	if big := n.VMs[0]; big.Action != report.VMRestart || big.Target != n.MakeRoom[0].From {
		t.Fatalf("big is %+v", big.VM)
	}

	var hints Hints
	hints.Room.Remember([]*Node{n})
	hints.Room.Failed = vmiUIDs("small2", "small3")
	hints.Room.GivenUp = hints.Room.Failed
	s := fixture.Snapshot(append(objects, fixture.KubeVirt("v1.9.0"))...)
	big := New(s, &Options{MakeRoom: true, StopUnmovable: true}, hints).Drain("n1")[0].VMs[0]
	if big.Action != report.VMBlocked {
		t.Errorf("once the moves have failed, big is %+v", big.VM)
	}
	plantest.WantWords(t, big.Message, "have failed to migrate")
}

func vmiUIDs(names ...string) sets.Set[types.UID] {
	uids := sets.New[types.UID]()
	for _, name := range names {
		uids.Insert(fixture.VM(name, "").VMI.UID)
	}
	return uids
}

func TestMakeRoomHelpsThoseThatItCan(t *testing.T) {
	objects := []cluster.Object{
		nodeOf(64, "n1"), nodeOf(16, "n2"), nodeOf(16, "n3"),
		fixture.VM("big", "n1", launcherOf(12)), fixture.VM("bigger", "n1", launcherOf(13)),
		fixture.VM("huge", "n1", launcherOf(30)),
		fixture.VM("small2", "n2", launcherOf(6)), fixture.VM("small3", "n3", launcherOf(6)),
	}
	n := planN1(Options{MakeRoom: true, StopUnmovable: true}, objects...)
	migrating := cluster.Filter(n.VMs, (*VM).Migrates)
	if n.Blocked() || len(n.MakeRoom) != 1 || len(migrating) != 1 {
		t.Errorf("the plan is %+v", n.Report())
	}
	wantWarning(t, n, "bigger", "no moves of other VMs would make room")
}

func TestMakeRoomNeedsSteering(t *testing.T) {
	s := fixture.Snapshot(roomInPieces(nil, nil, fixture.KubeVirt("v1.5.0"))...)
	n := New(s, &Options{MakeRoom: true}, Hints{}).Drain("n1")[0]
	if !n.Blocked() || len(n.MakeRoom) > 0 {
		t.Errorf("the plan is %+v", n.Report())
	}
	wantWarning(t, n, "--make-room does nothing", "1.6")
	withoutFlag := New(s, &Options{}, Hints{}).Drain("n1")[0]
	if remedies := remedyOf(withoutFlag.VMs[0].Why); strings.Contains(remedies, "make-room") {
		t.Errorf("the remedies are %q", remedies)
	}
}

func TestMakeRoomKeepsToTheTargetSelectorAndTheBlockedNodes(t *testing.T) {
	blocked := plantest.NodeAnnotation("vmdrain.io/on-drain", "block")
	n := planN1(Options{MakeRoom: true},
		nodeOf(16, "n1"), nodeOf(16, "n2", blocked), nodeOf(16, "n3"), fixture.VM("big", "n1", launcherOf(12)),
		fixture.VM("small2", "n2", launcherOf(6)), fixture.VM("small3", "n3", launcherOf(6)))
	if moves := n.reportRoomMoves(); len(moves) != 1 || moves[0].Name != "small3" {
		t.Errorf("the moves are %v", moves)
	}
	onlyN2 := labels.SelectorFromSet(labels.Set{corev1.LabelHostname: "n2"})
	if n := planN1(Options{MakeRoom: true, TargetSelector: onlyN2}, roomInPieces(nil, nil)...); !n.Blocked() {
		t.Errorf("the moves are %v", n.reportRoomMoves())
	}
}

func TestMakeRoomMovesNoVMTwice(t *testing.T) {
	moved := plantest.Draining(
		undo.Resident{Namespace: fixture.Namespace, Name: "small2", From: "n4"}, plantest.Resident("small3"))
	n := planN1(Options{MakeRoom: true},
		nodeOf(16, "n1", moved), nodeOf(16, "n2"), nodeOf(16, "n3"), fixture.VM("big", "n1", launcherOf(12)),
		fixture.VM("small2", "n2", launcherOf(6)), fixture.VM("small3", "n3", launcherOf(6)))
	if !n.Blocked() {
		t.Errorf("the moves are %v", n.reportRoomMoves())
	}
}

func TestBringBackReturnsTheVMsThatMadeRoom(t *testing.T) {
	moved := plantest.Draining(
		undo.Resident{Namespace: fixture.Namespace, Name: "small2", From: "n2"}, plantest.Resident("big"))
	s := fixture.Snapshot(fixture.KubeVirt("v1.9.0"), nodeOf(16, "n1", moved), nodeOf(16, "n2"), nodeOf(16, "n3"),
		fixture.VM("big", "n2", launcherOf(12)), fixture.VM("small2", "n3", launcherOf(6)))
	var got []string
	for _, vm := range New(s, &Options{}, Hints{}).BringBack(s.Node("n1"), RestoreOptions{}) {
		got = append(got, fmt.Sprintf("%s %s to %s after %q", vm.Action, vm.Name, vm.Target, vm.WaitsForRoom.Name))
	}
	if want := []string{`migrate big to n1 after ""`, `migrate small2 to n2 after "big"`}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// midMove returns roomInPieces once a drain has asked for the move of small2, and that migration.
func midMove(big ...fixture.GuestOption) ([]cluster.Object, *cluster.Migration) {
	objects := roomInPieces(big, nil)
	objects[0] = nodeOf(16, "n1",
		plantest.Draining(undo.Resident{Namespace: fixture.Namespace, Name: "small2", From: "n2"}))
	migration := fixture.Migration("room", "small2")
	migration.Spec.AddedNodeSelector = map[string]string{corev1.LabelHostname: "n3"}
	migration.Labels = map[string]string{
		undo.NodeLabel:      "n1",
		undo.SourcePodLabel: string(fixture.VM("small2", "n2").Launcher.UID),
	}
	return append(objects, fixture.KubeVirt("v1.9.0")), migration
}

func TestAMoveIsFollowedUntilItsVMIShowsThatItHasEnded(t *testing.T) {
	objects, migration := midMove()
	migration.Status.Phase = virtv1.MigrationSucceeded
	n := New(fixture.Snapshot(append(objects, migration)...), &Options{MakeRoom: true}, Hints{}).Drain("n1")[0]
	if len(n.MakeRoom) != 1 || !n.MakeRoom[0].Underway || !n.VMs[0].AwaitsRoom() {
		t.Errorf("the plan is %+v", n.Report())
	}
}

func TestARestartIsNotStoppedIfAMoveOfAnEarlierRunFails(t *testing.T) {
	options := &Options{MakeRoom: true, StopUnmovable: true}
	objects, migration := midMove(fixture.Eviction(virtv1.EvictionStrategyNone))
	resumed := New(fixture.Snapshot(append(objects, migration)...), options, Hints{}).Drain("n1")
	if moves := resumed[0].MakeRoom; len(moves) != 1 || moves[0].Reason != report.ReasonAdopted {
		t.Fatalf("the plan is %+v", resumed[0].Report())
	}
	failed := vmiUIDs("small2", "small3")
	hints := Hints{Begun: true, Room: RoomHints{Failed: failed, GivenUp: failed}}
	hints.Room.Remember(resumed)
	if big := New(fixture.Snapshot(objects...), options, hints).Drain("n1")[0].VMs[0]; big.Action != report.VMBlocked {
		t.Errorf("big is %+v", big.VM)
	}
}

func TestRoomIsMadeForAVMThatArrivesLate(t *testing.T) {
	options := Options{MakeRoom: true}
	hints := Hints{Begun: true}
	hints.Room.Remember([]*Node{planN1(options, roomInPieces(nil, nil)...)})

	s := fixture.Snapshot(fixture.KubeVirt("v1.9.0"), nodeOf(16, "n1"), nodeOf(16, "n4"), nodeOf(16, "n5"),
		fixture.VM("late", "n1", launcherOf(12)),
		fixture.VM("small4", "n4", launcherOf(6)), fixture.VM("small5", "n5", launcherOf(6)))
	if n := New(s, &options, hints).Drain("n1")[0]; n.Blocked() || len(n.MakeRoom) != 1 {
		t.Errorf("the plan is %+v", n.Report())
	}
}
