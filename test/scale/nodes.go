package scale

import (
	"fmt"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	virtv1 "kubevirt.io/api/core/v1"
)

const (
	zones         = 3
	nodeGibibytes = 512
	kvmDevice     = "devices.kubevirt.io/kvm"
	machineType   = "pc-q35-rhel9.6.0"
)

// hardware is a generation of servers. A newer one can run an older one's VMs.
type hardware struct {
	models   []string // its own last
	features int
	tscHertz int64
}

func hardwareOf(node int) hardware {
	if node%4 == 0 {
		return hardware{models: []string{"Skylake-Server", "Icelake-Server"}, features: 90, tscHertz: 2_419_200_000}
	}
	return hardware{
		models:   []string{"Skylake-Server", "Icelake-Server", "SapphireRapids"},
		features: 110,
		tscHertz: 2_592_000_000,
	}
}

func (h hardware) tscLabel() string {
	return fmt.Sprintf("scheduling.node.kubevirt.io/tsc-frequency-%d", h.tscHertz)
}

func nodeLabels(node int) map[string]string {
	h := hardwareOf(node)
	labels := map[string]string{
		corev1.LabelHostname:                       NodeName(node),
		corev1.LabelArchStable:                     "amd64",
		corev1.LabelOSStable:                       "linux",
		corev1.LabelTopologyZone:                   fmt.Sprintf("zone-%d", node%zones),
		"cpu-timer.node.kubevirt.io/tsc-frequency": strconv.FormatInt(h.tscHertz, 10),
		"cpu-timer.node.kubevirt.io/tsc-scalable":  "false",
	}
	flags := []string{
		virtv1.NodeSchedulable, h.tscLabel(), virtv1.CPUModelVendorLabel + "Intel",
		virtv1.HostModelCPULabel + h.models[len(h.models)-1],
		virtv1.SupportedMachineTypeLabel + "q35", virtv1.SupportedMachineTypeLabel + machineType,
	}
	for _, model := range h.models {
		flags = append(flags, virtv1.CPUModelLabel+model, virtv1.SupportedHostModelMigrationCPU+model)
	}
	for i := range h.features {
		feature := fmt.Sprintf("feature-%d", i)
		flags = append(flags, virtv1.CPUFeatureLabel+feature)
		if i%4 == 0 {
			flags = append(flags, virtv1.HostModelRequiredFeaturesLabel+feature)
		}
	}
	for _, flag := range flags {
		labels[flag] = "true"
	}
	return labels
}

func (g *generator) addNodes() {
	room := corev1.ResourceList{
		corev1.ResourceCPU:              resource.MustParse("96"),
		corev1.ResourceMemory:           *resource.NewQuantity(nodeGibibytes<<30, resource.BinarySI),
		corev1.ResourceEphemeralStorage: resource.MustParse("1Ti"),
		corev1.ResourcePods:             resource.MustParse("250"),
		kvmDevice:                       resource.MustParse("1k"),
	}
	for name, quantity := range room {
		quantity.Mul(int64(max(g.size.NodeScale, 1)))
		room[name] = quantity
	}
	for i := range g.size.Nodes {
		node := &corev1.Node{
			TypeMeta:   typeMeta("v1", "Node"),
			ObjectMeta: g.meta("", NodeName(i), nodeLabels(i)),
			Status: corev1.NodeStatus{Capacity: room, Allocatable: room, Conditions: []corev1.NodeCondition{
				{Type: corev1.NodeMemoryPressure, Status: corev1.ConditionFalse, LastHeartbeatTime: savedAt()},
				{
					Type:              corev1.NodeReady,
					Status:            corev1.ConditionTrue,
					LastHeartbeatTime: savedAt(),
					Reason:            "KubeletReady",
				},
			}},
		}
		node.Annotations = map[string]string{virtv1.VirtHandlerHeartbeat: savedAt().Format(time.RFC3339)}
		for range 50 {
			node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
				Names:     []string{g.image("app")},
				SizeBytes: g.random.Int64N(1 << 30),
			})
		}
		g.add(node)
	}
}
