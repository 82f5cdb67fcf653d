package fit

import (
	"cmp"
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// The bounds on the judging of failures, in the same unit as searchEffort.
const (
	// screeningEffort is for the greedy packing of each combination of several nodes. Single nodes and the values of
	// a label are few, and always all tried.
	screeningEffort = 3_000_000
	// judgingEffort is for the full searches of the failures that greedy packing does not survive.
	judgingEffort = 2_000_000
)

// Boot is the pod with which a VM would boot again. It depends on no forecast, so one serves for many plans.
type Boot struct {
	pending *pendingPod
	// hosts are the nodes that could run it if they were empty and in service.
	hosts bitset
}

// NewBoot looks a predicted pod up in the model.
func (m *Model) NewBoot(next Prediction) *Boot {
	allBack := &Forecast{model: m, states: slices.Repeat([]nodeState{{ready: true, restored: true}}, len(m.nodes))}
	boot := &Boot{pending: allBack.newPendingPod(Request{Prediction: next}), hosts: newBitset(len(m.nodes))}
	for n := range m.nodes {
		if allBack.suits(boot.pending, n) && !m.roomWhenEmpty(n).lacks(boot.pending.needs) {
			boot.hosts.set(n)
		}
	}
	return boot
}

// IsTied reports whether no node but one could ever run a VM.
func (m *Model) IsTied(boot *Boot, node string) bool {
	others := boot.hosts.len()
	if boot.hosts.has(m.nodeNamed(node)) {
		others--
	}
	return others == 0
}

// Launchers yields every launcher that is on a node in service, or is forecast to be, with the name of that node.
func (f *Forecast) Launchers() iter.Seq2[*corev1.Pod, string] {
	return func(yield func(*corev1.Pod, string) bool) {
		var running []*placedPod
		for id, placed := range f.model.placed {
			if placed != nil && !f.gone.has(id) {
				running = append(running, placed)
			}
		}
		for _, placed := range slices.Concat(running, f.added) {
			counts := cluster.IsLauncher(placed.pod) && f.states[placed.node].inService()
			if counts && !yield(placed.pod, f.model.nodes[placed.node].Name) {
				return
			}
		}
	}
}

// Guest is a VM that would have to boot elsewhere if its node died.
type Guest struct {
	Name, Node string
	Boot       *Boot
}

// Failures says which nodes may die together: any Nodes of them, or all that have one value of Label.
type Failures struct {
	Nodes int
	Label string
}

// Shortfall is a failure after which some guests have nowhere to boot.
type Shortfall struct {
	// Nodes are those that die, and Stranded names the guests. Both are empty if no such failure is known.
	Nodes, Stranded []string
	// CutShort is set if some failures were not judged for certain.
	CutShort bool
}

// failure is some nodes that die together.
type failure struct {
	nodes []int
	// mostStranded is how many guests a greedy packing leaves out. The best packing leaves out no more.
	mostStranded int
}

// failureSearch looks for the failure that strands the most guests.
type failureSearch struct {
	forecast *Forecast
	guestsOn [][]Guest // by node
	cutShort bool
}

// WorstFailure returns the failure of nodes in service that is certain to strand the most guests. No other guest is
// moved for them, and the other pods of the dead nodes take no room. It leaves the forecast as it is.
func (f *Forecast) WorstFailure(guests []Guest, failures Failures) Shortfall {
	s := &failureSearch{forecast: f, guestsOn: make([][]Guest, len(f.states))}
	for _, guest := range guests {
		n := f.model.nodeNamed(guest.Node)
		s.guestsOn[n] = append(s.guestsOn[n], guest)
	}
	var suspects []failure
	switch {
	case failures.Label != "":
		suspects = s.screen(slices.Values(s.domainsOf(failures.Label)), unlimited)
	case failures.Nodes == 1:
		suspects = s.screen(combinations(s.hostsInService(guests), 1), unlimited)
	default:
		suspects = s.screen(combinations(s.hostsInService(guests), failures.Nodes), screeningEffort)
	}
	return s.judge(suspects)
}

// domainsOf groups the nodes in service by their value of a label. It leaves out those that have none.
func (s *failureSearch) domainsOf(label string) [][]int {
	t := s.forecast.model.topology(label)
	domains := make([][]int, t.domains)
	for n, domain := range t.domain {
		if domain != noDomain && s.forecast.states[n].inService() {
			domains[domain] = append(domains[domain], n)
		}
	}
	return domains
}

// hostsInService returns the nodes whose death matters to some guests. Those with the most memory in guests or free
// come first, so that a search that is cut short has tried the likeliest.
func (s *failureSearch) hostsInService(guests []Guest) []int {
	f := s.forecast
	var nodes []int
	memory := make([]int64, len(f.states))
	for n := range f.states {
		mayHost := slices.ContainsFunc(guests, func(guest Guest) bool { return guest.Boot.hosts.has(n) })
		if !f.states[n].inService() || !mayHost && len(s.guestsOn[n]) == 0 {
			continue
		}
		nodes = append(nodes, n)
		memory[n] = f.free.row(n)[columnMemory]
		for _, guest := range s.guestsOn[n] {
			memory[n] += guest.Boot.pending.memory
		}
	}
	slices.SortStableFunc(nodes, func(a, b int) int { return cmp.Compare(memory[b], memory[a]) })
	return nodes
}

// combinations yields every set of count nodes, or all the nodes if they are fewer. It yields all sets of the first
// nodes before any that has a later one.
func combinations(nodes []int, count int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		if count == 0 || count >= len(nodes) {
			yield(slices.Clone(nodes[:min(count, len(nodes))]))
			return
		}
		for last := count - 1; last < len(nodes); last++ {
			for others := range combinations(nodes[:last], count-1) {
				if !yield(append(others, nodes[last])) {
					return
				}
			}
		}
	}
}

// screen packs the guests of each failure greedily, until some effort is spent. It returns the failures in which that
// leaves some out, the worst first.
func (s *failureSearch) screen(failures iter.Seq[[]int], effort int) []failure {
	var suspects []failure
	for nodes := range failures {
		if effort <= 0 {
			s.cutShort = true
			break
		}
		after, _, batch := s.afterDeathOf(nodes)
		effort -= (len(batch) + 1) * len(after.states)
		if stranded := after.leftOutGreedily(batch); stranded > 0 {
			suspects = append(suspects, failure{nodes: nodes, mostStranded: stranded})
		}
	}
	slices.SortStableFunc(suspects, func(a, b failure) int { return cmp.Compare(b.mostStranded, a.mostStranded) })
	return suspects
}

// leftOutGreedily returns how many of some pods the better of two greedy packings gives no node.
func (f *Forecast) leftOutGreedily(batch []*pendingPod) int {
	p := f.newPacker(batch, assumptions{})
	items := p.sortedItems(hardestFirst)
	placed := p.packGreedily(items, fullestNode).placedCount()
	if placed < len(items) {
		placed = max(placed, p.packGreedily(items, emptiestNode).placedCount())
	}
	return len(batch) - placed
}

// judge searches the suspects in full, for as long as one might strand more guests than the worst so far.
func (s *failureSearch) judge(suspects []failure) Shortfall {
	m := s.forecast.model
	mostEffort := m.effortSpent + judgingEffort
	var worst Shortfall
	for _, suspect := range suspects {
		if suspect.mostStranded <= len(worst.Stranded) {
			break
		}
		if m.effortSpent >= mostEffort {
			s.cutShort = true
			break
		}
		after, guests, batch := s.afterDeathOf(suspect.nodes)
		m.effortSpent += len(batch) * len(batch) * len(after.states) // The bounds and the diagnosis cost that much.
		var stranded []string
		for i, placement := range after.place(batch) {
			switch {
			case placement.Node != "":
				continue
			case placement.Uncertain != "":
				s.cutShort = true
			default:
				stranded = append(stranded, guests[i].Name)
			}
		}
		if len(stranded) > len(worst.Stranded) {
			worst = Shortfall{Nodes: m.namesOf(suspect.nodes), Stranded: slices.Sorted(slices.Values(stranded))}
		}
	}
	worst.CutShort = s.cutShort
	return worst
}

// afterDeathOf returns a copy of the forecast in which some nodes are dead, with their guests and the pods of those.
func (s *failureSearch) afterDeathOf(nodes []int) (after *Forecast, guests []Guest, batch []*pendingPod) {
	after = s.forecast.Fork()
	after.states = slices.Clone(after.states)
	for _, n := range nodes {
		// Nothing is placed on a node that is draining, under any assumption.
		after.states[n] = nodeState{dead: true, draining: true}
		guests = append(guests, s.guestsOn[n]...)
	}
	for _, guest := range guests {
		batch = append(batch, guest.Boot.pending)
	}
	return after, guests, batch
}

// namesOf returns the sorted names of some nodes.
func (m *Model) namesOf(nodes []int) []string {
	names := make([]string, len(nodes))
	for i, n := range nodes {
		names[i] = m.nodes[n].Name
	}
	slices.Sort(names)
	return names
}
