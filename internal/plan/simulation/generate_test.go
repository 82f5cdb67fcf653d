package simulation

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/schedule"
)

// scenario is a world, and the roll that is asked of it.
type scenario struct {
	*world
	names   []string
	rules   schedule.Rules
	options plan.Options
	// killedAt is when the roll is killed and begun again. Zero means never.
	killedAt time.Duration
	// forecastAt is when the rest of the roll is forecast.
	forecastAt time.Duration
}

type generator struct {
	*rand.Rand
	scenario
}

func newGenerator(seed uint64) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), scenario: scenario{world: &world{}}}
	g.perNode = pick(g, 1, 2, 2, 2)
	g.perCluster = pick(g, 2, 5, 5, 5)
	g.rules = schedule.Rules{
		ID:         rollID,
		Width:      pick(g, 1, 2, 2, 3, 3, 4, 6),
		RebootTime: pick(g, time.Minute, 5*time.Minute, 10*time.Minute),
	}
	g.addNodes()
	g.addApps()
	g.addVMs()
	switch g.IntN(4) {
	case 0:
		g.addPair()
	case 1:
		g.addOrders()
	case 2:
		g.addPool()
	}
	return g
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

// scaled returns a time multiplied by something between two factors.
func (g *generator) scaled(d time.Duration, least, most float64) time.Duration {
	return time.Duration(float64(d) * (least + (most-least)*g.Float64()))
}

func (g *generator) addNodes() {
	size := 3 + g.IntN(7)
	members := pick(g, 0, 0, 3, 3, 5)
	etcd := g.oneIn(2)
	reboot := g.scaled(g.rules.RebootTime, 0.5, 1.5)
	for i, place := range g.Perm(size) {
		n := &node{reboot: g.scaled(reboot, 0.9, 1.1), settling: g.scaled(reboot, 0.01, 0.1)}
		n.name = fmt.Sprintf("n%02d", i)
		n.memory = pick[mebibytes](g, 24, 32, 32, 48) << 10
		if members <= size {
			// With a role for etcd, one member is a witness, and one server is no member.
			n.etcd = etcd && place < members
			n.server = place < members
			if etcd && members > 0 {
				n.server = place > 0 && place <= members
			}
		}
		g.nodes = append(g.nodes, n)
		if i < 2 || !g.oneIn(10) {
			g.names = append(g.names, n.name)
		}
	}
}

func (g *generator) addApps() {
	for i := range g.IntN(3) {
		g.addApp(&app{name: fmt.Sprint("app-", i)}, 2+g.IntN(2), g.oneIn(3))
	}
	if g.oneIn(6) {
		g.addApp(&app{name: "rook-ceph-osd", ceph: true}, 3+g.IntN(len(g.nodes)-2), true)
	}
}

// addApp puts its pods on different nodes, under a budget that can spare one.
func (g *generator) addApp(a *app, replicas int, tied bool) {
	memory := pick[mebibytes](g, 128, 512, 1024)
	for i, place := range g.Perm(len(g.nodes))[:replicas] {
		p := &pod{
			name:    fmt.Sprint(a.name, "-", i),
			memory:  memory,
			node:    g.nodes[place],
			ready:   true,
			created: -time.Hour,
		}
		a.pods = append(a.pods, p)
		if tied {
			p.home = p.node
		}
	}
	a.minAvailable = replicas - 1
	g.apps = append(g.apps, a)
}

// addVMs fills the nodes unevenly. A migration takes from half to twice as long as the planner assumes.
func (g *generator) addVMs() {
	full := pick(g, 0.3, 0.5, 0.65, 0.8)
	unmovable := g.oneIn(2)
	for _, n := range g.nodes {
		spare := mebibytes(float64(n.memory) * (1 - min(full*(0.6+0.8*g.Float64()), 1)))
		for {
			gibibytes := pick(g, 2, 4, 4, 8, 8, 16)
			v := &vm{copying: g.scaled(time.Duration(10+4*gibibytes)*time.Second, 0.5, 2)}
			v.name = fmt.Sprint("vm-", len(g.vms))
			v.node = n
			v.memory = mebibytes(gibibytes<<10) + launcherOverhead
			if g.free(n)-v.memory < spare {
				break
			}
			g.vms = append(g.vms, v)
			if unmovable && g.oneIn(6) {
				v.action = pick(g, restarts, stops)
			}
		}
	}
}

// addPair keeps two VMs apart, and has both go down. Only one of them has the anti-affinity.
func (g *generator) addPair() {
	if len(g.vms) == 0 {
		return
	}
	a := pick(g, g.vms...)
	b := pick(g, g.vms...)
	if a.node == b.node {
		return
	}
	a.partner = b
	b.partner = a
	a.avoids = b.name
	a.action = pick(g, restarts, stops)
	b.action = pick(g, restarts, stops)
}

// addOrders ranks the VMs that go down.
func (g *generator) addOrders() {
	for _, v := range g.vms {
		if v.action != migrates {
			v.order = g.IntN(3)
		}
	}
}

// addPool leaves one VM only one or two other nodes to choose from.
func (g *generator) addPool() {
	if len(g.vms) == 0 {
		return
	}
	v := pick(g, g.vms...)
	v.action = migrates
	v.needsPool = true
	v.node.inPool = true
	for range 2 {
		pick(g, g.nodes...).inPool = true
	}
}

// addTrouble gives the roll more rules, and has at least one thing go wrong.
func (g *generator) addTrouble() {
	g.rules.InOrder = g.oneIn(6)
	g.rules.SkipBlocked = g.oneIn(2)
	if g.oneIn(8) {
		g.rules.Window = new(g.scaled(g.rules.RebootTime, 1, 6))
	}
	if g.oneIn(8) {
		g.options.MaxShutdowns = new(g.IntN(4))
	} else if g.oneIn(4) {
		g.killedAt = g.scaled(g.rules.RebootTime, 0.01, 2)
	}
	g.forecastAt = g.scaled(g.rules.RebootTime, 0, 2)
	for range 1 + g.IntN(3) {
		n := g.node(pick(g, g.names...))
		trouble := g.IntN(8)
		switch {
		case trouble < 3 && len(g.vms) > 0:
			pick(g, g.vms...).failures = 1 + g.IntN(attempts)
		case trouble == 3 && len(g.vms) > 0:
			pick(g, g.vms...).action = refuses
		case trouble == 4:
			n.outcome = commandFails
		case trouble == 5:
			n.outcome = neverComesBack
		default:
			n.reboot = g.scaled(n.reboot, 2, 5)
		}
	}
}
