package scale

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// addSingles adds the Deployments of one replica, each with its Service and its PDB.
func (g *generator) addSingles() {
	for i := range g.size.Singles {
		name := fmt.Sprintf("single-%04d", i)
		labels := map[string]string{"app": name}
		g.addDeployment(tenant(0), name, g.template(name, labels), 1)
		g.addBudget(tenant(0), name, 1, &metav1.LabelSelector{MatchLabels: labels})
		g.add(&corev1.Service{
			TypeMeta:   typeMeta("v1", "Service"),
			ObjectMeta: g.meta(tenant(0), name, labels),
			Spec:       corev1.ServiceSpec{Selector: labels},
		})
	}
}

// addApartGroups adds the VMs and the pods that keep apart. The selectors of all the groups share their first label,
// as those of one Helm chart do.
func (g *generator) addApartGroups() {
	groupLabels := func(name string) map[string]string { return map[string]string{"chart": "apart", "group": name} }
	for i := range g.size.ApartVMs {
		name := fmt.Sprintf("apart-vm-%04d", i)
		labels := groupLabels(fmt.Sprintf("apart-vms-%04d", i/g.size.GroupSize))
		g.addDisk(tenant(0), name)
		spec := g.vmiSpec(name, false)
		spec.Affinity = antiAffinity(labels, corev1.LabelHostname)
		g.addVM(g.meta(tenant(0), name, labels), spec, i%g.size.Nodes)
	}
	for first := 0; first < g.size.ApartPods; first += g.size.GroupSize {
		name := fmt.Sprintf("apart-pods-%04d", first/g.size.GroupSize)
		template := g.template(name, groupLabels(name))
		template.Spec.Affinity = antiAffinity(template.Labels, corev1.LabelHostname)
		g.addDeployment(tenant(0), name, template, min(g.size.GroupSize, g.size.ApartPods-first))
	}
}

// addZonePairs adds the VMs that keep to different zones. A migration's source pod counts against its target, so each
// VM can move only to the one zone that neither it nor its partner is in.
func (g *generator) addZonePairs() {
	for i := range g.size.ZoneVMs {
		name := fmt.Sprintf("zone-vm-%04d", i)
		labels := map[string]string{"pair": fmt.Sprintf("pair-%04d", i/2)}
		g.addDisk(tenant(0), name)
		spec := g.vmiSpec(name, false)
		spec.Affinity = antiAffinity(labels, corev1.LabelTopologyZone)
		g.addVM(g.meta(tenant(0), name, labels), spec, i%g.size.Nodes)
	}
}

// addFullVMs gives each node one VM of the largest size, and shares the rest of its 85% out at random.
func (g *generator) addFullVMs() {
	if g.size.FullVMs == 0 {
		return
	}
	const usedMebibytes = nodeGibibytes << 10 * 85 / 100
	for node := range g.size.Nodes {
		largest := int64(g.size.LargestVM) << 10
		shares := make([]int64, g.size.FullVMs/g.size.Nodes-1)
		var total int64
		for i := range shares {
			shares[i] = 1 << g.random.IntN(4)
			total += shares[i]
		}
		g.addFullVM(node, 0, largest)
		for i, share := range shares {
			g.addFullVM(node, i+1, (usedMebibytes-largest)*share/total)
		}
	}
}

// addFullVM adds a VM whose launcher takes about some MiB. One in ten keeps apart from its like on four other nodes.
func (g *generator) addFullVM(node, index int, mebibytes int64) {
	name := fmt.Sprintf("full-vm-%03d-%02d", node, index)
	labels := map[string]string{"group": fmt.Sprintf("full-%03d-%02d", node/5, index)}
	g.addDisk(tenant(0), name)
	spec := g.vmiSpec(name, false)
	memory := resource.NewQuantity((mebibytes-overheadMebibytes)<<20, resource.BinarySI)
	spec.Domain.Memory.Guest = memory
	spec.Domain.Resources.Requests[corev1.ResourceMemory] = *memory
	if index%10 == 9 {
		spec.Affinity = antiAffinity(labels, corev1.LabelHostname)
	}
	g.addVM(g.meta(tenant(0), name, labels), spec, node)
}

// Shape is one way in which a cluster can grow tenfold.
type Shape struct {
	Name         string
	Small, Large Size
}

// Shapes returns the ways of growing by which the cost of planning is judged: with more nodes, and with more on each.
func Shapes() []Shape {
	return []Shape{{
		Name:  "nodes",
		Small: Size{Nodes: 50, VMs: 500, Pods: 500},
		Large: Size{Nodes: 500, VMs: 5000, Pods: 5000},
	}, {
		Name:  "vms-per-node",
		Small: Size{Nodes: 10, VMs: 300, NodeScale: 2},
		Large: Size{Nodes: 10, VMs: 3000, NodeScale: 20},
	}, {
		// Three quarters of the memory is in use, so a wide roll plans many nodes that then have to wait.
		Name:  "crowded",
		Small: Size{Nodes: 10, VMs: 300},
		Large: Size{Nodes: 10, VMs: 3000, NodeScale: 10},
	}, {
		Name:  "singles",
		Small: Size{Nodes: 10, Singles: 500},
		Large: Size{Nodes: 100, Singles: 5000},
	}, {
		Name:  "singles-per-node",
		Small: Size{Nodes: 10, Singles: 500},
		Large: Size{Nodes: 10, Singles: 5000, NodeScale: 10},
	}, {
		Name:  "anti-affinity",
		Small: Size{Nodes: 20, ApartVMs: 200, ApartPods: 400, GroupSize: 10},
		Large: Size{Nodes: 200, ApartVMs: 2000, ApartPods: 4000, GroupSize: 100},
	}, {
		Name:  "anti-affinity-per-node",
		Small: Size{Nodes: 10, ApartVMs: 200, ApartPods: 400, GroupSize: 3},
		Large: Size{Nodes: 10, ApartVMs: 2000, ApartPods: 4000, GroupSize: 3, NodeScale: 10},
	}, {
		// Three fifths of the memory is in use, and the roll has to keep room in each zone.
		Name:  "zone-pairs",
		Small: Size{Nodes: 12, ZoneVMs: 288},
		Large: Size{Nodes: 120, ZoneVMs: 2880},
	}}
}
