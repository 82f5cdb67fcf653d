package plan

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	kubectldrain "k8s.io/kubectl/pkg/drain"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// kubectlWouldEvict returns those of a node's pods that kubectl drain would evict. Its helper is asked once for each
// kind of consent, since that differs between namespaces.
func kubectlWouldEvict(
	s *cluster.Snapshot, options *Options, node string, pods []*corev1.Pod,
) sets.Set[types.NamespacedName] {
	byConsent := map[podConsent][]*corev1.Pod{}
	for _, pod := range pods {
		allowed := options.podConsentIn(pod.Namespace)
		byConsent[allowed] = append(byConsent[allowed], pod)
	}
	chosen := sets.New[types.NamespacedName]()
	for allowed, pods := range byConsent {
		helper := kubectldrain.Helper{
			Client:              snapshotClient{snapshot: s, pods: pods},
			Force:               allowed.unmanaged,
			IgnoreAllDaemonSets: !options.RefuseDaemonSets,
			DeleteEmptyDirData:  allowed.emptyDir,
		}
		// The errors only lump together the pods left out, which the caller explains one by one.
		list, _ := helper.GetPodsForDeletion(node)
		for _, pod := range list.Pods() {
			chosen.Insert(types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name})
		}
	}
	return chosen
}

// snapshotClient answers, from a snapshot, the two requests that kubectl's
// helper makes to choose pods. So a plan needs no cluster, and makes no request for each pod.
type snapshotClient struct {
	kubernetes.Interface
	snapshot *cluster.Snapshot
	pods     []*corev1.Pod
}

func (c snapshotClient) CoreV1() coreclient.CoreV1Interface { return snapshotCore{pods: c.pods} }
func (c snapshotClient) AppsV1() appsclient.AppsV1Interface {
	return snapshotApps{snapshot: c.snapshot}
}

type snapshotCore struct {
	coreclient.CoreV1Interface
	pods []*corev1.Pod
}

func (c snapshotCore) Pods(string) coreclient.PodInterface { return snapshotPods{pods: c.pods} }

type snapshotPods struct {
	coreclient.PodInterface
	pods []*corev1.Pod
}

func (c snapshotPods) List(context.Context, metav1.ListOptions) (*corev1.PodList, error) {
	list := &corev1.PodList{Items: make([]corev1.Pod, len(c.pods))}
	for i, pod := range c.pods {
		list.Items[i] = *pod
	}
	return list, nil
}

type snapshotApps struct {
	appsclient.AppsV1Interface
	snapshot *cluster.Snapshot
}

func (c snapshotApps) DaemonSets(namespace string) appsclient.DaemonSetInterface {
	return snapshotDaemonSets{snapshot: c.snapshot, namespace: namespace}
}

type snapshotDaemonSets struct {
	appsclient.DaemonSetInterface
	snapshot  *cluster.Snapshot
	namespace string
}

func (c snapshotDaemonSets) Get(_ context.Context, name string, _ metav1.GetOptions) (*appsv1.DaemonSet, error) {
	if !daemonSetExists(c.snapshot, c.namespace, name) {
		return nil, apierrors.NewNotFound(appsv1.Resource("daemonsets"), name)
	}
	return &appsv1.DaemonSet{}, nil
}

// daemonSetExists reports whether a DaemonSet exists. It is taken to, if saved objects leave that kind out.
func daemonSetExists(s *cluster.Snapshot, namespace, name string) bool {
	return s.DaemonSets.Get(namespace, name) != nil || slices.Contains(s.Unsaved, cluster.KindDaemonSet)
}
