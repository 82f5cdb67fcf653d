package scale

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func requests(milliCPU, mebibytes int64) corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(milliCPU, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(mebibytes<<20, resource.BinarySI),
	}
}

func (g *generator) container(name string, requests corev1.ResourceList) corev1.Container {
	return corev1.Container{
		Name:      name,
		Image:     g.image(name),
		Resources: corev1.ResourceRequirements{Requests: requests},
		Env: []corev1.EnvVar{
			{Name: "LOG_LEVEL", Value: "info"},
			{
				Name: "POD_NAME",
				ValueFrom: &corev1.EnvVarSource{
					FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.name"},
				},
			},
		},
		TerminationMessagePath:   corev1.TerminationMessagePathDefault,
		TerminationMessagePolicy: corev1.TerminationMessageReadFile,
		ImagePullPolicy:          corev1.PullIfNotPresent,
		SecurityContext: &corev1.SecurityContext{
			Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}, RunAsNonRoot: new(true),
			AllowPrivilegeEscalation: new(false),
		},
	}
}

// runningPod fills in what the API server, the scheduler and the kubelet would.
func (g *generator) runningPod(meta metav1.ObjectMeta, template *corev1.PodSpec, node int) *corev1.Pod {
	pod := &corev1.Pod{TypeMeta: typeMeta("v1", "Pod"), ObjectMeta: meta, Spec: *template.DeepCopy()}
	pod.Spec.NodeName = NodeName(node)
	pod.Spec.SchedulerName = corev1.DefaultSchedulerName
	pod.Spec.DNSPolicy = corev1.DNSClusterFirst
	pod.Spec.TerminationGracePeriodSeconds = new(int64(30))
	pod.Spec.Priority = new(int32(0))
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{
			Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute,
			TolerationSeconds: new(int64(300)),
		})
	}

	started := meta.CreationTimestamp
	pod.Status = corev1.PodStatus{
		Phase:     corev1.PodRunning,
		HostIP:    fmt.Sprintf("10.0.%d.%d", node/250, node%250+1),
		PodIP:     fmt.Sprintf("10.128.%d.%d", node%250, g.random.IntN(250)+1),
		StartTime: &started,
		QOSClass:  corev1.PodQOSBurstable,
	}
	for _, kind := range []corev1.PodConditionType{
		corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady, corev1.PodScheduled,
	} {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{
			Type:               kind,
			Status:             corev1.ConditionTrue,
			LastTransitionTime: started,
		})
	}
	for _, c := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, ImageID: c.Image, ContainerID: "cri-o://" + g.hex(64), Ready: true,
			Started: new(true),
			State:   corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: started}},
		})
	}
	return pod
}

func mount(spec *corev1.PodSpec, name, path string, source corev1.VolumeSource) {
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	spec.Containers[0].VolumeMounts = append(spec.Containers[0].VolumeMounts, corev1.VolumeMount{
		Name:      name,
		MountPath: path,
	})
}

func antiAffinity(labels map[string]string, topologyKey string) *corev1.Affinity {
	return &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{LabelSelector: &metav1.LabelSelector{MatchLabels: labels}, TopologyKey: topologyKey},
		},
	}}
}

// withToken mounts the service account's token, as admission does.
func (g *generator) withToken(pod *corev1.Pod) *corev1.Pod {
	pod.Spec.ServiceAccountName = "default"
	pod.Spec.DeprecatedServiceAccount = "default"
	mount(&pod.Spec, "kube-api-access-"+g.hex(5), "/var/run/secrets/kubernetes.io/serviceaccount", corev1.VolumeSource{
		Projected: &corev1.ProjectedVolumeSource{DefaultMode: new(corev1.ProjectedVolumeSourceDefaultMode),
			Sources: []corev1.VolumeProjection{
				{
					ServiceAccountToken: &corev1.ServiceAccountTokenProjection{
						ExpirationSeconds: new(int64(3607)),
						Path:              "token",
					},
				},
				{ConfigMap: &corev1.ConfigMapProjection{
					LocalObjectReference: corev1.LocalObjectReference{Name: "kube-root-ca.crt"},
					Items:                []corev1.KeyToPath{{Key: "ca.crt", Path: "ca.crt"}},
				}},
				{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{
					{
						Path:     "namespace",
						FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.namespace"},
					},
				}}},
			}},
	})
	return pod
}

// addDisk adds a bound claim on shared storage.
func (g *generator) addDisk(namespace, name string) {
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("40Gi")}
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	class := "shared-block"
	claim := &corev1.PersistentVolumeClaim{
		TypeMeta:   typeMeta("v1", "PersistentVolumeClaim"),
		ObjectMeta: g.meta(namespace, name, nil),
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: modes, StorageClassName: &class, Resources: corev1.VolumeResourceRequirements{Requests: size},
		},
		Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, AccessModes: modes, Capacity: size},
	}
	claim.Finalizers = []string{"kubernetes.io/pvc-protection"}
	claim.Spec.VolumeName = "pvc-" + string(claim.UID)
	volume := &corev1.PersistentVolume{
		TypeMeta:   typeMeta("v1", "PersistentVolume"),
		ObjectMeta: g.meta("", claim.Spec.VolumeName, nil),
		Spec: corev1.PersistentVolumeSpec{
			AccessModes: modes, StorageClassName: class, Capacity: size,
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			ClaimRef: &corev1.ObjectReference{
				APIVersion: "v1",
				Kind:       claim.Kind,
				Namespace:  namespace,
				Name:       name,
				UID:        claim.UID,
			},
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				CSI: &corev1.CSIPersistentVolumeSource{Driver: "block.csi.example.com", VolumeHandle: g.hex(64)},
			},
		},
		Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound},
	}
	volume.Finalizers = []string{"kubernetes.io/pv-protection"}
	g.add(claim, volume)
}
