package fit

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
)

// CheckQuota checks some migration targets, all of one namespace, against what is left of its ResourceQuotas.
// A target is charged for its attachment pod and its copied claim too.
//
// refusals says, for each target that does not fit even alone, why not. The words follow "its pod".
// atOnce is how many of the others fit at the same time, whichever of them are picked. It is
// len(targets) if quota is no limit, and 0 only if none fits.
func CheckQuota(s *cluster.Snapshot, targets []Prediction) (atOnce int, refusals []string) {
	refusals = make([]string, len(targets))
	if len(targets) == 0 {
		return 0, refusals
	}
	limits := quotaLimits(s, targets[0].Pod.Namespace, targets...)

	atOnce = len(targets)
	for i := range targets {
		refusals[i] = firstRefusal(limits, i)
		if refusals[i] != "" {
			atOnce--
		}
	}
	for _, limit := range limits {
		var charges []resource.Quantity
		for i, charge := range limit.charges {
			if refusals[i] == "" {
				charges = append(charges, charge)
			}
		}
		atOnce = min(atOnce, limit.countLargestThatFit(charges))
	}
	return atOnce, refusals
}

// firstRefusal says why the first limit that refuses the target at an index does so, or returns "".
func firstRefusal(limits []quotaLimit, target int) string {
	for _, limit := range limits {
		if limit.refuses(limit.charges[target]) {
			return limit.refusal(target)
		}
	}
	return ""
}

// countLargestThatFit returns how many of some charges fit together, taking the largest first. It sorts them.
func (l quotaLimit) countLargestThatFit(charges []resource.Quantity) int {
	slices.SortFunc(charges, func(a, b resource.Quantity) int { return b.Cmp(a) })
	var sum resource.Quantity
	for i, charge := range charges {
		sum.Add(charge)
		if l.refuses(sum) {
			return i
		}
	}
	return len(charges)
}

// QuotaUse follows the quotas' use through restarts, each of which swaps one pod for another.
type QuotaUse struct {
	snapshot *cluster.Snapshot
	added    map[quotaLine]resource.Quantity
}

// quotaLine identifies the limit that one quota sets on one resource.
type quotaLine struct {
	quota *corev1.ResourceQuota
	name  corev1.ResourceName
}

// NewQuotaUse starts from the use that the quotas report.
func NewQuotaUse(s *cluster.Snapshot) *QuotaUse {
	return &QuotaUse{snapshot: s, added: map[quotaLine]resource.Quantity{}}
}

// The indexes of the two pods of a restart among a quotaLimit's targets.
const (
	oldPod = iota
	nextPod
)

// Refusal says why a quota would refuse a pod once an old one, which may be nil, has gone. The words
// follow "its pod". It returns "" if the pod would be admitted.
func (u *QuotaUse) Refusal(old, next *corev1.Pod) string {
	for _, limit := range quotaLimits(u.snapshot, next.Namespace, Prediction{Pod: old}, Prediction{Pod: next}) {
		limit.left.Sub(u.added[limit.quotaLine])
		limit.left.Add(limit.charges[oldPod])
		if limit.refuses(limit.charges[nextPod]) {
			return limit.refusal(nextPod)
		}
	}
	return ""
}

// Swap counts a pod in place of an old one, which may be nil.
func (u *QuotaUse) Swap(old, next *corev1.Pod) {
	for _, limit := range quotaLimits(u.snapshot, next.Namespace, Prediction{Pod: old}, Prediction{Pod: next}) {
		sum := u.added[limit.quotaLine]
		sum.Sub(limit.charges[oldPod])
		sum.Add(limit.charges[nextPod])
		u.added[limit.quotaLine] = sum
	}
}

// Release counts a pod as gone.
func (u *QuotaUse) Release(pod *corev1.Pod) {
	for _, limit := range quotaLimits(u.snapshot, pod.Namespace, Prediction{Pod: pod}) {
		sum := u.added[limit.quotaLine]
		sum.Sub(limit.charges[oldPod])
		u.added[limit.quotaLine] = sum
	}
}

// quotaLimit is the limit that one quota sets on one resource, with what some targets would be charged for it.
type quotaLimit struct {
	quotaLine
	hard, left resource.Quantity
	targets    []Prediction
	charges    []resource.Quantity // by target
}

// quotaLimits returns every limit of a namespace's quotas, with the targets' charges. A target with
// no pod is charged nothing.
func quotaLimits(s *cluster.Snapshot, namespace string, targets ...Prediction) []quotaLimit {
	var limits []quotaLimit
	for _, quota := range s.Quotas.In(namespace) {
		usage := make([]corev1.ResourceList, len(targets))
		for i, target := range targets {
			usage[i] = chargesOf(quota, target)
		}
		// Admission goes by the status, which soon follows the spec.
		hard := quota.Spec.Hard
		if len(hard) == 0 {
			hard = quota.Status.Hard
		}
		for _, name := range slices.Sorted(maps.Keys(hard)) {
			l := quotaLimit{
				quotaLine: quotaLine{quota, name},
				hard:      hard[name],
				left:      hard[name].DeepCopy(),
				targets:   targets,
			}
			l.left.Sub(quota.Status.Used[name])
			for _, u := range usage {
				l.charges = append(l.charges, u[name])
			}
			limits = append(limits, l)
		}
	}
	return limits
}

// refuses reports whether a charge is more than is left. A charge of nothing passes even an exceeded quota.
func (l quotaLimit) refuses(charge resource.Quantity) bool {
	return charge.Sign() > 0 && charge.Cmp(l.left) > 0
}

// refusal words why the limit refuses the target at an index.
func (l quotaLimit) refusal(target int) string {
	charge := formatQuotaAmount(l.name, l.charges[target])
	left := formatQuotaAmount(l.name, l.left)
	hard := formatQuotaAmount(l.name, l.hard)
	return fmt.Sprintf("needs %s of %s%s, and ResourceQuota %s has %s of %s left",
		charge, l.name, l.describeExtraCharge(l.targets[target]), cluster.Key(l.quota), left, hard)
}

// formatQuotaAmount writes bytes as a size, and a negative amount as 0.
func formatQuotaAmount(name corev1.ResourceName, amount resource.Quantity) string {
	isBytes := strings.HasSuffix(string(name), "memory") ||
		strings.HasSuffix(string(name), "storage") ||
		strings.Contains(string(name), corev1.ResourceHugePagesPrefix)
	switch {
	case amount.Sign() <= 0:
		return "0"
	case isBytes:
		return text.Size(amount.Value())
	}
	return amount.String()
}

// describeExtraCharge says what part of a charge is not for the target's own pod, or returns "".
func (l quotaLimit) describeExtraCharge(target Prediction) string {
	charged := func(part Prediction) bool {
		charge := chargesOf(l.quota, part)[l.name]
		return charge.Sign() > 0
	}
	switch {
	case charged(Prediction{CopiedClaim: target.CopiedClaim}):
		return " for a new copy of its TPM or EFI state"
	case charged(Prediction{Attachment: target.Attachment}):
		return " with the pod that attaches its hot-plugged disks"
	default:
		return ""
	}
}

// chargesOf returns what one quota charges for all that a target brings with it.
func chargesOf(quota *corev1.ResourceQuota, target Prediction) corev1.ResourceList {
	total := corev1.ResourceList{}
	add := func(usage corev1.ResourceList) {
		for name, quantity := range usage {
			sum := total[name]
			sum.Add(quantity)
			total[name] = sum
		}
	}
	for _, pod := range []*corev1.Pod{target.Pod, target.Attachment} {
		if pod != nil && inScope(quota, pod) {
			add(podUsage(pod))
		}
	}
	// No scope selects a claim that has no VolumeAttributesClass.
	if target.CopiedClaim != nil && len(scopesOf(quota)) == 0 {
		add(claimUsage(target.CopiedClaim))
	}
	return total
}

// claimUsage returns what a claim is charged, under every name that a quota may use.
func claimUsage(claim *corev1.PersistentVolumeClaim) corev1.ResourceList {
	one := *resource.NewQuantity(1, resource.DecimalSI)
	size := *claim.Spec.Resources.Requests.Storage()
	usage := corev1.ResourceList{
		corev1.ResourcePersistentVolumeClaims: one,
		"count/persistentvolumeclaims":        one,
		corev1.ResourceRequestsStorage:        size,
	}
	if class := ptr.Deref(claim.Spec.StorageClassName, ""); class != "" {
		classPrefix := corev1.ResourceName(class + ".storageclass.storage.k8s.io/")
		usage[classPrefix+corev1.ResourcePersistentVolumeClaims] = one
		usage[classPrefix+corev1.ResourceRequestsStorage] = size
	}
	return usage
}

// podUsage returns what a pod is charged, under every name that a quota may use.
func podUsage(pod *corev1.Pod) corev1.ResourceList {
	one := *resource.NewQuantity(1, resource.DecimalSI)
	usage := corev1.ResourceList{corev1.ResourcePods: one, "count/pods": one}
	for name, quantity := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}) {
		usage[corev1.DefaultResourceRequestsPrefix+name] = quantity
		if !strings.Contains(string(name), "/") {
			usage[name] = quantity
		}
	}
	limits := resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{})
	usage[corev1.ResourceLimitsCPU] = limits[corev1.ResourceCPU]
	usage[corev1.ResourceLimitsMemory] = limits[corev1.ResourceMemory]
	usage[corev1.ResourceLimitsEphemeralStorage] = limits[corev1.ResourceEphemeralStorage]
	return usage
}
