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
	problem := missingEssential(s, present)
	if problem == "" {
		return nil
	}
	return fmt.Errorf("the saved objects have %s; give KubeVirt's must-gather --vms_details, "+
		"or save all that a plan needs with:\n  %s", problem, saveCommand())
}

// missingEssential completes the sentence "the saved objects have ...". It returns "" if nothing essential is missing.
func missingEssential(s *cluster.Snapshot, present map[cluster.Kind]bool) string {
	if len(s.Nodes) == 0 {
		return "no Nodes"
	}
	if !present[cluster.KindPod] {
		return "no Pods"
	}
	if names := launchersWithoutVMI(s); len(names) > 0 {
		return "virt-launcher pods but not their VirtualMachineInstances (" + text.ShortList(names) + ")"
	}
	hasReadyVM := slices.ContainsFunc(s.VMs, func(vm *cluster.VM) bool { return vm.Status.Ready })
	if hasReadyVM && !present[cluster.KindVMI] {
		return "running VirtualMachines but no VirtualMachineInstances"
	}
	if names := vmisWithoutLauncher(s); len(names) > 0 {
		return "running VirtualMachineInstances but not their virt-launcher Pods (" + text.ShortList(names) + ")"
	}
	if names := vmisWithoutVM(s); len(names) > 0 {
		return "VirtualMachineInstances but not the VirtualMachines that own them (" + text.ShortList(names) + ")"
	}
	return ""
}

// launchersWithoutVMI names the launchers whose VMI was not saved. Here and below, what is being
// deleted does not count, since the parts of a VM go one by one.
func launchersWithoutVMI(s *cluster.Snapshot) []string {
	var names []string
	for _, pod := range s.Pods {
		if cluster.Finished(pod) || cluster.Terminating(pod) {
			continue
		}
		if cluster.IsLauncher(pod) && s.VMIOf(pod) == nil {
			names = append(names, cluster.Key(pod))
		}
	}
	return names
}

// vmisWithoutLauncher names the running VMIs whose pod on their node was not saved.
func vmisWithoutLauncher(s *cluster.Snapshot) []string {
	var names []string
	for _, vmi := range s.VMIs {
		if !vmi.IsRunning() || cluster.Terminating(vmi) {
			continue
		}
		onItsNode := func(pod *corev1.Pod) bool { return pod.Spec.NodeName == vmi.Status.NodeName }
		if !slices.ContainsFunc(s.PodsOf(vmi.UID), onItsNode) {
			names = append(names, cluster.Key(vmi))
		}
	}
	return names
}

// vmisWithoutVM names the VMIs whose owner was not saved.
func vmisWithoutVM(s *cluster.Snapshot) []string {
	var names []string
	for _, vmi := range s.VMIs {
		if vmi.IsFinal() || cluster.Terminating(vmi) {
			continue
		}
		if cluster.ControlledBy(vmi, cluster.KindVM) && s.VMOf(vmi) == nil {
			names = append(names, cluster.Key(vmi))
		}
	}
	return names
}

// nodesWithUnsavedKubeVirt names the nodes that run KubeVirt, if none of its kinds was saved.
func nodesWithUnsavedKubeVirt(s *cluster.Snapshot, present map[cluster.Kind]bool) []string {
	kubeVirtSaved := present[cluster.KindKubeVirt] || present[cluster.KindVM] || present[cluster.KindVMI]
	if kubeVirtSaved {
		return nil
	}
	var names []string
	for _, node := range s.Nodes {
		if _, labelled := node.Labels[virtv1.NodeSchedulable]; labelled {
			names = append(names, node.Name)
		}
	}
	return names
}

// oneNamespaceWarning returns the warning about a dump that may have been made without -A, or "". Such a
// dump is whole in itself, so nothing else shows that the nodes run more than it has.
func oneNamespaceWarning(namespaces sets.Set[string]) string {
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

// need is something that a plan judges, and the kinds that it reads to do so.
type need struct {
	subject string
	// matters is false if the cluster has nothing of the sort to judge.
	matters bool
	kinds   []cluster.Kind
}

// needs lists what a plan cannot judge without some kind.
func needs(s *cluster.Snapshot) []need {
	anyPod := func(test func(*corev1.Pod) bool) bool { return slices.ContainsFunc(s.Pods, test) }
	when := func(matters bool, subject string, kinds ...cluster.Kind) need {
		return need{subject: subject, matters: matters, kinds: kinds}
	}
	const owners = "pods' owners"
	const webhooks = "webhook and API outages"
	hasPods := len(s.Pods) > 0
	hasVMs := len(s.VMIs) > 0
	return []need{
		when(hasPods, "disruption budgets", cluster.KindBudget),
		when(anyPod(fromDeployment), owners, cluster.KindDeployment),
		when(anyControlledBy(s.Pods, cluster.KindReplicaSet), owners, cluster.KindReplicaSet),
		when(anyControlledBy(s.Pods, cluster.KindStatefulSet), owners, cluster.KindStatefulSet),
		when(anyControlledBy(s.Pods, cluster.KindReplication), owners, cluster.KindReplication),
		when(anyControlledBy(s.Pods, cluster.KindDaemonSet), owners, cluster.KindDaemonSet),
		when(anyPod(usesPVC), "volume topology", cluster.KindClaim, cluster.KindVolume),
		when(s.HasCSIVolumes(), "attach limits", cluster.KindCSINode),
		when(s.HasAddressedNetworks(), "whereabouts addresses", cluster.KindNetwork),
		when(hasVMs, "KubeVirt's settings", cluster.KindKubeVirt),
		when(hasVMs, "migrations under way", cluster.KindMigration),
		when(hasVMs, "quota", cluster.KindQuota),
		when(hasVMs, "the limits on a VM's next pod", cluster.KindLimitRange),
		when(hasVMs || anyPod(selectsNamespaces), "namespace selectors", cluster.KindNamespace),
		when(len(s.Budgets) > 0 && anyPod(mayBeStandby), "leader elections", cluster.KindLease, cluster.KindConfigMap),
		when(hasPods, webhooks, cluster.KindService, cluster.KindValidatingWebhook, cluster.KindMutatingWebhook),
		when(hasPods && len(s.Nodes) == 1, webhooks, cluster.KindAPIService),
	}
}

// missingKindsWarning returns the warning about kinds that matter and were not saved, or "".
// A v1 List cannot show whether they were left out or the cluster has none.
func missingKindsWarning(s *cluster.Snapshot, present map[cluster.Kind]bool) string {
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

// orList returns "a, b or c". There has to be an item.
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
		name := pod.Spec.NodeName
		occupiesNode := name != "" && !cluster.Finished(pod)
		if occupiesNode && s.Node(name) == nil {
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

func usesPVC(pod *corev1.Pod) bool { return len(cluster.ClaimsOf(pod)) > 0 }

// mayBeStandby reports whether a pod may be unready only because it has lost a leader election.
func mayBeStandby(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && !cluster.Ready(pod) && !cluster.IsLauncher(pod)
}

// selectsNamespaces reports whether a pod's required affinity or anti-affinity picks namespaces by their labels.
func selectsNamespaces(pod *corev1.Pod) bool {
	affinity := pod.Spec.Affinity
	if affinity == nil {
		return false
	}
	var terms []corev1.PodAffinityTerm
	if affinity.PodAffinity != nil {
		terms = append(terms, affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution...)
	}
	if affinity.PodAntiAffinity != nil {
		terms = append(terms, affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution...)
	}
	return slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool { return term.NamespaceSelector != nil })
}
