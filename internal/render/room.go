package render

import (
	"fmt"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// allVMs returns the VMs of other nodes that make room for a node's, and then its own. They count alike.
func allVMs(n report.Node) []report.VM { return slices.Concat(vmsMakingRoom(n), n.VMs) }

func vmsMakingRoom(n report.Node) []report.VM {
	return transform(n.MakeRoom, func(m report.Move) report.VM {
		message := fmt.Sprintf("it leaves %s, to make room for the VMs of %s", m.From, n.Name)
		return report.VM{
			Namespace: m.Namespace,
			Name:      m.Name,
			Action:    report.VMMigrate,
			Target:    m.To,
			Why:       report.Why{Reason: report.ReasonMakingRoom, Message: message},
			Done:      wasBegun(n), // A run lists only the moves that it has made.
		}
	})
}

// movesForRoom prints the VMs that make room for those of some nodes. Many are summed up, unless the style is wide.
func (p *printer) movesForRoom(nodes []report.Node) {
	nodes = filter(nodes, func(n report.Node) bool { return len(n.MakeRoom) > 0 })
	var rows []row
	for _, n := range nodes {
		for _, m := range n.MakeRoom {
			rows = append(rows, row{cells: []string{labelOfMove(m)}, note: routeOf(m) + ", for " + n.Name})
		}
	}
	if len(rows) == 0 {
		return
	}
	p.heading(bold, "Making room: other nodes' VMs, live-migrated first")
	if len(rows) <= maxListed || p.Wide {
		p.table("  ", rows)
		return
	}
	shares := transform(nodes, func(n report.Node) string { return fmt.Sprintf("%d for %s", len(n.MakeRoom), n.Name) })
	p.paragraphf(plain, "  ", "%d moves, which -o wide lists: %s", len(rows), text.ShortList(shares))
}

// labelOfMove returns "VM shop/db".
func labelOfMove(m report.Move) string {
	return label(report.Object{Kind: report.KindVM, Namespace: m.Namespace, Name: m.Name})
}

// routeOf returns "from n1 to n2".
func routeOf(m report.Move) string { return "from " + m.From + " to " + m.To }

// roomNotes returns, for the ticket, the moves that make room. A run leaves out those of nodes that it never began.
func roomNotes(r *report.Report) []note {
	var notes []note
	for _, n := range withoutLeftOut(r) {
		if !isPlan(r) && !wasBegun(n) {
			continue
		}
		for _, m := range n.MakeRoom {
			notes = append(notes, note{labelOfMove(m), routeOf(m) + ", for " + n.Name})
		}
	}
	return notes
}
