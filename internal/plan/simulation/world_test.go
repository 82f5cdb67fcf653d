package simulation

import (
	"cmp"
	"slices"
	"time"
)

// world is a cluster with its own scheduler, eviction API and clock. It shares no code with the planner.
type world struct {
	nodes []*node
	vms   []*vm
	apps  []*app
	// perNode and perCluster are KubeVirt's migration slots.
	perNode, perCluster int

	now    time.Duration
	events []event
}

// mebibytes are what a node has, and what a launcher or a pod requests.
type mebibytes int

type node struct {
	nodeState
	// reboot is from its command until it is back, and settling from then until it is finished.
	reboot, settling time.Duration
	outcome          outcome
	// out is set from its cordon until it has settled or failed.
	out, failed bool
	// toCome stands for the taint on the nodes that a roll has yet to take.
	toCome bool
}

// nodeState is what the API shows of a node.
type nodeState struct {
	name   string
	memory mebibytes
	// etcd and server are its roles.
	etcd, server bool
	// inPool is set if it can run the VMs that need the pool.
	inPool         bool
	cordoned, down bool
	// starting is set from its uncordon until its stopped VMs run again.
	starting bool
	stage    stage
}

// stage is how far a roll has got with a node.
type stage int

const (
	untouched stage = iota
	draining
	rebooting
	settling
	finished
)

// outcome is how a node's command and reboot end.
type outcome int

const (
	comesBack outcome = iota
	commandFails
	neverComesBack
)

type vm struct {
	vmState
	copying time.Duration
	// failures is how many of its migrations have yet to fail.
	failures int
	// partner is the VM that it must not share a node with, or nil.
	partner *vm
}

// isDown reports whether its guest does not run.
func (v *vm) isDown() bool { return v.off || v.booting }

// mayRunOn reports whether a node suits a VM, room aside.
func (v *vm) mayRunOn(n *node) bool {
	if v.needsPool && !n.inPool {
		return false
	}
	if v.partner == nil {
		return true
	}
	partnerIsThere := v.partner.node == n && !v.partner.off
	return !partnerIsThere && v.partner.target != n
}

// vmState is what the API shows of a VM.
type vmState struct {
	name   string
	memory mebibytes
	action vmAction
	order  int
	// avoids names the VM that its anti-affinity selects, if there is one.
	avoids    string
	needsPool bool
	// downFor is the node whose maintenance has it down, until it runs again.
	downFor *node
	// target is set while it migrates, since began.
	node, target *node
	began        time.Duration
	booting, off bool
}

// vmAction is how a VM leaves a node.
type vmAction int

const (
	migrates vmAction = iota
	restarts
	// stops is for a VM that is tied to its node.
	stops
	refuses
)

// app is a workload under a budget, or the OSDs of a Ceph cluster whose failure domain is the host.
type app struct {
	name         string
	minAvailable int
	ceph         bool
	pods         []*pod
}

type pod struct {
	name   string
	memory mebibytes
	// node is nil while it is pending, and home is set if it can run nowhere else.
	node, home *node
	ready      bool
	created    time.Duration
}

type event struct {
	at     time.Duration
	happen func()
}

func (w *world) after(wait time.Duration, happen func()) {
	w.events = append(w.events, event{w.now + wait, happen})
	slices.SortStableFunc(w.events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
}

// tick lets the next event happen.
func (w *world) tick() {
	next := w.events[0]
	w.now = next.at
	w.events = w.events[1:]
	next.happen()
	w.schedulePods()
}

func (w *world) node(name string) *node {
	return w.nodes[slices.IndexFunc(w.nodes, func(n *node) bool { return n.name == name })]
}

func (w *world) vm(name string) *vm {
	return w.vms[slices.IndexFunc(w.vms, func(v *vm) bool { return v.name == name })]
}

func (w *world) pod(name string) (*app, *pod) {
	for _, a := range w.apps {
		if i := slices.IndexFunc(a.pods, func(p *pod) bool { return p.name == name }); i >= 0 {
			return a, a.pods[i]
		}
	}
	panic("no pod " + name)
}

// free counts a VM that migrates on both its nodes.
func (w *world) free(n *node) mebibytes {
	free := n.memory
	for _, v := range w.vms {
		if v.node == n && !v.off || v.target == n {
			free -= v.memory
		}
	}
	for _, a := range w.apps {
		for _, p := range a.pods {
			if p.node == n {
				free -= p.memory
			}
		}
	}
	return free
}

// schedule is kube-scheduler: of the nodes that fit, the emptiest, and one with no taint if it can. The result
// may be nil.
func (w *world) schedule(memory mebibytes, suits func(*node) bool) (best *node) {
	var bestScore float64
	for _, n := range w.nodes {
		free := w.free(n)
		if n.cordoned || n.down || free < memory || !suits(n) {
			continue
		}
		score := float64(free) / float64(n.memory)
		if !n.toCome {
			score++
		}
		if best == nil || score > bestScore {
			best = n
			bestScore = score
		}
	}
	return best
}

func (w *world) schedulePods() {
	const start = 8 * time.Second
	for _, a := range w.apps {
		for _, p := range a.pods {
			if p.node != nil {
				continue
			}
			p.node = w.schedule(p.memory, func(n *node) bool { return p.home == nil || n == p.home })
			if p.node != nil {
				created := p.created
				w.after(start, func() { p.ready = p.ready || p.created == created })
			}
		}
	}
}

// evict is the eviction API. It lets any OSD go, as it would before Rook had caught up, so that only the roll
// protects Ceph.
func (w *world) evict(a *app, p *pod) bool {
	if p.ready && !a.ceph && count(a.pods, func(p *pod) bool { return p.ready }) <= a.minAvailable {
		return false
	}
	p.node = nil
	p.ready = false
	p.created = w.now
	w.schedulePods()
	return true
}

func (w *world) hasSlot(from *node) bool {
	return count(w.vms, func(v *vm) bool { return v.target != nil }) < w.perCluster &&
		count(w.vms, func(v *vm) bool { return v.target != nil && v.node == from }) < w.perNode
}

// migrate copies a VM, and calls failed if that comes to nothing.
func (w *world) migrate(v *vm, target *node, failed func()) {
	v.target = target
	v.began = w.now
	w.after(v.copying, func() {
		v.target = nil
		if v.failures > 0 {
			v.failures--
			failed()
		} else {
			v.node = target
		}
	})
}

const bootTime = 40 * time.Second

func (w *world) boot(v *vm, n *node) {
	v.node = n
	v.off = false
	v.booting = true
	w.after(bootTime, func() {
		v.booting = false
		v.downFor.starting = false
		v.downFor = nil
	})
}

// restore puts a node that has rebooted back in service.
func (w *world) restore(n *node) {
	n.down = false
	n.cordoned = false
	for _, v := range w.vms {
		if v.node == n && v.off {
			n.starting = true
			w.boot(v, n)
		}
	}
}

func count[T any](items []T, counts func(T) bool) (n int) {
	for _, item := range items {
		if counts(item) {
			n++
		}
	}
	return n
}
