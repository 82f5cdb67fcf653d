package simulation

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/schedule"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

const (
	attempts      = 3
	settleTimeout = time.Hour
)

// run does for a Roll what the engine does, to a world. It goes on however many nodes fail.
type run struct {
	scenario
	oracle *oracle
	roll   *schedule.Roll
	api    api
	// seen is the world's snapshot, or nil if it has changed since.
	seen *cluster.Snapshot
	// drains are in the order in which they began.
	drains    []*drain
	incidents sets.Set[incident]
	// triedAhead has the node from which each VM was last moved ahead.
	triedAhead map[*vm]*node
}

type drain struct {
	node *node
	// avoid has the targets of each VM's failed migrations.
	avoid   map[types.UID][]string
	givenUp bool
}

// incident is something that happened in a run. They show what the scenarios reach.
type incident string

const (
	failedCommand   incident = "a failed command"
	lostNode        incident = "a node that never came back"
	failedMigration incident = "a failed migration"
	failedDrain     incident = "a VM whose every migration failed"
	stalledDrain    incident = "a drain that needed a failed node"
	resumption      incident = "a roll that was killed and resumed"
	narrowing       incident = "a node that could not go beside the others"
	storageWait     incident = "a node that waited for storage"
	shutdown        incident = "a VM that was shut down"
	movedAhead      incident = "a VM that moved ahead"
	shutdownWait    incident = "a node that waited for another's VM to be back"
	keptRoom        incident = "a migration that could have taken a later VM's room"
)

func simulate(s scenario) *run {
	r := &run{scenario: s, oracle: newOracle(s), api: api{}, incidents: sets.New[incident]()}
	r.triedAhead = map[*vm]*node{}
	r.begin()
	if s.killedAt > 0 {
		r.after(s.killedAt, r.kill)
	}
	r.after(s.forecastAt, r.forecast)
	r.step()
	for len(r.events) > 0 || len(r.drains) > 0 {
		if len(r.events) > 0 {
			r.tick()
		} else {
			r.stall()
		}
		r.seen = nil
		r.step()
	}
	r.oracle.ended()
	return r
}

func (r *run) snapshot() *cluster.Snapshot {
	if r.seen == nil {
		r.seen = r.api.snapshot(r.world)
	}
	return r.seen
}

func (r *run) begin() {
	r.roll = schedule.NewRoll(r.api.snapshot(r.world), r.names, r.rules, &r.options)
	r.drains = nil
	for _, name := range r.roll.Pending() {
		r.node(name).toCome = !r.node(name).cordoned
	}
}

// kill has a new roll pick up from the nodes' records. It would try a failed node again, which is not simulated.
func (r *run) kill() {
	if len(r.roll.Failed()) == 0 {
		r.incidents.Insert(resumption)
		r.begin()
	}
}

// forecast is what the live view asks for, wherever the roll stands.
func (r *run) forecast() {
	r.roll.SetElapsed(r.now)
	forecast, err := r.roll.Forecast(context.Background(), r.snapshot(), func(*plan.Node) {})
	if err != nil {
		panic(err) // Only a cancellation ends it early.
	}
	r.oracle.forecast(forecast)
}

// step does all that can be done without waiting.
func (r *run) step() {
	r.roll.SetElapsed(r.now)
	for _, d := range slices.Clone(r.drains) {
		r.stepDrain(d)
	}
	if len(r.roll.Pending()) > 0 && len(r.roll.Out()) < r.rules.Width {
		r.choose()
	}
	r.moveAhead()
	r.oracle.check()
}

func (r *run) choose() {
	choice := r.roll.TakeOutNext(r.snapshot())
	before := len(r.drains)
	if slices.ContainsFunc(choice.Refused, func(refusal schedule.Refusal) bool {
		return refusal.Reason == report.ReasonOthersOut
	}) {
		r.incidents.Insert(narrowing)
	}
	if slices.ContainsFunc(choice.Refused, func(refusal schedule.Refusal) bool {
		return strings.Contains(refusal.Message, "down together")
	}) {
		r.incidents.Insert(shutdownWait)
	}
	for _, planned := range choice.TakenOut {
		n := r.node(planned.Name)
		r.oracle.taking(n, r.drainingNodes())
		n.out = true
		n.cordoned = true
		n.toCome = false
		n.stage = draining
		r.seen = nil
		r.drains = append(r.drains, &drain{node: n, avoid: map[types.UID][]string{}})
		if planned.WaitsBecause != "" {
			r.incidents.Insert(storageWait)
		}
	}
	for _, d := range slices.Clone(r.drains[before:]) {
		r.stepDrain(d)
	}
}

func (r *run) drainingNodes() (nodes []*node) {
	for _, d := range r.drains {
		nodes = append(nodes, d.node)
	}
	return nodes
}

// stepDrain plans afresh, and acts in a drain's order: migrations, shutdowns, evictions.
func (r *run) stepDrain(d *drain) {
	hints := plan.Hints{Begun: true, Avoid: d.avoid, RollHints: r.roll.Hints(d.node.name)}
	n := plan.New(r.snapshot(), &r.options, hints).Drain(d.node.name)[0]
	r.roll.Update(n)
	if d.givenUp {
		stillMigrating := slices.ContainsFunc(r.vms, func(v *vm) bool { return v.node == d.node && v.target != nil })
		if !stillMigrating {
			r.fail(d.node, failedDrain)
		}
		return
	}
	if len(n.Blockers) > 0 {
		return
	}
	if slices.ContainsFunc(n.VMs, (*plan.VM).StaysUp) {
		r.migrateVMs(d, n)
		return
	}
	booting := slices.ContainsFunc(r.vms, func(v *vm) bool { return v.booting && v.downFor == d.node })
	mustWait := n.Blocked() || n.WaitsBecause != "" || booting
	if mustWait {
		return
	}
	switch {
	case n.HasShutdowns():
		r.shutDown(n.VMs[slices.IndexFunc(n.VMs, (*plan.VM).ShutsDown)])
		r.stepDrain(d)
	case n.Empty():
		r.maintain(d.node)
	default:
		evictedSome := r.evictPods(n)
		if evictedSome {
			r.stepDrain(d)
		}
	}
}

func (r *run) migrateVMs(d *drain, n *plan.Node) {
	for _, planned := range n.VMs {
		v := r.vm(planned.Name)
		toBegin := planned.Migrates() && !planned.Underway && v.target == nil
		if !toBegin || !r.hasSlot(d.node) {
			continue
		}
		target := r.schedule(v.memory, v.mayRunOn)
		if planned.AddedNodeSelector != nil {
			target = r.node(planned.Target)
		}
		canBegin := r.oracle.migrating(v, target, r.drainingNodes())
		if !canBegin {
			continue
		}
		// A second attempt keeps off the node that failed, whatever room that costs.
		isFirstAttempt := len(d.avoid[planned.UID]) == 0
		if isFirstAttempt && r.oracle.checkLaterVMs(v, target, r.drainingNodes()) {
			r.incidents.Insert(keptRoom)
		}
		r.seen = nil
		r.migrate(v, target, func() {
			r.incidents.Insert(failedMigration)
			d.avoid[planned.UID] = append(d.avoid[planned.UID], target.name)
			d.givenUp = d.givenUp || len(d.avoid[planned.UID]) == attempts
		})
	}
}

func (r *run) shutDown(planned *plan.VM) {
	v := r.vm(planned.Name)
	v.off = true
	v.downFor = v.node
	r.seen = nil
	r.roll.CountShutdowns(fixture.Namespace + "/" + v.name)
	r.oracle.shutDown(v)
	r.incidents.Insert(shutdown)
	if target := r.schedule(v.memory, v.mayRunOn); target != nil && planned.Action == report.VMRestart {
		r.boot(v, target)
	}
}

func (r *run) evictPods(n *plan.Node) (some bool) {
	for _, p := range n.Pods {
		evicted := r.evict(r.pod(p.Name))
		if evicted {
			some = true
			r.seen = nil
		}
	}
	return some
}

// maintain runs a node's command, and sees the node through to its outcome.
func (r *run) maintain(n *node) {
	r.endDrain(n)
	r.roll.MarkDrained(n.name)
	r.oracle.maintaining(n)
	n.stage = rebooting
	n.down = n.outcome != commandFails
	r.seen = nil
	switch n.outcome {
	case commandFails:
		r.after(time.Second, func() { r.fail(n, failedCommand) })
	case neverComesBack:
		r.after(settleTimeout, func() { r.fail(n, lostNode) })
	default:
		r.after(n.reboot, func() {
			n.stage = settling
			r.restore(n)
		})
		takes := n.reboot + n.settling
		if slices.ContainsFunc(r.vms, func(v *vm) bool { return v.downFor == n }) {
			takes += bootTime
		}
		r.after(takes, func() {
			n.stage = finished
			n.out = false
			r.roll.Finish(n.name, takes)
		})
	}
}

// stall fails the first drain, since nothing more will happen by itself.
func (r *run) stall() {
	r.oracle.stalled(r.drains[0].node)
	r.fail(r.drains[0].node, stalledDrain)
}

func (r *run) fail(n *node, cause incident) {
	r.endDrain(n)
	r.roll.Fail(n.name)
	n.out = false
	n.failed = true
	r.incidents.Insert(cause)
}

func (r *run) endDrain(n *node) {
	r.drains = slices.DeleteFunc(r.drains, func(d *drain) bool { return d.node == n })
}
