// Package power restarts, stops and starts VMs. Whatever it takes down has a
// record first, so that any later run can bring it back.
package power

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// maxTries bounds the requests that something else keeps undoing.
const maxTries = 3

// Client is what a Manager asks of the cluster.
type Client interface {
	GetVM(ctx context.Context, namespace, name string) (*cluster.VM, error)
	GetVMI(ctx context.Context, namespace, name string) (*cluster.VMI, error)
	EditVM(context.Context, *cluster.VM, func(*cluster.VM)) error
	StartVM(context.Context, *cluster.VM) error
	RestartVM(context.Context, *cluster.VM) error
	Evict(context.Context, *corev1.Pod, metav1.DeleteOptions) error
	DeletePod(context.Context, *corev1.Pod, metav1.DeleteOptions) error
	Events(context.Context, cluster.Object) []corev1.Event
}

// Manager turns the VMs of one node off and on.
type Manager struct {
	node    string
	client  Client
	log     reconcile.Log
	backoff *reconcile.Backoff
	// requested are the launchers whose shutdown this run has asked for.
	requested sets.Set[types.UID]
	// restarted maps a VM to the one VMI of it that this run may restart.
	restarted map[report.Object]types.UID
	// halts, starts and pins count, by VM, the requests of each kind that have been accepted.
	halts, starts, pins map[report.Object]int
	// bootErrors has why each VM's boot last failed.
	bootErrors map[report.Object]string
	// stopping guards requested and halts in StopNow.
	stopping sync.Mutex
}

// NewManager returns a Manager that has done nothing.
func NewManager(node string, client Client, log reconcile.Log) *Manager {
	return &Manager{
		node:       node,
		client:     client,
		log:        log.For(node),
		backoff:    reconcile.NewBackoff(),
		requested:  sets.New[types.UID](),
		restarted:  map[report.Object]types.UID{},
		halts:      map[report.Object]int{},
		starts:     map[report.Object]int{},
		pins:       map[report.Object]int{},
		bootErrors: map[report.Object]string{},
	}
}

// Node names the node whose maintenance the Manager's records are of.
func (m *Manager) Node() string { return m.node }

// readFresh returns a VM and its VMI, which may be nil, straight from the server. The
// order matters: a request that has left the VM's status has had its effect on the VMI.
func (m *Manager) readFresh(ctx context.Context, ref report.Object) (*cluster.VM, *cluster.VMI, error) {
	vm, err := m.client.GetVM(ctx, ref.Namespace, ref.Name)
	if err != nil {
		return nil, nil, err
	}
	vmi, err := m.client.GetVMI(ctx, ref.Namespace, ref.Name)
	if apierrors.IsNotFound(err) {
		return vm, nil, nil
	}
	return vm, vmi, err
}
