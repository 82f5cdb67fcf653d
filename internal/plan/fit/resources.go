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

// resourceNeed is an amount of one resource: millicores of CPU, whole units of the rest.
type resourceNeed struct {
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
	return resourceTable{width: width, amounts: make([]int64, nodes*width)}
}

func (t resourceTable) clone() resourceTable {
	return resourceTable{width: t.width, amounts: slices.Clone(t.amounts)}
}

// row returns one node's amounts. Changing them changes the table.
func (t resourceTable) row(node int) resourceRow { return t.amounts[node*t.width : (node+1)*t.width] }

// resourceRow holds an amount of every resource, by column.
type resourceRow []int64

func (r resourceRow) subtract(needs []resourceNeed) {
	for _, need := range needs {
		r[need.column] -= need.amount
	}
}

func (r resourceRow) add(needs []resourceNeed) {
	for _, need := range needs {
		r[need.column] += need.amount
	}
}

// lacks reports whether the row has too little of any resource to meet some needs.
func (r resourceRow) lacks(needs []resourceNeed) bool {
	return slices.ContainsFunc(needs, func(need resourceNeed) bool { return need.amount > r[need.column] })
}

// scoreScale turns a node's free memory and CPU into shares of what it has.
type scoreScale struct{ memory, cpu float64 }

// indexResources gives every resource a column, and starts every node with all that it can allocate free.
func (m *Model) indexResources() {
	m.columns = m.assignColumns()
	m.allocatable = newResourceTable(len(m.nodes), len(m.columns)+1) // with columnAbsent
	for n, node := range m.nodes {
		row := m.allocatable.row(n)
		m.fillAllocatable(row, node)
		m.scales = append(m.scales, scoreScale{
			memory: 1 / float64(max(row[columnMemory], 1)),
			cpu:    1 / float64(max(row[columnCPU], 1)),
		})
	}
	m.free = m.allocatable.clone()
}

// assignColumns numbers the resources that any node offers: first the fixed ones, and then the rest by name.
func (m *Model) assignColumns() map[corev1.ResourceName]int {
	columns := map[corev1.ResourceName]int{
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
	others = others.Difference(sets.KeySet(columns))
	for i, name := range sets.List(others) {
		columns[name] = fixedColumns + i
	}
	return columns
}

// fillAllocatable writes into a row what a node can allocate, its CSI attach limits included.
func (m *Model) fillAllocatable(row resourceRow, node *corev1.Node) {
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
}

// amountOf converts a quantity to millicores for CPU, and to whole units for anything else.
func amountOf(name corev1.ResourceName, q resource.Quantity) int64 {
	if name == corev1.ResourceCPU {
		return q.MilliValue()
	}
	return q.Value()
}

// leastAllocatedScore is the scheduler's default score: the share of a node's memory, plus that of its
// CPU, that would still be free with a pod on it. The conversions stop the compiler from fusing the
// operations, which would round differently on different processors.
func (m *Model) leastAllocatedScore(free resourceTable, node int, memory, cpu int64) float64 {
	row := free.row(node)
	memoryShare := float64(float64(row[columnMemory]-memory) * m.scales[node].memory)
	cpuShare := float64(float64(row[columnCPU]-cpu) * m.scales[node].cpu)
	return memoryShare + cpuShare
}

// AllocatableMemory returns, in the order of the snapshot's nodes, the bytes that each can allocate.
func (m *Model) AllocatableMemory() []int64 {
	bytes := make([]int64, len(m.nodes))
	for n := range bytes {
		bytes[n] = m.allocatable.row(n)[columnMemory]
	}
	return bytes
}

// RequestedMemory returns, in the order of the snapshot's nodes, the bytes that its pods request on each.
func (m *Model) RequestedMemory() []int64 { return m.memoryTaken(m.free) }

// memoryTaken returns, by node, the bytes that are allocatable but not free.
func (m *Model) memoryTaken(free resourceTable) []int64 {
	bytes := m.AllocatableMemory()
	for n := range bytes {
		bytes[n] -= free.row(n)[columnMemory]
	}
	return bytes
}
