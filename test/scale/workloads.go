package scale

import (
	"fmt"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func (g *generator) addWorkloads() {
	left := g.size.Pods
	for _, name := range []string{"virt-handler", "network", "storage", "logs", "metrics"} {
		g.addDaemonSet(name)
		left -= g.size.Nodes
	}
	for i := 0; left > 0; i++ {
		replicas := min([]int{1, 2, 3, 5, 10, 15, 20}[g.random.IntN(7)], left, g.size.Nodes)
		namespace := g.namespace()
		name := fmt.Sprintf("app-%04d", i)
		g.addDeployment(namespace, name, g.variedTemplate(i, name), replicas)
		if i%3 == 0 {
			g.addBudget(namespace, name, int32(replicas), &metav1.LabelSelector{
				MatchLabels: map[string]string{"app": name},
			})
		}
		left -= replicas
	}
	for i := range g.size.SetBudgets {
		name := fmt.Sprintf("set-%04d", i)
		g.addDeployment(tenant(0), name, g.variedTemplate(i, name), 2)
		g.addBudget(tenant(0), name, 2, &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: "app", Operator: metav1.LabelSelectorOpIn, Values: []string{name}},
		}})
	}
}

func (g *generator) template(name string, labels map[string]string) corev1.PodTemplateSpec {
	c := g.container(name, requests(50<<g.random.IntN(4), 128<<g.random.IntN(4)))
	c.Ports = []corev1.ContainerPort{{Name: "http", ContainerPort: 8080, Protocol: corev1.ProtocolTCP}}
	c.ReadinessProbe = &corev1.Probe{
		ProbeHandler: corev1.ProbeHandler{
			HTTPGet: &corev1.HTTPGetAction{Path: "/healthz", Port: intstr.FromString("http")},
		},
		PeriodSeconds: 10, FailureThreshold: 3,
	}
	spec := corev1.PodSpec{Containers: []corev1.Container{c}, RestartPolicy: corev1.RestartPolicyAlways}
	mount(&spec, "config", "/etc/"+name, corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name}})
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec}
}

func (g *generator) addDaemonSet(name string) {
	labels := map[string]string{"app": name, "kubevirt.io": name}
	set := &appsv1.DaemonSet{
		TypeMeta:   typeMeta("apps/v1", "DaemonSet"),
		ObjectMeta: g.meta(systemNamespace, name, labels),
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: g.template(name, labels),
		},
	}
	g.add(set)
	for node := range g.size.Nodes {
		meta := g.meta(systemNamespace, fmt.Sprintf("%s-%s%d", name, g.hex(3), node), labels)
		meta.OwnerReferences = ownedBy(set.TypeMeta, set)
		g.add(g.withToken(g.runningPod(meta, &set.Spec.Template.Spec, node)))
	}
}

// variedTemplate gives one Deployment in ten anti-affinity, and one in ten a spread over zones.
func (g *generator) variedTemplate(i int, name string) corev1.PodTemplateSpec {
	labels := map[string]string{"app": name}
	selector := &metav1.LabelSelector{MatchLabels: labels}
	template := g.template(name, labels)
	switch i % 10 {
	case 0:
		template.Spec.Affinity = antiAffinity(labels, corev1.LabelHostname)
	case 1:
		template.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
			{
				MaxSkew:           2,
				TopologyKey:       corev1.LabelTopologyZone,
				WhenUnsatisfiable: corev1.DoNotSchedule,
				LabelSelector:     selector,
			},
		}
	}
	return template
}

func (g *generator) addDeployment(namespace, name string, template corev1.PodTemplateSpec, replicas int) {
	hash := g.hex(10)
	count := int32(replicas)
	labels := template.Labels
	selector := &metav1.LabelSelector{MatchLabels: labels}
	deployment := &appsv1.Deployment{
		TypeMeta:   typeMeta("apps/v1", "Deployment"),
		ObjectMeta: g.meta(namespace, name, labels),
		Spec:       appsv1.DeploymentSpec{Replicas: &count, Selector: selector, Template: template},
		Status: appsv1.DeploymentStatus{
			Replicas:          count,
			UpdatedReplicas:   count,
			ReadyReplicas:     count,
			AvailableReplicas: count,
		},
	}
	template.Labels = maps.Clone(labels)
	template.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = hash
	set := &appsv1.ReplicaSet{
		TypeMeta:   typeMeta("apps/v1", "ReplicaSet"),
		ObjectMeta: g.meta(namespace, name+"-"+hash, template.Labels),
		Spec: appsv1.ReplicaSetSpec{
			Replicas: &count,
			Selector: &metav1.LabelSelector{MatchLabels: template.Labels},
			Template: template,
		},
		Status: appsv1.ReplicaSetStatus{Replicas: count, ReadyReplicas: count, AvailableReplicas: count},
	}
	set.OwnerReferences = ownedBy(deployment.TypeMeta, deployment)
	g.add(deployment, set)

	// Neighbouring nodes are in different zones, so this obeys both kinds of rule.
	first := g.random.IntN(g.size.Nodes)
	for replica := range replicas {
		meta := g.meta(namespace, fmt.Sprintf("%s-%s%02d", set.Name, g.hex(3), replica), template.Labels)
		meta.OwnerReferences = ownedBy(set.TypeMeta, set)
		g.add(g.withToken(g.runningPod(meta, &template.Spec, (first+replica)%g.size.Nodes)))
	}
}

func (g *generator) addBudget(namespace, name string, pods int32, selector *metav1.LabelSelector) {
	healthy := max(1, pods-1)
	g.add(&policyv1.PodDisruptionBudget{
		TypeMeta:   typeMeta("policy/v1", "PodDisruptionBudget"),
		ObjectMeta: g.meta(namespace, name, map[string]string{"app": name}),
		Spec:       policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(healthy)), Selector: selector},
		Status: policyv1.PodDisruptionBudgetStatus{
			ExpectedPods: pods, CurrentHealthy: pods, DesiredHealthy: healthy, DisruptionsAllowed: pods - healthy,
		},
	})
}
