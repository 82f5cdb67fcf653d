package live

import (
	"context"
	"encoding/json"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
)

// ListPolicies reads the MigrationPolicies afresh, since no watch follows them.
func (c *Cluster) ListPolicies(ctx context.Context) ([]*cluster.MigrationPolicy, error) {
	if err := c.Reload(ctx, cluster.KindPolicy, metav1.NamespaceAll); err != nil {
		return nil, err
	}
	return c.Snapshot().Policies, nil
}

// CreatePolicy creates a MigrationPolicy.
func (c *Cluster) CreatePolicy(ctx context.Context, policy *cluster.MigrationPolicy) error {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(policy)
	if err != nil {
		return err
	}
	return c.writePolicy(ctx, func(ctx context.Context) error {
		_, err := c.Dynamic.Resource(cluster.PolicyType().Resource).
			Create(ctx, &unstructured.Unstructured{Object: content}, metav1.CreateOptions{
				FieldManager: kube.FieldManager,
			})
		return err
	})
}

// DeletePolicy deletes a MigrationPolicy, unless it is gone already.
func (c *Cluster) DeletePolicy(ctx context.Context, policy *cluster.MigrationPolicy) error {
	return c.writePolicy(ctx, func(ctx context.Context) error {
		return ignoreNotFound(c.Dynamic.Resource(cluster.PolicyType().Resource).
			Delete(ctx, policy.Name, metav1.DeleteOptions{}))
	})
}

func (c *Cluster) writePolicy(ctx context.Context, write func(context.Context) error) error {
	if err := kube.Do(ctx, write); err != nil {
		return err
	}
	return c.Reload(ctx, cluster.KindPolicy, metav1.NamespaceAll)
}

// LabelVMI sets a label, or with nil removes it. It is no error if the VMI is gone.
func (c *Cluster) LabelVMI(ctx context.Context, namespace, name, key string, value *string) error {
	return setLabel(ctx, c, c.Virt.VirtualMachineInstances(namespace), name, key, value)
}

// UnlabelPods takes a label off every pod of a namespace that has it.
func (c *Cluster) UnlabelPods(ctx context.Context, namespace, key, value string) error {
	pods := c.CoreV1().Pods(namespace)
	return kube.Do(ctx, func(ctx context.Context) error {
		labelled, err := pods.List(ctx, metav1.ListOptions{LabelSelector: labels.Set{key: value}.String()})
		for i := 0; err == nil && i < len(labelled.Items); i++ {
			err = setLabel(ctx, c, pods, labelled.Items[i].Name, key, nil)
		}
		return err
	})
}

// setLabel has no precondition: the label is ours alone, and the object may change several times a second.
func setLabel[T kube.Editable](
	ctx context.Context, c *Cluster, client kube.Patcher[T], name, key string, value *string,
) error {
	patch, err := json.Marshal(map[string]map[string]map[string]*string{"metadata": {"labels": {key: value}}})
	if err != nil {
		return err
	}
	return kube.Do(ctx, func(ctx context.Context) error {
		edited, err := client.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{
			FieldManager: kube.FieldManager,
		})
		_, err = observed(c, edited, err)
		return ignoreNotFound(err)
	})
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
