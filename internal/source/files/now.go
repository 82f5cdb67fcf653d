package files

import (
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// clock moves forward to each time that it sees. The newest tells when the objects were saved.
type clock struct{ now time.Time }

func (c *clock) see(times ...time.Time) {
	c.now = slices.MaxFunc(append(times, c.now), time.Time.Compare)
}

// unmarshalTime sees the times of what has happened. Others, such as a deletionTimestamp, are deadlines.
func (c *clock) unmarshalTime(dec *jsontext.Decoder, t *metav1.Time) error {
	if err := json.UnmarshalDecode(dec, t, json.WithUnmarshalers(nil)); err != nil || !t.After(c.now) {
		return err
	}
	switch dec.StackPointer().LastToken() {
	case "creationTimestamp", "lastProbeTime", "lastTransitionTime", "lastUpdateTime", "lastHeartbeatTime", "timeAdded",
		"startTime", "startedAt", "finishedAt", "phaseTransitionTimestamp", "startTimestamp", "endTimestamp":
		c.now = t.Time
	}
	return nil
}

// seeRenewals sees the times that unmarshalTime does not.
func (c *clock) seeRenewals(o cluster.Object) {
	switch o := o.(type) {
	case *corev1.Node:
		c.see(cluster.Heartbeat(o))
	case *coordinationv1.Lease:
		c.see(ptr.Deref(o.Spec.AcquireTime, metav1.MicroTime{}).Time,
			ptr.Deref(o.Spec.RenewTime, metav1.MicroTime{}).Time)
	case *corev1.ConfigMap:
		if record, found := cluster.Election(o); found {
			c.see(record.AcquireTime.Time, record.RenewTime.Time)
		}
	}
}
