package live

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
)

// LabelVMI sets a label, or with nil removes it. It is no error if the VMI is gone.
func (c *Cluster) LabelVMI(ctx context.Context, namespace, name, key string, value *string) error {
	return setLabel(ctx, c, c.Virt.VirtualMachineInstances(namespace), name, key, value)
}

// UnlabelPods takes a label off every pod of a namespace that has it.
func (c *Cluster) UnlabelPods(ctx context.Context, namespace, key, value string) error {
	pods := c.CoreV1().Pods(namespace)
	return kube.Do(ctx, func(ctx context.Context) error {
		labelled, err := pods.List(ctx, metav1.ListOptions{LabelSelector: labels.Set{key: value}.String()})
		if err != nil {
			return err
		}
		for i := range labelled.Items {
			if err := setLabel(ctx, c, pods, labelled.Items[i].Name, key, nil); err != nil {
				return err
			}
		}
		return nil
	})
}

// setLabel sets a label, or with nil removes it. The patch has no precondition, since the label is
// ours alone and the object may change several times a second.
func setLabel[T kube.Editable](
	ctx context.Context, c *Cluster, client kube.Patcher[T], name, key string, value *string,
) error {
	var change struct {
		Metadata struct {
			Labels map[string]*string `json:"labels"`
		} `json:"metadata"`
	}
	change.Metadata.Labels = map[string]*string{key: value}
	patch, err := json.Marshal(change)
	if err != nil {
		return err
	}
	return kube.Do(ctx, func(ctx context.Context) error {
		edited, err := client.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{
			FieldManager: kube.FieldManager,
		})
		_, err = cacheReply(c, edited, err)
		return ignoreNotFound(err)
	})
}

// LabelMigration sets a label to "true".
func (c *Cluster) LabelMigration(ctx context.Context, m *cluster.Migration, key string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"true"}}}`, key)
	_, err := kube.Retry(ctx, func(ctx context.Context) (*cluster.Migration, error) {
		return c.Virt.VirtualMachineInstanceMigrations(m.Namespace).
			Patch(ctx, m.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	})
	return err
}
