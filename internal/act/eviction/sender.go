package eviction

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const (
	// concurrency is the most evictions in flight at once.
	concurrency = 32
	// headStart keeps evictions under one budget from racing for its status, which
	// costs the loser half a second, without making each wait out a slow webhook.
	headStart = 80 * time.Millisecond
)

// request is one eviction.
type request struct {
	pod *corev1.Pod
	// budget is nil for a pod that has none.
	budget *budget.PDB
	// clear is closed when the next eviction under the budget may be sent.
	clear chan struct{}
	// done is closed once err is set.
	done chan struct{}
	err  error
}

// sender sends evictions in the background, so that a slow one holds up no other.
type sender struct {
	remove func(context.Context, *corev1.Pod) error
	slots  chan struct{}
	// out are the requests that have yet to be collected, oldest first.
	out []*request
}

func newSender(remove func(context.Context, *corev1.Pod) error) *sender {
	return &sender{remove: remove, slots: make(chan struct{}, concurrency)}
}

// send drops the request if ctx is cancelled before its turn.
func (s *sender) send(ctx context.Context, pod *corev1.Pod, pdb *budget.PDB) {
	var previous *request
	if pdb != nil {
		previous = s.latest(budgetRef(pdb))
	}
	r := &request{pod: pod, budget: pdb, clear: make(chan struct{}), done: make(chan struct{})}
	s.out = append(s.out, r)
	go func() {
		defer close(r.done)
		if previous != nil {
			<-previous.clear
		}
		s.slots <- struct{}{}
		defer func() { <-s.slots }()

		release := sync.OnceFunc(func() { close(r.clear) })
		defer release()
		defer time.AfterFunc(headStart, release).Stop()
		r.err = ctx.Err()
		if r.err == nil {
			r.err = s.remove(ctx, pod)
		}
	}()
}

// latest returns the newest request under a budget that is still out, or nil.
func (s *sender) latest(pdb report.Object) *request {
	for _, r := range slices.Backward(s.out) {
		if r.budget != nil && budgetRef(r.budget) == pdb {
			return r
		}
	}
	return nil
}

// collect returns the requests that have ended since it was last called.
func (s *sender) collect() (ended []*request) {
	s.out = slices.DeleteFunc(s.out, func(r *request) bool {
		select {
		case <-r.done:
			ended = append(ended, r)
			return true
		default:
			return false
		}
	})
	return ended
}

// wait returns when every request has ended.
func (s *sender) wait() {
	for _, r := range s.out {
		<-r.done
	}
}
