// Package policy holds what the user has asked for and consented to.
package policy

import (
	"cmp"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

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
	RestartUnmovable bool
	StopUnmovable    bool
	DiscardVMs       []types.NamespacedName
	MigrateAll       bool
	TargetSelector   labels.Selector
	BestEffort       bool
	Parallel         int
	Attempts         int

	Force                 bool
	DeleteEmptyDirData    bool
	RefuseDaemonSets      bool
	PodSelector           labels.Selector
	GracePeriodSeconds    *int64
	DisableEviction       bool
	SkipWaitForDeleteTime time.Duration

	RelaxOnlyNamed bool
	RelaxBudgets   []types.NamespacedName

	CordonAfterMigration bool
	Taint                *corev1.Taint
	Reason               string
	RestoreOnFailure     bool
	ServerDryRun         bool

	Uncordon  bool
	BringBack bool

	Timeout      time.Duration
	StallTimeout time.Duration
	ChunkSize    int64
	OnEvent      func(report.Event)
}

// Complete checks the options and fills in their defaults.
func (o Options) Complete() (Options, error) {
	switch {
	case o.Parallel < 0, o.Attempts < 0, o.Timeout < 0, o.SkipWaitForDeleteTime < 0:
		return o, errors.New("the parallelism, the attempts and the timeouts must not be negative")
	case o.GracePeriodSeconds != nil && *o.GracePeriodSeconds < 0:
		return o, errors.New("the grace period must not be negative")
	}
	o.Attempts = cmp.Or(o.Attempts, DefaultAttempts)
	o.StallTimeout = cmp.Or(o.StallTimeout, DefaultStallTimeout)
	o.ChunkSize = cmp.Or(o.ChunkSize, DefaultChunkSize)
	return o, nil
}
