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

// Quota says how many of some targets, all of one namespace, its ResourceQuotas
// admit at once beside what is used, whichever those are. For each target that
// does not fit even alone it says why, to follow "its pod"; such targets do not lower the count.
// A target is charged for its attachment pod and its copied claim too.
// atOnce is len(targets) if quota is no limit, and 0 only if none fits.
func Quota(s *cluster.Snapshot, targets []Prediction) (atOnce int, refusals []string) {
	refusals = make([]string, len(targets))
	if len(targets) == 0 {
		return 0, refusals
	}
	limits := quotaLimits(s, targets[0].Pod.Namespace, targets...)

	atOnce = len(targets)
	for i := range targets {
		if l := slices.IndexFunc(limits, func(l quotaLimit) bool { return l.refuses(l.charges[i]) }); l >= 0 {
			refusals[i] = limits[l].refusal(i)
			atOnce--
		}
	}
	for _, l := range limits {
		var charges []resource.Quantity
		for i, charge := range l.charges {
			if refusals[i] == "" {
				charges = append(charges, charge)
			}
		}
		slices.SortFunc(charges, func(a, b resource.Quantity) int { return b.Cmp(a) })
		var sum resource.Quantity
		for admitted, charge := range charges {
			sum.Add(charge)
			if l.refuses(sum) {
				atOnce = min(atOnce, admitted)
				break
			}
		}
	}
	return atOnce, refusals
}

// QuotaUse follows the quotas' use through restarts, each of which swaps one pod for another.
type QuotaUse struct {
	snapshot *cluster.Snapshot
	added    map[quotaLine]resource.Quantity
}

type quotaLine struct {
	quota *corev1.ResourceQuota
	name  corev1.ResourceName
}

// NewQuotaUse starts from the use that the quotas report.
func NewQuotaUse(s *cluster.Snapshot) *QuotaUse {
	return &QuotaUse{snapshot: s, added: map[quotaLine]resource.Quantity{}}
}

// Refusal says, as Quota does, why a pod would be refused once an old one, which
// may be nil, has gone. It returns "" if the pod would be admitted.
func (u *QuotaUse) Refusal(old, next *corev1.Pod) string {
	for _, l := range quotaLimits(u.snapshot, next.Namespace, Prediction{Pod: old}, Prediction{Pod: next}) {
		l.left.Sub(u.added[l.quotaLine])
		l.left.Add(l.charges[0])
		if l.refuses(l.charges[1]) {
			return l.refusal(1)
		}
	}
	return ""
}

// Swap counts a pod in place of an old one, which may be nil.
func (u *QuotaUse) Swap(old, next *corev1.Pod) {
	for _, l := range quotaLimits(u.snapshot, next.Namespace, Prediction{Pod: old}, Prediction{Pod: next}) {
		sum := u.added[l.quotaLine]
		sum.Sub(l.charges[0])
		sum.Add(l.charges[1])
		u.added[l.quotaLine] = sum
	}
}

// Release counts a pod as gone.
func (u *QuotaUse) Release(pod *corev1.Pod) {
	for _, l := range quotaLimits(u.snapshot, pod.Namespace, Prediction{Pod: pod}) {
		sum := u.added[l.quotaLine]
		sum.Sub(l.charges[0])
		u.added[l.quotaLine] = sum
	}
}

// quotaLimit is one line of one quota.
type quotaLimit struct {
	quotaLine
	hard, left resource.Quantity
	targets    []Prediction
	charges    []resource.Quantity // by target
}

// quotaLimits returns the lines of a namespace's quotas. A target with no pod is charged nothing.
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

func (l quotaLimit) refuses(charge resource.Quantity) bool {
	return charge.Sign() > 0 && charge.Cmp(l.left) > 0
}

func (l quotaLimit) refusal(target int) string {
	format := func(q resource.Quantity) string {
		name := string(l.name)
		switch {
		case q.Sign() <= 0:
			return "0"
		case strings.HasSuffix(name, "memory") || strings.HasSuffix(name, "storage") ||
			strings.Contains(name, corev1.ResourceHugePagesPrefix):
			return text.Size(q.Value())
		}
		return q.String()
	}
	return fmt.Sprintf("needs %s of %s%s, and ResourceQuota %s has %s of %s left",
		format(l.charges[target]), l.name, l.beyondPod(l.targets[target]), cluster.Key(l.quota), format(l.left),
		format(l.hard))
}

// beyondPod says what part of a charge is not for the target's own pod, or returns "".
func (l quotaLimit) beyondPod(target Prediction) string {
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
			add(quotaUsage(pod))
		}
	}
	// No scope selects a claim that has no VolumeAttributesClass.
	if target.CopiedClaim != nil && len(scopesOf(quota)) == 0 {
		add(claimUsage(target.CopiedClaim))
	}
	return total
}

// claimUsage is quotaUsage for a claim.
func claimUsage(claim *corev1.PersistentVolumeClaim) corev1.ResourceList {
	one := *resource.NewQuantity(1, resource.DecimalSI)
	size := *claim.Spec.Resources.Requests.Storage()
	usage := corev1.ResourceList{
		corev1.ResourcePersistentVolumeClaims: one,
		"count/persistentvolumeclaims":        one,
		corev1.ResourceRequestsStorage:        size,
	}
	if class := ptr.Deref(claim.Spec.StorageClassName, ""); class != "" {
		ofClass := corev1.ResourceName(class + ".storageclass.storage.k8s.io/")
		usage[ofClass+corev1.ResourcePersistentVolumeClaims] = one
		usage[ofClass+corev1.ResourceRequestsStorage] = size
	}
	return usage
}

// quotaUsage returns what a pod is charged, under every name that a quota may use.
func quotaUsage(pod *corev1.Pod) corev1.ResourceList {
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

func scopesOf(quota *corev1.ResourceQuota) []corev1.ScopedResourceSelectorRequirement {
	var scopes []corev1.ScopedResourceSelectorRequirement
	for _, scope := range quota.Spec.Scopes {
		scopes = append(scopes, corev1.ScopedResourceSelectorRequirement{
			ScopeName: scope,
			Operator:  corev1.ScopeSelectorOpExists,
		})
	}
	if quota.Spec.ScopeSelector != nil {
		scopes = append(scopes, quota.Spec.ScopeSelector.MatchExpressions...)
	}
	return scopes
}

func inScope(quota *corev1.ResourceQuota, pod *corev1.Pod) bool {
	return !slices.ContainsFunc(scopesOf(quota), func(scope corev1.ScopedResourceSelectorRequirement) bool {
		return !matchesScope(scope, pod)
	})
}

func matchesScope(scope corev1.ScopedResourceSelectorRequirement, pod *corev1.Pod) bool {
	switch scope.ScopeName {
	case corev1.ResourceQuotaScopeTerminating:
		return pod.Spec.ActiveDeadlineSeconds != nil
	case corev1.ResourceQuotaScopeNotTerminating:
		return pod.Spec.ActiveDeadlineSeconds == nil
	case corev1.ResourceQuotaScopeBestEffort:
		return bestEffort(pod)
	case corev1.ResourceQuotaScopeNotBestEffort:
		return !bestEffort(pod)
	case corev1.ResourceQuotaScopeCrossNamespacePodAffinity:
		return crossesNamespaces(pod.Spec.Affinity)
	case corev1.ResourceQuotaScopePriorityClass:
		class := pod.Spec.PriorityClassName
		switch scope.Operator {
		case corev1.ScopeSelectorOpIn:
			return slices.Contains(scope.Values, class)
		case corev1.ScopeSelectorOpNotIn:
			return !slices.Contains(scope.Values, class)
		default:
			return (class != "") == (scope.Operator == corev1.ScopeSelectorOpExists)
		}
	default:
		return false
	}
}

func bestEffort(pod *corev1.Pod) bool {
	options := resourcehelper.PodResourcesOptions{ExcludeOverhead: true}
	requests := resourcehelper.PodRequests(pod, options)
	limits := resourcehelper.PodLimits(pod, options)
	return requests.Cpu().IsZero() && requests.Memory().IsZero() && limits.Cpu().IsZero() && limits.Memory().IsZero()
}

func crossesNamespaces(a *corev1.Affinity) bool {
	crosses := func(t corev1.PodAffinityTerm) bool { return len(t.Namespaces) > 0 || t.NamespaceSelector != nil }
	either := func(required []corev1.PodAffinityTerm, preferred []corev1.WeightedPodAffinityTerm) bool {
		return slices.ContainsFunc(required, crosses) ||
			slices.ContainsFunc(preferred, func(t corev1.WeightedPodAffinityTerm) bool {
				return crosses(t.PodAffinityTerm)
			})
	}
	if a == nil {
		return false
	}
	with := a.PodAffinity
	against := a.PodAntiAffinity
	return with != nil &&
		either(with.RequiredDuringSchedulingIgnoredDuringExecution,
			with.PreferredDuringSchedulingIgnoredDuringExecution) ||
		against != nil &&
			either(against.RequiredDuringSchedulingIgnoredDuringExecution,
				against.PreferredDuringSchedulingIgnoredDuringExecution)
}
