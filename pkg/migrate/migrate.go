// Package migrate live-migrates KubeVirt virtual machines, in the way that a
// drain does: it keeps the slots full, adopts migrations that others started,
// frees the slot of a target that is stuck, retries, and explains a failure.
// A guest that dies on the way is reported with the reason GuestLost, and is
// started again if its run strategy will not do that.
//
// It makes no forecast and takes no lock, but reads the cluster as a drain does
// and needs the same permissions to list and watch. To empty a node, use package drain.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/rest"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// ErrIncomplete means that some VMs have not moved, and that it is safe to call Run
// again for those. Any other error means that no migration was started.
var ErrIncomplete = errors.New("not every VM has moved")

// Move asks for a running VM to leave the node that it is on.
type Move struct {
	Namespace, Name string
	// NodeSelector narrows the choice of a target. KubeVirt ignores it before 1.6.
	NodeSelector map[string]string
}

// Options tune Run. The zero value is fine. Later releases may add fields.
type Options struct {
	// Parallel is the number of migrations in flight, over all the nodes. Zero means KubeVirt's limits.
	Parallel int
	// Attempts is how often a VM's migration is tried. Zero means 3, except that a copy which ran out
	// of time is then not repeated.
	Attempts int
	// MigrationTimeout cancels a copy that has taken longer, unless it is in post-copy. Zero leaves that to KubeVirt.
	MigrationTimeout time.Duration
	// StallTimeout bounds any wait without progress. Zero means 10 minutes, and less means no limit.
	StallTimeout time.Duration
	// OnEvent is told of progress, one event at a time.
	OnEvent func(report.Event)
}

// Run carries out the moves in order, and waits until each VM has left its node
// or has been shut down. With ErrIncomplete, it returns why each of the others has not.
// Cancelling ctx lets the migrations in flight go on.
func Run(ctx context.Context, config *rest.Config, moves []Move, options Options) ([]report.Finding, error) {
	client, err := kube.NewClient(config)
	if err != nil {
		return nil, err
	}
	requests := make([]engine.Move, len(moves))
	for i, move := range moves {
		requests[i] = engine.Move(move)
	}
	findings, err := engine.Engine{Client: client}.Migrate(ctx, requests, plan.Options{
		Parallel: options.Parallel, Attempts: options.Attempts, MigrationTimeout: options.MigrationTimeout,
		StallTimeout: options.StallTimeout, OnEvent: options.OnEvent,
	})
	if len(findings) > 0 {
		err = fmt.Errorf("%w: %w", ErrIncomplete, err)
	}
	return findings, err
}
