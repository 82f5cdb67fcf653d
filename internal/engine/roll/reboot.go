package roll

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// reboot follows a node through a reboot.
type reboot struct {
	before undo.Boot
	// after is the node as it was first seen with a new boot ID, or nil until then.
	after *undo.Boot
	// downLogged is set once the log has said that the node is down.
	downLogged bool
}

// bootOf returns what tells one boot of a node from the next.
func bootOf(node *corev1.Node) undo.Boot {
	return undo.Boot{
		ID:         node.Status.NodeInfo.BootID,
		Heartbeat:  metav1.NewTime(cluster.Heartbeat(node)),
		ReadySince: cluster.ReadyCondition(node).LastTransitionTime,
	}
}

// observe notes the first version of the node that has a new boot ID.
func (r *reboot) observe(node *corev1.Node) {
	if now := bootOf(node); r.after == nil && now.ID != r.before.ID {
		r.after = &now
	}
}

func (r *reboot) happened() bool { return r.after != nil }

// handlerIsBack reports whether the virt-handler of a rebooted node takes VMs again, or the node never had one. Its
// label on the node is left over from before the reboot, and means nothing until it has sent a heartbeat.
func (r *reboot) handlerIsBack(node *corev1.Node) bool {
	if r.before.Heartbeat.IsZero() {
		return true
	}
	now := bootOf(node)
	heartbeatAdvanced := now.Heartbeat.After(r.after.Heartbeat.Time)
	// Where the command outlasted the reboot, this saves the wait for one more heartbeat.
	becameReadyAgain := now.ReadySince.After(r.before.ReadySince.Time)
	heartbeatSinceReady := !now.Heartbeat.Before(&now.ReadySince) && now.Heartbeat.After(r.before.Heartbeat.Time)
	hasReported := heartbeatAdvanced || (becameReadyAgain && heartbeatSinceReady)
	return hasReported && node.Labels[virtv1.NodeSchedulable] != "false"
}

// expectsHandler reports whether a virt-handler should report after a node's reboot: if the node has a live one, or had
// when an earlier drain took it out. That drain's taint, or a reboot, may have stopped it since.
func expectsHandler(s *cluster.Snapshot, node *corev1.Node) bool {
	const longestHeartbeatInterval = 3 * time.Minute
	if plan.HasLiveHandler(s, node) {
		return true
	}
	record, _ := undo.ReadNode(node)
	if record == nil {
		return false
	}
	stoppedByMaintenance := len(record.Taints) > 0 || !cluster.NodeReady(node)
	wasLive := cluster.Heartbeat(node).After(record.Time.Add(-longestHeartbeatInterval))
	return stoppedByMaintenance && wasLive
}

// awaitReturnAndRestore is a node's second stage: it waits for the node to come back from its command, and restores it.
func (n *nodeRoll) awaitReturnAndRestore(ctx context.Context) error {
	boot := &reboot{before: n.record.Boot}
	err := n.await(ctx, "Waiting for the node", func(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
		return n.stepReturn(ctx, s, boot)
	})
	if err == nil {
		return n.restore(ctx)
	}
	stillDown := len(n.Waits) > 0 && n.Waits[0].Reason == report.ReasonNotBack
	if stillDown && errors.Is(err, errNotSettled) {
		return errors.New(n.Waits[0].Message) // That says more than the timeout does.
	}
	return err
}

// stepReturn waits, in this order, for the node to reboot, to lose our taint, to be Ready, and for its virt-handler
// and its DaemonSets' pods.
func (n *nodeRoll) stepReturn(ctx context.Context, s *cluster.Snapshot, boot *reboot) []reconcile.Wait {
	node := s.Node(n.Name)
	boot.observe(node)
	reboots := !n.roll.options.NoReboot
	if reboots && !boot.happened() {
		if !cluster.NodeReady(node) {
			return n.waitWhileDown(s, boot)
		}
		noReboot := remedy.Advise("if the command does not reboot the node").WithFlags("--no-reboot")
		return []reconcile.Wait{settling(n.Ref(), "waiting for it to reboot").WithRemedy(noReboot)}
	}
	// Our taint would keep the DaemonSets' pods from coming back.
	if hasOurTaints(node) {
		failure := n.EditNode(ctx, s, "removing our taint", removeOurTaints)
		return append(failure, settling(n.Ref(), "removing our taint").Quiet())
	}
	if !cluster.NodeReady(node) {
		return n.waitWhileDown(s, boot)
	}
	awaitsHandler := reboots && !n.record.NoHandler
	if awaitsHandler && !boot.handlerIsBack(node) {
		return []reconcile.Wait{settling(n.Ref(), "waiting for a heartbeat from its virt-handler")}
	}
	return waitsForDaemonSets(s, n.Name, n.record)
}

// hasOurTaints reports whether a node has a taint of our drain's that can be removed.
func hasOurTaints(node *corev1.Node) bool {
	record, _ := undo.ReadNode(node)
	if record == nil {
		return false
	}
	removable, _ := record.RevertTaints(node.DeepCopy())
	return len(removable) > 0
}

func removeOurTaints(node *corev1.Node) {
	record, _ := undo.ReadNode(node)
	record.RevertTaints(node)
	record.Write(node)
}

// waitWhileDown returns the wait for a node that is not Ready, and logs the first time that it is so.
func (n *nodeRoll) waitWhileDown(s *cluster.Snapshot, boot *reboot) []reconcile.Wait {
	if !boot.downLogged {
		boot.downLogged = true
		n.Log.Say(report.EventWaiting, n.Ref(), "it is down; waiting for it to come back")
	}
	downSince := cmp.Or(bootOf(s.Node(n.Name)).ReadySince.Time, s.Now)
	wait := reconcile.WaitFor(n.Ref(), reconcile.Waiting, report.ReasonNotBack,
		"it has not come back, and has been down for %s", text.Duration(s.Now.Sub(downSince).Seconds()))
	console := remedy.Advise("look at its console; once it is back, run the roll again with the same --id, or").
		Restore(n.Name)
	return []reconcile.Wait{wait.Quiet().WithRemedy(console)}
}

// waitsForDaemonSets returns a wait for each DaemonSet that had a Ready pod on a node by its record, and has none now.
func waitsForDaemonSets(s *cluster.Snapshot, node string, record *undo.Roll) []reconcile.Wait {
	ready := readyDaemonSets(s, node)
	var waits []reconcile.Wait
	for _, daemonSet := range s.DaemonSets {
		key := cluster.Key(daemonSet)
		if !slices.Contains(record.DaemonSets, key) || slices.Contains(ready, key) {
			continue
		}
		wait := settling(reconcile.NodeRef(node), "waiting for its pod of DaemonSet "+key+" to be Ready")
		onNode := "spec.nodeName=" + node
		listPods := remedy.Kubectl("get", "pods", "-n", daemonSet.Namespace, "--field-selector", onNode)
		waits = append(waits, wait.WithRemedy(listPods))
	}
	return waits
}

// readyDaemonSets returns "namespace/name" for each DaemonSet that has a Ready pod on a node.
func readyDaemonSets(s *cluster.Snapshot, node string) []string {
	var keys []string
	for _, pod := range s.PodsOn(node) {
		if cluster.ControlledBy(pod, cluster.KindDaemonSet) && cluster.Ready(pod) {
			keys = append(keys, pod.Namespace+"/"+metav1.GetControllerOfNoCopy(pod).Name)
		}
	}
	return keys
}
