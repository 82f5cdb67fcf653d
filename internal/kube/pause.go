package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// pauseAnnotation, on the Lease of a roll, names who asks it to pause. The roll answers by removing it, once it will
// begin no further command. Each run has a Lease of its own, so a request never reaches a later one.
const pauseAnnotation = "vmdrain.io/pause-requested-by"

// ErrNoLiveRoll means that no roll has answered a request to pause.
var ErrNoLiveRoll = errors.New("no live roll")

// pauseAnswer is what has come of asking one roll to pause.
type pauseAnswer int

const (
	// rollIsGone is for a roll that has ended, and for any that was not asked.
	rollIsGone pauseAnswer = iota
	// rollIsSilent is for one that was killed just now, or that cannot be heard.
	rollIsSilent
	rollIsPaused
)

// PauseRolls asks every live roll with an ID to pause, and returns the holders of those that have answered.
// Rolls of different nodes may share an ID. If none answers, the error is an ErrNoLiveRoll.
func (c *Client) PauseRolls(ctx context.Context, user, id string) ([]string, error) {
	leases, err := c.listRollLeases(ctx)
	if err != nil {
		return nil, fmt.Errorf("looking for the roll: %w", err)
	}
	answers := make([]pauseAnswer, len(leases))
	var requests errgroup.Group
	for i, lease := range leases {
		if lease.Annotations[cluster.RollIDAnnotation] != id || cluster.LockExpired(&lease, c.Now()) {
			continue
		}
		requests.Go(func() (err error) {
			answers[i], err = c.askToPause(ctx, lease.Name, userOnHost(user))
			return err
		})
	}
	if err := requests.Wait(); err != nil {
		return nil, fmt.Errorf("asking the roll to pause: %w", err)
	}
	var paused []string
	noneLive := fmt.Errorf("%w has the ID %q", ErrNoLiveRoll, id)
	for i, answer := range answers {
		holder := holderOf(&leases[i])
		if answer == rollIsPaused {
			paused = append(paused, holder)
		}
		if answer == rollIsSilent {
			noneLive = fmt.Errorf("%w; the run of %s does not answer: it was killed, or will pause once it hears",
				noneLive, holder)
		}
	}
	if len(paused) == 0 {
		return nil, noneLive
	}
	return paused, nil
}

// askToPause writes the request on the Lease of a roll, and waits a few seconds for the answer.
func (c *Client) askToPause(ctx context.Context, name, requester string) (pauseAnswer, error) {
	patch, err := annotationsPatch(map[string]*string{pauseAnnotation: &requester})
	if err != nil {
		return rollIsGone, err
	}
	lease, err := Retry(ctx, func(ctx context.Context) (*coordinationv1.Lease, error) {
		options := metav1.PatchOptions{FieldManager: FieldManager}
		return c.lockLeases().Patch(ctx, name, types.MergePatchType, patch, options)
	})
	if apierrors.IsNotFound(err) {
		return rollIsGone, nil
	}
	if err != nil {
		return rollIsGone, err
	}
	return c.awaitAnswer(ctx, lease)
}

// awaitAnswer watches a Lease that has a request on it. A roll that is too busy to answer, but renews its Lease, is
// alive and so counts as paused.
func (c *Client) awaitAnswer(ctx context.Context, asked *coordinationv1.Lease) (pauseAnswer, error) {
	limited, cancel := context.WithTimeout(ctx, timeForOneRenewal)
	defer cancel()
	renewed := false
	last, err := watchLease(limited, c.lockLeases(), asked, func(event watch.Event) (bool, error) {
		current, isLease := event.Object.(*coordinationv1.Lease)
		if !isLease {
			return false, nil
		}
		renewed = !current.Spec.RenewTime.Equal(asked.Spec.RenewTime)
		return !asksToPause(current) || event.Type == watch.Deleted, nil
	})
	switch {
	case err == nil && last.Type == watch.Deleted:
		return rollIsGone, nil
	case err == nil || renewed:
		return rollIsPaused, nil
	case limited.Err() != nil:
		return rollIsSilent, context.Cause(ctx)
	}
	return rollIsSilent, err
}

// AnswerPauses calls pause for each request on the Lease of a roll, and then answers it, until ctx ends.
func (l *Lock) AnswerPauses(ctx context.Context, pause func(requester string)) {
	for ctx.Err() == nil {
		if err := l.answerNextPause(ctx, pause); err == nil {
			continue
		}
		// The API server may be away, since the roll may be rebooting it.
		select {
		case <-ctx.Done():
		case <-time.After(retryInterval):
		}
	}
}

// answerNextPause answers the request on the Lease. If there is none, it only waits until there is.
func (l *Lock) answerNextPause(ctx context.Context, pause func(requester string)) error {
	lease, err := l.get(ctx)
	if err != nil {
		return err
	}
	if !asksToPause(lease) {
		_, err := watchLease(ctx, l.leases, lease, func(event watch.Event) (bool, error) {
			current, isLease := event.Object.(*coordinationv1.Lease)
			return isLease && asksToPause(current), nil
		})
		return err
	}
	requester := lease.Annotations[pauseAnnotation]
	pause(requester)
	patch, err := annotationsPatch(map[string]*string{pauseAnnotation: nil, cluster.PausedByAnnotation: &requester})
	if err != nil {
		return err
	}
	// A roll with no node out ends at once, and must still answer.
	return Do(ctx, func(ctx context.Context) error {
		_, err := l.patch(ctx, types.MergePatchType, patch)
		return err
	})
}

func asksToPause(lease *coordinationv1.Lease) bool {
	return metav1.HasAnnotation(lease.ObjectMeta, pauseAnnotation)
}

// annotationsPatch returns the merge patch that sets some annotations, and removes those that are nil.
func annotationsPatch(annotations map[string]*string) ([]byte, error) {
	encoded, err := json.Marshal(annotations)
	return fmt.Appendf(nil, `{"metadata":{"annotations":%s}}`, encoded), err
}
