// Package kube is how vmdrain talks to the API server: its clients, which
// errors are worth another try, what it is allowed to do, and its locks.
package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	virtclient "kubevirt.io/client-go/kubevirt/typed/core/v1"
)

// FieldManager does not start with "kubectl" because Flux takes over, and then
// drops, the fields of every manager that does.
const FieldManager = "vmdrain"

const (
	pingTimeout = 6 * time.Second
	// client-go's default of 5 requests a second would pace the evictions.
	defaultQPS   = 100
	defaultBurst = 200
)

// Client reaches one cluster.
type Client struct {
	kubernetes.Interface
	Virt     virtclient.KubevirtV1Interface
	Dynamic  dynamic.Interface
	Metadata metadata.Interface
	// HasClientCertificate is set if the user needs no login service to be let in.
	HasClientCertificate bool

	host  string
	clock *serverClock
	// interactive is set if the first request may wait for the user to log in.
	interactive bool
}

// NewClient returns a Client for the cluster of a configuration. It makes no request.
func NewClient(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	if config.QPS == 0 {
		config.QPS = defaultQPS
		config.Burst = defaultBurst
	}
	clock := &serverClock{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		clock.next = next
		return clock
	})
	transport, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("configuring the connection: %w", err)
	}
	c := &Client{host: config.Host, clock: clock, interactive: config.ExecProvider != nil}
	c.HasClientCertificate = len(config.CertData) > 0 || config.CertFile != ""
	var errs [4]error
	c.Interface, errs[0] = kubernetes.NewForConfigAndClient(config, transport)
	c.Virt, errs[1] = virtclient.NewForConfigAndClient(config, transport)
	c.Dynamic, errs[2] = dynamic.NewForConfigAndClient(config, transport)
	c.Metadata, errs[3] = metadata.NewForConfigAndClient(config, transport)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("configuring the connection: %w", err)
	}
	return c, nil
}

// Ping fails within seconds if nothing answers, so that the patient retries of
// later requests are spent only on a server that has been seen alive.
func (c *Client) Ping(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	if c.interactive {
		limited = ctx
	}
	err := c.Discovery().RESTClient().Get().AbsPath("/version").MaxRetries(0).Do(limited).Error()
	var status apierrors.APIStatus
	answered := err == nil || errors.As(err, &status)
	switch {
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the API server at %s does not accept these credentials: %w", c.host, err)
	case answered:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case limited.Err() != nil:
		return fmt.Errorf("cannot reach the API server at %s: no answer in %s", c.host, pingTimeout)
	}
	return fmt.Errorf("cannot reach the API server at %s: %w", c.host, err)
}

// User returns the name under which the server knows the caller. It is only
// ever shown to people, so a server that will not say is no error.
func (c *Client) User(ctx context.Context) string {
	review, err := Call(ctx, func(ctx context.Context) (*authenticationv1.SelfSubjectReview, error) {
		return c.AuthenticationV1().SelfSubjectReviews().
			Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	})
	if err != nil {
		return "unknown"
	}
	return review.Status.UserInfo.Username
}
