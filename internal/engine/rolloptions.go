package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan/schedule"
)

// The defaults of RollOptions.
const (
	DefaultSettleTimeout = time.Hour
	DefaultRebootTime    = 10 * time.Minute
)

// RollOptions is converted from drain.RollOptions, which documents each field.
type RollOptions struct {
	Maintain       func(ctx context.Context, node string) error
	Precheck, Gate func(ctx context.Context, node string) error

	ID            string
	NoReboot      bool
	SettleTimeout time.Duration

	MaxUnavailable intstr.IntOrString
	InOrder        bool
	Until          time.Time
	RebootTime     time.Duration
	SkipBlocked    bool
	MaxFailures    int
}

// Width returns how many of a number of nodes may be out at once.
func Width(maxUnavailable intstr.IntOrString, nodes int) (int, error) {
	const whole = 100
	share, err := intstr.GetScaledValueFromIntOrPercent(&maxUnavailable, whole, false)
	if err != nil || share < 0 || maxUnavailable.Type == intstr.String && (share == 0 || share > whole) {
		return 0, errors.New("the most nodes out at once must be a number from 1, or a percentage from 1% to 100%")
	}
	width, _ := intstr.GetScaledValueFromIntOrPercent(&maxUnavailable, nodes, false) // It has just been read.
	return max(width, 1), nil
}

// complete checks the options, fills in their defaults, and returns the rules for a roll that began at some time.
func (o *RollOptions) complete(nodes int, began time.Time) (schedule.Rules, error) {
	if o.MaxFailures < 0 || o.RebootTime < 0 {
		return schedule.Rules{}, errors.New("the most failures and the reboot time must not be negative")
	}
	o.SettleTimeout = cmp.Or(o.SettleTimeout, DefaultSettleTimeout)
	if !o.NoReboot {
		o.RebootTime = cmp.Or(o.RebootTime, DefaultRebootTime)
	}
	width, err := Width(o.MaxUnavailable, nodes)
	rules := schedule.Rules{
		ID:          o.ID,
		Width:       width,
		RebootTime:  o.RebootTime,
		NoReboot:    o.NoReboot,
		InOrder:     o.InOrder,
		SkipBlocked: o.SkipBlocked,
	}
	if !o.Until.IsZero() {
		rules.Window = new(o.Until.Sub(began))
	}
	return rules, err
}
