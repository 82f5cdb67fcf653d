package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ErrMissingPermission is the start of Require's error, if the server has answered.
var ErrMissingPermission = errors.New("missing permission")

// Permission is the right to make one kind of request.
type Permission struct {
	Verb, Group, Resource, Subresource string
	// Namespace is empty for a cluster-scoped resource.
	Namespace string
}

func (p Permission) String() string {
	text := p.Verb + " " + schema.GroupResource{Group: p.Group, Resource: p.Resource}.String()
	if p.Subresource != "" {
		text += "/" + p.Subresource
	}
	if p.Namespace != "" {
		text += " in " + p.Namespace
	}
	return text
}

// PermissionCache remembers what the server has said about permissions.
type PermissionCache struct {
	mu      sync.Mutex
	allowed map[Permission]bool
}

// NewPermissionCache returns an empty cache, which is safe for concurrent use.
func NewPermissionCache() *PermissionCache { return &PermissionCache{allowed: map[Permission]bool{}} }

// Require fails, naming them all, if the caller lacks any of the permissions.
func (c *Client) Require(ctx context.Context, answers *PermissionCache, needs []Permission) error {
	answers.mu.Lock()
	defer answers.mu.Unlock()
	var missing []string
	for _, need := range needs {
		everything := Permission{Verb: "*", Group: "*", Resource: "*"}
		inAllNamespaces := need
		inAllNamespaces.Namespace = ""
		// From wide to narrow, since one answer settles it for most users.
		allowed, err := c.allowsAny(ctx, answers.allowed, everything, inAllNamespaces, need)
		if err != nil {
			return fmt.Errorf("checking the permission to %s: %w", need, err)
		}
		if !allowed {
			missing = append(missing, need.String())
		}
	}
	if len(missing) == 0 {
		return nil
	}
	slices.Sort(missing)
	return fmt.Errorf("%w to %s", ErrMissingPermission, strings.Join(slices.Compact(missing), ", "))
}

// allowsAny reports whether the caller has any of some permissions. It asks the
// server, in order, about those that answers does not have, and adds its answers.
func (c *Client) allowsAny(ctx context.Context, answers map[Permission]bool, candidates ...Permission) (bool, error) {
	for _, p := range candidates {
		if _, asked := answers[p]; !asked {
			allowed, err := c.allows(ctx, p)
			if err != nil {
				return false, err
			}
			answers[p] = allowed
		}
		if answers[p] {
			return true, nil
		}
	}
	return false, nil
}

// allows asks the server whether the caller has a permission.
func (c *Client) allows(ctx context.Context, p Permission) (bool, error) {
	question := &authorizationv1.SelfSubjectAccessReview{}
	question.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
		Verb:        p.Verb,
		Group:       p.Group,
		Resource:    p.Resource,
		Subresource: p.Subresource,
		Namespace:   p.Namespace,
	}
	review, err := Retry(ctx, func(ctx context.Context) (*authorizationv1.SelfSubjectAccessReview, error) {
		return c.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, question, metav1.CreateOptions{})
	})
	if err != nil {
		return false, err
	}
	return review.Status.Allowed, nil
}
