package controlplane

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
)

// A Checkpoint remembers which objects existed at some moment.
type Checkpoint struct {
	keys sets.Set[string]
}

// Checkpoint notes the objects that exist now, for Prune.
func (p *Plane) Checkpoint(ctx context.Context) (Checkpoint, error) {
	keys, err := p.keys(ctx)
	return Checkpoint{keys: sets.New(keys...)}, err
}

// Prune removes every object created since the checkpoint, but undoes no edits.
//
// It deletes from etcd directly. Watchers see ordinary deletions, yet no
// finalizer, grace period or webhook can hold anything up, and objects of any
// kind go in a few milliseconds.
func (p *Plane) Prune(ctx context.Context, checkpoint Checkpoint) error {
	// A controller that has yet to hear of an owner's end replaces its pods,
	// so go on until the cluster has stayed empty for a moment.
	const quietPasses = 3
	quiet := 0
	return wait.PollUntilContextTimeout(ctx, 30*time.Millisecond, time.Minute, true,
		func(ctx context.Context) (bool, error) {
			keys, err := p.keys(ctx)
			if err != nil {
				return false, err
			}
			keys = slices.DeleteFunc(keys, func(key string) bool {
				return checkpoint.keys.Has(key) || belongsToAPIServer(key)
			})
			if len(keys) > 0 {
				quiet = 0
				return false, p.deleteKeys(ctx, keys)
			}
			quiet++
			return quiet == quietPasses, nil
		})
}

// belongsToAPIServer reports whether a key holds the API server's own bookkeeping,
// some of which it writes only after it has become ready.
func belongsToAPIServer(key string) bool {
	prefixes := []string{
		"configmaps/kube-system/extension-apiserver-authentication",
		"configmaps/kube-system/kube-apiserver-",
		"flowschemas/",
		"leases/kube-system/apiserver-",
		"prioritylevelconfigurations/",
		"ranges/",
		"servicecidrs/",
	}
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, etcdPrefix+prefix) })
}

const (
	etcdPrefix = "/registry/"
	// etcdPrefixEnd is the first key after all those that begin with etcdPrefix.
	etcdPrefixEnd = "/registry0"
)

// The messages of etcd's JSON gateway.
type (
	etcdRange struct {
		Key      []byte `json:"key"`
		Value    []byte `json:"value,omitempty"`
		RangeEnd []byte `json:"range_end,omitempty"`
		KeysOnly bool   `json:"keys_only,omitempty"`
	}
	etcdReply struct {
		KVs []etcdRange `json:"kvs"`
	}
)

func (p *Plane) keys(ctx context.Context) ([]string, error) {
	reply, err := postToEtcd(ctx, p.etcdURL+"/v3/kv/range", etcdRange{
		Key:      []byte(etcdPrefix),
		RangeEnd: []byte(etcdPrefixEnd),
		KeysOnly: true,
	})
	keys := make([]string, len(reply.KVs))
	for i, kv := range reply.KVs {
		keys[i] = string(kv.Key)
	}
	return keys, err
}

func (p *Plane) deleteKeys(ctx context.Context, keys []string) error {
	// Pods go last, to give their controllers less cause to replace them.
	var pods, others []string
	for _, key := range keys {
		if strings.HasPrefix(key, etcdPrefix+"pods/") {
			pods = append(pods, key)
		} else {
			others = append(others, key)
		}
	}
	// Not in one transaction: watchers expect each change to have its own revision.
	for _, key := range append(others, pods...) {
		if _, err := postToEtcd(ctx, p.etcdURL+"/v3/kv/deleterange", etcdRange{Key: []byte(key)}); err != nil {
			return err
		}
	}
	return nil
}

func postToEtcd(ctx context.Context, url string, message etcdRange) (etcdReply, error) {
	var reply etcdReply
	body, err := json.Marshal(message)
	if err != nil {
		return reply, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return reply, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return reply, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return reply, fmt.Errorf("POST %s: %s", url, response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&reply)
	return reply, err
}
