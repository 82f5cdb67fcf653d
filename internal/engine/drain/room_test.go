package drain_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/drain"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// roomInPieces has a VM on n1 that fits elsewhere only once small2 or small3 has moved.
func roomInPieces(big *fixture.Guest) []cluster.Object {
	small := fixture.Allocatable(corev1.ResourceMemory, "16Gi")
	return enginetest.Objects(
		fixture.Node("n2", small), fixture.Node("n3", small), fixture.Node(fake.Spare, fixture.Cordoned()),
		big.With(fixture.Memory("12Gi")),
		fixture.VM("small2", "n2", fixture.Memory("6Gi")), fixture.VM("small3", "n3", fixture.Memory("6Gi")))
}

func TestARestartWaitsUntilItsRoomHasBeenMade(t *testing.T) {
	enginetest.With(t, roomInPieces(enginetest.Restarted("big", "n1")), func(c *enginetest.Cluster) {
		c.Options.MakeRoom = true
		c.CopyTimes = map[string]time.Duration{"small2": 5 * time.Minute}
		c.MustDrain("n1")
		c.WantMinutes("migrate small2 0, restart big 5", "migrate", "restart")
	})
}

func TestAFailedMoveIsTriedAgainOnlyIfNoOtherWillDo(t *testing.T) {
	enginetest.With(t, roomInPieces(fixture.VM("big", "n1")), func(c *enginetest.Cluster) {
		c.Options.MakeRoom = true
		c.FailedCopies = map[string]int{"small2": 1, "small3": 1}
		c.MustDrain("n1")
		c.WantWrites("migrate small2, migrate small3, migrate small2, migrate big", "migrate")
	})
}

// rollWithNodeOut is a roll in which another node is about to come back.
type rollWithNodeOut struct{ fixedRoll }

func (rollWithNodeOut) Returning() []string { return []string{"n9"} }

func TestRoomIsMadeWhileADrainWaitsForOtherNodes(t *testing.T) {
	enginetest.With(t, roomInPieces(fixture.VM("big", "n1")), func(c *enginetest.Cluster) {
		c.Options.MakeRoom = true
		c.CopyTimes = map[string]time.Duration{"small2": time.Minute, "small3": time.Minute}
		c.FailedCopies = map[string]int{"small2": 99}
		blocked := fixture.VM("blocked", "n1", plantest.OnDrain("block"))
		time.AfterFunc(time.Second, func() { c.Put(blocked) })
		time.AfterFunc(time.Hour, func() { c.Delete(blocked) })

		s := c.LockedSession("n1")
		roll := rollWithNodeOut{fixedRoll{migrator: migration.NewMigrator(c, s.Options, s.Log)}}
		r, err := drain.New(s, []string{"n1"}, drain.Options{Roll: roll}).Run(c.Context())
		moved := report.Move{Namespace: fixture.Namespace, Name: "small3", From: "n3", To: "n2"}
		if err != nil || len(r.Nodes[0].MakeRoom) != 1 || r.Nodes[0].MakeRoom[0] != moved {
			c.Errorf("%v, after %s: %+v", err, c.WriteLog(), r)
		}
		c.WantWrites("migrate small2, migrate small3, migrate big", "migrate")
	})
}
