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

// supply says why a node cannot meet a need. The higher is the harder to mend.
type supply int

const (
	supplyUsedUp   supply = iota // moving pods away would help
	supplyTooSmall               // it would not
	supplyNone                   // the node does not offer the resource
)

func (m *Model) supplyOf(node int, n need) supply {
	switch {
	case m.allocatable.row(node)[n.column] == 0:
		return supplyNone
	case m.roomWhenEmpty(node)[n.column] < n.amount:
		return supplyTooSmall
	default:
		return supplyUsedUp
	}
}

// roomWhenEmpty returns what a node has free once only its DaemonSets' pods and its static pods are left.
func (m *Model) roomWhenEmpty(node int) resourceRow {
	return m.emptied.get(node, func() resourceRow {
		room := slices.Clone(m.allocatable.row(node))
		for _, pod := range m.snapshot.PodsOn(m.nodes[node].Name) {
			_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
			stays := static || cluster.ControlledBy(pod, cluster.KindDaemonSet)
			placed := m.pods.find(pod)
			if stays && placed != nil {
				room.take(placed.needs)
			}
		}
		return room
	})
}

// shortage explains an unmet need. It leaves out how much the node has free, so
// that all the nodes that are short of one thing make one group.
func shortage(n need, s supply) objection {
	if driver, attaches := attachDriver(n.name); attaches {
		return attachShortage(driver, n.amount, s)
	}
	if n.name == corev1.ResourcePods {
		return podShortage(s)
	}

	o := describeNeed(n)
	name := nameOr(n.name, "that")
	o.tooSmall = s != supplyUsedUp
	switch s {
	case supplyUsedUp:
		o.one = "has less free"
		o.many = "have less free"
		o.remedy = func(node string) remedy.Remedy {
			return remedy.Say("free up %s on %s, or add a node that has enough", name, node)
		}
	case supplyTooSmall:
		o.one = "has less even when empty"
		o.many = "have less even when empty"
		o.remedy = advise("add a node that has enough %s, or have it ask for less", name)
	case supplyNone:
		o.one = "has none"
		o.many = "have none"
		o.remedy = advise("add a node that offers %s", name)
	}
	return o
}

func describeNeed(n need) objection {
	switch {
	case n.name == corev1.ResourceMemory:
		return objection{reason: report.ReasonInsufficientMemory, text: "needs " + text.Size(n.amount) + " of memory"}
	case n.name == corev1.ResourceCPU:
		cpu := resource.NewMilliQuantity(n.amount, resource.DecimalSI)
		return objection{reason: report.ReasonInsufficientCPU, text: "needs " + cpu.String() + " CPU"}
	case n.name == corev1.ResourceEphemeralStorage:
		return objection{
			reason: report.ReasonInsufficientStorage,
			text:   "needs " + text.Size(n.amount) + " of ephemeral storage",
		}
	case strings.HasPrefix(string(n.name), corev1.ResourceHugePagesPrefix):
		return objection{
			reason: report.ReasonHugepages,
			text:   fmt.Sprintf("needs %s of %s", text.Size(n.amount), n.name),
		}
	default:
		return objection{reason: report.ReasonDevice, text: fmt.Sprintf("needs %d of device %s", n.amount, n.name)}
	}
}

func podShortage(s supply) objection {
	return objection{
		reason: report.ReasonTooManyPods, text: "needs room for one more pod",
		one: "is at its limit", many: "are at their limit",
		remedy: func(node string) remedy.Remedy {
			if s == supplyUsedUp {
				return remedy.Say("move pods off %s, or raise its kubelet's maxPods", node)
			}
			return remedy.Say("raise the maxPods of the kubelet on %s", node)
		},
	}
}
