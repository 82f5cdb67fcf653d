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
	// nextMayGo is closed when the next eviction under the budget may be sent.
	nextMayGo chan struct{}
	// done is closed once err is set.
	done chan struct{}
	err  error
}

// sender sends evictions in the background, so that a slow one holds up no other.
type sender struct {
	remove func(context.Context, *corev1.Pod) error
	slots  chan struct{}
	// pending are the requests that have yet to be collected, oldest first.
	pending []*request
}

func newSender(remove func(context.Context, *corev1.Pod) error) *sender {
	return &sender{remove: remove, slots: make(chan struct{}, concurrency)}
}

// send removes a pod in the background. pdb is its budget, or nil.
func (s *sender) send(ctx context.Context, pod *corev1.Pod, pdb *budget.PDB) {
	var previous *request
	if pdb != nil {
		previous = s.latest(budgetRef(pdb))
	}
	r := &request{pod: pod, budget: pdb, nextMayGo: make(chan struct{}), done: make(chan struct{})}
	s.pending = append(s.pending, r)
	go s.run(ctx, r, previous)
}

// run sends a request once the previous one under its budget, if any, has had its head
// start, and a slot is free. If ctx has been cancelled by then, the request fails unsent.
func (s *sender) run(ctx context.Context, r, previous *request) {
	defer close(r.done)
	if previous != nil {
		<-previous.nextMayGo
	}
	s.slots <- struct{}{}
	defer func() { <-s.slots }()

	letNextGo := sync.OnceFunc(func() { close(r.nextMayGo) })
	defer letNextGo()
	timer := time.AfterFunc(headStart, letNextGo)
	defer timer.Stop()

	r.err = ctx.Err()
	if r.err == nil {
		r.err = s.remove(ctx, r.pod)
	}
}

// latest returns the newest request under a budget that has yet to be collected, or nil.
func (s *sender) latest(pdb report.Object) *request {
	for _, r := range slices.Backward(s.pending) {
		if r.budget != nil && budgetRef(r.budget) == pdb {
			return r
		}
	}
	return nil
}

// collect returns the requests that have ended since it was last called.
func (s *sender) collect() (ended []*request) {
	var pending []*request
	for _, r := range s.pending {
		select {
		case <-r.done:
			ended = append(ended, r)
		default:
			pending = append(pending, r)
		}
	}
	s.pending = pending
	return ended
}

// wait returns when every request has ended.
func (s *sender) wait() {
	for _, r := range s.pending {
		<-r.done
	}
}
