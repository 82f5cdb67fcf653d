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
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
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

// keepFailoverMargin sends each VM of a drain to its target, since the margin is that of the planned targets. Before
// the run has begun, it also judges the margin.
func (p *Planner) keepFailoverMargin(d *drain) {
	for _, n := range d.nodes {
		p.steerAll(n)
	}
	if !p.hints.Begun {
		p.checkFailover(d)
	}
}

// checkFailover judges the margin that is left once a drain is over, and blocks its first node if that is short.
func (p *Planner) checkFailover(d *drain) {
	guests, tied := p.guestsIn(d.forecast)
	failures := fit.Failures{Nodes: p.options.FailoverNodes, Label: p.options.FailoverLabel}
	worst := d.forecast.WorstFailure(guests, failures)
	margin := &report.Failover{
		Asked:    p.options.failoverAsked(),
		Holds:    len(worst.Stranded) == 0,
		Worst:    append([]string{}, worst.Nodes...),
		Stranded: append([]string{}, worst.Stranded...),
		Tied:     tied,
		CutShort: worst.CutShort,
	}
	// Beside other nodes of a roll, it may be those that have spent the margin.
	if !margin.Holds && len(p.hints.OtherNodes()) == 0 {
		before := p.newCapacity(nil).forecast
		guestsBefore, _ := p.guestsIn(before)
		margin.ShortAlready = len(before.WorstFailure(guestsBefore, failures).Stranded) > 0
	}
	for _, n := range d.nodes {
		n.Failover = margin
	}

	first := d.nodes[0]
	p.warnOfUnlabelledNodes(first, guests)
	if margin.CutShort {
		first.Warn("the search for the worst failure was cut short, so %s", describeDoubt(margin))
	}
	if margin.Holds {
		return
	}
	why := shortfallBlocker(margin, nodeNames(d.nodes))
	if slices.ContainsFunc(d.nodes, func(n *Node) bool { return !n.InMaintenance }) {
		first.Block(why)
	} else {
		first.Warn("%s", why.Message) // The margin is spent already, and a refusal would not bring it back.
	}
}

// guestsIn returns the VMs that a forecast has on nodes in service, and that would boot elsewhere if their node died.
// It names apart those that only their own node can run, and leaves out those that can never be started again.
func (p *Planner) guestsIn(forecast *fit.Forecast) (guests []fit.Guest, tied []string) {
	s := p.snapshot
	seen := sets.New[types.NamespacedName]()
	tied = []string{}
	for pod, node := range forecast.Launchers() {
		name := vmOfLauncher(s, pod)
		vm := s.VMs.Get(name.Namespace, name.Name)
		vmi := s.VMIs.Get(name.Namespace, name.Name)
		isEnding := cluster.Terminating(pod) || vm != nil && lifecycle.WantedOff(vm)
		if seen.Has(name) || isEnding || lifecycle.WhyNeverStartable(vm, vmi) != "" {
			continue
		}
		seen.Insert(name)
		if p.boots[name] == nil {
			p.boots[name] = p.model.NewBoot(launcher.ColdStart(s, vm, vmi))
		}
		if lifecycle.HostDisk(vm, vmi) != "" || p.model.IsTied(p.boots[name], node) {
			tied = append(tied, name.String())
		} else {
			guests = append(guests, fit.Guest{Name: name.String(), Node: node, Boot: p.boots[name]})
		}
	}
	slices.Sort(tied)
	return guests, tied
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

// describeDoubt says what a search that was cut short may have missed.
func describeDoubt(margin *report.Failover) string {
	if margin.Holds {
		return "the failover margin is not certain to hold"
	}
	return "another failure may strand more VMs"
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
