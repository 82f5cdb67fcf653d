package fit

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
)

// unlimited is what a node has of a resource that is not counted there. Sums of it do not overflow.
const unlimited = math.MaxInt32

// The columns that every resourceTable has. Those of other resources follow.
const (
	columnAbsent = iota // shared by all resources that no node offers
	columnMemory
	columnCPU
	columnStorage
	columnPods
	fixedColumns
)

// need is an amount of one resource: millicores of CPU, whole units of the rest.
type need struct {
	name   corev1.ResourceName
	column int
	amount int64
}

// resourceTable holds an amount of every resource for every node.
type resourceTable struct {
	width   int
	amounts []int64
}

func newResourceTable(nodes, width int) resourceTable {
	return resourceTable{width, make([]int64, nodes*width)}
}

func (t resourceTable) clone() resourceTable { return resourceTable{t.width, slices.Clone(t.amounts)} }

func (t resourceTable) row(node int) resourceRow { return t.amounts[node*t.width : (node+1)*t.width] }

// resourceRow holds an amount of every resource, by column.
type resourceRow []int64

func (r resourceRow) take(needs []need) {
	for _, n := range needs {
		r[n.column] -= n.amount
	}
}

func (r resourceRow) give(needs []need) {
	for _, n := range needs {
		r[n.column] += n.amount
	}
}

func (r resourceRow) lacks(needs []need) bool {
	return slices.ContainsFunc(needs, func(n need) bool { return n.amount > r[n.column] })
}

// scale turns a node's free memory and CPU into shares of what it has.
type scale struct{ memory, cpu float64 }

// indexResources gives every resource a column, and every node all that it can allocate.
func (m *Model) indexResources() {
	m.columns = map[corev1.ResourceName]int{
		corev1.ResourceMemory:           columnMemory,
		corev1.ResourceCPU:              columnCPU,
		corev1.ResourceEphemeralStorage: columnStorage,
		corev1.ResourcePods:             columnPods,
	}
	others := sets.KeySet(m.attachLimits).Union(m.draResources)
	for _, node := range m.nodes {
		for name := range node.Status.Allocatable {
			others.Insert(name)
		}
	}
	others = others.Difference(sets.KeySet(m.columns))
	for i, name := range sets.List(others) {
		m.columns[name] = fixedColumns + i
	}

	m.allocatable = newResourceTable(len(m.nodes), fixedColumns+len(others))
	for n, node := range m.nodes {
		row := m.allocatable.row(n)
		for name, quantity := range node.Status.Allocatable {
			row[m.columns[name]] = amountOf(name, quantity)
		}
		for name, limits := range m.attachLimits {
			limit, limited := limits[node.Name]
			if !limited {
				limit = unlimited
			}
			row[m.columns[name]] = limit
		}
		for name := range m.draResources {
			if row[m.columns[name]] == 0 { // Where a device plugin lists it, the scheduler counts as usual.
				row[m.columns[name]] = unlimited
			}
		}
		m.scales = append(m.scales, scale{
			memory: 1 / float64(max(row[columnMemory], 1)),
			cpu:    1 / float64(max(row[columnCPU], 1)),
		})
	}
	m.free = m.allocatable.clone()
}

func amountOf(name corev1.ResourceName, q resource.Quantity) int64 {
	if name == corev1.ResourceCPU {
		return q.MilliValue()
	}
	return q.Value()
}

// roomLeft is the scheduler's default score: the share of a node's memory and CPU
// that would still be free. The conversions stop the compiler from fusing the
// operations, which would round differently on different processors.
func (m *Model) roomLeft(free resourceTable, node int, memory, cpu int64) float64 {
	row := free.row(node)
	s := m.scales[node]
	return float64(float64(row[columnMemory]-memory)*s.memory) + float64(float64(row[columnCPU]-cpu)*s.cpu)
}
