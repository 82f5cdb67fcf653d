// Package migration carries out live migrations: it fills the slots, adopts what
// others started, tells queued from stuck, and retries.
package migration

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// haltDuration is how long one Step's halt also stops the Steps of other nodes. It outlasts a round of the loop.
const haltDuration = 2 * time.Second

// Move is a VMI that has yet to leave its launcher.
type Move struct {
	// Node is the one whose maintenance asks for the move.
	Node     string
	VMI      *cluster.VMI
	Launcher *corev1.Pod
	// Target is the node that it is expected to go to, or empty if that is not known.
	Target string
	// NodeSelector is added to the target pod's node selector.
	NodeSelector map[string]string
	// QuotaSlots is how many more target pods the namespace's quota admits.
	QuotaSlots int
	// Barred says why no further attempt may start. One in flight is still followed.
	Barred *report.Why

	// fromRequest is set for the move of a Request, and singleAttempt is as in that.
	fromRequest, singleAttempt bool
}

func (m Move) ref() report.Object { return reconcile.Ref(report.KindVM, m.VMI) }

func (m Move) source() string { return m.VMI.Status.NodeName }

// Client is what a Migrator asks of the cluster.
type Client interface {
	GetVMI(ctx context.Context, namespace, name string) (*cluster.VMI, error)
	CreateMigration(context.Context, *cluster.Migration) (*cluster.Migration, error)
	DeleteMigration(context.Context, *cluster.Migration) error
	LabelMigration(ctx context.Context, m *cluster.Migration, key string) error
	CancelEvacuation(ctx context.Context, vmi metav1.Object, node string) (bool, error)
	Events(context.Context, cluster.Object) []corev1.Event
	Recheck(context.Context, cluster.Query)
	FollowLauncherLog(context.Context, *corev1.Pod) (io.ReadCloser, error)

	ListPolicies(context.Context) ([]*cluster.MigrationPolicy, error)
	CreatePolicy(context.Context, *cluster.MigrationPolicy) error
	DeletePolicy(context.Context, *cluster.MigrationPolicy) error
	LabelVMI(ctx context.Context, namespace, name, key string, value *string) error
	UnlabelPods(ctx context.Context, namespace, key, value string) error
}

// Result is how the moves stand after a step.
type Result struct {
	// Waits has, by the node of its Move, a Wait for each VM that has yet to move.
	Waits map[string][]reconcile.Wait
	// Avoid lists, for each VMI, the nodes that it has failed to reach.
	Avoid map[types.UID][]string
	// SlotsTakenByOthers is set if none is in flight, and the moves of other Steps hold the slots.
	SlotsTakenByOthers bool
}

// Migrator follows VMIs, not migration objects, through as many attempts as they get.
// One serves all the nodes of a run or a roll, so that the slots are counted once.
// Its methods are safe for concurrent use, since each node of a roll tidies up in a goroutine of its own.
type Migrator struct {
	// Sources is how many nodes are being drained, if that is by more than one Step.
	// No lock guards it, so it may be set only while no Step runs.
	Sources int

	client  Client
	options *plan.Options
	log     reconcile.Log
	backoff *reconcile.Backoff
	// removalBackoff is separate, since a failure to migrate must not delay the removal of a policy.
	removalBackoff *reconcile.Backoff
	// nodesWithPolicies are those for which this run has asked for a policy, which a snapshot may not show.
	// It has its own lock, so that RemovePolicies never waits for the requests of another node's Step.
	nodesWithPolicies nodeSet

	mu        sync.Mutex // guards all below
	histories map[types.UID]*history
	// evacuationStuckSince has, by migration, when someone else's evacuation was first seen stuck.
	evacuationStuckSince map[types.UID]time.Time
	// haltedUntil carries a halt over to the Steps of other nodes.
	haltedUntil time.Time
	// logsDenied are the namespaces whose logs are not asked for again.
	logsDenied sets.Set[string]
	// pausedOnArrival has, by node, a guest that an error paused as it arrived there.
	pausedOnArrival map[string]*cluster.VMI
	// unpreparedNodes has when a node's virt-handler was last seen to leave a target unprepared for too long.
	unpreparedNodes map[string]time.Time
	// uncancellableSince has, by migration, when Cancel first found that its guest had switched over.
	uncancellableSince map[types.UID]time.Time
}

// NewMigrator returns a Migrator that has started nothing.
func NewMigrator(client Client, options *plan.Options, log reconcile.Log) *Migrator {
	return &Migrator{
		client:               client,
		options:              options,
		log:                  log,
		backoff:              reconcile.NewBackoff(),
		histories:            map[types.UID]*history{},
		evacuationStuckSince: map[types.UID]time.Time{},
		logsDenied:           sets.New[string](),
		unpreparedNodes:      map[string]time.Time{},
		uncancellableSince:   map[types.UID]time.Time{},
		nodesWithPolicies:    nodeSet{names: sets.New[string]()},
		removalBackoff:       reconcile.NewBackoff(),
	}
}

// events returns a function that reads an object's Events from the cluster.
func (m *Migrator) events(ctx context.Context) launcher.EventSource {
	return func(o cluster.Object) []corev1.Event { return m.client.Events(ctx, o) }
}

// Step follows the migrations in flight, and starts as many of the other moves, in order, as there are free slots.
// It starts none if halt is set: whatever left a second copy of one guest behind would leave the next one, too.
func (m *Migrator) Step(ctx context.Context, s *cluster.Snapshot, moves []Move, halt bool) Result {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.step(ctx, s, moves, halt)
}

// step does the work of Step. The caller has locked m.mu.
func (m *Migrator) step(ctx context.Context, s *cluster.Snapshot, moves []Move, halt bool) Result {
	slots := m.countSlots(s, moves)
	m.updateUnfitNodes(s)
	if halt {
		m.haltedUntil = s.Now.Add(haltDuration)
	}

	waits := make([]reconcile.Wait, len(moves))
	var unstarted []int // Indexes into moves.
	for i, move := range moves {
		active := s.ActiveMigration(move.VMI)
		h := m.updateHistory(ctx, s, move, active)
		if active == nil {
			unstarted = append(unstarted, i)
			continue
		}
		waits[i] = m.followActive(ctx, s, move, h, active)
		if takesSlot(s, move.VMI, active) {
			slots.take(move.source())
		}
		if s.TargetPod(move.VMI, active) == nil {
			slots.takeQuota(move)
		}
	}

	// A VM that keeps failing must not take the slots from those that have not been tried.
	slices.SortStableFunc(unstarted, func(a, b int) int {
		return m.history(moves[a].VMI.UID).failures - m.history(moves[b].VMI.UID).failures
	})
	for _, i := range unstarted {
		waits[i] = m.startIfPossible(ctx, s, moves[i], slots)
	}

	anyInFlight := slices.ContainsFunc(waits, func(wait reconcile.Wait) bool { return wait.Migration != nil })
	result := Result{
		Waits:              map[string][]reconcile.Wait{},
		Avoid:              m.nodesToAvoid(),
		SlotsTakenByOthers: slots.ranOut && slots.takenByOtherSteps > 0 && !anyInFlight,
	}
	for i, move := range moves {
		result.Waits[move.Node] = append(result.Waits[move.Node], waits[i])
	}
	return result
}

// followActive says how a VMI's migration stands. If the VMI is due auto-converge, and the migration has not been
// handed off yet, it also gives the VMI its policy.
func (m *Migrator) followActive(
	ctx context.Context, s *cluster.Snapshot, move Move, h *history, active *cluster.Migration,
) reconcile.Wait {
	wait := m.follow(ctx, s, move, h, active)
	// KubeVirt follows a failed evacuation with another, which takes its settings when it is handed off.
	hasSettings := stateOf(move.VMI, active).MigrationUID != ""
	hasPolicy := move.VMI.Labels[undo.PolicyLabel] != ""
	needsPolicy := h.autoConverge && !hasSettings && !hasPolicy
	if !needsPolicy {
		return wait
	}
	failed, ok := m.backoff.Try(move.ref(), "allowing auto-converge", func() error {
		return m.allowAutoConverge(ctx, s, move)
	})
	if !ok {
		return failed
	}
	return wait
}
