package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// nodesAnnotation, on the Lease of a roll, has all the roll's nodes, with commas between them.
const nodesAnnotation = "vmdrain.io/nodes"

// OtherRoll is the Lease of a roll that has not ended, or that was killed.
type OtherRoll struct {
	Holder string
	Nodes  []string
	Live   bool
	lease  *coordinationv1.Lease
}

// OtherRolls finds the rolls that have any of some nodes, by reads alone. It calls onWait
// before it waits to see whether one is alive. own is the caller's own lock, or nil.
func (c *Client) OtherRolls(
	ctx context.Context, nodes []string, own *Lock, onWait func(OtherRoll),
) ([]OtherRoll, error) {
	leases, err := c.listRollLeases(ctx)
	if err != nil {
		return nil, fmt.Errorf("looking for other rolls: %w", err)
	}
	var rolls []OtherRoll
	for _, lease := range leases {
		roll := OtherRoll{
			Holder: holderOf(&lease),
			Nodes:  strings.Split(lease.Annotations[nodesAnnotation], ","),
			lease:  &lease,
		}
		isOwn := own != nil && lease.Name == own.spec.name
		sharesNode := slices.ContainsFunc(roll.Nodes, func(node string) bool { return slices.Contains(nodes, node) })
		if sharesNode && !isOwn {
			rolls = append(rolls, roll)
		}
	}
	var probes errgroup.Group
	for i, roll := range rolls {
		onWait(roll)
		probes.Go(func() error {
			err := c.observeExpiry(ctx, roll.lease)
			if _, renewed := errors.AsType[*LockHeldError](err); renewed {
				rolls[i].Live = true
				return nil
			}
			return err
		})
	}
	err = probes.Wait()
	return rolls, err
}

// listRollLeases returns the Leases of all rolls, live or dead.
func (c *Client) listRollLeases(ctx context.Context) ([]coordinationv1.Lease, error) {
	ofRolls := metav1.ListOptions{LabelSelector: cluster.LockLabel + "=" + string(cluster.LockRoll)}
	list, err := Retry(ctx, func(ctx context.Context) (*coordinationv1.LeaseList, error) {
		return c.lockLeases().List(ctx, ofRolls)
	})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// ForgetRolls deletes the Leases of those rolls that are not live, unless they have been renewed after all.
// One that is left only costs the next roll a wait.
func (c *Client) ForgetRolls(ctx context.Context, rolls []OtherRoll) {
	for _, roll := range rolls {
		if !roll.Live {
			_ = c.deleteIfUnchanged(ctx, roll.lease)
		}
	}
}

// AnnounceRoll makes a roll known to others. Of two that do so and then call OtherRolls, at least one sees the other.
func (c *Client) AnnounceRoll(ctx context.Context, user, id string, nodes []string) (*Lock, error) {
	spec := lockSpec{
		name:        "vmdrain.roll-" + rand.String(8),
		description: "the roll",
		purpose:     cluster.LockRoll,
		annotations: map[string]string{nodesAnnotation: strings.Join(nodes, ","), cluster.RollIDAnnotation: id},
	}
	return c.lock(ctx, spec, newHolder(user), func(string) {})
}
