package render

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// figure is one of the counts at the top of the page.
type figure struct {
	Count       int
	Label, Tone string
}

// downtime is who is affected, by namespace.
type downtime struct {
	// All are the Affected and the Spared together.
	All, Affected, Spared []*namespace
	HasMoved              bool
}

type namespace struct {
	Name    string
	Outages []outage
	// Moved are the VMs that only migrate.
	Moved []string
}

// outage is a row of the table of downtime.
type outage struct {
	Name, Kind, Server, What, Tone, When, Why string
}

func figuresOf(r *report.Report) []figure {
	counted := map[impact]sets.Set[report.Object]{}
	count := func(i impact, o report.Object) {
		if counted[i] == nil {
			counted[i] = sets.New[report.Object]()
		}
		counted[i].Insert(o)
	}
	for _, n := range r.Nodes {
		for _, vm := range n.VMs {
			count(impactOn(r, vm), vm.Ref())
		}
		for _, b := range openedBudgets(r, n) {
			count(impactOpened, b.Ref())
		}
	}
	var figures []figure
	for _, f := range []struct {
		impact            impact
		noun, label, tone string
		always            bool
	}{
		{impactBlocked, "VM", "in the way", "bad", false},
		{impactStillOff, "VM", "still off", "bad", false},
		{impactGone, "VM", "off for good", "bad", false},
		{impactNotBegun, "VM", "not moved yet", "warn", false},
		{impactOff, "VM", "switched off", "bad", true},
		{impactReboot, "VM", "rebooted", "warn", true},
		{impactOpened, "service", "briefly interrupted", "warn", true},
		{impactUnknown, "VM", "left to another program", "warn", false},
		{impactNone, "VM", "moved with no downtime", "good", true},
	} {
		n := len(counted[f.impact])
		if n != 1 {
			f.noun += "s"
		}
		if n == 0 {
			f.tone = "none"
		}
		if n > 0 || f.always {
			figures = append(figures, figure{Count: n, Label: f.noun + " " + f.label, Tone: f.tone})
		}
	}
	return figures
}

func newDowntime(r *report.Report) *downtime {
	byName := map[string]*namespace{}
	in := func(name string) *namespace {
		byName[name] = cmp.Or(byName[name], &namespace{Name: name})
		return byName[name]
	}
	for _, n := range r.Nodes {
		for _, vm := range n.VMs {
			switch impactOn(r, vm) {
			case impactNone:
				in(vm.Namespace).Moved = append(in(vm.Namespace).Moved, vm.Name)
			case impactBlocked, impactNotBegun: // The sections above name them.
			default:
				in(vm.Namespace).Outages = append(in(vm.Namespace).Outages, vmOutage(r, n, vm))
			}
		}
		for _, b := range openedBudgets(r, n) {
			in(b.Namespace).Outages = append(in(b.Namespace).Outages, outage{
				Name: b.Name, Kind: "service", Server: n.Name, What: "Briefly interrupted", Tone: "warn",
				When: "From " + stageTime(r, n, report.StageEvict) + ", until a new copy has started", Why: "its availability rule (PDB) is opened: " + b.Message,
			})
		}
	}
	d := &downtime{}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		ns := byName[name]
		d.All, d.HasMoved = append(d.All, ns), d.HasMoved || len(ns.Moved) > 0
		if ns.Moved = slices.Compact(slices.Sorted(slices.Values(ns.Moved))); len(ns.Outages) > 0 {
			d.Affected = append(d.Affected, ns)
		} else {
			d.Spared = append(d.Spared, ns)
		}
	}
	return d
}

func vmOutage(r *report.Report, n report.Node, vm report.VM) outage {
	o := outage{Name: vm.Name, Kind: "VM", Server: n.Name, Tone: "bad", Why: vm.Message}
	from := stageTime(r, n, report.StageShutDown)
	if !vm.StartedAt.IsZero() {
		from = clockTime(r, vm.StartedAt)
	}
	switch impactOn(r, vm) {
	case impactReboot:
		o.What, o.Tone, o.When = "Rebooted", "warn", "From "+from
		if seconds := cmp.Or(vm.Seconds, vm.EstimatedSeconds); seconds > 0 {
			o.When += ", for about " + text.Duration(seconds) + " plus its own start-up"
		}
	case impactOff:
		o.What, o.When = "Switched off", "From "+from+" until "+n.Name+" is back in service"
		if last := len(n.Timeline) - 1; last >= 0 && n.Timeline[last].Stage == report.StageMaintain && !vm.Off {
			o.When = "From " + from + " until " + timeInto(r, n.Timeline[last].End)
		}
	case impactGone:
		o.What, o.When = "Off for good", "From "+from+"; it cannot be started again"
	case impactStillOff:
		o.What, o.When = "Still off", "It was not running when the work ended"
	default:
		o.What, o.Tone, o.When = "Left to another program", "warn", "That program decides whether it goes down"
	}
	return o
}

// stageTime returns when a node's stage begins.
func stageTime(r *report.Report, n report.Node, stage report.Stage) string {
	i := slices.IndexFunc(n.Timeline, func(span report.Span) bool { return span.Stage == stage })
	if i < 0 || commandOf(r) == report.CommandCheck { // That has no order.
		return "the work on " + n.Name
	}
	return timeInto(r, n.Timeline[i].Start)
}

// timeInto returns a moment of the window: by the clock if it has happened.
func timeInto(r *report.Report, seconds float64) string {
	switch {
	case !forecast(r) && !r.StartedAt.IsZero():
		return clockTime(r, r.StartedAt.Add(time.Duration(seconds*float64(time.Second))))
	case seconds < 1:
		return "the start"
	}
	return text.Duration(seconds) + " after the start"
}
