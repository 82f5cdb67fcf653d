package drain

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// SavedObjects plans from a dump of a cluster's objects, as the command line does with -f. It makes no request, and
// reads the dump anew in each call. The dump may be of any cluster, so a remedy describes a step that would change
// one instead of giving the command. Later releases may add fields.
type SavedObjects struct {
	// Paths are files, archives and folders, such as a must-gather. The path "-" stands for Stdin.
	Paths []string
	// Stdin is read only for the path "-".
	Stdin io.Reader
}

// Plan reports what a drain of the nodes would do. It returns ErrBlocked if the drain would.
func (s SavedObjects) Plan(ctx context.Context, nodes Nodes, options Options) (*report.Report, error) {
	if err := s.validate(); err != nil {
		return engine.Conclude(nil, err)
	}
	return s.engine().Plan(ctx, engine.Nodes(nodes), plan.Options(options))
}

// Check is Plan for each of the nodes on its own. It returns ErrBlocked if any is blocked.
func (s SavedObjects) Check(ctx context.Context, nodes Nodes, options Options) (*report.Report, error) {
	if err := s.validate(); err != nil {
		return engine.Conclude(nil, err)
	}
	return s.engine().Check(ctx, engine.Nodes(nodes), plan.Options(options))
}

// PlanRoll reports the schedule that a roll of the nodes would follow. It returns ErrBlocked if the roll would, and
// ErrIncomplete if the schedule leaves nodes out.
func (s SavedObjects) PlanRoll(
	ctx context.Context, nodes Nodes, options Options, roll RollOptions,
) (*report.Report, error) {
	if err := s.validate(); err != nil {
		return engine.Conclude(nil, err)
	}
	return s.engine().PlanRoll(ctx, engine.Nodes(nodes), plan.Options(options), engine.RollOptions(roll))
}

func (s SavedObjects) validate() error {
	if len(s.Paths) == 0 || slices.Contains(s.Paths, "") {
		return errors.New("SavedObjects.Paths must name a file or a folder")
	}
	if s.Stdin == nil && slices.Contains(s.Paths, "-") {
		return errors.New(`SavedObjects.Stdin must be set for the path "-"`)
	}
	return nil
}

func (s SavedObjects) engine() engine.Engine {
	e := engine.Engine{Files: s.Paths, Stdin: s.Stdin}
	e.Invocation.FromFiles = true
	return e
}
