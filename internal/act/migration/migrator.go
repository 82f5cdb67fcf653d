// Package migration carries out live migrations: it fills the slots, adopts what
// others started, tells queued from stuck, and retries.
package migration

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const (
	firstBackoff   = time.Second
	longestBackoff = 30 * time.Second
	// haltCarry outlasts a round of the loop.
	haltCarry = 2 * time.Second
)

// Move is a VMI that has yet to leave its launcher.
type Move struct {
	// Node is the one whose maintenance asks for the move.
	Node     string
	VMI      *cluster.VMI
	Launcher *corev1.Pod
	// Target is the node that it is expected to go to, or empty if that is not known.
	Target string
	// Steer is added to the target pod's node selector.
	Steer map[string]string
	// QuotaSlots is how many more target pods the namespace's quota admits.
	QuotaSlots int
	// Barred says why no further attempt may start. One in flight is still followed.
	Barred *report.Why

	// requested is set for the move of a Request.
	requested bool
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
	// Waits has, by the node of its Move, a hold for each VM that has yet to move.
	Waits map[string][]reconcile.Wait
	// Avoid lists, for each VMI, the nodes that it has failed to reach.
	Avoid map[types.UID][]string
	// Starved is set if none is in flight, and the moves of other Steps hold the slots.
	Starved bool
}

// Migrator follows VMIs, not migration objects, through as many attempts as they get.
// One serves all the nodes of a run or a roll, so that the slots are counted once.
type Migrator struct {
	// Sources is how many nodes are being drained, if that is by more than one Step.
	Sources int

	client    Client
	options   *plan.Options
	log       reconcile.Log
	backoff   *reconcile.Backoff
	histories map[types.UID]*history
	// stuckSince is when each evacuation of another was first seen stuck.
	stuckSince map[types.UID]time.Time
	// haltedUntil carries a halt over to the Steps of other nodes.
	haltedUntil time.Time
	// logsDenied are the namespaces whose logs are not asked for again.
	logsDenied sets.Set[string]
	// unsure are the nodes that may have a policy which no snapshot shows.
	unsure sets.Set[string]
	// removals has a pace of its own: a failure to migrate must not delay the removal of a policy.
	removals *reconcile.Backoff
	// paused has, by node, a guest that an error paused as it arrived there.
	paused map[string]*cluster.VMI
	// unprepared has when a node's virt-handler was last seen to leave a target unprepared for too long.
	unprepared map[string]time.Time
	// finishing is when a migration that could no longer be cancelled was first waited for.
	finishing map[types.UID]time.Time
}

// history is what has been tried to get one VMI off one node.
type history struct {
	source   string
	failures int
	last     failure
	retryAt  time.Time
	avoid    []string
	// counted are the migrations whose failure is in failures.
	counted sets.Set[types.UID]
	// stalled are those of them whose copy moved no data.
	stalled sets.Set[types.UID]
	// current is nil between attempts, and latest only before the first.
	current, latest *attempt
	// overrun is set if the last attempt ran out of time, and hardToMove if any ever has.
	overrun    *overrun
	hardToMove bool
	// autoConverge is set once the VMI's attempts get a policy of their own.
	autoConverge bool
	// arrived is set once the end of a Request has been reported.
	arrived bool
}

// NewMigrator returns a Migrator that has started nothing.
func NewMigrator(client Client, options *plan.Options, log reconcile.Log) *Migrator {
	return &Migrator{
		client: client, options: options, log: log, backoff: reconcile.NewBackoff(),
		histories: map[types.UID]*history{}, stuckSince: map[types.UID]time.Time{},
		logsDenied: sets.New[string](), unsure: sets.New[string](), removals: reconcile.NewBackoff(),
		unprepared: map[string]time.Time{}, finishing: map[types.UID]time.Time{},
	}
}

func (m *Migrator) events(ctx context.Context) launcher.EventSource {
	return func(o cluster.Object) []corev1.Event { return m.client.Events(ctx, o) }
}

// Step starts as many of the moves, in order, as there are free slots. It starts none if
// halt is set: whatever left a second copy of one guest behind would leave the next one, too.
func (m *Migrator) Step(ctx context.Context, s *cluster.Snapshot, moves []Move, halt bool) Result {
	waits := make([]reconcile.Wait, len(moves))
	slots := m.countSlots(s, moves)
	result := Result{Waits: map[string][]reconcile.Wait{}}
	m.reviewTargets(s)
	if halt {
		m.haltedUntil = s.Now.Add(haltCarry)
	}
	var idle []int
	awaitingPod := map[string]int{}
	for i, move := range moves {
		if source := m.history(move.VMI.UID).source; source != "" && source != move.source() {
			delete(m.histories, move.VMI.UID)
		}
		h := m.history(move.VMI.UID)
		active := s.ActiveMigration(move.VMI)
		h.source = move.source()
		m.review(ctx, s, move, h, active)
		h.hardToMove = h.hardToMove || h.ranOutBefore(s, move.VMI)
		h.autoConverge = h.hardToMove && h.last.kind != failedStalled && m.mayThrottle(move) &&
			(active != nil || !m.spent(move, h))
		if active == nil {
			idle = append(idle, i)
			continue
		}
		waits[i] = m.follow(ctx, s, move, h, active)
		// KubeVirt follows a failed evacuation with another, which takes its settings when it is handed off.
		if h.autoConverge && stateOf(move.VMI, active).MigrationUID == "" && move.VMI.Labels[undo.PolicyLabel] == "" {
			if setback, ok := m.backoff.Try(move.ref(), "allowing auto-converge", func() error {
				return m.allowAutoConverge(ctx, s, move)
			}); !ok {
				waits[i] = setback
			}
		}
		if takesSlot(s, move.VMI, active) {
			slots.take(move.source())
		}
		if s.TargetPod(move.VMI, active) == nil {
			awaitingPod[move.VMI.Namespace]++
		}
	}
	// A VM that keeps failing must not take the slots from those that have had no turn.
	slices.SortStableFunc(idle, func(a, b int) int {
		return m.history(moves[a].VMI.UID).failures - m.history(moves[b].VMI.UID).failures
	})
	for _, i := range idle {
		move := moves[i]
		h := m.history(moves[i].VMI.UID)
		var ready bool
		waits[i], ready = m.readiness(s, move, h)
		switch {
		case !ready:
		case s.Now.Before(m.haltedUntil):
			waits[i] = reconcile.WaitFor(move.ref(), reconcile.Queued, report.ReasonQueued,
				"no migration starts while a guest may be running twice")
		case !slots.free(move.source()):
			waits[i] = reconcile.WaitFor(move.ref(), reconcile.Queued, report.ReasonQueued,
				"waiting for a free migration slot")
			result.Starved = slots.elsewhere > 0
		case awaitingPod[move.VMI.Namespace] >= move.QuotaSlots:
			waits[i] = reconcile.WaitFor(move.ref(), reconcile.Waiting, report.ReasonQuota,
				"waiting for quota for its target pod").Quiet().
				WithRemedy(remedy.Kubectl("describe", "resourcequota", "-n", move.VMI.Namespace))
		default:
			// A request that failed may have landed, so it takes its slot for this round.
			waits[i] = m.start(ctx, s, move, h)
			slots.take(move.source())
			awaitingPod[move.VMI.Namespace]++
		}
	}
	for i, move := range moves {
		result.Waits[move.Node] = append(result.Waits[move.Node], waits[i])
		result.Starved = result.Starved && waits[i].Migration == nil
	}
	result.Avoid = m.avoid()
	return result
}

func (m *Migrator) history(vmi types.UID) *history {
	if m.histories[vmi] == nil {
		m.histories[vmi] = &history{counted: sets.New[types.UID](), stalled: sets.New[types.UID]()}
	}
	return m.histories[vmi]
}

// readiness reports whether a VMI with no migration in flight may get one.
func (m *Migrator) readiness(s *cluster.Snapshot, move Move, h *history) (reconcile.Wait, bool) {
	succeeded := slices.ContainsFunc(s.MigrationsOf(move.VMI), func(migration *cluster.Migration) bool {
		return migration.Status.Phase == virtv1.MigrationSucceeded && leaves(migration, move.Launcher)
	})
	switch {
	case succeeded || cluster.Landed(move.VMI):
		return reconcile.WaitFor(move.ref(), reconcile.Waiting, report.ReasonLeaving,
			"copied; waiting for KubeVirt to record its new node").Quiet(), false
	case m.spent(move, h):
		return m.exhausted(move, h), false
	case move.Barred != nil:
		return reconcile.WaitBecause(move.ref(), reconcile.Failed, *move.Barred), false
	case s.Now.Before(h.retryAt):
		return reconcile.WaitFor(move.ref(), reconcile.Waiting, report.ReasonMigrationFailed,
			"about to try again after: %s", h.last.text).Quiet(), false
	}
	if wait, barred := m.barredByTarget(s, move); barred {
		return wait, false
	}
	// KubeVirt would wait for that pod too, while the migration took one of our slots.
	if exiting := launcher.ExitingOf(s, move.VMI); len(exiting) > 0 {
		return awaitExit(move.VMI, exiting[0]), false
	}
	wait, resting := m.backoff.Delayed(move.ref())
	return wait, !resting
}

var errOvertaken = errors.New("overtaken by events")

func (m *Migrator) start(ctx context.Context, s *cluster.Snapshot, move Move, h *history) reconcile.Wait {
	if h.autoConverge {
		if err := m.allowAutoConverge(ctx, s, move); err != nil {
			return m.backoff.Delay(reconcile.RequestFailed(move.ref(), "allowing auto-converge", err))
		}
	}
	created, err := m.create(ctx, move, New(s, move, h.failures+1))
	switch {
	case errors.Is(err, errOvertaken), apierrors.IsAlreadyExists(err), apierrors.IsBadRequest(err) && isPassing(err):
		return m.backoff.Delay(reconcile.WaitFor(move.ref(), reconcile.Waiting, report.ReasonQueued,
			"it has changed; looking again").Quiet())
	case err != nil:
		return m.backoff.Delay(reconcile.RequestFailed(move.ref(), "starting a migration", err))
	}
	if len(created.Spec.AddedNodeSelector) < len(move.Steer) {
		m.log.For(move.Node).WarnOnce(reconcile.NodeRef(move.VMI.Status.NodeName),
			"this KubeVirt cannot send a migration to a chosen node: the scheduler picks the targets")
	}
	if size := text.Size(cluster.GuestMemory(move.VMI)); h.failures == 0 {
		m.log.For(move.Node).Say(report.EventMigrating, move.ref(), "migrating %s from %s",
			size, move.VMI.Status.NodeName)
	} else {
		m.log.For(move.Node).Say(report.EventMigrating, move.ref(), "migrating %s from %s, attempt %d of %d",
			size, move.VMI.Status.NodeName, h.failures+1, m.options.MostAttempts())
	}
	wait := m.follow(ctx, s, move, h, created)
	h.current.throttled = h.autoConverge
	return wait
}

// create looks at the VMI afresh first. A migration names no source node, so one
// that is made from old news would move a VM that has already left.
func (m *Migrator) create(ctx context.Context, move Move, migration *cluster.Migration) (*cluster.Migration, error) {
	vmi, err := m.client.GetVMI(ctx, move.VMI.Namespace, move.VMI.Name)
	if err != nil {
		return nil, err
	}
	copying := cluster.InTransit(vmi) && vmi.ResourceVersion != move.VMI.ResourceVersion
	if vmi.UID != move.VMI.UID || vmi.Status.NodeName != move.VMI.Status.NodeName || !vmi.IsRunning() ||
		cluster.Terminating(vmi) || cluster.Landed(vmi) || copying {
		return nil, errOvertaken
	}
	return m.client.CreateMigration(ctx, migration)
}

// isPassing knows the refusals that mean only that our snapshot was behind.
// KubeVirt sends them all as a plain 400.
func isPassing(err error) bool {
	return slices.ContainsFunc([]string{"in-flight migration", "does not exist", "finalized state"},
		func(text string) bool {
			return strings.Contains(err.Error(), text)
		})
}
