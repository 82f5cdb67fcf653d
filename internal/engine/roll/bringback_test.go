package roll

import (
	"errors"
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/enginetest"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestARollBringsItsVMsHomeAsItsDryRunSays(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		names := []string{"n1", "n2", "n3"}
		without, _ := DryRun(c.Context(), c.Session(), names, Options{InOrder: true})
		planned, _ := DryRun(c.Context(), c.Session(), names, Options{InOrder: true, BringBack: true})
		if planned.Estimate.Seconds <= without.Estimate.Seconds || len(without.BringBack) > 0 {
			c.Errorf("it should take %+v, and without --bring-back %+v", planned.Estimate, without.Estimate)
		}
		r, err := m.roll(Options{BringBack: true})
		if err != nil || len(r.BringBack) != 3 || len(planned.BringBack) != 3 {
			c.Errorf("got %v, with %v brought back, and %v planned", err, r.BringBack, planned.BringBack)
		}
		m.wantAllHome()
	})
}

func TestOnlyTheRunThatFinishesARollBringsVMsBack(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		options := Options{ID: "june", BringBack: true}
		m.stopAt("n3", options)
		c.WantWrites("migrate a, migrate b, migrate c", "migrate")
		m.mustRoll(options)
		m.wantAllHome()
	})
}

func TestAFinishedRollBringsVMsBackWhenItIsRunAgain(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		m.mustRoll(Options{ID: "june"})
		options := Options{ID: "june", BringBack: true}
		planned, err := DryRun(c.Context(), c.Session(), []string{"n1", "n2", "n3"}, options)
		if err != nil || len(planned.BringBack) != 3 {
			c.Errorf("got %v, with %v planned", err, planned.BringBack)
		}
		m.mustRoll(options)
		m.wantNodes("n1", "n2", "n3")
		m.wantAllHome()
	})
}

func TestBringingBackEndsNobodyElsesMaintenance(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		m.stopAt("n3", Options{ID: "june"})
		c.MustDrain("n1")
		m.mustRoll(Options{ID: "june", BringBack: true})
		m.wantCordoned("n1")
		if got := m.hosts(); got != [3]string{fake.Spare, "n2", "n3"} {
			c.Errorf("a, b and c run on %v", got)
		}
	})
}

func TestAVMThatCannotBeBroughtBackFailsTheRoll(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		m.mustRoll(Options{ID: "june"})
		c.FailedCopies = map[string]int{"a": 100}
		r, err := m.roll(Options{ID: "june", BringBack: true})
		if !errors.Is(err, run.ErrIncomplete) || len(r.BringBack) != 2 {
			c.Errorf("got %v, with %v brought back", err, r.BringBack)
		}
		c.WantRemaining(r, report.ReasonMigrationFailed, "the link went down")
	})
}

func TestAVMComesHomeOnceAnotherHasLeftItRoom(t *testing.T) {
	withThreeNodes(t, func(c *enginetest.Cluster, m *maintenance) {
		large := fixture.Memory("200Gi")
		c.Put(fixture.VM("a", "n1", large), fixture.VM("b", "n2", large))
		m.mustRoll(Options{BringBack: true})
		m.wantAllHome()
	})
}
