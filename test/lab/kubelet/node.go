package kubelet

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

const (
	defaultRebootTime = time.Second
	// Over a second, so that the heartbeat's timestamp is later than the boot's.
	defaultHandlerDelay = 1100 * time.Millisecond
	// KubeVirt writes off a virt-handler that has been silent for this long.
	handlerTimeout = 5 * time.Minute
)

// syncNode keeps a node's readiness, taints, heartbeat and Lease in line with its knobs.
func (k *kubelet) syncNode(ctx context.Context, key control.Key) error {
	node := k.nodes.Get(key)
	if node == nil {
		return nil
	}
	k.nodeLoop.AddAfter(key, renewInterval)

	wanted := node.DeepCopy()
	ready := corev1.ConditionTrue
	if !isRebooting(node) {
		k.timers.Reset(node.UID, "reboot")
	}
	switch {
	case knob.Dead.Of(node):
		ready = corev1.ConditionUnknown
	case isRebooting(node):
		ready = k.reboot(wanted)
	default:
		renewHeartbeat(wanted)
	}
	setReady(wanted, ready)
	setTaint(wanted, corev1.TaintNodeUnschedulable, corev1.TaintEffectNoSchedule, node.Spec.Unschedulable)
	setTaint(wanted, corev1.TaintNodeNotReady, corev1.TaintEffectNoSchedule, ready == corev1.ConditionFalse)
	setTaint(wanted, corev1.TaintNodeUnreachable, corev1.TaintEffectNoSchedule, ready == corev1.ConditionUnknown)
	setTaint(wanted, corev1.TaintNodeUnreachable, corev1.TaintEffectNoExecute, ready == corev1.ConditionUnknown)

	// One write a pass: its watch event brings the node back for the next.
	nodes := k.client.CoreV1().Nodes()
	switch {
	case !equality.Semantic.DeepEqual(node.Status, wanted.Status):
		wanted.ObjectMeta = node.ObjectMeta
		wanted.Spec = node.Spec
		return k.nodes.Wrote(nodes.UpdateStatus(ctx, wanted, metav1.UpdateOptions{}))
	case !equality.Semantic.DeepEqual(node, wanted):
		return k.nodes.Wrote(nodes.Update(ctx, wanted, metav1.UpdateOptions{FieldManager: writerOf(node, wanted)}))
	case ready == corev1.ConditionTrue:
		lease := control.Key{Namespace: corev1.NamespaceNodeLease, Name: node.Name}
		return control.IgnoreAlreadyExists(k.takeLease(ctx, lease, k.leases.Get(lease), node.Name))
	default:
		return nil
	}
}

// writerOf names the program that makes a change in a real cluster. The API server keeps the time of each
// one's last write.
func writerOf(before, after *corev1.Node) string {
	if before.Annotations[virtv1.VirtHandlerHeartbeat] != after.Annotations[virtv1.VirtHandlerHeartbeat] {
		return "virt-handler"
	}
	return "kube-controller-manager"
}

// reboot takes a node to the stage of its reboot that is due, and returns its readiness.
func (k *kubelet) reboot(node *corev1.Node) corev1.ConditionStatus {
	key := control.KeyOf(node)
	booted := k.timers.Began(node.UID, "reboot").Add(knob.Reboot.Of(node, defaultRebootTime))
	setSchedulable(node, false)
	if left := time.Until(booted); left > 0 {
		k.nodeLoop.AddAfter(key, left)
		return corev1.ConditionFalse
	}
	node.Status.NodeInfo.BootID = fmt.Sprintf("boot-%d", booted.UnixNano())
	if left := time.Until(booted) + knob.HandlerDelay.Of(node, defaultHandlerDelay); left > 0 {
		k.nodeLoop.AddAfter(key, left)
		return corev1.ConditionTrue
	}
	delete(node.Annotations, string(knob.Reboot))
	setSchedulable(node, true)
	setHeartbeat(node, time.Now())
	return corev1.ConditionTrue
}

// renewHeartbeat keeps virt-handler's heartbeat, on a node that has one.
func renewHeartbeat(node *corev1.Node) {
	last, err := time.Parse(time.RFC3339, node.Annotations[virtv1.VirtHandlerHeartbeat])
	if err != nil {
		return
	}
	silence := time.Since(last)
	switch {
	case knob.HandlerDead.Of(node):
		if silence < handlerTimeout {
			setHeartbeat(node, time.Now().Add(-2*handlerTimeout))
			setSchedulable(node, false)
		}
	case silence >= handlerTimeout:
		setHeartbeat(node, time.Now())
		setSchedulable(node, true)
	case silence >= knob.HeartbeatInterval.Of(node, renewInterval):
		setHeartbeat(node, time.Now())
	}
}

func setHeartbeat(node *corev1.Node, at time.Time) {
	if metav1.HasAnnotation(node.ObjectMeta, virtv1.VirtHandlerHeartbeat) {
		node.Annotations[virtv1.VirtHandlerHeartbeat] = at.UTC().Format(time.RFC3339)
	}
}

func setSchedulable(node *corev1.Node, value bool) {
	if metav1.HasLabel(node.ObjectMeta, virtv1.NodeSchedulable) {
		node.Labels[virtv1.NodeSchedulable] = strconv.FormatBool(value)
	}
}

func setReady(node *corev1.Node, status corev1.ConditionStatus) {
	now := metav1.Now()
	condition := corev1.NodeCondition{
		Type:               corev1.NodeReady,
		Status:             status,
		LastHeartbeatTime:  now,
		LastTransitionTime: now,
	}
	switch status {
	case corev1.ConditionTrue:
		condition.Reason = "KubeletReady"
	case corev1.ConditionFalse:
		condition.Reason = "KubeletNotReady"
	default:
		condition.Reason = "NodeStatusUnknown"
		condition.Message = "Kubelet stopped posting node status."
	}
	i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady
	})
	if i < 0 {
		node.Status.Conditions = append(node.Status.Conditions, condition)
	} else if node.Status.Conditions[i].Status != status {
		node.Status.Conditions[i] = condition
	}
}

func setTaint(node *corev1.Node, key string, effect corev1.TaintEffect, present bool) {
	matches := func(t corev1.Taint) bool { return t.Key == key && t.Effect == effect }
	if !present {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, matches)
	} else if !slices.ContainsFunc(node.Spec.Taints, matches) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{
			Key:       key,
			Effect:    effect,
			TimeAdded: ptr.To(metav1.Now()),
		})
	}
}
