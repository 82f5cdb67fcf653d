package differential

import (
	"fmt"
	"math/rand/v2"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

const (
	nodesPerCluster  = 12
	podsPerCluster   = 24
	guestsPerCluster = 40

	rackLabel = "example.com/rack"
	gpu       = corev1.ResourceName("example.com/gpu")
	hugepages = corev1.ResourceName("hugepages-1Gi")

	slowTSC, fastTSC = 2_419_200_000, 2_592_000_000
)

// world is one generated cluster.
type world struct {
	namespaces []*corev1.Namespace
	nodes      []*corev1.Node
	volumes    []*corev1.PersistentVolume
	claims     []*corev1.PersistentVolumeClaim
	pods       []*corev1.Pod // launchers included
	vmis       []*cluster.VMI
}

// generator makes each obstacle rare, so that it is often a node's only one and a
// mistake in its rule is not hidden by another.
type generator struct {
	*rand.Rand
	world
}

func generate(seed, index uint64) world {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, index))}
	for i, name := range []string{"red", "green", "blue"} {
		g.namespaces = append(g.namespaces, &corev1.Namespace{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"team": strconv.Itoa(i % 2)}},
		})
	}
	for i := range nodesPerCluster {
		g.nodes = append(g.nodes, g.node(fmt.Sprintf("n%02d", i)))
	}
	for i := range podsPerCluster {
		g.pods = append(g.pods, g.pod(fmt.Sprintf("pod%d", i)))
	}
	for i := range guestsPerCluster {
		guest := g.guest(fmt.Sprintf("vm%d", i))
		g.vmis = append(g.vmis, guest.VMI)
		g.pods = append(g.pods, guest.Launcher)
	}
	return g.world
}

func (g *generator) chance(percent int) bool { return g.IntN(100) < percent }

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// odds is an option and the percentage of objects that get it.
type odds[T any] struct {
	percent int
	option  T
}

func some[T any](g *generator, table []odds[T]) []T {
	var chosen []T
	for _, row := range table {
		if g.chance(row.percent) {
			chosen = append(chosen, row.option)
		}
	}
	return chosen
}

func (g *generator) zone() string { return pick(g, "a", "b", "c") }

func (g *generator) nodeName() string { return pick(g, g.nodes...).Name }

func (g *generator) node(name string) *corev1.Node {
	effect := pick(g, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute, corev1.TaintEffectPreferNoSchedule)
	node := fixture.Node(name, some(g, []odds[fixture.NodeOption]{
		{85, fixture.Zone(g.zone())},
		{80, fixture.NodeLabels(rackLabel, strconv.Itoa(g.IntN(5)))},
		{60, fixture.NodeLabels("disk", pick(g, "ssd", "ssd", "hdd"))},
		{100, fixture.TSC(pick[int64](g, slowTSC, slowTSC, fastTSC), g.chance(40))},
		{70, fixture.NodeLabels(virtv1.HypervLabel+"vpindex", "true", virtv1.HypervLabel+"reenlightenment", "true")},
		{70, fixture.NodeLabels(virtv1.SupportedMachineTypeLabel+"pc-q35-9.0", "true")},
		{50, fixture.NodeLabels(virtv1.CPUFeatureLabel+"pcid", "true")},
		{15, fixture.HostCPU("SapphireRapids", "amx-tile")},
		{3, fixture.NodeLabels(virtv1.NodeHostModelIsObsoleteLabel, "true")},
		{5, fixture.CPUVendor("AMD")},
		{5, fixture.NodeLabels(corev1.LabelArchStable, "arm64")},
		{5, fixture.NodeLabels(virtv1.NodeSchedulable, "false")},
		{8, fixture.Cordoned()},
		{5, fixture.Unreachable()},
		{15, fixture.Taint("dedicated", pick(g, "db", "web"), effect)},
		{25, fixture.Allocatable(corev1.ResourceMemory, pick(g, "16Gi", "24Gi", "32Gi"))},
		{20, fixture.Allocatable(corev1.ResourceCPU, pick(g, "2", "4", "8"))},
		{30, fixture.Allocatable(corev1.ResourceEphemeralStorage, "20Gi")},
		{12, fixture.Allocatable(corev1.ResourcePods, strconv.Itoa(3+g.IntN(5)))},
		{50, fixture.Allocatable(gpu, strconv.Itoa(g.IntN(3)))},
		{50, fixture.Allocatable(hugepages, pick(g, "2Gi", "4Gi"))},
	})...)
	// Only a domain without an untainted node makes a spread's nodeTaintsPolicy matter.
	if len(node.Spec.Taints) > 0 && g.chance(60) {
		fixture.Zone("reserve")(node)
	}
	return node
}

func (g *generator) identity() fixture.PodOption {
	namespace := pick(g, "red", "red", "green", "blue")
	app := g.app()
	revision := pick(g, "1", "2")
	return func(p *corev1.Pod) {
		fixture.InNamespace(namespace)(p)
		fixture.Labels("app", app, "revision", revision)(p)
	}
}

func (g *generator) app() string { return pick(g, "db", "web", "cache", "queue", "batch") }

func (g *generator) pod(name string) *corev1.Pod {
	pod := fixture.Pod(name, g.nodeName(), some(g, []odds[fixture.PodOption]{
		{100, g.identity()},
		{10, fixture.AwayFrom(g.term())},
		{10, fixture.Terminating()},
		{10, fixture.Phase(pick(g, corev1.PodSucceeded, corev1.PodFailed))},
		{70, fixture.Requests(corev1.ResourceMemory, pick(g, "256Mi", "1Gi", "4Gi"))},
		{30, g.hostPort()},
	})...)
	g.addResources(pod)
	return pod
}

func (g *generator) guest(name string) *fixture.Guest {
	placement := some(g, []odds[fixture.PodOption]{
		{100, g.identity()},
		{8, fixture.Selects("disk", "ssd")},
		{12, fixture.OnNodes(g.nodeTerms()...)},
		{14, fixture.Near(g.terms()...)},
		{16, fixture.AwayFrom(g.terms()...)},
		{30, g.spread(pick(g, corev1.LabelTopologyZone, corev1.LabelTopologyZone, corev1.LabelHostname))},
		{6, g.spread(rackLabel)},
		{20, fixture.Tolerates(corev1.TaintNodeUnschedulable)},
		{30, g.toleration()},
	})
	guest := fixture.VM(name, g.nodeName(), some(g, []odds[fixture.GuestOption]{
		{100, fixture.LikePod(placement...)},
		{100, fixture.Memory(pick(g, "768Mi", "1792Mi", "3840Mi", "7936Mi"))},
		{25, fixture.CPUModel(pick(g, "Icelake-Server", "SapphireRapids", virtv1.CPUModeHostPassthrough))},
		{10, fixture.CPUModel("Icelake-Server", virtv1.CPUFeature{Name: "pcid", Policy: pick(g, "require", "forbid")})},
		{12, fixture.Reenlightened(pick[int64](g, slowTSC, fastTSC))},
		{8, func(vmi *cluster.VMI) { vmi.Status.Machine = &virtv1.Machine{Type: "pc-q35-9.0"} }},
		{15, g.disk},
	})...)
	if g.chance(10) {
		g.hostPort()(guest.Launcher)
	}
	g.addResources(guest.Launcher)
	return guest
}

func (g *generator) addResources(pod *corev1.Pod) {
	for _, option := range some(g, []odds[fixture.PodOption]{
		{30, fixture.Requests(corev1.ResourceCPU, pick(g, "500m", "1", "2"))},
		{20, fixture.Requests(corev1.ResourceEphemeralStorage, pick(g, "5Gi", "15Gi"))},
		{6, fixture.Limits(gpu, "1")},
	}) {
		option(pod)
	}
	if g.chance(6) {
		fixture.Requests(corev1.ResourceCPU, "100m")(pod) // hugepages are not valid on their own
		fixture.Limits(hugepages, "2Gi")(pod)
	}
	if g.chance(15) {
		requests := corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(pick(g, "2Gi", "8Gi"))}
		c := corev1.Container{Name: "init", Image: "init", Resources: corev1.ResourceRequirements{Requests: requests}}
		if g.chance(50) {
			c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		}
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
	}
}

func (g *generator) hostPort() fixture.PodOption {
	port := corev1.ContainerPort{
		ContainerPort: 80, HostPort: pick[int32](g, 80, 80, 443), HostIP: pick(g, "", "", "192.0.2.1", "192.0.2.2"),
		Protocol: pick(g, corev1.ProtocolTCP, corev1.ProtocolTCP, corev1.ProtocolUDP),
	}
	return func(p *corev1.Pod) { p.Spec.Containers[0].Ports = []corev1.ContainerPort{port} }
}

func (g *generator) toleration() fixture.PodOption {
	t := corev1.Toleration{
		Key:      "dedicated",
		Operator: corev1.TolerationOpExists,
		Effect:   pick(g, "", corev1.TaintEffectNoSchedule),
	}
	if g.chance(50) {
		t.Operator = corev1.TolerationOpEqual
		t.Value = pick(g, "db", "web")
	}
	return func(p *corev1.Pod) { p.Spec.Tolerations = append(p.Spec.Tolerations, t) }
}

func (g *generator) nodeTerms() []corev1.NodeSelectorTerm {
	terms := make([]corev1.NodeSelectorTerm, 1+g.IntN(2))
	for i := range terms {
		terms[i] = pick(g,
			fixture.NodeTerm(corev1.LabelTopologyZone, corev1.NodeSelectorOpIn, g.zone(), g.zone()),
			fixture.NodeTerm("disk", corev1.NodeSelectorOpNotIn, "hdd"),
			fixture.NodeTerm("disk", corev1.NodeSelectorOpExists),
			fixture.NodeTerm(rackLabel, corev1.NodeSelectorOpGt, "1"),
			corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{
				{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpNotIn, Values: []string{g.nodeName()}},
			}},
		)
	}
	return terms
}

func (g *generator) selector() *metav1.LabelSelector {
	expression := func(op metav1.LabelSelectorOperator, values ...string) *metav1.LabelSelector {
		return &metav1.LabelSelector{
			MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "app", Operator: op, Values: values}},
		}
	}
	if g.chance(65) {
		return &metav1.LabelSelector{MatchLabels: map[string]string{"app": g.app()}}
	}
	return pick(g,
		expression(metav1.LabelSelectorOpIn, g.app(), g.app()),
		expression(metav1.LabelSelectorOpIn, g.app(), "absent"),
		expression(metav1.LabelSelectorOpNotIn, g.app(), g.app(), g.app(), g.app()),
		expression(metav1.LabelSelectorOpDoesNotExist),
		&metav1.LabelSelector{},
		nil,
	)
}

func (g *generator) terms() []corev1.PodAffinityTerm {
	if g.chance(20) {
		return []corev1.PodAffinityTerm{g.term(), g.term()}
	}
	return []corev1.PodAffinityTerm{g.term()}
}

func (g *generator) term() corev1.PodAffinityTerm {
	term := corev1.PodAffinityTerm{
		LabelSelector: g.selector(),
		TopologyKey:   pick(g, corev1.LabelHostname, corev1.LabelHostname, corev1.LabelTopologyZone, rackLabel),
	}
	if g.chance(20) {
		term.Namespaces = []string{pick(g, "red", "green")}
	}
	if g.chance(20) {
		term.NamespaceSelector = pick(g, &metav1.LabelSelector{}, &metav1.LabelSelector{
			MatchLabels: map[string]string{"team": pick(g, "0", "1")},
		})
	}
	if term.LabelSelector == nil {
		return term
	}
	if g.chance(20) {
		term.MatchLabelKeys = []string{"revision"}
		return term
	}
	if g.chance(20) {
		term.MismatchLabelKeys = []string{"revision"}
	}
	return term
}

func (g *generator) spread(key string) fixture.PodOption {
	policy := func() *corev1.NodeInclusionPolicy {
		return pick(g, nil, new(corev1.NodeInclusionPolicyHonor), new(corev1.NodeInclusionPolicyIgnore))
	}
	c := corev1.TopologySpreadConstraint{
		TopologyKey: key, MaxSkew: pick[int32](g, 1, 1, 2), WhenUnsatisfiable: corev1.DoNotSchedule,
		LabelSelector: g.selector(), NodeAffinityPolicy: policy(), NodeTaintsPolicy: policy(),
	}
	if g.chance(50) { // A narrow selector leaves some domain empty, whichever nodes count.
		c.LabelSelector = &metav1.LabelSelector{MatchLabels: map[string]string{virtv1.AppLabel: "virt-launcher"}}
	}
	switch {
	case g.chance(10):
		c.WhenUnsatisfiable = corev1.ScheduleAnyway
	case g.chance(30):
		c.MinDomains = new(pick[int32](g, 2, 3, 4, 20))
	}
	if c.LabelSelector != nil && g.chance(25) {
		c.MatchLabelKeys = []string{"revision"}
	}
	return func(p *corev1.Pod) { p.Spec.TopologySpreadConstraints = append(p.Spec.TopologySpreadConstraints, c) }
}

func (g *generator) disk(vmi *cluster.VMI) {
	volume := fixture.Volume(vmi.Name)
	switch g.IntN(4) {
	case 0:
		volume = fixture.Volume(vmi.Name,
			fixture.NodeTerm(corev1.LabelTopologyZone, corev1.NodeSelectorOpIn, g.zone(), g.zone()))
	case 1:
		volume = fixture.Volume(vmi.Name,
			fixture.NodeTerm(corev1.LabelHostname, corev1.NodeSelectorOpIn, g.nodeName()),
			fixture.NodeTerm("disk", corev1.NodeSelectorOpExists))
	case 2:
		key := pick(g, corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone)
		volume.Labels = map[string]string{key: pick(g, g.zone(), "a__b")}
	}
	claim := fixture.Claim(vmi.Name)
	claim.Namespace = vmi.Namespace
	g.volumes = append(g.volumes, volume)
	g.claims = append(g.claims, claim)
	fixture.Disk(claim.Name)(vmi)
}
