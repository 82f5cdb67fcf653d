package guests

import (
	"fmt"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// warn puts something that has happened to a guest into both the log and the report. It begins with a verb.
func (m *Monitor) warn(g *guest, happened string) {
	m.config.Task.Log.Say(report.EventWarning, g.ref(), "it %s", happened)
	m.config.Warn(fmt.Sprintf("VM %s %s", g.ref(), happened))
}

// warnIfMissing warns once a guest has run at neither end of its migration for longer than a watch can lag.
func (m *Monitor) warnIfMissing(s *cluster.Snapshot, g *guest) {
	switch {
	case !launcher.NoGuestAtEitherEnd(s, g.vmi):
		g.missingSince = time.Time{}
	case g.missingSince.IsZero():
		g.missingSince = s.Now
	case s.Now.Sub(g.missingSince) >= watchLag:
		m.config.Task.Log.WarnOnce(g.ref(), "%s", launcher.DescribeNoGuest(g.vmi))
	}
}

// warnIfFrozen warns, once, of a guest that its migration off the node froze for unusually long.
func (m *Monitor) warnIfFrozen(g *guest) {
	state := g.vmi.Status.MigrationState
	migratedOffNode := state != nil && state.SourceNode == g.from
	if g.freezeReported || !migratedOffNode {
		return
	}
	if freeze := m.config.Migrator.DescribeFreeze(g.vmi); freeze != "" {
		g.freezeReported = true
		m.warn(g, freeze)
	}
}

// WarnOfLastFreezes is for the end of a run. It warns of the freezes whose source pod has yet to end.
func (m *Monitor) WarnOfLastFreezes() {
	for _, g := range m.guests {
		if g.vmi.IsRunning() && g.vmi.Status.NodeName != g.from {
			m.warnIfFrozen(g)
		}
	}
}

// warnIfKilled warns, once, of a guest that was killed on the node because it ignored the request to shut down.
func (m *Monitor) warnIfKilled(s *cluster.Snapshot, g *guest) {
	ending := s.ObservedEndOf(g.vmi.UID)
	killedOnNode := ending.Killed && ending.Node == g.from
	if g.killReported || !killedOnNode {
		return
	}
	g.killReported = true
	m.warn(g, fmt.Sprintf("did not shut down when asked, and was killed at the end of its grace period of %s; "+
		"its file systems may need a check", cluster.GracePeriod(g.vmi)))
}
