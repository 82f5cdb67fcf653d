package controlplane

import (
	"context"
	"path"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Store writes the JSON of a pod or a custom resource to etcd directly, with the UID and the status that it has.
// Watchers see an ordinary creation, at a fraction of the cost. Nothing is checked or filled in.
func (p *Plane) Store(ctx context.Context, resource schema.GroupResource, namespace, name string, data []byte) error {
	key := path.Join(etcdPrefix, resource.Group, resource.Resource, namespace, name)
	_, err := postToEtcd(ctx, p.etcdURL+"/v3/kv/put", etcdRange{Key: []byte(key), Value: data})
	return err
}
