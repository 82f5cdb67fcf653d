package plan

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// consent is what a VM's owner and the user allow.
type consent struct {
	migrate, restart, stop bool
	// final is set if no flag can add to it.
	final bool
}

// consentTo returns what the flags allow for a VM.
func (o *Options) consentTo(vm *VM) consent {
	named := func(pattern types.NamespacedName) bool { return matchesVM(pattern, vm.Namespace, vm.Name) }
	return consent{
		migrate: true,
		restart: o.RestartUnmovable || slices.ContainsFunc(o.RestartVMs, named),
		stop:    o.StopUnmovable || slices.ContainsFunc(o.StopVMs, named),
	}
}

// podConsent is what may be lost by the eviction of a pod.
type podConsent struct{ unmanaged, emptyDir bool }

func (o *Options) consentIn(namespace string) podConsent {
	expendable := slices.ContainsFunc(o.ExpendableNamespaces, func(pattern string) bool {
		return matches(pattern, namespace)
	})
	return podConsent{unmanaged: o.Force || expendable, emptyDir: o.DeleteEmptyDirData || expendable}
}

func matches(pattern, name string) bool {
	matched, _ := path.Match(pattern, name) // Complete has refused a malformed one.
	return matched
}

func matchesVM(pattern types.NamespacedName, namespace, name string) bool {
	return matches(pattern.Namespace, namespace) && matches(pattern.Name, name)
}

func (o *Options) checkPatterns() error {
	patterns := slices.Clone(o.ExpendableNamespaces)
	for _, vm := range slices.Concat(o.RestartVMs, o.StopVMs) {
		patterns = append(patterns, vm.Namespace, vm.Name)
	}
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("%q: %w", pattern, err)
		}
	}
	return nil
}

// CheckAgainst fails if the options name a VM that the cluster does not have, or an approved plan that leaves
// out one of the nodes.
func (o *Options) CheckAgainst(s *cluster.Snapshot, nodes []string) error {
	var errs []error
	for _, flag := range []struct {
		name     string
		patterns []types.NamespacedName
	}{{"--restart-vm", o.RestartVMs}, {"--stop-vm", o.StopVMs}} {
		for _, pattern := range flag.patterns {
			if !anyVM(s, nodes, pattern) {
				errs = append(errs, fmt.Errorf("%s=%s matches no VM in the cluster", flag.name, pattern))
			}
		}
	}
	if o.Approved != nil {
		var approved []string
		for _, n := range o.Approved.Nodes {
			approved = append(approved, n.Name)
			if guarded := guardedPods(n); o.DisableEviction && guarded != "" && slices.Contains(nodes, n.Name) {
				errs = append(errs,
					fmt.Errorf(
						"--disable-eviction would delete pods past PDB %s, which the approved plan does not open",
						guarded))
			}
		}
		if others := cluster.Filter(nodes, func(name string) bool {
			return !slices.Contains(approved, name)
		}); len(others) > 0 {
			errs = append(errs,
				fmt.Errorf("the approved plan is for %s, and not for %s", text.Some(approved), text.Some(others)))
		}
	}
	return errors.Join(errs...)
}

// guardedPods names a budget that a plan leaves shut over a pod that it evicts, or returns "".
func guardedPods(n report.Node) string {
	for _, b := range n.Budgets {
		if b.Action != report.BudgetRelax &&
			slices.ContainsFunc(n.Pods, func(pod report.Pod) bool {
				return pod.Namespace == b.Namespace && slices.Contains(b.Pods, pod.Name)
			}) {
			return b.Ref().String()
		}
	}
	return ""
}

// anyVM looks beyond the nodes, so that one command line serves for each of them. It also knows the
// VMs that a drain has found there, so that the same command carries on when a replica has gone.
func anyVM(s *cluster.Snapshot, nodes []string, pattern types.NamespacedName) bool {
	return slices.ContainsFunc(s.VMs, func(vm *cluster.VM) bool { return matchesVM(pattern, vm.Namespace, vm.Name) }) ||
		slices.ContainsFunc(s.VMIs, func(vmi *cluster.VMI) bool {
			return matchesVM(pattern, vmi.Namespace, vmi.Name)
		}) ||
		slices.ContainsFunc(nodes, func(node string) bool {
			record := undo.OfNode(s, node)
			return record != nil &&
				slices.ContainsFunc(record.VMs, func(vm undo.Resident) bool {
					return matchesVM(pattern, vm.Namespace, vm.Name)
				})
		})
}

// CheckPlan fails for a report that cannot be approved.
func CheckPlan(r *report.Report) error {
	switch {
	case r.Result == report.Error || len(r.Nodes) == 0:
		return errors.New("it is the report of an error, and no plan")
	case r.Command == report.CommandRestore || r.Result == report.Restored && r.DryRun:
		return errors.New("it is about a restore, and no plan of a drain")
	case r.Command == report.CommandRecover:
		return errors.New("it is about a recovery, and no plan of a drain")
	case !r.DryRun:
		return errors.New("it is the report of a run, and no plan; save one with --dry-run -o json")
	}
	return nil
}
