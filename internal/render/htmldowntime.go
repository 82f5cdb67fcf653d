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
	Name, Kind, What, Tone string
	// Why is in plain words, and Detail in the plan's.
	Why, Detail string
	// Times has more than one entry if a roll comes to the same VM or service again.
	Times []note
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
			count(impactOn(r, n, vm), vm.Ref())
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
		{impactOpened, "service", "affected", "warn", true},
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
			switch impactOn(r, n, vm) {
			case impactNone:
				in(vm.Namespace).Moved = append(in(vm.Namespace).Moved, vm.Name)
			case impactBlocked, impactNotBegun: // The sections above name them.
			default:
				in(vm.Namespace).add(vmOutage(r, n, vm))
			}
		}
		for _, b := range openedBudgets(r, n) {
			in(b.Namespace).add(serviceOutage(r, n, b))
		}
	}
	d := &downtime{}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		ns := byName[name]
		d.All = append(d.All, ns)
		d.HasMoved = d.HasMoved || len(ns.Moved) > 0
		ns.Moved = slices.Compact(slices.Sorted(slices.Values(ns.Moved)))
		if len(ns.Outages) > 0 {
			d.Affected = append(d.Affected, ns)
		} else {
			d.Spared = append(d.Spared, ns)
		}
	}
	return d
}

func (ns *namespace) add(o outage) {
	if i := slices.IndexFunc(ns.Outages, func(other outage) bool {
		return other.Name == o.Name && other.Kind == o.Kind && other.What == o.What
	}); i >= 0 {
		ns.Outages[i].Times = append(ns.Outages[i].Times, o.Times...)
	} else {
		ns.Outages = append(ns.Outages, o)
	}
}

// plainWhy returns "" for a reason that has no plain words.
func plainWhy(reason report.Reason) string {
	return map[report.Reason]string{
		report.ReasonStrategyNone:      "it is set up to reboot, not to move",
		report.ReasonAnnotated:         "its owner has asked for this",
		report.ReasonNotMigratable:     "it cannot move while it runs",
		report.ReasonNoTargetNode:      "no other server can take it",
		report.ReasonQuota:             "its namespace has too little quota for a move",
		report.ReasonNotRestartable:    "it cannot be moved, and has been given up",
		report.ReasonResumed:           "an earlier run shut it down",
		report.ReasonExternal:          "another program is in charge of moving it",
		report.ReasonSingleReplica:     "it has only one copy, so its PDB is opened",
		report.ReasonSingleNode:        "there is no other server, so its PDB is opened",
		report.ReasonKubeVirtComponent: "it can run on no other server, so its PDB is opened",
		report.ReasonActiveStandby:     "a standby copy has to take over, so its PDB is opened",
		report.ReasonUnhealthyPods:     "it is failing already, so its PDB is opened",
		report.ReasonNamed:             "the administrator lets its PDB be opened",
	}[reason]
}

func vmOutage(r *report.Report, n report.Node, vm report.VM) outage {
	o := outage{
		Name:   vm.Name,
		Kind:   "VM",
		Tone:   "bad",
		Why:    cmp.Or(plainWhy(vm.Reason), vm.Message),
		Detail: vm.Message,
	}
	when := fromStage(r, n, report.StageShutDown)
	if !vm.StartedAt.IsZero() {
		when = "from " + clockTime(r, vm.StartedAt) + " "
	}
	switch impactOn(r, n, vm) {
	case impactReboot:
		o.What = "Rebooted"
		o.Tone = "warn"
		if seconds := cmp.Or(vm.Seconds, vm.EstimatedSeconds); seconds > 0 {
			when += "for about " + text.Duration(seconds)
		}
	case impactOff:
		o.What = "Switched off"
		when = when + untilBack(r, n, vm.Off)
	case impactGone:
		o.What = "Off for good"
		when = when + "with no end"
	case impactStillOff:
		o.What = "Still off"
		when = "it was not running when the work ended"
	default:
		o.What = "Handed over"
		o.Tone = "warn"
		when = "that program decides"
	}
	o.Times = []note{{n.Name, when}}
	return o
}

func serviceOutage(r *report.Report, n report.Node, b report.Budget) outage {
	o := outage{
		Name:   b.Name,
		Kind:   "service",
		What:   "Interrupted",
		Tone:   "warn",
		Why:    cmp.Or(plainWhy(b.Reason), b.Message),
		Detail: b.Message,
	}
	if b.Reason == report.ReasonNamed || b.Reason == report.ReasonUnhealthyPods {
		o.What = "A copy short"
	}
	until := "until replaced"
	if slices.ContainsFunc(n.Pods, func(pod report.Pod) bool {
		return pod.Stranded && pod.Namespace == b.Namespace && slices.Contains(b.Pods, pod.Name)
	}) {
		o.Tone = "bad"
		until = untilBack(r, n, n.Result == report.Incomplete)
	}
	o.Times = []note{{n.Name, fromStage(r, n, report.StageEvict) + until}}
	return o
}

// fromStage says when a node's stage begins, if that is known. A check has no order.
func fromStage(r *report.Report, n report.Node, stage report.Stage) string {
	i := slices.IndexFunc(n.Timeline, func(span report.Span) bool { return span.Stage == stage })
	if i < 0 || commandOf(r) == report.CommandCheck {
		return ""
	}
	return "from " + moment(r, n.Timeline[i].Start) + " "
}

// untilBack has a time only for a roll, which puts the node back itself.
func untilBack(r *report.Report, n report.Node, stillOut bool) string {
	if last := len(n.Timeline) - 1; last >= 0 && n.Timeline[last].Stage == report.StageMaintain && !stillOut {
		return "until " + moment(r, n.Timeline[last].End)
	}
	return "until the server is back in service"
}

// moment returns a time in the window: by the clock if it has happened.
func moment(r *report.Report, seconds float64) string {
	switch {
	case !forecast(r) && !r.StartedAt.IsZero():
		return clockTime(r, r.StartedAt.Add(time.Duration(seconds*float64(time.Second))))
	case seconds < 1:
		return "the start"
	}
	return "+" + text.Duration(seconds)
}
