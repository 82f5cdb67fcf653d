package files

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
)

// checkEssentials fails if a plan would be wrong, not merely less informed. Above all, VMs that
// were left out of the files must not pass for a node without VMs, or for room on one.
func checkEssentials(s *cluster.Snapshot, present map[cluster.Kind]bool) error {
	var lack string
	unowned, unlaunched, orphans := partialVMs(s)
	switch {
	case len(s.Nodes) == 0:
		lack = "no Nodes"
	case !present[cluster.KindPod]:
		lack = "no Pods"
	case len(orphans) > 0:
		lack = "virt-launcher pods but not their VirtualMachineInstances (" + text.Some(orphans) + ")"
	case !present[cluster.KindVMI] && slices.ContainsFunc(s.VMs, func(vm *cluster.VM) bool { return vm.Status.Ready }):
		lack = "running VirtualMachines but no VirtualMachineInstances"
	case len(unlaunched) > 0:
		lack = "running VirtualMachineInstances but not their virt-launcher Pods (" + text.Some(unlaunched) + ")"
	case len(unowned) > 0:
		lack = "VirtualMachineInstances but not the VirtualMachines that own them (" + text.Some(unowned) + ")"
	default:
		return nil
	}
	return fmt.Errorf("the saved objects have %s; give KubeVirt's must-gather --vms_details, "+
		"or save all that a plan needs with:\n  %s", lack, saveCommand())
}

// partialVMs names the VMIs whose VM or launcher was not saved, and the launchers whose VMI was
// not. What is being deleted does not count, since its parts go one by one.
func partialVMs(s *cluster.Snapshot) (unowned, unlaunched, orphans []string) {
	for _, vmi := range s.VMIs {
		if vmi.IsFinal() || cluster.Terminating(vmi) {
			continue
		}
		if cluster.ControlledBy(vmi, cluster.KindVM) && s.VMOf(vmi) == nil {
			unowned = append(unowned, cluster.Key(vmi))
		}
		if vmi.IsRunning() &&
			!slices.ContainsFunc(s.PodsOf(vmi.UID), func(pod *corev1.Pod) bool {
				return pod.Spec.NodeName == vmi.Status.NodeName
			}) {
			unlaunched = append(unlaunched, cluster.Key(vmi))
		}
	}
	for _, pod := range s.Pods {
		if cluster.IsLauncher(pod) && !cluster.Finished(pod) && !cluster.Terminating(pod) && s.VMIOf(pod) == nil {
			orphans = append(orphans, cluster.Key(pod))
		}
	}
	return unowned, unlaunched, orphans
}

// unseenHosts lists the nodes that run KubeVirt, if none of its kinds was saved.
func unseenHosts(s *cluster.Snapshot, present map[cluster.Kind]bool) (names []string) {
	for _, node := range s.Nodes {
		if _, labelled := node.Labels[virtv1.NodeSchedulable]; labelled && !present[cluster.KindKubeVirt] &&
			!present[cluster.KindVM] && !present[cluster.KindVMI] {
			names = append(names, node.Name)
		}
	}
	return names
}

// oneNamespace words the warning about a dump that may have been made without -A. Such a
// dump is whole in itself, so nothing else shows that the nodes run more than it has.
func oneNamespace(namespaces sets.Set[string]) string {
	if namespaces.Len() != 1 {
		return ""
	}
	return fmt.Sprintf("the saved objects are all of namespace %s; if they were saved without -A, "+
		"the plan misses the VMs and pods of every other, and the room that those take", sets.List(namespaces)[0])
}

// saveCommand returns the command that makes a complete dump.
func saveCommand() string {
	var resources []string
	for _, typ := range cluster.Types() {
		resources = append(resources, typ.Resource.Resource)
	}
	return "kubectl get " + strings.Join(resources, ",") + " -A -o json > cluster.json"
}

// need is something that a plan judges, and the kinds that it takes.
type need struct {
	subject string
	matters bool
	kinds   []cluster.Kind
}

func needs(s *cluster.Snapshot) []need {
	anyPod := func(test func(*corev1.Pod) bool) bool { return slices.ContainsFunc(s.Pods, test) }
	when := func(matters bool, subject string, kinds ...cluster.Kind) need {
		return need{subject: subject, matters: matters, kinds: kinds}
	}
	const owners, webhooks = "pods' owners", "webhook and API outages"
	hasPods := len(s.Pods) > 0
	hasVMs := len(s.VMIs) > 0
	return []need{
		when(hasPods, "disruption budgets", cluster.KindBudget),
		when(anyPod(fromDeployment), owners, cluster.KindDeployment),
		when(anyControlledBy(s.Pods, cluster.KindReplicaSet), owners, cluster.KindReplicaSet),
		when(anyControlledBy(s.Pods, cluster.KindStatefulSet), owners, cluster.KindStatefulSet),
		when(anyControlledBy(s.Pods, cluster.KindReplication), owners, cluster.KindReplication),
		when(anyControlledBy(s.Pods, cluster.KindDaemonSet), owners, cluster.KindDaemonSet),
		when(anyPod(usesClaim), "volume topology", cluster.KindClaim, cluster.KindVolume),
		when(s.HasCSIVolumes(), "attach limits", cluster.KindCSINode),
		when(s.HasAddressedNetworks(), "whereabouts addresses", cluster.KindNetwork),
		when(hasVMs, "KubeVirt's settings", cluster.KindKubeVirt),
		when(hasVMs, "migrations under way", cluster.KindMigration),
		when(hasVMs, "quota", cluster.KindQuota),
		when(hasVMs, "the limits on a VM's next pod", cluster.KindLimitRange),
		when(hasVMs || anyPod(selectsNamespaces), "namespace selectors", cluster.KindNamespace),
		when(len(s.Budgets) > 0 && anyPod(mayStandBy), "leader elections", cluster.KindLease, cluster.KindConfigMap),
		when(hasPods, webhooks, cluster.KindService, cluster.KindValidatingWebhook, cluster.KindMutatingWebhook),
		when(hasPods && len(s.Nodes) == 1, webhooks, cluster.KindAPIService),
	}
}

// missingKinds words the warning about kinds that matter and were not saved. A
// v1 List cannot show whether they were left out or the cluster has none.
func missingKinds(s *cluster.Snapshot, present map[cluster.Kind]bool) string {
	var kinds, subjects []string
	for _, n := range needs(s) {
		for _, kind := range n.kinds {
			if n.matters && !present[kind] {
				kinds = append(kinds, string(kind))
				subjects = append(subjects, n.subject)
			}
		}
	}
	if len(kinds) == 0 {
		return ""
	}
	return fmt.Sprintf("the saved objects have no %s; if the cluster has any, the plan cannot judge %s",
		orList(kinds), orList(slices.Compact(subjects)))
}

func orList(items []string) string {
	last := len(items) - 1
	if last == 0 {
		return items[0]
	}
	return strings.Join(items[:last], ", ") + " or " + items[last]
}

// missingNodes lists the nodes that have pods but were not saved themselves.
func missingNodes(s *cluster.Snapshot) []string {
	var names []string
	for _, pod := range s.Pods {
		if name := pod.Spec.NodeName; name != "" && !cluster.Finished(pod) && s.Node(name) == nil {
			names = append(names, name)
		}
	}
	return names
}

func anyControlledBy[T cluster.Object](objects cluster.List[T], kind cluster.Kind) bool {
	return slices.ContainsFunc(objects, func(o T) bool { return cluster.ControlledBy(o, kind) })
}

func fromDeployment(pod *corev1.Pod) bool {
	return pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] != ""
}

func usesClaim(pod *corev1.Pod) bool { return len(cluster.ClaimsOf(pod)) > 0 }

func mayStandBy(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && !cluster.Ready(pod) && !cluster.IsLauncher(pod)
}

func selectsNamespaces(pod *corev1.Pod) bool {
	var terms []corev1.PodAffinityTerm
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		terms = append(terms, a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution...)
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		terms = append(terms, a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution...)
	}
	return slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool { return term.NamespaceSelector != nil })
}
