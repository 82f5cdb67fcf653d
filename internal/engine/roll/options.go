package roll

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan/schedule"
)

// The defaults of Options.
const (
	DefaultSettleTimeout = time.Hour
	DefaultRebootTime    = 10 * time.Minute
)

// Options is converted from the RollOptions of pkg/drain, which documents each field.
type Options struct {
	Maintain       func(ctx context.Context, node string) error
	Precheck, Gate func(ctx context.Context, node string) error
	Stop           <-chan error

	ID            string
	NoReboot      bool
	SettleTimeout time.Duration

	MaxUnavailable intstr.IntOrString
	InOrder        bool
	Until          time.Time
	RebootTime     time.Duration
	SkipBlocked    bool
	MaxFailures    int

	BringBack bool
}

// Width returns how many of a number of nodes may be out at once. It is at least one.
func Width(maxUnavailable intstr.IntOrString, nodes int) (int, error) {
	// Scaled to 100 nodes, a percentage is its own number.
	value, err := intstr.GetScaledValueFromIntOrPercent(&maxUnavailable, 100, false)
	badPercentage := maxUnavailable.Type == intstr.String && (value == 0 || value > 100)
	if err != nil || value < 0 || badPercentage {
		return 0, errors.New("the most nodes out at once must be a number from 1, or a percentage from 1% to 100%")
	}
	width, _ := intstr.GetScaledValueFromIntOrPercent(&maxUnavailable, nodes, false) // It has just been parsed.
	return max(width, 1), nil
}

// withDefaults returns the options with the defaults in place of zero values.
func (o Options) withDefaults() Options {
	o.SettleTimeout = cmp.Or(o.SettleTimeout, DefaultSettleTimeout)
	if !o.NoReboot {
		o.RebootTime = cmp.Or(o.RebootTime, DefaultRebootTime)
	}
	return o
}

// rules checks the options, and returns the rules for a roll over a number of nodes that began at some time.
func (o Options) rules(nodes int, began time.Time) (schedule.Rules, error) {
	if o.MaxFailures < 0 || o.RebootTime < 0 {
		return schedule.Rules{}, errors.New("the most failures and the reboot time must not be negative")
	}
	width, err := Width(o.MaxUnavailable, nodes)
	if err != nil {
		return schedule.Rules{}, err
	}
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
	return rules, nil
}
