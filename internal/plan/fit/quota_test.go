package fit_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	fx "github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestQuota(t *testing.T) {
	quota := func(
		name corev1.ResourceName, hard, used string, scopes ...corev1.ScopedResourceSelectorRequirement,
	) *corev1.ResourceQuota {
		q := &corev1.ResourceQuota{ObjectMeta: fx.Meta(cluster.KindQuota, fx.Namespace, "team")}
		q.Spec.Hard = corev1.ResourceList{name: resource.MustParse(hard)}
		q.Spec.ScopeSelector = &corev1.ScopeSelector{MatchExpressions: scopes}
		q.Status.Used = corev1.ResourceList{name: resource.MustParse(used)}
		return q
	}
	scope := func(
		name corev1.ResourceQuotaScope, op corev1.ScopeSelectorOperator, values ...string,
	) corev1.ScopedResourceSelectorRequirement {
		return corev1.ScopedResourceSelectorRequirement{ScopeName: name, Operator: op, Values: values}
	}
	pods := []*corev1.Pod{
		fx.Pod("small", "", fx.Requests(corev1.ResourceMemory, "2Gi"), fx.Limits(fx.DeviceKVM, "1")),
		fx.Pod("large", "", fx.Limits(corev1.ResourceMemory, "8Gi"), fx.Limits(fx.DeviceKVM, "1"),
			func(p *corev1.Pod) { p.Spec.PriorityClassName = "gold" }),
		fx.Pod("medium", "", fx.Requests(corev1.ResourceMemory, "4Gi"), fx.Limits(fx.DeviceKVM, "1")),
	}
	var targets []fit.Prediction
	for _, pod := range pods {
		targets = append(targets, fit.Prediction{Pod: pod})
	}
	for name, tt := range map[string]struct {
		quota        *corev1.ResourceQuota
		atOnce       int
		largeRefused string
	}{
		"no limit":            {quota("requests.memory", "28Gi", "14Gi"), 3, ""},
		"the largest count":   {quota("memory", "25Gi", "14Gi"), 1, ""},
		"pods":                {quota("count/pods", "5", "3"), 2, ""},
		"devices":             {quota("requests."+fx.DeviceKVM, "4", "3"), 1, ""},
		"unrelated, exceeded": {quota("services", "1", "2"), 3, ""},
		"one does not fit": {
			quota("requests.memory", "20Gi", "14Gi"), 2,
			"needs 8 GiB of requests.memory, and ResourceQuota default/team has 6 GiB of 20 GiB left",
		},
		"limits": {quota("limits.memory", "8Gi", "9Gi"), 2, "has 0 of 8 GiB left"},
		"out of scope": {
			quota("pods", "0", "0", scope(corev1.ResourceQuotaScopeBestEffort, corev1.ScopeSelectorOpExists)), 3, "",
		},
		"one class": {
			quota("pods", "0", "0", scope(corev1.ResourceQuotaScopePriorityClass, corev1.ScopeSelectorOpIn, "gold")),
			2,
			"needs 1 of pods",
		},
		"other classes": {
			quota("pods", "1", "0", scope(corev1.ResourceQuotaScopePriorityClass, corev1.ScopeSelectorOpNotIn, "gold")),
			1,
			"",
		},
	} {
		t.Run(name, func(t *testing.T) {
			atOnce, refusals := fit.CheckQuota(fx.Snapshot(tt.quota), targets)
			equal(t, atOnce, tt.atOnce)
			equal(t, refusals[0]+refusals[2], "")
			contains(t, refusals[1], tt.largeRefused)
		})
	}
}
