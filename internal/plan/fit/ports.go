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

func (p hostPort) conflicts(other hostPort) bool {
	return p.port == other.port && p.protocol == other.protocol &&
		(p.address == other.address || p.address == everyAddress || other.address == everyAddress)
}

// hostPorts returns the ports that a pod holds for as long as it runs.
func hostPorts(pod *corev1.Pod) []hostPort {
	var ports []hostPort
	collect := func(c *corev1.Container) {
		for _, p := range c.Ports {
			if p.HostPort > 0 {
				ports = append(ports, hostPort{
					cmp.Or(p.HostIP, everyAddress), cmp.Or(p.Protocol, corev1.ProtocolTCP), p.HostPort,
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

func (f *Forecast) portConflicts(j *job, o outlook) []constraint {
	var constraints []constraint
	for _, port := range hostPorts(j.Pod) {
		r := &antiAffinity{
			domainCounts: newDomainCounts(f.model.topology(eachNode)),
			excludes: func(other *placedPod) bool {
				return slices.ContainsFunc(hostPorts(other.pod), port.conflicts)
			},
			why: func() objection {
				return objection{
					reason: report.ReasonHostPort, text: fmt.Sprintf("needs host port %d/%s", port.port, port.protocol),
					one: "has it in use", many: "have it in use",
					remedy: func(node string) remedy.Remedy {
						return remedy.Say("free host port %d on %s, or add a node", port.port, node)
					},
				}
			},
		}
		holders := cluster.Filter(f.model.pods.withPorts, r.excludes)
		r.populate(f, holders, j, o)
		constraints = append(constraints, r)
	}
	return constraints
}
