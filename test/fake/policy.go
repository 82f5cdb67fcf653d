package fake

import (
	"context"
	"io"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// ListPolicies reads the MigrationPolicies.
func (c *Cluster) ListPolicies(context.Context) ([]*cluster.MigrationPolicy, error) {
	return c.Snapshot().Policies, nil
}

// CreatePolicy writes "allow auto-converge".
func (c *Cluster) CreatePolicy(_ context.Context, policy *cluster.MigrationPolicy) error {
	return c.write("allow", "auto-converge", func() { c.Put(policy) })
}

// DeletePolicy writes "forbid auto-converge".
func (c *Cluster) DeletePolicy(_ context.Context, policy *cluster.MigrationPolicy) error {
	return c.write("forbid", "auto-converge", func() { c.Delete(policy) })
}

// LabelVMI writes "label" or "unlabel".
func (c *Cluster) LabelVMI(_ context.Context, namespace, name, key string, value *string) error {
	vmi := c.Snapshot().VMIs.Get(namespace, name).DeepCopy()
	if value == nil {
		delete(vmi.Labels, key)
		return c.write("unlabel", name, func() { c.Put(vmi) })
	}
	metav1.SetMetaDataLabel(&vmi.ObjectMeta, key, *value)
	return c.write("label", name, func() { c.Put(vmi) })
}

// UnlabelPods has nothing to do, since no pod gets its VMI's labels.
func (*Cluster) UnlabelPods(context.Context, string, string, string) error { return nil }

// FollowLauncherLog reads what Log returns, or nothing.
func (c *Cluster) FollowLauncherLog(_ context.Context, pod *corev1.Pod) (io.ReadCloser, error) {
	if c.Log == nil {
		return io.NopCloser(strings.NewReader("")), nil
	}
	text, err := c.Log(c.Snapshot().VMIOf(pod))
	return io.NopCloser(strings.NewReader(text)), err
}
