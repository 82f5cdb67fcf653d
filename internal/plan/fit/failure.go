package fit

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
)

// The bounds on the judging of failures, in the same unit as searchEffort.
const (
	// screeningEffort is for the greedy packing of each combination of several nodes. Single nodes and the values of
	// a label are few, and always all tried.
	screeningEffort = 3_000_000
	// judgingEffort is for the full searches of the failures that greedy packing does not survive.
	judgingEffort = 2_000_000
)

const failureSearchGaveUp = "the search for the worst failure was cut short"

// Failures says which nodes may die together: any Nodes of them, or all that have one value of Label.
type Failures struct {
	Nodes int
	Label string
}

// Shortfall is a failure after which some guests have nowhere to boot.
type Shortfall struct {
	// Nodes are those that die, and Stranded names the guests. Both are empty if no such failure is known.
	Nodes, Stranded []string
	// Doubt says why some failures were not judged for certain. It is empty if all were.
	Doubt string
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
	doubt    string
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
				if more := yield(append(others, nodes[last])); !more {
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
			s.doubt = failureSearchGaveUp
			break
		}
		after := s.forecast.withDead(nodes)
		batch := bootsOf(s.guestsOf(nodes))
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
			s.doubt = failureSearchGaveUp
			break
		}
		after := s.forecast.withDead(suspect.nodes)
		guests := s.guestsOf(suspect.nodes)
		m.effortSpent += len(guests) * len(guests) * len(m.nodes) // The bounds and the diagnosis cost that much.
		var stranded []string
		for i, placement := range after.place(bootsOf(guests)) {
			switch {
			case placement.Node != "":
				continue
			case placement.Uncertain == searchGaveUp:
				s.doubt = failureSearchGaveUp
			case placement.Uncertain != "":
				s.doubt = fmt.Sprintf("if %s died, VM %s might have nowhere to boot (%s)",
					text.ShortList(m.namesOf(suspect.nodes)), guests[i].Name, placement.Uncertain)
			default:
				stranded = append(stranded, guests[i].Name)
			}
		}
		if len(stranded) > len(worst.Stranded) {
			worst = Shortfall{Nodes: m.namesOf(suspect.nodes), Stranded: slices.Sorted(slices.Values(stranded))}
		}
	}
	worst.Doubt = s.doubt
	return worst
}

// guestsOf returns the guests of some nodes.
func (s *failureSearch) guestsOf(nodes []int) []Guest {
	var guests []Guest
	for _, n := range nodes {
		guests = append(guests, s.guestsOn[n]...)
	}
	return guests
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
