package files

import (
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// newestTime keeps the newest of the times that it is given. That of all objects tells when they were saved.
type newestTime struct{ newest time.Time }

func (n *newestTime) observe(t time.Time) {
	if t.After(n.newest) {
		n.newest = t
	}
}

// unmarshalTime decodes a time, and observes it if it is that of a past event.
// Others, such as a deletionTimestamp, are deadlines.
func (n *newestTime) unmarshalTime(dec *jsontext.Decoder, t *metav1.Time) error {
	if err := json.UnmarshalDecode(dec, t, json.WithUnmarshalers(nil)); err != nil {
		return err
	}
	if !t.After(n.newest) {
		return nil // This saves finding the field's name, which is slow.
	}
	switch dec.StackPointer().LastToken() {
	case "creationTimestamp", "lastProbeTime", "lastTransitionTime", "lastUpdateTime", "lastHeartbeatTime", "timeAdded",
		"startTime", "startedAt", "finishedAt", "phaseTransitionTimestamp", "startTimestamp", "endTimestamp":
		n.newest = t.Time
	}
	return nil
}

// observeRenewals observes heartbeats and the renewals of leases. unmarshalTime misses them, since they are
// in annotations or of another type.
func (n *newestTime) observeRenewals(o cluster.Object) {
	switch o := o.(type) {
	case *corev1.Node:
		n.observe(cluster.Heartbeat(o))
	case *coordinationv1.Lease:
		n.observe(ptr.Deref(o.Spec.AcquireTime, metav1.MicroTime{}).Time)
		n.observe(ptr.Deref(o.Spec.RenewTime, metav1.MicroTime{}).Time)
	case *corev1.ConfigMap:
		if record, found := cluster.LeaderElection(o); found {
			n.observe(record.AcquireTime.Time)
			n.observe(record.RenewTime.Time)
		}
	}
}
