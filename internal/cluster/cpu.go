package cluster

import (
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"
)

// TSCLabel begins the node labels that say which frequencies a guest's time stamp counter can have there.
const TSCLabel = "scheduling.node.kubevirt.io/tsc-frequency-"

// CPUVendor returns the vendor in a node's labels, or "". It tries the usual two before it scans hundreds of labels.
func CPUVendor(labels map[string]string) string {
	if _, ok := labels[virtv1.CPUModelVendorLabel+"AMD"]; ok {
		return "AMD"
	}
	if _, ok := labels[virtv1.CPUModelVendorLabel+"Intel"]; ok {
		return "Intel"
	}
	return FirstSuffix(labels, virtv1.CPUModelVendorLabel)
}

// FirstSuffix returns what follows a prefix in the alphabetically first key that has it, or "".
func FirstSuffix(labels map[string]string, prefix string) string {
	var first string
	for key := range labels {
		suffix, ok := strings.CutPrefix(key, prefix)
		if !ok {
			continue
		}
		if first == "" || suffix < first {
			first = suffix
		}
	}
	return first
}

// TSC is a node's time stamp counter. Its frequency is 0 if that is unknown.
type TSC struct {
	Hertz    int64
	Scalable bool
}

// TSCOf returns the counter that a node's labels describe.
func TSCOf(node *corev1.Node) TSC {
	hertz, _ := strconv.ParseInt(node.Labels[virtv1.CPUTimerLabel+"tsc-frequency"], 10, 64) // 0 if there is none.
	return TSC{
		Hertz:    max(hertz, 0),
		Scalable: node.Labels[virtv1.CPUTimerLabel+"tsc-scalable"] == "true",
	}
}

// Supports reports whether a guest whose counter has this frequency can run on the node. It is the rule
// by which virt-controller labels nodes, every 30 seconds or so.
func (c TSC) Supports(hertz int64) bool {
	if c.Hertz <= 0 {
		return false
	}
	tolerance := c.Hertz / 4000 // 250 parts per million
	if hertz > c.Hertz+tolerance {
		return false
	}
	return c.Scalable || hertz >= c.Hertz-tolerance
}
