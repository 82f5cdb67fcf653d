package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// The defaults of Options.
const (
	DefaultAttempts     = 3
	DefaultStallTimeout = 10 * time.Minute
	DefaultChunkSize    = 500
)

// Options is converted from drain.Options, which documents each field. The
// compiler keeps the two alike.
type Options struct {
	RestartUnmovable    bool
	StopUnmovable       bool
	RestartVMs, StopVMs []types.NamespacedName
	MaxShutdowns        *int
	Approved            *report.Report
	DiscardVMs          []types.NamespacedName
	MigrateAll          bool
	TargetSelector      labels.Selector
	MakeRoom            bool
	FailoverNodes       int
	FailoverLabel       string
	BestEffort          bool
	Parallel            int
	Attempts            int
	MigrationTimeout    time.Duration
	AutoConverge        bool

	Force                    bool
	DeleteEmptyDirData       bool
	ExpendableNamespaces     []string
	RefuseDaemonSets         bool
	PodSelector              labels.Selector
	GracePeriodSeconds       *int64
	DisableEviction          bool
	SkipWaitForDeleteTimeout time.Duration
	Overlap                  bool

	RelaxOnlyNamed bool
	RelaxBudgets   []types.NamespacedName
	Surge          bool

	CordonAfterMigration bool
	Taint                *corev1.Taint
	Reason               string
	RestoreOnFailure     bool

	Timeout      time.Duration
	StallTimeout time.Duration
	ChunkSize    int64
	OnEvent      func(report.Event)
}

// RestoreOptions say what a restore does beyond undoing.
type RestoreOptions struct {
	Uncordon, BringBack, TakeOver bool
}

// longestReason keeps the node's record and its Events small.
const longestReason = 1000

// CheckTaint fails now for a taint that the server would refuse once the node is empty.
func CheckTaint(taint *corev1.Taint) error {
	effects := []corev1.TaintEffect{
		corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute,
	}
	if !slices.Contains(effects, taint.Effect) {
		return errors.New("a taint is KEY=VALUE:EFFECT, where EFFECT is NoSchedule, PreferNoSchedule or NoExecute")
	}
	problems := slices.Concat(validation.IsQualifiedName(taint.Key), validation.IsValidLabelValue(taint.Value))
	if len(problems) > 0 {
		return fmt.Errorf("invalid taint: %s", problems[0])
	}
	return nil
}

// MostAttempts returns how often a VM's migration may be tried. Attempts stays zero, to show that nobody chose it.
func (o *Options) MostAttempts() int { return cmp.Or(o.Attempts, DefaultAttempts) }

// Complete checks the options, and returns them with their defaults filled in.
func (o Options) Complete() (Options, error) {
	if err := o.validate(); err != nil {
		return o, err
	}
	o.StallTimeout = cmp.Or(o.StallTimeout, DefaultStallTimeout)
	o.ChunkSize = cmp.Or(o.ChunkSize, DefaultChunkSize)
	return o, nil
}

// validate fails for the first option that is wrong whatever the cluster.
func (o *Options) validate() error {
	negativeCount := min(o.Parallel, o.Attempts) < 0
	negativeTimeout := min(o.Timeout, o.MigrationTimeout, o.SkipWaitForDeleteTimeout) < 0
	switch {
	case negativeCount || negativeTimeout:
		return errors.New("the parallelism, the attempts and the timeouts must not be negative")
	case o.GracePeriodSeconds != nil && *o.GracePeriodSeconds < 0:
		return errors.New("the grace period must not be negative")
	case o.MaxShutdowns != nil && *o.MaxShutdowns < 0:
		return errors.New("the most VMs to shut down must not be negative")
	case o.Overlap && o.CordonAfterMigration:
		return errors.New("--overlap conflicts with --cordon=after-migration: evicted pods would come back to the node")
	case o.FailoverNodes < 0:
		return errors.New("the number of nodes that may fail must not be negative")
	case o.FailoverNodes > 0 && o.FailoverLabel != "":
		return errors.New("a failover margin is either a number of nodes or a label, and not both")
	case len(o.Reason) > longestReason:
		return fmt.Errorf("the reason must be at most %d bytes long", longestReason)
	}
	if o.Taint != nil {
		if err := CheckTaint(o.Taint); err != nil {
			return err
		}
	}
	if err := o.checkPatterns(); err != nil {
		return err
	}
	if o.Approved != nil {
		if err := CheckApprovable(o.Approved); err != nil {
			return fmt.Errorf("the approved plan: %w", err)
		}
	}
	return nil
}
