package plan

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// consent is what a VM's owner and the user allow.
type consent struct {
	migrate, restart, stop bool
	// final is set if no flag can add to it.
	final bool
}

func (c consent) allowsShutdown() bool { return c.restart || c.stop }

// consentTo returns what the flags allow for a VM.
func (o *Options) consentTo(namespace, name string) consent {
	namesIt := func(pattern types.NamespacedName) bool { return matchesVM(pattern, namespace, name) }
	return consent{
		migrate: true,
		restart: o.RestartUnmovable || slices.ContainsFunc(o.RestartVMs, namesIt),
		stop:    o.StopUnmovable || slices.ContainsFunc(o.StopVMs, namesIt),
	}
}

// MayStayOff reports whether the flags or its annotation allow a VM to be off until the restore.
func (o *Options) MayStayOff(vm *cluster.VM) bool {
	return vm.Annotations[lifecycle.OnDrainAnnotation] == "stop" || o.consentTo(vm.Namespace, vm.Name).stop
}

// discards reports whether --discard-vm names a VM.
func (o *Options) discards(vmi *cluster.VMI) bool {
	return slices.Contains(o.DiscardVMs, types.NamespacedName{Namespace: vmi.Namespace, Name: vmi.Name})
}

// podConsent is what may be lost by the eviction of a pod.
type podConsent struct {
	// unmanaged allows the loss of a pod that nothing will replace, and emptyDir that of its local data.
	unmanaged, emptyDir bool
}

// podConsentIn returns what the flags allow for the pods of a namespace.
func (o *Options) podConsentIn(namespace string) podConsent {
	expendable := slices.ContainsFunc(o.ExpendableNamespaces, func(pattern string) bool {
		return matches(pattern, namespace)
	})
	return podConsent{unmanaged: o.Force || expendable, emptyDir: o.DeleteEmptyDirData || expendable}
}

// matches reports whether a name matches a shell pattern.
func matches(pattern, name string) bool {
	matched, _ := path.Match(pattern, name) // Options.Complete has refused a malformed one.
	return matched
}

func matchesVM(pattern types.NamespacedName, namespace, name string) bool {
	return matches(pattern.Namespace, namespace) && matches(pattern.Name, name)
}

// checkPatterns fails if a flag has a malformed shell pattern.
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

// CheckAgainst fails if the options name a VM or a failure that the cluster cannot have, or an approved plan that
// leaves out one of the nodes.
func (o *Options) CheckAgainst(s *cluster.Snapshot, nodes []string) error {
	var errs []error
	checkFlag := func(flag string, patterns []types.NamespacedName) {
		for _, pattern := range patterns {
			if !matchesAnyVM(s, nodes, pattern) {
				errs = append(errs, fmt.Errorf("%s=%s matches no VM in the cluster", flag, pattern))
			}
		}
	}
	checkFlag("--restart-vm", o.RestartVMs)
	checkFlag("--stop-vm", o.StopVMs)
	errs = append(errs, o.CheckFailover(s, 1))
	if o.Approved != nil {
		errs = append(errs, o.checkApprovedNodes(nodes)...)
	}
	return errors.Join(errs...)
}

// matchesAnyVM reports whether a pattern matches a VM or a VMI anywhere in the cluster, so that one command line
// serves for every node. The VMs in the records of some nodes count too, so that it still serves once a replica has
// gone.
func matchesAnyVM(s *cluster.Snapshot, nodes []string, pattern types.NamespacedName) bool {
	for _, vm := range s.VMs {
		if matchesVM(pattern, vm.Namespace, vm.Name) {
			return true
		}
	}
	for _, vmi := range s.VMIs {
		if matchesVM(pattern, vmi.Namespace, vmi.Name) {
			return true
		}
	}
	matchesResident := func(vm undo.Resident) bool { return matchesVM(pattern, vm.Namespace, vm.Name) }
	for _, node := range nodes {
		record := undo.OfNode(s, node)
		if record != nil && slices.ContainsFunc(record.VMs, matchesResident) {
			return true
		}
	}
	return false
}
