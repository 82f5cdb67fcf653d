package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// KeepsFailoverMargin reports whether --failover is given.
func (o *Options) KeepsFailoverMargin() bool { return o.FailoverNodes > 0 || o.FailoverLabel != "" }

// failoverAsked returns the value of --failover.
func (o *Options) failoverAsked() string {
	return cmp.Or(o.FailoverLabel, strconv.Itoa(o.FailoverNodes))
}

// CheckFailover fails if --failover asks about a failure that a cluster cannot have while some of its nodes are out.
func (o *Options) CheckFailover(s *cluster.Snapshot, nodesOut int) error {
	if others := len(s.Nodes) - nodesOut; o.FailoverNodes > others {
		return fmt.Errorf("--failover=%d is more nodes than there are to fail: the cluster has %s",
			o.FailoverNodes, text.Count(others, "other node"))
	}
	hasLabel := func(node *corev1.Node) bool { return metav1.HasLabel(node.ObjectMeta, o.FailoverLabel) }
	if o.FailoverLabel != "" && !slices.ContainsFunc(s.Nodes, hasLabel) {
		return fmt.Errorf("--failover=%s: no node has that label", o.FailoverLabel)
	}
	return nil
}

// mostRetargets bounds the further plans that are made to keep a margin.
const mostRetargets = 4

// margin is the verdict on the failures that --failover asks about.
type margin struct {
	fit.Shortfall
	guests
}

func (m margin) holds() bool { return len(m.Stranded) == 0 }

// keepFailoverMargin returns a drain whose VMs are each sent to their target, since the margin rests on those. Before
// the run has begun it also judges the margin, and tries other targets if that is short.
func (p *Planner) keepFailoverMargin(d *drain) *drain {
	if !p.hints.Begun {
		var verdict margin
		d, verdict = p.retarget(d, p.judgeMargin(d.forecast))
		p.reportMargin(d, verdict)
	}
	for _, n := range d.nodes {
		n.keepsTargets = true
		p.steerAll(n)
	}
	return d
}

// judgeMargin finds the worst failure in a forecast, which it leaves as it is.
func (p *Planner) judgeMargin(forecast *fit.Forecast) margin {
	forecast = forecast.Fork()
	m := margin{guests: p.settleGuests(forecast)}
	failures := fit.Failures{Nodes: p.options.FailoverNodes, Label: p.options.FailoverLabel}
	m.Shortfall = forecast.WorstFailure(m.running, failures)
	if len(m.unplaced) > 0 {
		m.Doubt = "no node is forecast to take " + text.ShortList(m.unplaced)
	}
	return m
}

// retarget decides on a drain again, with targets that leave room for the VMs of its worst failure. It returns the
// first drain that keeps the margin, or else the one that strands the fewest.
func (p *Planner) retarget(d *drain, verdict margin) (*drain, margin) {
	// The moves that make room leave no choice of targets.
	if !p.snapshot.SupportsMigrationTarget() || len(roomMovesOf(d.nodes)) > 0 {
		return d, verdict
	}
	latest := verdict
	for range mostRetargets {
		if verdict.holds() {
			break
		}
		hints := p.hints
		hints.Targets = d.targetsBesideFailure(latest)
		if hints.Targets == nil {
			break
		}
		planner := p.WithHints(hints)
		other := planner.keepRoomForLaterNodes(planner.decide(nodeNames(d.nodes)))
		if !slices.EqualFunc(d.nodes, other.nodes, sameVerdicts) {
			break
		}
		latest = p.judgeMargin(other.forecast)
		if len(latest.Stranded) < len(verdict.Stranded) {
			d = other
			verdict = latest
		}
	}
	return d, verdict
}

// targetsBesideFailure returns, by VMI, targets with which a drain would survive a margin's worst failure, or nil.
func (d *drain) targetsBesideFailure(m margin) map[types.UID]string {
	vms := cluster.Filter(VMsInOrder(d.nodes), func(vm *VM) bool { return vm.granted != nil })
	var requests []fit.Request
	own := sets.New[string]()
	for _, vm := range vms {
		requests = append(requests, *vm.granted)
		own.Insert(vm.Ref().String())
	}
	failing := cluster.Filter(m.running, func(guest fit.Guest) bool {
		return slices.Contains(m.Nodes, guest.Node) && !own.Has(guest.Name)
	})
	nodes := d.beforeVMs.TargetsBesideFailure(requests, m.Nodes, failing)
	if len(nodes) == 0 {
		return nil
	}
	targets := map[types.UID]string{}
	for i, vm := range vms {
		targets[vm.UID] = nodes[i]
	}
	return targets
}

// reportMargin gives each node of a drain its margin, and blocks the first if that is short.
func (p *Planner) reportMargin(d *drain, m margin) {
	failover := &report.Failover{
		Asked:    p.options.failoverAsked(),
		Holds:    m.holds(),
		Worst:    append([]string{}, m.Nodes...),
		Stranded: append([]string{}, m.Stranded...),
		Tied:     append([]string{}, m.tied...),
		CutShort: m.Doubt != "",
	}
	// Beside other nodes of a roll, it may be those that have spent the margin.
	if !m.holds() && len(p.hints.OtherNodes()) == 0 {
		failover.ShortAlready = !p.judgeMargin(p.newCapacity(nil).forecast).holds()
	}
	for _, n := range d.nodes {
		n.Failover = failover
	}

	first := d.nodes[0]
	p.warnOfUnlabelledNodes(first, m.running)
	if m.holds() {
		p.warnOfDoubts(d, m)
		return
	}
	if m.Doubt != "" {
		first.Warn("another failure may strand more VMs: %s", m.Doubt)
	}
	why := shortfallBlocker(failover, nodeNames(d.nodes))
	if slices.ContainsFunc(d.nodes, func(n *Node) bool { return !n.InMaintenance }) {
		first.Block(why)
	} else {
		first.Warn("%s", why.Message) // The margin is spent already, and a refusal would not bring it back.
	}
}

// warnOfDoubts says what may yet undo a margin that holds.
func (p *Planner) warnOfDoubts(d *drain, m margin) {
	if m.Doubt != "" {
		d.nodes[0].Warn("the failover margin is not certain to hold: %s", m.Doubt)
	}
	unsteered := m.assumed
	for _, vm := range VMsInOrder(d.nodes) {
		canSteer := vm.Migrates() && p.snapshot.SupportsMigrationTarget()
		if vm.granted != nil && !canSteer {
			unsteered = append(unsteered, vm.Ref().String())
		}
	}
	if len(unsteered) > 0 {
		d.nodes[0].Warn("the failover margin rests on a forecast of where the scheduler puts %s",
			text.ShortList(unsteered))
	}
}

// warnOfUnlabelledNodes names the nodes whose guests the label of --failover leaves out.
func (p *Planner) warnOfUnlabelledNodes(n *Node, guests []fit.Guest) {
	label := p.options.FailoverLabel
	if label == "" {
		return
	}
	unlabelled := sets.New[string]()
	for _, guest := range guests {
		if !metav1.HasLabel(p.snapshot.Node(guest.Node).ObjectMeta, label) {
			unlabelled.Insert(guest.Node)
		}
	}
	if len(unlabelled) > 0 {
		n.Warn("the failover margin leaves out the failure of %s, for lack of the label %s",
			text.ShortList(sets.List(unlabelled)), label)
	}
}

// shortfallBlocker words a margin that does not hold while some nodes are out.
func shortfallBlocker(margin *report.Failover, out []string) report.Why {
	message := fmt.Sprintf("no failover margin is left with %s out: if %s died too, %s would have nowhere to boot (%s)",
		text.ShortList(out), text.ShortList(margin.Worst),
		text.Count(len(margin.Stranded), "VM"), text.ShortList(margin.Stranded))
	if margin.ShortAlready {
		message += "; the cluster is short of that margin already"
	}
	return report.Why{
		Reason:  report.ReasonFailover,
		Message: message,
		Remedies: remedy.List(
			remedy.Advise("add or restore a node that can run those VMs, or leave out --failover to accept the risk")),
	}
}
