package fit

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const everyAddress = "0.0.0.0"

type hostPort struct {
	address  string
	protocol corev1.Protocol
	port     int32
}

// conflicts reports whether two pods that hold these ports cannot share a node.
func (p hostPort) conflicts(other hostPort) bool {
	if p.port != other.port || p.protocol != other.protocol {
		return false
	}
	eitherBindsAll := p.address == everyAddress || other.address == everyAddress
	return eitherBindsAll || p.address == other.address
}

// hostPorts returns the ports that a pod holds for as long as it runs.
func hostPorts(pod *corev1.Pod) []hostPort {
	var ports []hostPort
	collect := func(c *corev1.Container) {
		for _, p := range c.Ports {
			if p.HostPort > 0 {
				ports = append(ports, hostPort{
					address:  cmp.Or(p.HostIP, everyAddress),
					protocol: cmp.Or(p.Protocol, corev1.ProtocolTCP),
					port:     p.HostPort,
				})
			}
		}
	}
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; isSidecar(c) {
			collect(c)
		}
	}
	for i := range pod.Spec.Containers {
		collect(&pod.Spec.Containers[i])
	}
	return ports
}

// hostPortConstraints keeps a pod off the nodes where one of its host ports is in use, with a constraint for each port.
func (f *Forecast) hostPortConstraints(pending *pendingPod, assume assumptions) []constraint {
	var constraints []constraint
	for _, port := range hostPorts(pending.Pod) {
		holdsPort := func(other *placedPod) bool { return slices.ContainsFunc(hostPorts(other.pod), port.conflicts) }
		rule := &exclusion{
			domainCounts: newDomainCounts(f.model.topology(eachNode)),
			excludes:     holdsPort,
			candidates:   (*listIndex).all,
			explain:      port.rejection,
		}
		holders := cluster.Filter(f.model.pods.withPorts.UnsortedList(), func(id int) bool {
			return f.model.placed[id] != nil && holdsPort(f.model.placed[id])
		})
		rule.countPresent(f, holders, pending, assume)
		constraints = append(constraints, rule)
	}
	return constraints
}

// rejection explains a node on which the port is in use.
func (p hostPort) rejection() rejection {
	return rejection{
		reason:     report.ReasonHostPort,
		aboutPod:   fmt.Sprintf("needs host port %d/%s", p.port, p.protocol),
		aboutNode:  "has it in use",
		aboutNodes: "have it in use",
		remedy: func(node string) remedy.Remedy {
			return remedy.Advise("free host port %d on %s, or add a node", p.port, node)
		},
	}
}
