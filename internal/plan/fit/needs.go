package fit

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// needsOf returns what the scheduler charges a node for a pod, in column order.
func (m *Model) needsOf(pod *corev1.Pod) []need {
	var buffer [16]need
	total := amounts(buffer[:0]).plusOne(corev1.ResourcePods, 1)
	if plainlySized(pod) {
		total = total.plusContainers(&pod.Spec)
	} else {
		total = total.plus(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{
			UseStatusResources: true,
		}))
	}

	needs := make([]need, 0, len(total))
	for _, n := range total {
		if n.amount > 0 {
			needs = append(needs, need{n.name, m.columns[n.name], n.amount})
		}
	}
	sortNeeds(needs)
	return needs
}

func sortNeeds(needs []need) {
	slices.SortFunc(needs, func(a, b need) int { return cmp.Or(a.column-b.column, cmp.Compare(a.name, b.name)) })
}

// plainlySized reports whether a pod's containers alone decide its size. Adding
// those up here is several times faster than PodRequests, which would otherwise
// be the greatest cost of a forecast.
func plainlySized(pod *corev1.Pod) bool {
	return pod.Spec.Resources == nil &&
		cluster.PodCondition(pod, corev1.PodResizePending) == nil &&
		cluster.PodCondition(pod, corev1.PodResizeInProgress) == nil
}

// amounts is a sum of requests by name. It ignores their columns.
type amounts []need

func (a amounts) of(name corev1.ResourceName) int64 {
	for _, n := range a {
		if n.name == name {
			return n.amount
		}
	}
	return 0
}

func (a amounts) plusOne(name corev1.ResourceName, amount int64) amounts {
	for i := range a {
		if a[i].name == name {
			a[i].amount += amount
			return a
		}
	}
	return append(a, need{name: name, amount: amount})
}

func (a amounts) plus(list corev1.ResourceList) amounts {
	for name, quantity := range list {
		a = a.plusOne(name, amountOf(name, quantity))
	}
	return a
}

// plusContainers adds the most that a pod's containers ask for at any one time.
func (a amounts) plusContainers(spec *corev1.PodSpec) amounts {
	var buffer [8]need
	peaks := amounts(buffer[:0]) // each init container, with the sidecars started before it
	for i := range spec.InitContainers {
		c := &spec.InitContainers[i]
		if isSidecar(c) {
			a = a.plus(c.Resources.Requests)
			continue
		}
		for name, quantity := range c.Resources.Requests {
			peaks = append(peaks, need{name: name, amount: a.of(name) + amountOf(name, quantity)})
		}
	}
	for i := range spec.Containers {
		a = a.plus(spec.Containers[i].Resources.Requests)
	}
	for _, peak := range peaks {
		a = a.plusOne(peak.name, max(0, peak.amount-a.of(peak.name)))
	}
	return a.plus(spec.Overhead)
}

func isSidecar(c *corev1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
}
