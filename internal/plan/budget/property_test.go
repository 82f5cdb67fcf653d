package budget_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

const trials = 2000

// A model is the eviction API over one Deployment, written apart from the package.
type model struct {
	scenario
	replicas, healthy int
	toEvict           []*corev1.Pod
}

func randomModel(seed uint64) model {
	random := rand.New(rand.NewPCG(seed, 0))
	m := model{replicas: 1 + random.IntN(5)}
	var pods []*corev1.Pod
	for i := range m.replicas {
		pod := fixture.Pod("web-"+strconv.Itoa(i), there)
		if i == 0 || random.IntN(2) == 0 {
			pod.Spec.NodeName = here
			m.toEvict = append(m.toEvict, pod)
		}
		if random.IntN(4) == 0 {
			fixture.CrashLooping()(pod)
		} else {
			m.healthy++
		}
		if random.IntN(3) == 0 {
			m.unreplaced = append(m.unreplaced, pod.Name)
		}
		pods = append(pods, pod)
	}
	number := strconv.Itoa(random.IntN(m.replicas + 2))
	percentage := strconv.Itoa(random.IntN(11)*10) + "%"
	limit := []string{number, percentage}[random.IntN(2)]
	m.objects = fixture.DeploymentWith("web", pods...)
	thresholds := []fixture.BudgetOption{fixture.MinAvailable(limit), fixture.MaxUnavailable(limit)}
	m.pdb = fixture.Budget("web", thresholds[random.IntN(2)])
	if random.IntN(4) == 0 {
		m.pdb.Spec.UnhealthyPodEvictionPolicy = new(policyv1.AlwaysAllow)
	}
	return m
}

func (m model) String() string {
	return fmt.Sprintf("%d of %d healthy, %d to evict, %v stranded, %v",
		m.healthy, m.replicas, len(m.toEvict), m.unreplaced, &m.pdb.Spec)
}

func (m model) desired() int {
	count := func(limit *intstr.IntOrString) int {
		if percent, err := strconv.Atoi(strings.TrimSuffix(limit.StrVal, "%")); err == nil {
			return int(math.Ceil(float64(percent*m.replicas) / 100))
		}
		return int(limit.IntVal)
	}
	if m.pdb.Spec.MinAvailable != nil {
		return count(m.pdb.Spec.MinAvailable)
	}
	return max(m.replicas-count(m.pdb.Spec.MaxUnavailable), 0)
}

// accepts reports whether the eviction API would let a pod go now.
func (m model) accepts(pod *corev1.Pod) bool {
	isMet := m.desired() > 0 && m.healthy >= m.desired()
	letsUnreadyGo := isMet || m.pdb.Spec.UnhealthyPodEvictionPolicy != nil
	if !cluster.Ready(pod) && letsUnreadyGo {
		return true
	}
	return m.healthy > m.desired()
}

// evict returns the model once any replacement has settled. That of a crashing pod crashes too.
func (m model) evict(pod *corev1.Pod) model {
	m.toEvict = slices.DeleteFunc(slices.Clone(m.toEvict), func(other *corev1.Pod) bool { return other == pod })
	if cluster.Ready(pod) && slices.Contains(m.unreplaced, pod.Name) {
		m.healthy--
	}
	return m
}

// canEmpty reports whether the pods can all be evicted in some order. It tries every one.
func (m model) canEmpty() bool {
	return len(m.toEvict) == 0 ||
		slices.ContainsFunc(m.toEvict, func(pod *corev1.Pod) bool { return m.accepts(pod) && m.evict(pod).canEmpty() })
}

func TestRespectMeansThatEveryPodGetsOut(t *testing.T) {
	for seed := range uint64(trials) {
		m := randomModel(seed)
		v := m.verdict(t)
		if (v.Action == report.BudgetRespect) != m.canEmpty() {
			t.Fatalf("seed %d: %v: the verdict is %s (%s)", seed, m, v.Action, v.Message)
		}
		for _, pod := range v.EvictionOrder() {
			if v.Action == report.BudgetRespect && !m.accepts(pod) {
				t.Fatalf("seed %d: %v: the queue stops at %s", seed, m, pod.Name)
			}
			m = m.evict(pod)
		}
	}
}

func TestOpeningAllowsOneDisruptionAndClosesExactly(t *testing.T) {
	for seed := range uint64(trials) {
		m := randomModel(seed)
		m.options = naming("web")
		v := m.verdict(t)
		original := m.pdb.DeepCopy()
		pod := v.EvictionOrder()[0]
		if m.accepts(pod) {
			continue
		}
		desired := m.desired()
		record := v.ChangeToOpen(pod)
		record.Open(m.pdb)
		switch {
		case !m.accepts(pod):
			t.Fatalf("seed %d: %v: it is still shut", seed, m)
		case cluster.Ready(pod) && m.healthy-m.desired() != 1:
			t.Fatalf("seed %d: %v: it allows %d disruptions", seed, m, m.healthy-m.desired())
		case !cluster.Ready(pod) && m.desired() != desired:
			t.Fatalf("seed %d: %v: the threshold has changed for an unready pod", seed, m)
		}
		if open := m.verdict(t); open.Why != v.Why || open.OpenFor != here {
			t.Fatalf("seed %d: %v: while it is open for %q, the verdict is %v", seed, m, open.OpenFor, open.Why)
		}
		edited := record.Close(m.pdb)
		if edited != nil || !equality.Semantic.DeepEqual(m.pdb, original) {
			t.Fatalf("seed %d: %v: it was %v", seed, m, original)
		}
	}
}
