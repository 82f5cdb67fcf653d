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

func cordonedByUs(node *corev1.Node) bool {
	record, _ := undo.ReadNode(node)
	return record != nil && record.Cordon != nil
}

// nodesWithLabel returns the nodes that have any of some labels.
func (d *drain) nodesWithLabel(keys ...string) []*corev1.Node {
	return cluster.Filter(d.snapshot.Nodes, func(node *corev1.Node) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return metav1.HasLabel(node.ObjectMeta, key) })
	})
}

func (d *drain) checkQuorum(n *Node) {
	servers := d.nodesWithLabel(rolePrefix+"control-plane", rolePrefix+"master")
	// Where etcd has a role of its own, a witness can have that without the control plane's, and the reverse.
	members := d.nodesWithLabel(rolePrefix + "etcd")
	role := "etcd"
	if len(members) == 0 {
		members = servers
		role = "control-plane"
	}
	n.InQuorum = slices.Contains(members, n.object)
	if !cluster.NodeReady(n.object) {
		return
	}
	isLast := func(peers []*corev1.Node) bool {
		return slices.Contains(peers, n.object) && len(d.downAmong(peers, n)) == len(peers)-1
	}
	n.LastOfItsRole = isLast(servers) || isLast(members)
	if role == "etcd" && len(members) >= 3 && isLast(servers) {
		n.Warn("no other control-plane node is up, so the cluster's API may be down while this one is")
	}
	down := d.downAmong(members, n)
	switch {
	case !n.InQuorum:
	case len(members) < 3:
		n.Warn("the cluster has only %s, so its API may be down while this one is",
			text.Count(len(members), role+" node"))
	case len(members)-len(down)-1 <= len(members)/2:
		n.Block(report.Why{
			Reason: report.ReasonQuorum,
			Message: fmt.Sprintf("only %d of %d %s nodes would be up, and the quorum is %d (%s)",
				len(members)-len(down)-1, len(members), role, len(members)/2+1, text.Some(down)),
			Remedies: remedy.Of(remedy.Say("bring the others back first, and take one at a time").
				Kubectl("get", "nodes", "-l", rolePrefix+role)),
		})
	}
}

// downAmong says which of a node's peers cannot be counted on, and why.
func (d *drain) downAmong(peers []*corev1.Node, n *Node) (down []string) {
	// Some clusters keep all their control-plane nodes cordoned, for good.
	cordonIsNews := slices.ContainsFunc(peers, func(node *corev1.Node) bool {
		return !node.Spec.Unschedulable || cordonedByUs(node)
	})
	out := d.out()
	for _, node := range peers {
		switch {
		case node == n.object:
		case !cluster.NodeReady(node):
			down = append(down, node.Name+" is not Ready")
		case slices.Contains(d.names, node.Name):
			down = append(down, node.Name+" is being drained too")
		case slices.Contains(d.hints.Failed, node.Name):
			down = append(down, node.Name+" has failed in this roll")
		case slices.Contains(out, node.Name), node.Spec.Unschedulable && cordonIsNews:
			down = append(down, node.Name+" is cordoned or in maintenance")
		}
	}
	return down
}
