package fit

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// shortageKind says why a node cannot meet a need. The higher is the harder to mend.
type shortageKind int

const (
	shortageInUse      shortageKind = iota // moving pods away would help
	shortageTooSmall                       // it would not
	shortageNotOffered                     // the node does not offer the resource
)

// shortageKindOf says why a node cannot meet a need for which it has too little free.
func (m *Model) shortageKindOf(node int, need resourceNeed) shortageKind {
	switch {
	case m.allocatable.row(node)[need.column] == 0:
		return shortageNotOffered
	case m.roomWhenEmpty(node)[need.column] < need.amount:
		return shortageTooSmall
	default:
		return shortageInUse
	}
}

// roomWhenEmpty returns what a node has free once only its DaemonSets' pods and its static pods are left.
func (m *Model) roomWhenEmpty(node int) resourceRow {
	return m.roomWhenEmptyCache.get(node, func() resourceRow {
		room := slices.Clone(m.allocatable.row(node))
		for _, pod := range m.snapshot.PodsOn(m.nodes[node].Name) {
			_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
			stays := static || cluster.ControlledBy(pod, cluster.KindDaemonSet)
			if !stays {
				continue
			}
			if placed := m.findPlaced(pod); placed != nil {
				room.subtract(placed.needs)
			}
		}
		return room
	})
}

// shortageRejection explains an unmet need. It leaves out how much the node has free, so
// that all the nodes that are short of one thing make one group.
func shortageRejection(need resourceNeed, kind shortageKind) rejection {
	if driver, isAttachLimit := attachDriver(need.name); isAttachLimit {
		return attachLimitRejection(driver, need.amount, kind)
	}
	if need.name == corev1.ResourcePods {
		return podLimitRejection(kind)
	}

	reason, amount := describeNeed(need)
	r := rejection{reason: reason, aboutPod: "needs " + amount, tooSmall: kind != shortageInUse}
	name := safeNameOr(need.name, "that")
	switch kind {
	case shortageInUse:
		r.aboutNode = "has less free"
		r.aboutNodes = "have less free"
		r.remedy = func(node string) remedy.Remedy {
			return remedy.Advise("free up %s on %s, or add a node that has enough", name, node)
		}
	case shortageTooSmall:
		r.aboutNode = "has less even when empty"
		r.aboutNodes = "have less even when empty"
		r.remedy = fixedRemedy("add a node that has enough %s, or have it ask for less", name)
	case shortageNotOffered:
		r.aboutNode = "has none"
		r.aboutNodes = "have none"
		r.remedy = fixedRemedy("add a node that offers %s", name)
	}
	return r
}

// describeNeed returns the reason for which a node that cannot meet a need is rejected, and the need in words.
func describeNeed(need resourceNeed) (reason report.Reason, amount string) {
	switch {
	case need.name == corev1.ResourceMemory:
		return report.ReasonInsufficientMemory, text.Size(need.amount) + " of memory"
	case need.name == corev1.ResourceCPU:
		cpu := resource.NewMilliQuantity(need.amount, resource.DecimalSI)
		return report.ReasonInsufficientCPU, cpu.String() + " CPU"
	case need.name == corev1.ResourceEphemeralStorage:
		return report.ReasonInsufficientStorage, text.Size(need.amount) + " of ephemeral storage"
	case strings.HasPrefix(string(need.name), corev1.ResourceHugePagesPrefix):
		return report.ReasonHugepages, fmt.Sprintf("%s of %s", text.Size(need.amount), need.name)
	default:
		return report.ReasonDevice, fmt.Sprintf("%d of device %s", need.amount, need.name)
	}
}

// podLimitRejection explains a node that has as many pods as its kubelet allows.
func podLimitRejection(kind shortageKind) rejection {
	return rejection{
		reason:     report.ReasonTooManyPods,
		aboutPod:   "needs room for one more pod",
		aboutNode:  "is at its limit",
		aboutNodes: "are at their limit",
		remedy: func(node string) remedy.Remedy {
			if kind == shortageInUse {
				return remedy.Advise("move pods off %s, or raise its kubelet's maxPods", node)
			}
			return remedy.Advise("raise the maxPods of the kubelet on %s", node)
		},
	}
}
