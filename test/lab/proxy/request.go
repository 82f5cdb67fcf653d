package proxy

import (
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/controlplane"
)

// A Request is one request that reached the proxy. It has no User or Code.
type Request struct {
	controlplane.Request
	// Number counts requests from 1.
	Number int
	// Write counts writes from 1, and is 0 for any other request.
	Write int
}

func (r Request) String() string { return r.Verb + " " + r.URI }

// describe reads the verb, the resource and the name from a request's method and URL.
func describe(r *http.Request) Request {
	request := controlplane.Request{Time: time.Now(), URI: r.URL.RequestURI()}

	parts := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) > 2:
		parts = parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		parts = parts[3:]
	default:
		request.Verb = strings.ToLower(r.Method)
		return Request{Request: request}
	}
	if parts[0] == "namespaces" && len(parts) > 2 {
		request.Namespace = parts[1]
		parts = parts[2:]
	}
	request.Resource = parts[0]
	if len(parts) > 1 {
		request.Name = parts[1]
		request.Resource = path.Join(parts[0], path.Join(parts[2:]...))
	}

	watch := r.URL.Query().Get("watch")
	switch {
	case r.Method == http.MethodPost:
		request.Verb = "create"
	case r.Method == http.MethodPut:
		request.Verb = "update"
	case watch == "true" || watch == "1":
		request.Verb = "watch"
	case r.Method == http.MethodGet && request.Name == "":
		request.Verb = "list"
	default:
		request.Verb = strings.ToLower(r.Method)
	}
	return Request{Request: request}
}
