package kubelet

import (
	"context"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

const (
	leaseSeconds  = 40
	renewInterval = 10 * time.Second
)

// leaseOf returns the key of the Lease for which a pod competes, or the zero key.
func leaseOf(pod *corev1.Pod) control.Key {
	if name := knob.LeaderLease.Of(pod); name != "" {
		return control.Key{Namespace: pod.Namespace, Name: name}
	}
	return control.Key{}
}

// contendForLeader reports whether a pod leads. It takes over as soon as the leader's pod is gone.
func (k *kubelet) contendForLeader(ctx context.Context, pod *corev1.Pod) (bool, error) {
	lease := k.leases.Get(leaseOf(pod))
	if lease != nil {
		name, _, _ := strings.Cut(ptr.Deref(lease.Spec.HolderIdentity, ""), "_")
		leader := k.pods.Get(control.Key{Namespace: pod.Namespace, Name: name})
		anotherLeads := leader != nil && leader.UID != pod.UID && !control.PodEnded(leader)
		if anotherLeads {
			return false, nil
		}
	}
	k.podLoop.AddAfter(control.KeyOf(pod), renewInterval)
	// This is the form of identity that controller-runtime uses.
	return true, k.takeLease(ctx, leaseOf(pod), lease, pod.Name+"_"+string(pod.UID))
}

// takeLease takes or renews a Lease. It fails if the Lease is no longer as it was seen.
func (k *kubelet) takeLease(ctx context.Context, key control.Key, seen *coordinationv1.Lease, identity string) error {
	leases := k.client.CoordinationV1().Leases(key.Namespace)
	spec := coordinationv1.LeaseSpec{
		HolderIdentity:       &identity,
		LeaseDurationSeconds: ptr.To[int32](leaseSeconds),
		RenewTime:            ptr.To(metav1.NowMicro()),
	}
	if seen == nil {
		_, err := leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: key.Name}, Spec: spec},
			metav1.CreateOptions{})
		return err
	}
	fresh := seen.Spec.RenewTime != nil && time.Since(seen.Spec.RenewTime.Time) < renewInterval/2
	if fresh && ptr.Deref(seen.Spec.HolderIdentity, "") == identity {
		return nil
	}
	lease := seen.DeepCopy()
	lease.Spec = spec
	return k.leases.Wrote(leases.Update(ctx, lease, metav1.UpdateOptions{}))
}
