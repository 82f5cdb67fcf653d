package e2e

import (
	"errors"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/migrate"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

func TestMigrateLibrary(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2", "n3"))
	c.addOn("n1", fixture.VM("steered", ""), fixture.VM("flaky", "", knob.FailedCopies.To(1).OnGuest),
		fixture.VM("broken", "", knob.FailedCopies.To(99).OnGuest),
		fixture.VM("pinned", "", knob.NotMigratable.To("HostDeviceNotLiveMigratable").OnGuest))
	config := c.Tester().Config()
	move := func(name string) migrate.Move { return migrate.Move{Namespace: "default", Name: name} }

	for want, moves := range map[string][]migrate.Move{
		"is not running": {move("steered"), move("absent")},
		"is named twice": {move("steered"), move("steered")},
	} {
		_, err := migrate.Run(t.Context(), config, moves, migrate.Options{})
		refused := err != nil && strings.Contains(err.Error(), want)
		if !refused || len(c.migrations()) > 0 {
			t.Fatalf("got %v, want no migration and an error with %q", err, want)
		}
	}

	steered := move("steered")
	steered.NodeSelector = map[string]string{corev1.LabelHostname: "n3"}
	var done []string
	remaining, err := migrate.Run(t.Context(), config, []migrate.Move{steered, move("flaky")},
		migrate.Options{Parallel: 1, OnEvent: func(event report.Event) {
			if event.Type == report.EventDone {
				done = append(done, event.Object.Name)
			}
		}})
	on := c.running()
	finished := err == nil && len(remaining) == 0
	moved := on["steered"] == "n3" && on["flaky"] != "n1"
	if !finished || !moved {
		t.Errorf("got %v and %+v, with the VMs on %v", err, remaining, on)
	}
	if peak := c.Ledger.PeakMigrations(); peak != 1 || !slices.Equal(done, []string{"steered", "flaky"}) {
		t.Errorf("%d migrations ran at once, and %v were reported done", peak, done)
	}

	remaining, err = migrate.Run(t.Context(), config, []migrate.Move{move("broken"), move("pinned")},
		migrate.Options{Attempts: 1})
	if !errors.Is(err, migrate.ErrIncomplete) || len(remaining) != 2 {
		t.Errorf("got %v and %+v, want an error and both VMs", err, remaining)
	}
	if down := c.Ledger.Shutdowns(); len(down) > 0 {
		t.Errorf("%v went down", down.VMs())
	}
}
