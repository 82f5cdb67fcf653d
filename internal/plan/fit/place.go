package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Prediction is a pod that is yet to be created, with what the forecast must know
// of it and its spec cannot say.
type Prediction struct {
	// Pod shares memory with the snapshot: copy it to change it.
	Pod *corev1.Pod

	From       string   // the node of its predecessor
	Live       bool     // it is a migration's target
	Hotplugged []string // claims that another pod mounts for it
	Vendor     string   // the CPU vendor that it needs, where KubeVirt does not select that
	Estimate   string   // why its size is only an estimate, if it is
	// AtLeast is set if that estimate can only be too low.
	AtLeast bool

	// Attachment is the pod that a migration runs beside its target, for the Hotplugged claims.
	Attachment *corev1.Pod
	// CopiedClaim is the claim that a migration creates. It has the name of the one that it replaces.
	CopiedClaim *corev1.PersistentVolumeClaim
}

// Request asks for a node for a predicted pod. Only the Prediction is required.
type Request struct {
	Prediction
	// Leaves is a migration's source pod. It is still there while this request
	// is judged, and gone for later ones.
	Leaves *corev1.Pod
	// Only selects the nodes that may be used.
	Only labels.Selector
	// Prefer has groups of nodes to use if at all possible, the most welcome first.
	Prefer [][]string
	// Avoid names nodes to use only as a last resort. It outranks Prefer.
	Avoid []string
	// Rank decides who is left out if not all fit: never one request for the sake of any number of a lower rank.
	Rank int64
	// Tentative keeps room for the request, and does not commit it.
	Tentative bool
}

// Placement answers a Request.
type Placement struct {
	// Node is empty if none was found.
	Node string
	// Uncertain says why the outcome cannot be known. If both it and Node are
	// empty, there is certainly no place.
	Uncertain string
	// Crowded is set if there is no Node, though there would be for this request alone.
	Crowded bool
	// Steer is set if the scheduler, left alone, might choose a node that strands
	// another request or that this one should not use.
	Steer bool
	// Rejected gives, if there is no Node, the reason of every node but the source.
	Rejected []report.Rejection
	// Remedy is, if there is no Node, the most useful thing to do about it.
	Remedy remedy.Remedy
	// Preemption is set if there is no place, unless the scheduler preempts VMs to make one.
	Preemption *Preemption
}

// Place packs the requests together, to be carried out in their order, and commits
// those that it places. If not all fit, it places as many as it can of each rank in turn.
func (f *Forecast) Place(requests []Request) []Placement {
	jobs := make([]*job, len(requests))
	for i, r := range requests {
		jobs[i] = f.newJob(r)
	}
	p := f.newProblem(jobs, outlook{})
	plan, proved := p.pack()
	steered := p.steer(plan)

	placements := make([]Placement, len(jobs))
	if plan.placed() < len(jobs) {
		d := newDiagnosis(p, plan, proved)
		for _, it := range p.items {
			if plan[it.index] == noNode {
				placements[it.index] = d.explain(it)
			}
		}
	}
	for i, j := range jobs {
		if n := plan[i]; n != noNode {
			placements[i] = f.placement(j, n, steered[i])
			if !j.Tentative {
				f.commit(j, n)
			}
		}
	}
	return placements
}

func (f *Forecast) placement(j *job, n int, steer bool) Placement {
	p := Placement{Node: f.model.nodes[n].Name, Uncertain: f.model.caveat(j, n), Steer: steer}
	if steer && p.Uncertain == "" && slices.ContainsFunc(j.Pod.Spec.TopologySpreadConstraints, needsSeveralDomains) {
		p.Uncertain = "steering it to one node leaves its topology spread fewer domains than minDomains, " +
			"so the scheduler may refuse"
	}
	return p
}

func (f *Forecast) commit(j *job, n int) {
	f.settle(j.placedPod, n)
	f.Remove(j.Leaves)
}

// Try answers one request as Place would, and commits nothing.
func (f *Forecast) Try(r Request) Placement {
	j := f.newJob(r)
	constraints := f.constraints(j, nil, outlook{})
	best := candidate{node: noNode}
	worst := tier(-len(r.Prefer))
	strays := false
	for n := range f.states {
		if !f.schedulable(j, n, outlook{}) {
			continue
		}
		free := f.free.row(n)
		short := free.lacks(j.needs)
		if short && !j.misleadsScheduler(free) || violated(constraints, n) != nil {
			continue
		}
		if short || !f.acceptable(j, n, outlook{}) {
			strays = true
			continue
		}
		c := f.candidate(j, n, f.free, emptiestNode)
		worst = max(worst, c.tier)
		if c.beats(best) {
			best = c
		}
	}
	if best.node == noNode {
		p := f.newProblem([]*job{j}, outlook{})
		return newDiagnosis(p, p.unassigned(), true).explain(p.items[0])
	}
	return f.placement(j, best.node, strays || worst > best.tier)
}

// Replacement predicts the pod that a controller would create for an evicted one.
// It starts from the pod and not from a template, to keep what admission added.
func Replacement(s *cluster.Snapshot, pod *corev1.Pod) Prediction {
	next := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       pod.Namespace,
			Name:            pod.Name,
			Labels:          pod.Labels,
			OwnerReferences: pod.OwnerReferences,
		},
		Spec: pod.Spec,
	}
	next.Spec.NodeName = ""
	// A template that names a node ties every replacement to it.
	if w := s.WorkloadOf(pod); w != nil && w.Template.Spec.NodeName != "" {
		next.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchFields: []corev1.NodeSelectorRequirement{
					{
						Key:      metav1.ObjectNameField,
						Operator: corev1.NodeSelectorOpIn,
						Values:   []string{w.Template.Spec.NodeName},
					},
				},
			}}},
		}}
	}
	return Prediction{Pod: next, From: pod.Spec.NodeName}
}
