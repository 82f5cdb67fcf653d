package live

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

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
	policies := c.Dynamic.Resource(cluster.PolicyType().Resource)
	options := metav1.CreateOptions{FieldManager: kube.FieldManager}
	return c.writePolicy(ctx, func(ctx context.Context) error {
		_, err := policies.Create(ctx, &unstructured.Unstructured{Object: content}, options)
		return err
	})
}

// DeletePolicy deletes a MigrationPolicy, unless it is gone already.
func (c *Cluster) DeletePolicy(ctx context.Context, policy *cluster.MigrationPolicy) error {
	policies := c.Dynamic.Resource(cluster.PolicyType().Resource)
	return c.writePolicy(ctx, func(ctx context.Context) error {
		return ignoreNotFound(policies.Delete(ctx, policy.Name, metav1.DeleteOptions{}))
	})
}

// writePolicy makes a write, and then reads the policies again so that the next snapshot shows it.
func (c *Cluster) writePolicy(ctx context.Context, write func(context.Context) error) error {
	if err := kube.Do(ctx, write); err != nil {
		return err
	}
	return c.Reload(ctx, cluster.KindPolicy, metav1.NamespaceAll)
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
