package budget

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// patience is how long a pod may be unready before it is no longer counted on.
const patience = 5 * time.Minute

// health is what can be expected of a pod.
type health int

const (
	ready health = iota
	// starting pods may yet become Ready.
	starting
	// standingBy pods run, but stay unready while another is the leader.
	standingBy
	// sick pods crash, fit nowhere or have been unready for long.
	sick
	// gone pods are terminating, will have left with an earlier node for good, or are about to lose their guest.
	gone
)

// evaluation is a budget with its pods counted.
type evaluation struct {
	*Index
	drain *Drain
	// pdb has its original spec, even while it is open.
	pdb       *PDB
	leaving   []Departure
	pods      []*corev1.Pod
	health    map[*corev1.Pod]health
	workloads []*cluster.Workload
	pair      *pair

	ready, starting   int
	expected, desired int
	// uncountable says why Kubernetes will never allow a disruption, if so.
	uncountable string
}

func (x *Index) count(drain *Drain, pdb, original *PDB, leaving []Departure) *evaluation {
	c := &evaluation{
		Index:   x,
		drain:   drain,
		pdb:     original,
		leaving: leaving,
		pods:    x.under(pdb),
		health:  map[*corev1.Pod]health{},
	}
	missing := max(c.findWorkloads(pdb)-c.stuckOnDeadNodes(), 0)
	for _, pod := range c.pods {
		c.health[pod] = c.assess(pod)
	}
	c.pair = c.findPair()
	if c.pair != nil {
		missing = 0
		for _, pod := range c.pair.standbys {
			c.health[pod] = standingBy
		}
	}
	c.ready, c.starting = len(c.with(ready)), len(c.with(starting))+missing
	c.demand(pdb)
	return c
}

// findWorkloads also returns how many pods are still to be created.
func (c *evaluation) findWorkloads(pdb *PDB) (missing int) {
	controllers := sets.New[types.UID]()
	for _, pod := range c.pods {
		controller := cluster.ControllerUID(pod)
		if controllers.Has(controller) {
			continue
		}
		w := c.snapshot.WorkloadOf(pod)
		if w == nil {
			if controller != "" && cluster.Terminating(pod) && c.awaitsSuccessor(pod) {
				missing++
			}
			continue
		}
		controllers.Insert(controller)
		if c.selects(pdb, w.Template.Labels) {
			missing += w.Missing
		}
		if !slices.ContainsFunc(c.workloads, func(other *cluster.Workload) bool { return other.UID == w.UID }) {
			c.workloads = append(c.workloads, w)
		}
	}
	return missing
}

// awaitsSuccessor reports whether a terminating pod of an unknown kind of
// controller will be replaced, and has not been yet.
func (c *evaluation) awaitsSuccessor(pod *corev1.Pod) bool {
	if cluster.IsLauncher(pod) {
		return false // Restarts are counted from their records.
	}
	return !slices.ContainsFunc(c.snapshot.PodsOf(cluster.ControllerUID(pod)), func(other *corev1.Pod) bool {
		return !cluster.Terminating(other) && pod.CreationTimestamp.Before(&other.CreationTimestamp) &&
			!cluster.Ready(other)
	})
}

func (c *evaluation) assess(pod *corev1.Pod) health {
	_, disrupted := c.pdb.Status.DisruptedPods[pod.Name]
	switch {
	case cluster.Terminating(pod), c.lostBeforehand(pod), cluster.IsLauncher(pod) && c.snapshot.Outgoing(pod):
		return gone
	case cluster.Ready(pod) && disrupted:
		return starting // Evicted a moment ago: it stands for its replacement.
	case cluster.Ready(pod):
		return ready
	case c.crashing(pod), pod.Spec.NodeName == "" && !c.drain.Fits(pod), c.longUnready(pod) && !c.isReplacement(pod):
		return sick
	}
	return starting
}

func (c *evaluation) lostBeforehand(pod *corev1.Pod) bool {
	turn, lost := c.drain.Lost[pod.UID]
	return lost && !slices.ContainsFunc(c.leaving, func(d Departure) bool { return d.Turn < turn })
}

// crashing also knows a crash loop in the moments when its container runs.
func (c *evaluation) crashing(pod *corev1.Pod) bool {
	const restarts = 3
	return cluster.Failing(pod) != nil ||
		slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
			last := s.LastTerminationState.Terminated
			return !s.Ready && s.RestartCount >= restarts && last != nil &&
				c.snapshot.Now.Sub(last.FinishedAt.Time) < 2*patience
		})
}

func (c *evaluation) longUnready(pod *corev1.Pod) bool {
	return c.snapshot.Now.Sub(unreadySince(pod)) > patience
}

func unreadySince(pod *corev1.Pod) time.Time {
	if condition := cluster.PodCondition(pod, corev1.PodReady); condition != nil &&
		!condition.LastTransitionTime.IsZero() {
		return condition.LastTransitionTime.Time
	}
	return pod.CreationTimestamp.Time
}

// isReplacement reports whether a pod was created during this maintenance. Such
// a pod is waited for however slowly it starts.
func (c *evaluation) isReplacement(pod *corev1.Pod) bool {
	if c.drain.Since.IsZero() || pod.Spec.NodeName == c.drain.Node {
		return false
	}
	// Timestamps have whole seconds, and the first eviction follows the cordon at once.
	began := c.drain.Since.Truncate(time.Second)
	return pod.CreationTimestamp.After(began) ||
		pod.CreationTimestamp.Time.Equal(began) && !unreadySince(pod).Before(began)
}

func (c *evaluation) with(h health) []*corev1.Pod {
	return cluster.Filter(c.pods, func(pod *corev1.Pod) bool { return c.health[pod] == h })
}

// demand repeats the disruption controller's arithmetic, whose own result may
// be stale or be that of an opened spec.
func (c *evaluation) demand(current *PDB) {
	spec := &c.pdb.Spec
	if !needsScale(c.pdb) {
		c.expected = len(c.pods)
		c.desired = spec.MinAvailable.IntValue()
		return
	}
	c.expected, c.uncountable = c.scale(current)
	switch {
	case spec.MinAvailable != nil:
		c.desired = scaled(spec.MinAvailable, c.expected)
	case spec.MaxUnavailable != nil:
		c.desired = max(c.expected-scaled(spec.MaxUnavailable, c.expected), 0)
	default:
		c.uncountable = "Kubernetes allows no disruption under such a budget"
	}
}

func scaled(value *intstr.IntOrString, total int) int {
	n, _ := intstr.GetScaledValueFromIntOrPercent(value, total, true) // The server has validated it.
	return n
}

// scale returns the sum of the replicas that the pods' owners want.
func (c *evaluation) scale(current *PDB) (expected int, uncountable string) {
	const noScale = "Kubernetes cannot work that out for pods whose owner has no replica count, " +
		"and allows no disruption"
	for _, w := range c.workloads {
		expected += w.Replicas
	}
	for _, pod := range c.pods {
		owner := metav1.GetControllerOfNoCopy(pod)
		if owner == nil || c.snapshot.WorkloadOf(pod) != nil {
			continue
		}
		// Only the controller knows this owner's scale, and it does not look while
		// the budget is open with an integer minAvailable.
		switched := !needsScale(current)
		allowed := meta.FindStatusCondition(current.Status.Conditions, policyv1.DisruptionAllowedCondition)
		if switched || allowed != nil && allowed.Reason == policyv1.SyncFailedReason ||
			slices.Contains([]string{"DaemonSet", "Job", string(cluster.KindVMI)}, owner.Kind) {
			return 0, noScale
		}
		expected = int(current.Status.ExpectedPods)
	}
	if expected == 0 {
		return 0, noScale
	}
	return expected, ""
}

// canPass reports whether, in time, the budget lets every leaving pod go.
func (c *evaluation) canPass() bool {
	counted := c.counted()
	readyHere := slices.ContainsFunc(counted, func(d Departure) bool { return c.health[d.Pod] == ready })
	potential := c.potential()
	switch {
	case !readyHere && alwaysAllows(c.pdb):
		return true
	case c.uncountable != "":
		return false
	case !readyHere && c.desired > 0 && potential-len(counted) >= c.desired:
		return true // An unready pod needs no budget, only one that is met.
	default:
		return potential-c.missedByLast(counted) > c.desired
	}
}

func (c *evaluation) counts(pod *corev1.Pod) bool {
	return c.health[pod] == ready || c.health[pod] == starting
}

// counted returns the departures that cost the budget a pod.
func (c *evaluation) counted() []Departure {
	return cluster.Filter(c.leaving, func(d Departure) bool { return c.counts(d.Pod) })
}

// missedByLast returns how many pods are gone for good when the last of the
// departures asks to go. Within a turn, those with no replacement go last.
func (c *evaluation) missedByLast(departures []Departure) (missed int) {
	if len(departures) == 0 {
		return 0
	}
	last := slices.MaxFunc(departures, byTurn)
	for _, d := range departures {
		if !d.Replaced && d != last {
			missed++
		}
	}
	for _, pod := range c.pods {
		if turn, lost := c.drain.Lost[pod.UID]; lost && turn < last.Turn && c.counts(pod) {
			missed++
		}
	}
	return missed
}

func byTurn(a, b Departure) int {
	return cmp.Or(cmp.Compare(a.Turn, b.Turn), cmp.Compare(a.cost(), b.cost()))
}

// cost orders the pods of one turn so that they all get through: one with no replacement costs for good.
func (d Departure) cost() int {
	if d.Replaced {
		return 0
	}
	return 1
}

// stranded names the pods that leave with the drain, and that nothing will replace.
func (c *evaluation) stranded() []string {
	var names []string
	for _, d := range c.leaving {
		if !d.Replaced {
			names = append(names, d.Pod.Name)
		}
	}
	for _, pod := range c.pods {
		if _, lost := c.drain.Lost[pod.UID]; lost && c.counts(pod) {
			names = append(names, pod.Name)
		}
	}
	return names
}

// potential is how many pods can be Ready at once.
func (c *evaluation) potential() int { return c.ready + c.starting + c.returning() }

// returning counts the VMs under the budget that are restarting, and that have no new pod yet.
func (c *evaluation) returning() int {
	return len(cluster.Filter(c.drain.Restarting, func(vm *cluster.VM) bool {
		return vm.Namespace == c.pdb.Namespace && vm.Spec.Template != nil &&
			c.selects(c.pdb, vm.Spec.Template.ObjectMeta.Labels)
	}))
}

func alwaysAllows(pdb *PDB) bool {
	return ptr.Deref(pdb.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow
}
