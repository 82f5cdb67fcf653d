package live

import (
	"context"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// expand has KubeVirt complete a VM's template from its instancetype and preference, unless it has done so
// after since. It reports whether the answer has changed. Without an answer, a plan goes by the running VMI.
func (c *Cluster) expand(ctx context.Context, vm *cluster.VM, since time.Time) (changed bool, err error) {
	const timeout = 5 * time.Second
	const consequence = ": a change of a VM's instancetype that waits for its next boot is not forecast"
	c.mu.Lock()
	known, found := c.lookups.expansions[vm.UID]
	isCurrent := found && known.Generation == vm.Generation && c.lookups.expandedAt[vm.UID].After(since)
	c.mu.Unlock()
	if isCurrent {
		return false, nil
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	expanded, err := c.Virt.VirtualMachines(vm.Namespace).GetWithExpandedSpec(limited, vm.Name)
	answer := cluster.Expansion{Generation: vm.Generation}
	switch {
	case ctx.Err() != nil:
		return false, context.Cause(ctx)
	case err == nil:
		answer.Template = expanded.Spec.Template
	// virt-api reports every cause as an internal error.
	case apierrors.IsInternalError(err) && strings.Contains(err.Error(), `" not found`):
		answer.Missing = strings.TrimPrefix(err.Error(), "Internal error occurred: ")
	case apierrors.IsForbidden(err):
		c.warn("may not get virtualmachines/expand-spec" + consequence)
	default:
		c.warn("KubeVirt does not answer for virtualmachines/expand-spec" + consequence)
	}
	c.update(func() {
		c.lookups.expansions[vm.UID] = answer
		c.lookups.expandedAt[vm.UID] = time.Now()
	})
	return !found || !equality.Semantic.DeepEqual(known, answer), nil
}
