package virt

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
)

func tscSchedulingLabel(hertz int64) string {
	return "scheduling.node.kubevirt.io/tsc-frequency-" + strconv.FormatInt(hertz, 10)
}

func tscFrequency(node *corev1.Node) (int64, bool) {
	hertz, err := strconv.ParseInt(node.Labels[virtv1.CPUTimerLabel+"tsc-frequency"], 10, 64)
	return hertz, err == nil
}

func needsTSC(vmi *instance) bool {
	hyperv := ptr.Deref(vmi.Spec.Domain.Features, virtv1.Features{}).Hyperv
	if hyperv != nil && hyperv.Reenlightenment != nil {
		return ptr.Deref(hyperv.Reenlightenment.Enabled, true)
	}
	return slices.ContainsFunc(vmi.Spec.Domain.CPU.Features, func(f virtv1.CPUFeature) bool {
		return f.Name == "invtsc" && (f.Policy == "require" || f.Policy == "force")
	})
}

// tscHint returns the frequency that a new VMI keeps for life, if it needs one.
func (s *StandIn) tscHint(vmi *instance) *virtv1.TopologyHints {
	if !needsTSC(vmi) {
		return nil
	}
	developer := s.configuration().DeveloperConfiguration
	if developer != nil && developer.MinimumClusterTSCFrequency != nil {
		return &virtv1.TopologyHints{TSCFrequency: developer.MinimumClusterTSCFrequency}
	}
	var frequencies []int64
	for _, node := range s.nodes.List() {
		if hertz, ok := tscFrequency(node); ok && node.Labels[virtv1.NodeSchedulable] == "true" {
			frequencies = append(frequencies, hertz)
		}
	}
	if len(frequencies) == 0 {
		return nil
	}
	return &virtv1.TopologyHints{TSCFrequency: ptr.To(slices.Min(frequencies))}
}

// syncTSCLabels labels each node with the frequencies in use that it can provide.
func (s *StandIn) syncTSCLabels(ctx context.Context, _ control.Key) error {
	const toleranceInverse = 4000 // 250 parts per million
	var inUse []int64
	for _, vmi := range s.vmis.List() {
		if hints := vmi.Status.TopologyHints; hints != nil && hints.TSCFrequency != nil {
			inUse = append(inUse, *hints.TSCFrequency)
		}
	}
	var errs []error
	for _, node := range s.nodes.List() {
		own, ok := tscFrequency(node)
		if !ok {
			continue
		}
		scalable := node.Labels[virtv1.CPUTimerLabel+"tsc-scalable"] == "true"
		updated := node.DeepCopy()
		for _, hertz := range inUse {
			closeEnough := max(hertz-own, own-hertz) <= own/toleranceInverse
			canScaleDown := scalable && hertz <= own
			if closeEnough || canScaleDown {
				updated.Labels[tscSchedulingLabel(hertz)] = "true"
			}
		}
		if !maps.Equal(node.Labels, updated.Labels) {
			errs = append(errs, s.nodes.Wrote(s.kube.CoreV1().Nodes().Update(ctx, updated, metav1.UpdateOptions{})))
		}
	}
	return errors.Join(errs...)
}
