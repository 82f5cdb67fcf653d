// Package proxy injects faults between a client and the API server.
package proxy

import (
	"context"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"sync"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/controlplane"
)

// A Hook chooses what is done with a request. It may block, to delay the request
// before it lands, and is called from many goroutines. The context ends when
// the client hangs up.
type Hook func(context.Context, Request) Action

// A Proxy listens on loopback, and forwards requests as one user.
type Proxy struct {
	// Kubeconfig is the path of a kubeconfig file that leads through the proxy.
	Kubeconfig string

	server  *httptest.Server
	forward http.Handler

	mu       sync.Mutex
	hook     Hook
	requests []Request
	writes   int
	watches  []context.CancelFunc
}

// Start starts a proxy that passes everything, and writes its kubeconfig into dir.
func Start(upstream *rest.Config, dir string) (*Proxy, error) {
	target, err := url.Parse(upstream.Host)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(upstream)
	if err != nil {
		return nil, err
	}
	quiet := log.New(io.Discard, "", 0) // Broken connections are the point.
	p := &Proxy{Kubeconfig: filepath.Join(dir, "proxy.kubeconfig"), forward: &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Header.Del("Authorization")
		},
		Transport:     transport,
		FlushInterval: -1,
		ErrorLog:      quiet,
	}}
	p.server = httptest.NewUnstartedServer(http.HandlerFunc(p.serve))
	p.server.Config.ErrorLog = quiet
	p.server.EnableHTTP2 = true
	p.server.StartTLS()
	if err := controlplane.WriteKubeconfig(p.Kubeconfig, "proxy", p.Config()); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Config returns a client configuration that leads through the proxy.
func (p *Proxy) Config() *rest.Config {
	ca := pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: p.server.Certificate().Raw})
	// The token is not checked, but without one kubectl prompts for a user name.
	return &rest.Config{
		Host:            p.server.URL,
		BearerToken:     "unused",
		TLSClientConfig: rest.TLSClientConfig{CAData: ca},
		QPS:             -1,
	}
}

// Close drops every connection and stops the proxy.
func (p *Proxy) Close() {
	p.server.CloseClientConnections()
	p.server.Close()
}

// SetHook replaces the hook, and starts the counts afresh. A nil hook passes everything.
func (p *Proxy) SetHook(hook Hook) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hook = hook
	p.requests = nil
	p.writes = 0
}

// Requests returns the requests that have arrived, whatever became of them.
func (p *Proxy) Requests() []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests)
}

// Writes returns how many writes have arrived.
func (p *Proxy) Writes() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.writes
}

// DropWatches breaks off every watch that is open.
func (p *Proxy) DropWatches() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, cancel := range p.watches {
		cancel()
	}
	p.watches = nil
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	request, hook := p.note(describe(r), cancel)
	action := Pass()
	if hook != nil {
		action = hook(ctx, request)
	}
	action(w, r.WithContext(ctx), p.forward)
}

// note numbers and keeps a request, and returns it with the hook that is to judge it.
func (p *Proxy) note(request Request, cancel context.CancelFunc) (Request, Hook) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if request.IsWrite() {
		p.writes++
		request.Write = p.writes
	}
	if request.Verb == "watch" {
		p.watches = append(p.watches, cancel)
	}
	request.Number = len(p.requests) + 1
	p.requests = append(p.requests, request)
	return request, p.hook
}
