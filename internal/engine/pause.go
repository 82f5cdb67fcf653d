package engine

import (
	"context"
	"errors"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine/roll"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
)

// The errors of a pause: that of the paused roll, and that of PauseRoll. Package pkg/drain documents them.
var (
	ErrPaused     = roll.ErrPaused
	ErrNoLiveRoll = kube.ErrNoLiveRoll
)

// PauseRoll stops the live rolls that have an ID, and names their runs. Unlike the other use cases it does not read
// the cluster, so that it takes no longer on a large one.
func (e Engine) PauseRoll(ctx context.Context, id string) ([]string, error) {
	if id == "" {
		return nil, errors.New("only a roll with an ID can be paused")
	}
	if err := e.Client.Ping(ctx); err != nil {
		return nil, err
	}
	if err := e.Client.Require(ctx, kube.NewPermissionCache(), run.PausePermissions()); err != nil {
		return nil, err
	}
	return e.Client.PauseRolls(ctx, e.Client.User(ctx), id)
}
