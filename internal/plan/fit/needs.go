package fit

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// needsOf returns what the scheduler charges a node for a pod, in column order.
func (m *Model) needsOf(pod *corev1.Pod) []resourceNeed {
	var buffer [16]resourceNeed // keeps the sum off the heap
	total := amounts(buffer[:0]).plus(corev1.ResourcePods, 1)
	if sizedByContainersAlone(pod) {
		total = total.plusContainers(&pod.Spec)
	} else {
		options := resourcehelper.PodResourcesOptions{UseStatusResources: true}
		total = total.plusList(resourcehelper.PodRequests(pod, options))
	}

	needs := make([]resourceNeed, 0, len(total))
	for _, need := range total {
		if need.amount > 0 {
			need.column = m.columns[need.name]
			needs = append(needs, need)
		}
	}
	sortNeeds(needs)
	return needs
}

// sortNeeds sorts by column, and by name those that share one.
func sortNeeds(needs []resourceNeed) {
	slices.SortFunc(needs, func(a, b resourceNeed) int {
		return cmp.Or(cmp.Compare(a.column, b.column), cmp.Compare(a.name, b.name))
	})
}

// sizedByContainersAlone reports whether a pod's containers alone decide its size. Adding
// those up here is several times faster than PodRequests, which would otherwise
// be the greatest cost of a forecast.
func sizedByContainersAlone(pod *corev1.Pod) bool {
	resizing := cluster.PodCondition(pod, corev1.PodResizePending) != nil ||
		cluster.PodCondition(pod, corev1.PodResizeInProgress) != nil
	return pod.Spec.Resources == nil && !resizing
}

// amounts is a sum of requests by name. It ignores their columns.
type amounts []resourceNeed

// of returns the amount of one resource, or 0.
func (a amounts) of(name corev1.ResourceName) int64 {
	for _, need := range a {
		if need.name == name {
			return need.amount
		}
	}
	return 0
}

// plus adds an amount of one resource. Like append, it may change a, and returns the result.
func (a amounts) plus(name corev1.ResourceName, amount int64) amounts {
	for i := range a {
		if a[i].name == name {
			a[i].amount += amount
			return a
		}
	}
	return append(a, resourceNeed{name: name, amount: amount})
}

// plusList adds every amount of a list.
func (a amounts) plusList(list corev1.ResourceList) amounts {
	for name, quantity := range list {
		a = a.plus(name, amountOf(name, quantity))
	}
	return a
}

// plusContainers adds the most that a pod's containers ask for at any one time.
func (a amounts) plusContainers(spec *corev1.PodSpec) amounts {
	var buffer [8]resourceNeed
	peaks := amounts(buffer[:0]) // each init container, with the sidecars started before it
	for i := range spec.InitContainers {
		c := &spec.InitContainers[i]
		if isSidecar(c) {
			a = a.plusList(c.Resources.Requests)
			continue
		}
		for name, quantity := range c.Resources.Requests {
			peaks = append(peaks, resourceNeed{name: name, amount: a.of(name) + amountOf(name, quantity)})
		}
	}
	for i := range spec.Containers {
		a = a.plusList(spec.Containers[i].Resources.Requests)
	}
	for _, peak := range peaks {
		a = a.plus(peak.name, max(0, peak.amount-a.of(peak.name)))
	}
	return a.plusList(spec.Overhead)
}

// isSidecar reports whether an init container keeps running with the pod.
func isSidecar(c *corev1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
}
