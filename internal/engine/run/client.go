package run

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/eviction"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/hold"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/power"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/source/live"
)

// Client is what the use cases ask of a cluster. The methods are those of live.Cluster, which documents them.
type Client interface {
	Reader
	Coordinator
	migration.Client
	power.Client
	eviction.Client
	hold.Client

	EditNode(ctx context.Context, node *corev1.Node, edit func(*corev1.Node)) error
	RecordEvent(ctx context.Context, node *corev1.Node, reason, message string) error
	RecordWarning(ctx context.Context, node *corev1.Node, reason, message string) error
}

// Reader is the part of a Client that keeps its snapshots current.
type Reader interface {
	reconcile.Source
	Watch(ctx context.Context, onWarning func(string)) (stop func(), err error)
	OnChange(notify func(cluster.Change))
	Refresh(ctx context.Context, kind cluster.Kind, options metav1.ListOptions) error
	Reload(ctx context.Context, kind cluster.Kind, namespace string) error
	ReadUnwatched(ctx context.Context) error
	ReadHeartbeats(ctx context.Context, node string) (cluster.NodeHeartbeats, error)
	LookUp(ctx context.Context, query cluster.Query, since time.Time) (changed bool, err error)
	ForgetLookups()
	Ping(ctx context.Context) error
	Now() time.Time
}

// Coordinator is the part of a Client that says who we are and what we may do, and keeps runs apart.
type Coordinator interface {
	User(ctx context.Context) string
	Require(ctx context.Context, answers *kube.PermissionCache, needs []kube.Permission) error
	NewLocks(user string, request kube.LockRequest) Locks
	RemoveDeadLock(ctx context.Context, lease *coordinationv1.Lease) error
	AnnounceRoll(ctx context.Context, user, id string, nodes []string) (RollLease, error)
	OtherRolls(
		ctx context.Context, nodes []string, own RollLease, onWait func(kube.OtherRoll),
	) ([]kube.OtherRoll, error)
	ForgetRolls(ctx context.Context, rolls []kube.OtherRoll)
}

// Locks keep other runs off some nodes. The methods are those of kube.Locks.
type Locks interface {
	Acquire(ctx context.Context, nodes []string, onWait func(node, holder string)) error
	Check(nodes ...string) error
	WhileHeld(ctx context.Context, node string) (context.Context, context.CancelFunc)
	Since(node string) metav1.Time
	WithShutdowns(ctx context.Context, work func(checkLock func() error) error) error
	Release(ctx context.Context)
}

// RollLease tells other rolls that this one is alive. The methods are those of kube.Lock.
type RollLease interface {
	Check() error
	AnswerPauses(ctx context.Context, pause func(requester string))
	Release(ctx context.Context)
}

// liveClient makes a Client of a live.Cluster, whose own methods return concrete types.
type liveClient struct{ *live.Cluster }

func (c liveClient) Watch(ctx context.Context, onWarning func(string)) (func(), error) {
	c.OnWarning = onWarning
	return c.Cluster.Watch(ctx)
}

func (c liveClient) NewLocks(user string, request kube.LockRequest) Locks {
	return c.Cluster.NewLocks(user, request)
}

func (c liveClient) AnnounceRoll(ctx context.Context, user, id string, nodes []string) (RollLease, error) {
	lock, err := c.Cluster.AnnounceRoll(ctx, user, id, nodes)
	if err != nil {
		return nil, err
	}
	return lock, nil
}

func (c liveClient) OtherRolls(
	ctx context.Context, nodes []string, own RollLease, onWait func(kube.OtherRoll),
) ([]kube.OtherRoll, error) {
	lock, _ := own.(*kube.Lock) // It is nil before the roll has announced itself.
	return c.Cluster.OtherRolls(ctx, nodes, lock, onWait)
}

// Where returns the options that list only the objects whose field has a value.
func Where(field, value string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(field, value).String()}
}
