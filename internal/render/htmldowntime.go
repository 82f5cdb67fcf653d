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
	shown       bool
}

// downtime is who is affected, by namespace.
type downtime struct {
	// All are the Affected and the Unaffected together.
	All, Affected, Unaffected []*namespace
	HasMoved                  bool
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
		for _, vm := range allVMs(n) {
			count(impactOn(r, n, vm), vm.Ref())
		}
		for _, b := range openedBudgets(r, n) {
			count(impactOpened, b.Ref())
		}
	}
	figures := []figure{
		newFigure(counted[impactBlocked].Len(), "VM", "in the way", "bad"),
		newFigure(counted[impactStillOff].Len(), "VM", "still off", "bad"),
		newFigure(counted[impactGone].Len(), "VM", "off for good", "bad"),
		newFigure(counted[impactNotBegun].Len(), "VM", "not moved yet", "warn"),
		newFigure(counted[impactOff].Len(), "VM", "switched off", "bad").evenIfZero(),
		newFigure(counted[impactReboot].Len(), "VM", "rebooted", "warn").evenIfZero(),
		newFigure(counted[impactOpened].Len(), "service", "affected", "warn").evenIfZero(),
		newFigure(counted[impactUnknown].Len(), "VM", "left to another program", "warn"),
		newFigure(counted[impactNone].Len(), "VM", "moved with no downtime", "good").evenIfZero(),
	}
	return filter(figures, func(f figure) bool { return f.shown })
}

func newFigure(count int, noun, label, tone string) figure {
	if count != 1 {
		noun += "s"
	}
	if count == 0 {
		tone = "none"
	}
	return figure{Count: count, Label: noun + " " + label, Tone: tone, shown: count > 0}
}

func (f figure) evenIfZero() figure {
	f.shown = true
	return f
}

func newDowntime(r *report.Report) *downtime {
	byName := map[string]*namespace{}
	namespaceOf := func(name string) *namespace {
		if byName[name] == nil {
			byName[name] = &namespace{Name: name}
		}
		return byName[name]
	}
	for _, n := range r.Nodes {
		for _, vm := range allVMs(n) {
			effect := impactOn(r, n, vm)
			if effect == impactBlocked || effect == impactNotBegun {
				continue // The sections on problems name it.
			}
			ns := namespaceOf(vm.Namespace)
			if effect == impactNone {
				ns.Moved = append(ns.Moved, vm.Name)
			} else {
				ns.add(vmOutage(r, n, vm))
			}
		}
		for _, b := range openedBudgets(r, n) {
			namespaceOf(b.Namespace).add(serviceOutage(r, n, b))
		}
	}
	d := &downtime{}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		ns := byName[name]
		d.All = append(d.All, ns)
		d.HasMoved = d.HasMoved || len(ns.Moved) > 0
		ns.Moved = sortedUnique(ns.Moved)
		if len(ns.Outages) > 0 {
			d.Affected = append(d.Affected, ns)
		} else {
			d.Unaffected = append(d.Unaffected, ns)
		}
	}
	return d
}

// add adds an outage, or only its times if the same thing happens to the same VM or service already.
func (ns *namespace) add(o outage) {
	for i, other := range ns.Outages {
		sameObject := other.Name == o.Name && other.Kind == o.Kind
		if sameObject && other.What == o.What {
			ns.Outages[i].Times = slices.Concat(other.Times, o.Times)
			return
		}
	}
	ns.Outages = append(ns.Outages, o)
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
		report.ReasonPowerCut:          "the power is to be cut",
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
		when += rebootLength(vm)
	case impactOff:
		o.What = "Switched off"
		when += untilBack(r, n, vm.Off)
	case impactGone:
		o.What = "Off for good"
		when += "with no end"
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

// rebootLength gives a time only if it was measured: a plan cannot know how long a guest takes to boot.
func rebootLength(vm report.VM) string {
	if vm.Seconds > 0 {
		return "for a reboot; the VM ran again after about " + text.Duration(vm.Seconds)
	}
	return "for a reboot, whose length depends on the guest"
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
	if slices.ContainsFunc(podsOf(n, b), func(pod report.Pod) bool { return pod.Stranded }) {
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

// untilBack says when a node is back in service. It has a time only for a roll, which puts the node back itself.
func untilBack(r *report.Report, n report.Node, stillOut bool) string {
	endsWithMaintenance := len(n.Timeline) > 0 && n.Timeline[len(n.Timeline)-1].Stage == report.StageMaintain
	if endsWithMaintenance && !stillOut {
		return "until " + moment(r, timelineEnd(n))
	}
	return "until the server is back in service"
}

// moment returns a time in the window: by the clock if it has happened.
func moment(r *report.Report, seconds float64) string {
	switch {
	case !isPlan(r) && !r.StartedAt.IsZero():
		return clockTime(r, r.StartedAt.Add(time.Duration(seconds*float64(time.Second))))
	case seconds < 1:
		return "the start"
	}
	return "+" + text.Duration(seconds)
}
