package undo

import (
	"errors"
	"fmt"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Budget is the record of an open PodDisruptionBudget. While it is there, no
// other run may open the budget or evict through it.
type Budget struct {
	Header
	// Pod is the one pod that the budget was opened for.
	Pod string `json:"pod"`

	Threshold *Change[Threshold]                                `json:"threshold,omitempty"`
	Policy    *Change[*policyv1.UnhealthyPodEvictionPolicyType] `json:"unhealthyPodEvictionPolicy,omitempty"`
}

// Threshold is what a budget demands. The fields change together, since the
// server refuses a budget that has both.
type Threshold struct {
	MinAvailable   *intstr.IntOrString `json:"minAvailable"`
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable"`
}

// ThresholdOf returns what a budget demands.
func ThresholdOf(spec *policyv1.PodDisruptionBudgetSpec) Threshold {
	return Threshold{MinAvailable: spec.MinAvailable, MaxUnavailable: spec.MaxUnavailable}
}

func (t Threshold) String() string {
	switch {
	case t.MinAvailable != nil:
		return "minAvailable " + t.MinAvailable.String()
	case t.MaxUnavailable != nil:
		return "maxUnavailable " + t.MaxUnavailable.String()
	}
	return "neither minAvailable nor maxUnavailable"
}

func (t Threshold) set(spec *policyv1.PodDisruptionBudgetSpec) {
	spec.MinAvailable = t.MinAvailable
	spec.MaxUnavailable = t.MaxUnavailable
}

func (r Budget) validate() error {
	if r.Threshold == nil && r.Policy == nil {
		return errors.New("it names no change")
	}
	return nil
}

// ReadBudget returns a budget's record, or nil if it is not open.
func ReadBudget(pdb *policyv1.PodDisruptionBudget) (*Budget, *UnreadableError) {
	return read[Budget](pdb, Annotation)
}

// Open makes the recorded change to a budget, and stores the record on it. It first undoes any record that is
// in its place.
func (r *Budget) Open(pdb *policyv1.PodDisruptionBudget) {
	if old, _ := ReadBudget(pdb); old != nil {
		old.Close(pdb)
	}
	if r.Threshold != nil {
		r.Threshold.Ours.set(&pdb.Spec)
	}
	if r.Policy != nil {
		pdb.Spec.UnhealthyPodEvictionPolicy = r.Policy.Ours
	}
	write(&pdb.ObjectMeta, r)
}

// InEffect reports whether a budget still has the values that we gave it.
func (r *Budget) InEffect(pdb *policyv1.PodDisruptionBudget) bool {
	opened := pdb.DeepCopy()
	Drop(opened)
	r.Open(opened)
	return equality.Semantic.DeepEqual(opened.Spec, pdb.Spec)
}

// Close puts a budget back and drops the record. If someone else has edited
// what we changed, it leaves the budget alone and says so.
func (r *Budget) Close(pdb *policyv1.PodDisruptionBudget) *report.Why {
	threshold, ok := r.Threshold.Revert(ThresholdOf(&pdb.Spec))
	if !ok {
		what := fmt.Sprintf("it (to %s; it was %s)", threshold, r.Threshold.Original)
		return editedByOther("pdb", pdb, r.Node, what, `{"spec":`+encode(r.Threshold.Original)+`}`)
	}
	policy, ok := r.Policy.Revert(pdb.Spec.UnhealthyPodEvictionPolicy)
	if !ok {
		patch := `{"spec":{"unhealthyPodEvictionPolicy":` + encode(r.Policy.Original) + `}}`
		return editedByOther("pdb", pdb, r.Node, "its unhealthyPodEvictionPolicy", patch)
	}
	threshold.set(&pdb.Spec)
	pdb.Spec.UnhealthyPodEvictionPolicy = policy
	Drop(pdb)
	return nil
}

// Describe says what was changed.
func (r *Budget) Describe() string {
	if r.Threshold != nil {
		return fmt.Sprintf("%s instead of %s", r.Threshold.Ours, r.Threshold.Original)
	}
	return "unhealthyPodEvictionPolicy AlwaysAllow"
}
