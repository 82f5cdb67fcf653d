package live

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
)

// source reads the objects of one kind.
type source struct {
	cluster.Type
	client *kube.Client
	// namespace is empty for all of them.
	namespace string
	// locks narrows Leases down to the locks of nodes and of rolls.
	locks bool
}

// needsWatch reports whether the changes of a kind matter during a drain.
func (s source) needsWatch() bool {
	switch s.Kind {
	case cluster.KindNamespace, cluster.KindService, cluster.KindConfigMap, cluster.KindAPIService,
		cluster.KindReplication, cluster.KindValidatingWebhook, cluster.KindMutatingWebhook, cluster.KindKubeVirt,
		cluster.KindPolicy, cluster.KindCSINode, cluster.KindDeviceClass, cluster.KindNetwork, cluster.KindLimitRange:
		return false
	default:
		return true
	}
}

func (s source) alwaysNeeded() bool { return s.readCondition() == nil }

// neededFor reports whether a kind is worth reading in a cluster that has these other objects.
func (s source) neededFor(snapshot *cluster.Snapshot) bool {
	condition := s.readCondition()
	return condition == nil || condition(snapshot)
}

// readCondition returns the test of whether a kind is worth reading, or nil if it always is.
func (s source) readCondition() func(*cluster.Snapshot) bool {
	if s.locks {
		return nil
	}
	switch s.Kind {
	case cluster.KindLease, cluster.KindConfigMap:
		// Leaders matter only to a budget that unready pods may be keeping shut.
		return func(s *cluster.Snapshot) bool { return slices.ContainsFunc(s.Budgets, mayBeShutByUnreadyPods) }
	case cluster.KindReplication:
		return hasReplicationControllerPods
	case cluster.KindLimitRange:
		return func(s *cluster.Snapshot) bool { return len(s.VMIs) > 0 }
	case cluster.KindCSINode:
		return (*cluster.Snapshot).HasCSIVolumes
	case cluster.KindDeviceClass:
		return needsDeviceClasses
	case cluster.KindNetwork:
		return (*cluster.Snapshot).HasAddressedNetworks
	default:
		return nil
	}
}

func mayBeShutByUnreadyPods(pdb *policyv1.PodDisruptionBudget) bool {
	hasUnready := pdb.Status.CurrentHealthy < pdb.Status.ExpectedPods
	isStale := pdb.Status.ObservedGeneration < pdb.Generation
	return pdb.Status.DisruptionsAllowed == 0 && (hasUnready || isStale)
}

func hasReplicationControllerPods(s *cluster.Snapshot) bool {
	return slices.ContainsFunc(s.Pods, func(pod *corev1.Pod) bool {
		return cluster.ControlledBy(pod, cluster.KindReplication)
	})
}

// mayBeSkipped reports whether the error of a list only means that KubeVirt is not installed, or
// that the user may not see other runs' locks, or the policies that only --auto-converge needs.
func (s source) mayBeSkipped(err error) bool {
	switch {
	case apierrors.IsNotFound(err):
		return strings.HasSuffix(s.Resource.Group, virtv1.SchemeGroupVersion.Group)
	case apierrors.IsForbidden(err):
		return s.locks || s.Kind == cluster.KindPolicy
	default:
		return false
	}
}

// request builds a list or a watch of the kind.
func (s source) request(options metav1.ListOptions) *rest.Request {
	if s.locks {
		options.LabelSelector = fmt.Sprintf("%s in (%s,%s,%s)",
			cluster.LockLabel, cluster.LockDrain, cluster.LockRestore, cluster.LockRoll)
	} else if s.Kind == cluster.KindLease {
		// Nodes' heartbeats would be most of the traffic, and say nothing of leaders.
		options.FieldSelector = "metadata.namespace!=" + corev1.NamespaceNodeLease
	}
	var request *rest.Request
	switch s.Resource.Group {
	case virtv1.SchemeGroupVersion.Group:
		request = s.client.Virt.RESTClient().Get()
	case corev1.GroupName:
		request = s.client.CoreV1().RESTClient().Get().UseProtobufAsDefault()
	default:
		// The core client can decode every built-in group, if it is given the path.
		request = s.client.CoreV1().RESTClient().Get().UseProtobufAsDefault().
			AbsPath("/apis", s.Resource.Group, s.Resource.Version)
	}
	return request.NamespaceIfScoped(s.namespace, s.namespace != "").Resource(s.Resource.Resource).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

func (s source) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	return s.request(options).Watch(ctx)
}

// page reads one page of a list, with the client that can decode the kind.
func (s source) page(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	switch s.Kind {
	case cluster.KindConfigMap:
		// Leader election shows in the metadata. The data is large, and may be private.
		return s.client.Metadata.Resource(s.Resource).List(ctx, options)
	case cluster.KindAPIService, cluster.KindPolicy, cluster.KindNetwork:
		return s.client.Dynamic.Resource(s.Resource).List(ctx, options)
	}
	return s.request(options).Do(ctx).Get()
}

// list reads page by page, trimming each before the next so that memory holds
// only what a plan needs. It also returns the version to watch from.
func (s source) list(ctx context.Context, options metav1.ListOptions) ([]cluster.Object, string, error) {
	failed := func(err error) error { return fmt.Errorf("listing %s: %w", s.Resource.GroupResource(), err) }
	var objects []cluster.Object
	for {
		page, err := kube.Retry(ctx, func(ctx context.Context) (runtime.Object, error) { return s.page(ctx, options) })
		if apierrors.IsResourceExpired(err) && options.Continue != "" {
			// The server no longer has the version of the first page, so start again.
			objects = nil
			options.Continue = ""
			continue
		}
		if err != nil {
			return nil, "", failed(err)
		}
		objects, err = s.appendTrimmed(objects, page)
		if err != nil {
			return nil, "", failed(err)
		}
		position, err := meta.ListAccessor(page)
		if err != nil {
			return nil, "", failed(err)
		}
		options.Continue = position.GetContinue()
		if options.Continue == "" {
			return objects, position.GetResourceVersion(), nil
		}
	}
}

// appendTrimmed appends the items of a page that are of use to a plan. They are copies, so the page can be freed.
func (s source) appendTrimmed(objects []cluster.Object, page runtime.Object) ([]cluster.Object, error) {
	err := meta.EachListItemWithAlloc(page, func(item runtime.Object) error {
		o, err := s.convert(item)
		if err != nil {
			return err
		}
		useful := cluster.Trim(o)
		if useful {
			objects = append(objects, o)
		}
		return nil
	})
	return objects, err
}

// convert gives an item from any of page's clients the type that a Snapshot holds.
func (s source) convert(item runtime.Object) (cluster.Object, error) {
	switch item := item.(type) {
	case *metav1.PartialObjectMetadata:
		return &corev1.ConfigMap{ObjectMeta: item.ObjectMeta}, nil
	case *unstructured.Unstructured:
		o := s.New()
		err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, o)
		return o, err
	default:
		return meta.Accessor(item)
	}
}
