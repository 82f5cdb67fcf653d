package kube

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// Locks are those that one run holds.
type Locks struct {
	client *Client
	// holder names the run to others.
	holder  string
	request LockRequest
	nodes   map[string]*Lock
}

// LockRequest is what a run wants locks for.
type LockRequest struct {
	Purpose cluster.LockPurpose
	// TakeOver stops any live run that holds one.
	TakeOver bool
	// Quiet is set if it is no news that another run has the lock.
	Quiet bool
	// Note tells people more about the run. It may be empty.
	Note string
}

// newHolder returns a name for this run that no other has.
func newHolder(user string) string {
	return fmt.Sprintf("%s (pid %d, run %s)", userOnHost(user), os.Getpid(), rand.String(5))
}

// userOnHost returns "alice on laptop".
func userOnHost(user string) string {
	host, _ := os.Hostname() // It only helps people to find the run.
	return user + " on " + host
}

// NewLocks returns the Locks of a new run, which holds none yet.
func (c *Client) NewLocks(user string, request LockRequest) *Locks {
	holder := newHolder(user)
	if request.Note != "" {
		holder += ", " + request.Note
	}
	return &Locks{client: c, holder: holder, request: request, nodes: map[string]*Lock{}}
}

// Acquire locks nodes in parallel, since each of a killed run's locks takes a while to expire.
// It calls onWait before it waits to see whether another holder is alive.
func (l *Locks) Acquire(ctx context.Context, nodes []string, onWait func(node, holder string)) error {
	var group errgroup.Group
	held := make([]*Lock, len(nodes))
	for i, node := range nodes {
		group.Go(func() (err error) {
			waiting := func(holder string) { onWait(node, holder) }
			held[i], err = l.client.lock(ctx, nodeLock(node, l.request), l.holder, waiting)
			return err
		})
	}
	err := group.Wait()
	for i, lock := range held {
		if lock != nil {
			l.nodes[nodes[i]] = lock
		}
	}
	return err
}

// Check returns nil while it is safe to start work on locked nodes. ErrLockStale may pass.
func (l *Locks) Check(nodes ...string) error {
	var stale error
	for _, node := range nodes {
		err := l.nodes[node].Check()
		if errors.Is(err, ErrLockStale) {
			stale = err
		} else if err != nil {
			return err
		}
	}
	return stale
}

// WhileHeld returns a context that ends when a node's lock is taken over.
func (l *Locks) WhileHeld(ctx context.Context, node string) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	// The last renewal may be seconds old, and a command that reboots a node must not begin on that.
	err := l.nodes[node].renew(ctx)
	if errors.Is(err, ErrLockLost) {
		cancel(err)
	}
	go func() {
		select {
		case <-ctx.Done():
		case <-l.nodes[node].lost:
			cancel(l.nodes[node].Check())
		}
	}()
	return ctx, func() { cancel(nil) }
}

// Since returns when a node was locked, by the server's clock.
func (l *Locks) Since(node string) metav1.Time { return l.nodes[node].Since }

// WithShutdowns runs work while no other run may shut a VM down. held is Check for that lock.
func (l *Locks) WithShutdowns(ctx context.Context, work func(held func() error) error) error {
	lock, err := l.client.lock(ctx, shutdownLock(), l.holder, func(string) {})
	if err != nil {
		return err
	}
	defer lock.Release(ctx)
	return work(lock.Check)
}

// Release gives up the locks of the nodes.
func (l *Locks) Release(ctx context.Context) {
	for _, lock := range l.nodes {
		lock.Release(ctx)
	}
}

// RemoveDeadLock deletes the Lease of a lock, after watching it for long enough to be sure that its holder is dead.
// It never takes the lock, so a run that wants it meanwhile still gets it.
func (c *Client) RemoveDeadLock(ctx context.Context, lease *coordinationv1.Lease) error {
	if err := c.observeExpiry(ctx, lease); err != nil {
		return err
	}
	return c.deleteIfUnchanged(ctx, lease)
}
