package undo

import (
	"errors"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// holdMinAvailable is out of any VMI's reach. A budget that is met would let a launcher go that is not Ready.
const holdMinAvailable = 1000

// Hold is the record of a hold, which is undone by deleting it.
type Hold struct {
	Header
	// VM is the name of the VM that is held.
	VM string `json:"vm"`
	// Updater names the tool whose evictions are kept off it.
	Updater string `json:"updater"`
}

func (r Hold) validate() error {
	if r.VM == "" {
		return errors.New("it names no VM")
	}
	return nil
}

// NewHold returns the budget that keeps every eviction off a VMI, while an updater takes a node.
func NewHold(node, updater string, vmi *cluster.VMI) *policyv1.PodDisruptionBudget {
	hold := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: vmi.Namespace,
			Name:      cluster.HoldName(vmi.UID),
			Labels:    map[string]string{cluster.HoldLabel: string(vmi.UID)},
		},
		Spec: policyv1.PodDisruptionBudgetSpec{
			Selector:     cluster.HoldSelector(vmi.UID),
			MinAvailable: new(intstr.FromInt32(holdMinAvailable)),
		},
	}
	write(&hold.ObjectMeta, Hold{Header: For(node), VM: vmi.Name, Updater: updater})
	return hold
}

// ReadHold returns the record of one of a snapshot's Holds.
func ReadHold(hold *policyv1.PodDisruptionBudget) (*Hold, *UnreadableError) {
	return read[Hold](hold, Annotation)
}

// Holds returns those that were placed for a node. The node need not vouch for them: a hold is placed before anything
// else is written, and to delete one that a tenant has forged harms nobody.
func Holds(s *cluster.Snapshot, node string) []*policyv1.PodDisruptionBudget {
	return cluster.Filter(s.Holds, func(hold *policyv1.PodDisruptionBudget) bool {
		record, _ := ReadHold(hold)
		return record != nil && record.Node == node
	})
}
