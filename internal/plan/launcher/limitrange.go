package launcher

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
)

// limitRangeRefusal says why a LimitRange of the namespace refuses the container that runs the guest, or returns nil.
func (r *renderer) limitRangeRefusal() *Refusal {
	ranges := r.snapshot.LimitRanges.In(r.vmi.Namespace)
	if len(ranges) == 0 || !r.hasContainers() {
		return nil
	}
	resources := editableResources(r.podBeforeAdmission())
	// Of several LimitRanges, nothing says which gives the default.
	defaultApplies := len(ranges) == 1
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		size := containerSize{name: name, request: resources.Requests[name], limit: resources.Limits[name]}
		for _, limits := range ranges {
			if violation := size.violation(limits, defaultApplies); violation != "" {
				return &Refusal{
					Text: fmt.Sprintf("LimitRange %s refuses its next pod: %s", limits.Name, violation),
					Remedy: remedy.Advise("change the VM's resources, or the LimitRange").
						Kubectl("edit", "limitrange", limits.Name, "-n", limits.Namespace),
				}
			}
		}
	}
	return nil
}

// containerSize is how much of one resource a container asks for. Either amount is zero if it is unset.
type containerSize struct {
	name           corev1.ResourceName
	request, limit resource.Quantity
}

// violation says how a container would break a LimitRange, or returns "". If defaultApplies, a container
// with no limit gets the range's default.
func (c containerSize) violation(limits *corev1.LimitRange, defaultApplies bool) string {
	for _, item := range limits.Spec.Limits {
		var violation string
		switch item.Type {
		case corev1.LimitTypeContainer:
			violation = c.containerViolation(item, defaultApplies)
		case corev1.LimitTypePod:
			// A pod is at least as large as this container, so only its maximum is certain to apply.
			violation = c.aboveMaximum(item, c.limit)
		}
		if violation != "" {
			return violation
		}
	}
	return ""
}

// aboveMaximum says whether the request, or else a limit, is above an item's maximum. It returns "" if neither is.
func (c containerSize) aboveMaximum(item corev1.LimitRangeItem, limit resource.Quantity) string {
	maximum := item.Max[c.name]
	switch {
	case exceeds(c.request, maximum):
		return fmt.Sprintf("its %s request of %s is above the maximum of %s", c.name, &c.request, &maximum)
	case exceeds(limit, maximum):
		return fmt.Sprintf("its %s limit of %s is above the maximum of %s", c.name, &limit, &maximum)
	}
	return ""
}

// containerViolation says how a container breaks an item's maximum, default, minimum or ratio, or returns "".
func (c containerSize) containerViolation(item corev1.LimitRangeItem, defaultApplies bool) string {
	limit := c.limit
	if limit.IsZero() && defaultApplies {
		limit = item.Default[c.name]
	}
	if violation := c.aboveMaximum(item, limit); violation != "" {
		return violation
	}
	if c.request.IsZero() {
		return ""
	}
	minimum := item.Min[c.name]
	maxRatio := item.MaxLimitRequestRatio[c.name]
	switch {
	case c.limit.IsZero() && exceeds(c.request, limit):
		return fmt.Sprintf("it would get the default %s limit of %s, which is below its request of %s",
			c.name, &limit, &c.request)
	case exceeds(minimum, c.request):
		return fmt.Sprintf("its %s request of %s is below the minimum of %s", c.name, &c.request, &minimum)
	case !maxRatio.IsZero() && ratioInThousandths(limit, c.request) > maxRatio.MilliValue():
		return fmt.Sprintf("its %s limit of %s is more than %s times its request of %s",
			c.name, &limit, &maxRatio, &c.request)
	}
	return ""
}

// exceeds reports whether an amount is above a bound. A bound of zero is no bound.
func exceeds(amount, bound resource.Quantity) bool { return !bound.IsZero() && amount.Cmp(bound) > 0 }

// ratioInThousandths divides amount by base. It rounds down, so that no error of rounding can refuse a pod.
func ratioInThousandths(amount, base resource.Quantity) int64 {
	return int64(1000 * amount.AsApproximateFloat64() / base.AsApproximateFloat64())
}
