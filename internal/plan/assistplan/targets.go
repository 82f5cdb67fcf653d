package assistplan

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

const (
	// updateLength is for how long a node that an updater has drained counts as finished in the same update.
	updateLength = 24 * time.Hour
	// startTime is for how long after its drain or its boot a node may still be starting.
	startTime = 10 * time.Minute
	// longestReboot is how old the heartbeat of a virt-handler that is expected back may be.
	longestReboot = 2 * time.Hour
)

// Progress is what assist remembers of how far an update has come. Few updaters leave a trace on a node that they have
// finished. It only helps to choose targets, so it is not stored in the cluster.
type Progress struct {
	// drainedAt has when each node was last seen in an updater's drain.
	drainedAt map[string]time.Time
	// returningSince has when each returning node was first seen in its present state.
	returningSince map[plan.ReturningNode]time.Time
}

// NewProgress returns the Progress of an assist that has seen nothing.
func NewProgress() *Progress { return &Progress{drainedAt: map[string]time.Time{}} }

// Observe takes the next snapshot. It looks at all nodes, since any may be a target, whatever assist's selector.
func (u *Progress) Observe(p *Planner) {
	now := p.snapshot.Now
	maps.DeleteFunc(u.drainedAt, func(_ string, at time.Time) bool { return now.Sub(at) > updateLength })
	before := u.returningSince
	u.returningSince = map[plan.ReturningNode]time.Time{}
	for _, node := range p.snapshot.Nodes {
		if takenByUs(undo.OfNode(p.snapshot, node.Name)) {
			continue
		}
		update := p.UpdateOf(node)
		if update.Stage == platform.Draining {
			u.drainedAt[node.Name] = now
		}
		returning := plan.ReturningNode{Name: node.Name, State: u.stateIfReturning(p.snapshot, node, update)}
		if returning.State == "" {
			continue
		}
		u.returningSince[returning] = now
		if since, known := before[returning]; known {
			u.returningSince[returning] = since
		}
	}
}

// stateIfReturning says what a node is doing that can take no VM now and is about to, or returns "". One that still
// runs a VM is not about to, so no two nodes ever wait for each other.
func (u *Progress) stateIfReturning(s *cluster.Snapshot, node *corev1.Node, update platform.Update) string {
	if update.Stage == platform.Draining {
		runsVMs := slices.ContainsFunc(s.VMIsOn(node.Name), func(vmi *cluster.VMI) bool { return !vmi.IsFinal() })
		if runsVMs || update.Outcome != platform.Returned {
			return ""
		}
		return "is being updated"
	}
	justUpdated := s.Now.Sub(u.drainedAt[node.Name]) < startTime || s.Now.Sub(readySince(node)) < startTime
	hadHandler := s.Now.Sub(cluster.Heartbeat(node)) < longestReboot
	switch {
	case !justUpdated || !hadHandler:
		return ""
	case node.Spec.Unschedulable && !metav1.HasAnnotation(node.ObjectMeta, undo.NoteAnnotation):
		return "" // No updater has had it.
	case node.Spec.Unschedulable || !cluster.NodeReady(node) || hasTaintOfOutage(node):
		return "is being put back in service"
	case node.Labels[virtv1.NodeSchedulable] == "false":
		return "has rebooted, and has yet to start its virt-handler"
	default:
		return ""
	}
}

// readySince returns when a node became Ready, or zero if it is not.
func readySince(node *corev1.Node) time.Time {
	if ready := cluster.ReadyCondition(node); ready.Status == corev1.ConditionTrue {
		return ready.LastTransitionTime.Time
	}
	return time.Time{}
}

// hasTaintOfOutage reports whether a node has one of the taints that outlast a cordon or a reboot by some seconds.
func hasTaintOfOutage(node *corev1.Node) bool {
	return cluster.HasTaint(node, corev1.TaintNodeUnschedulable, corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable)
}

// Returning returns the nodes that are about to take VMs again. It leaves out one that has been in the same state for
// as long as a limit, if that is above zero.
func (u *Progress) Returning(now time.Time, limit time.Duration) []plan.ReturningNode {
	var nodes []plan.ReturningNode
	for node, since := range u.returningSince {
		if limit <= 0 || now.Sub(since) < limit {
			nodes = append(nodes, node)
		}
	}
	slices.SortFunc(nodes, func(a, b plan.ReturningNode) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

// Targets returns groups of nodes for the VMs of a node to go to, so that each has to move only once: first those
// that the updater has finished, then those that it may never want, and then those that it will take later. A node
// that it is taking now is in no group.
func (u *Progress) Targets(p *Planner, source *corev1.Node) [][]string {
	var finished, unmarked, due []string
	for _, node := range p.snapshot.Nodes {
		stage := p.UpdateOf(node).Stage
		hasNewConfig, hasOldConfig := platform.CompareMachineConfig(source, node)
		_, wasDrained := u.drainedAt[node.Name]
		switch {
		case stage >= platform.Taking:
			continue
		case stage != platform.NotDue || hasOldConfig:
			due = append(due, node.Name)
		case hasNewConfig || wasDrained:
			finished = append(finished, node.Name)
		default:
			unmarked = append(unmarked, node.Name)
		}
	}
	return slices.DeleteFunc([][]string{finished, unmarked, due}, func(group []string) bool { return len(group) == 0 })
}
