package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/assistplan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// spared are the pods that an assisted drain leaves to the other tool: assist's own, and system-upgrade-controller's.
const spared = "!vmdrain.io/assist,!upgrade.cattle.io/controller"

// Assist drains beside other tools, and restores after them, until the context ends.
func (e Engine) Assist(ctx context.Context, options plan.Options, choice assistplan.Options) error {
	if options.CordonAfterMigration || options.RestoreOnFailure {
		return errors.New("assist never cordons or uncordons a node, so it takes neither --cordon=after-migration " +
			"nor --restore-on-failure")
	}
	a, err := e.newAssistant(ctx, options, choice)
	if a != nil {
		defer a.close(ctx)
	}
	if ctx.Err() != nil {
		return nil // To be stopped is its normal end.
	} else if err != nil {
		return err
	}
	a.jobs.Go(func() { a.watchServer(ctx) })
	// It has no end but the context's, and so always a hold.
	_ = a.steps.Run(ctx, reconcile.NoLimit, func(_ context.Context, s *cluster.Snapshot) error {
		a.step(ctx, s)
		return nil
	}, &reconcile.Task{Waits: []reconcile.Wait{{}}})
	a.jobs.Wait()
	for _, n := range a.nodes {
		n.collect()
		if n.unrestored {
			return fmt.Errorf("%w on %s", ErrNotRestored, n.name)
		}
	}
	return nil
}

// assistant follows the nodes that other tools work on. Its step takes no lock, and makes only writes that a
// second copy may repeat.
type assistant struct {
	*session
	invocation remedy.Invocation
	choice     assistplan.Options
	nodes      map[string]*assisted
	// previous is the snapshot of the step before, for a tool that evicts in the instant in which it marks.
	previous *cluster.Snapshot
	jobs     sync.WaitGroup

	reading sync.Mutex // guards read
	read    time.Time
}

func (e Engine) newAssistant(ctx context.Context, options plan.Options, choice assistplan.Options) (*assistant, error) {
	others, err := labels.ParseToRequirements(spared)
	if err != nil {
		return nil, err
	}
	options.PodSelector = orEverything(options.PodSelector).Add(others...)
	s, err := e.open(ctx, options)
	if err != nil {
		return nil, err
	}
	a := &assistant{
		session:    s,
		invocation: e.Invocation,
		choice:     choice,
		nodes:      map[string]*assisted{},
		previous:   s.live.Snapshot(),
	}
	// These are no errors here, or the deletion of a VM or a node would keep it from starting again.
	names, noNode := Nodes{Selector: orEverything(choice.Selector)}.resolve(a.previous)
	if err := cmp.Or(noNode, s.options.CheckAgainst(a.previous, names)); err != nil {
		s.log.Say(report.EventWarning, report.Object{}, "%v", err)
	}
	needs := lockPermissions()
	needs.mark("")
	needs.power("")
	if err := s.require(ctx, needs); err != nil {
		return a, err
	}
	if err := s.watch(ctx, ""); err != nil {
		return a, err
	}
	s.user = s.live.User(ctx)
	s.log.Say(report.EventStep, report.Object{}, "watching %s for other tools' drains", text.Count(len(names), "node"))
	return a, nil
}

func orEverything(selector labels.Selector) labels.Selector {
	if selector == nil {
		return labels.Everything()
	}
	return selector
}

// watchServer tells of an outage, of which the watches say nothing.
func (a *assistant) watchServer(ctx context.Context) {
	const interval = 5 * time.Second
	down := false
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := a.live.Ping(ctx)
		switch {
		case ctx.Err() != nil, down == (err != nil):
		case down:
			down = false
			a.log.Say(report.EventStep, report.Object{}, "the API server answers again")
		default:
			down = true
			a.log.Say(report.EventWarning, report.Object{}, "%v; nothing is seen or done until it answers", err)
		}
	}, interval)
}

func (a *assistant) step(ctx context.Context, s *cluster.Snapshot) {
	busy := false
	for _, name := range sets.List(a.candidates(s)) {
		duty := a.choice.ActionFor(s, name)
		n := a.nodes[name]
		if n == nil && duty == assistplan.Nothing {
			continue
		} else if n == nil {
			n = a.newAssisted(name)
			a.nodes[name] = n
		}
		n.step(ctx, s, duty)
		if duty == assistplan.Nothing && n.job == nil {
			delete(a.nodes, name)
		}
		busy = busy || n.job != nil
	}
	a.previous = s
	if !busy {
		a.live.ForgetLookups()
	}
}

// candidates include the nodes that have been deleted with something outstanding, unless those may not have
// matched the selector.
func (a *assistant) candidates(s *cluster.Snapshot) sets.Set[string] {
	names := sets.KeySet(a.nodes)
	for _, node := range s.Nodes {
		names.Insert(node.Name)
	}
	if a.choice.Selector != nil {
		return names
	}
	return names.Union(undo.NodesOnRecord(s))
}

// readUnwatched brings up to date what no watch follows, if that is older than some age.
func (a *assistant) readUnwatched(ctx context.Context, age time.Duration) error {
	a.reading.Lock()
	defer a.reading.Unlock()
	if time.Since(a.read) < age {
		return nil
	}
	a.read = time.Now()
	return a.live.ReadUnwatched(ctx)
}
