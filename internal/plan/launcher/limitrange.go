package launcher

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
)

// limitRefusal applies the namespace's LimitRanges to the container that runs the guest.
func (g *guest) limitRefusal() *Refusal {
	ranges := g.snapshot.LimitRanges.In(g.vmi.Namespace)
	if len(ranges) == 0 || !g.canSubmit() {
		return nil
	}
	resources := ownResources(g.submitted())
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		size := containerSize{name: name, request: resources.Requests[name], limit: resources.Limits[name]}
		for _, limits := range ranges {
			// Of several LimitRanges, nothing says which gives the default.
			if breach := size.breach(limits, len(ranges) == 1); breach != "" {
				return &Refusal{
					Text: fmt.Sprintf("LimitRange %s refuses its next pod: %s", limits.Name, breach),
					Remedy: remedy.Say("change the VM's resources, or the LimitRange").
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

// breach says how a container would break a LimitRange, or returns "".
func (c containerSize) breach(limits *corev1.LimitRange, givesDefault bool) string {
	for _, item := range limits.Spec.Limits {
		isContainer := item.Type == corev1.LimitTypeContainer
		if !isContainer && item.Type != corev1.LimitTypePod {
			continue
		}
		limit := c.limit
		if limit.IsZero() && isContainer && givesDefault {
			limit = item.Default[c.name]
		}
		most := item.Max[c.name]
		least := item.Min[c.name]
		ratio := item.MaxLimitRequestRatio[c.name]
		switch {
		case exceeds(c.request, most):
			return fmt.Sprintf("its %s request of %s is above the maximum of %s", c.name, &c.request, &most)
		case exceeds(limit, most):
			return fmt.Sprintf("its %s limit of %s is above the maximum of %s", c.name, &limit, &most)
		case !isContainer || c.request.IsZero():
		case c.limit.IsZero() && exceeds(c.request, limit):
			return fmt.Sprintf("it would get the default %s limit of %s, which is below its request of %s",
				c.name, &limit, &c.request)
		case exceeds(least, c.request):
			return fmt.Sprintf("its %s request of %s is below the minimum of %s", c.name, &c.request, &least)
		case !ratio.IsZero() && thousandths(limit, c.request) > ratio.MilliValue():
			return fmt.Sprintf("its %s limit of %s is more than %s times its request of %s",
				c.name, &limit, &ratio, &c.request)
		}
	}
	return ""
}

// exceeds is false if there is no bound.
func exceeds(amount, bound resource.Quantity) bool { return !bound.IsZero() && amount.Cmp(bound) > 0 }

// thousandths returns a ratio, rounded down so that no error of rounding can refuse a pod.
func thousandths(amount, base resource.Quantity) int64 {
	return int64(1000 * amount.AsApproximateFloat64() / base.AsApproximateFloat64())
}
