package plan

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const rolePrefix = "node-role.kubernetes.io/"

// controlPlane has the nodes that run the API server, and those that have a role for etcd.
type controlPlane struct{ servers, etcd []*corev1.Node }

func findControlPlane(s *cluster.Snapshot) controlPlane {
	return controlPlane{servers: nodesWithRole(s, "control-plane", "master"), etcd: nodesWithRole(s, "etcd")}
}

// quorumCheck judges whether the control plane can do without one node.
type quorumCheck struct {
	controlPlane controlPlane
	node         *Node
	// draining are the nodes of this drain, failed those that have failed in its roll, and unavailable all that
	// other drains have out.
	draining, failed, unavailable []string
}

func (p *Planner) newQuorumCheck(n *Node, draining []string) quorumCheck {
	return quorumCheck{
		controlPlane: p.controlPlane(),
		node:         n,
		draining:     draining,
		failed:       p.hints.Failed,
		unavailable:  p.unavailableNodes(),
	}
}

// run sets the node's InQuorum and LastOfItsRole. It blocks the node if the quorum would be lost without it, and
// warns if the cluster is too small to have one.
func (q quorumCheck) run() {
	n := q.node
	servers := q.controlPlane.servers
	// Where etcd has a role of its own, a witness can have that without the control plane's, and the reverse.
	members := q.controlPlane.etcd
	role := "etcd"
	if len(members) == 0 {
		members = servers
		role = "control-plane"
	}
	n.InQuorum = slices.Contains(members, n.object)
	if !cluster.NodeReady(n.object) {
		return
	}
	isLastServer := q.isLastUp(servers)
	n.LastOfItsRole = isLastServer || q.isLastUp(members)
	etcdHasOwnQuorum := role == "etcd" && len(members) >= 3
	if etcdHasOwnQuorum && isLastServer {
		n.Warn("no other control-plane node is up, so the cluster's API may be down while this one is")
	}
	if n.InQuorum {
		q.checkMajority(members, role)
	}
}

// checkMajority blocks the node, which is one of the members, unless most of them stay up without it.
func (q quorumCheck) checkMajority(members []*corev1.Node, role string) {
	if len(members) < 3 {
		q.node.Warn("the cluster has only %s, so its API may be down while this one is",
			text.Count(len(members), role+" node"))
		return
	}
	down := q.describeDown(members)
	up := len(members) - len(down) - 1
	majority := len(members)/2 + 1
	if up >= majority {
		return
	}
	fix := remedy.Advise("bring the others back first, and take one at a time").
		Kubectl("get", "nodes", "-l", rolePrefix+role)
	q.node.Block(report.Why{
		Reason: report.ReasonQuorum,
		Message: fmt.Sprintf("only %d of %d %s nodes would be up, and the quorum is %d (%s)",
			up, len(members), role, majority, text.ShortList(down)),
		Remedies: remedy.List(fix),
	})
}

// isLastUp reports whether the node is one of some peers, and all the others are down.
func (q quorumCheck) isLastUp(peers []*corev1.Node) bool {
	return slices.Contains(peers, q.node.object) && len(q.describeDown(peers)) == len(peers)-1
}

// describeDown returns a phrase for each of the node's peers that cannot be counted on, saying why.
func (q quorumCheck) describeDown(peers []*corev1.Node) []string {
	// Some clusters keep all their control-plane nodes cordoned, for good.
	alwaysCordoned := !slices.ContainsFunc(peers, func(node *corev1.Node) bool {
		return !node.Spec.Unschedulable || cordonedByUs(node)
	})
	var down []string
	for _, node := range peers {
		if node == q.node.object {
			continue
		}
		cordoned := node.Spec.Unschedulable && !alwaysCordoned
		switch {
		case !cluster.NodeReady(node):
			down = append(down, node.Name+" is not Ready")
		case slices.Contains(q.draining, node.Name):
			down = append(down, node.Name+" is being drained too")
		case slices.Contains(q.failed, node.Name):
			down = append(down, node.Name+" has failed in this roll")
		case cordoned || slices.Contains(q.unavailable, node.Name):
			down = append(down, node.Name+" is cordoned or in maintenance")
		}
	}
	return down
}

func cordonedByUs(node *corev1.Node) bool {
	record, _ := undo.ReadNode(node)
	return record != nil && record.Cordon != nil
}

// nodesWithRole returns the nodes that have the label of any of some roles.
func nodesWithRole(s *cluster.Snapshot, roles ...string) []*corev1.Node {
	keys := make([]string, len(roles))
	for i, role := range roles {
		keys[i] = rolePrefix + role
	}
	return cluster.Filter(s.Nodes, func(node *corev1.Node) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return metav1.HasLabel(node.ObjectMeta, key) })
	})
}
