package build

import virtv1 "kubevirt.io/api/core/v1"

const kubeVirtNamespace = "kubevirt"

// KubeVirtComponents makes virt-api and virt-controller, each with two replicas
// and a PDB, and the virt-handler DaemonSet. From then on the stand-in works
// only while those Deployments have Ready pods, so create them before any VM.
func KubeVirtComponents() List {
	objects := VirtHandler()
	for _, name := range []string{"virt-api", "virt-controller"} {
		deployment := Deployment(name, 2).In(kubeVirtNamespace).Label(virtv1.AppLabel, name)
		budget := PDB(name+"-pdb").In(kubeVirtNamespace).Selects(virtv1.AppLabel, name).
			Label(virtv1.AppLabel, name+"-pdb").Label(virtv1.ManagedByLabel, virtv1.ManagedByLabelOperatorValue)
		objects = append(append(objects, deployment.Objects()...), budget.Objects()...)
	}
	return objects
}

// VirtHandler makes the DaemonSet that every KubeVirt cluster has.
func VirtHandler() List {
	return DaemonSet("virt-handler").In(kubeVirtNamespace).Label(virtv1.AppLabel, "virt-handler").Objects()
}
