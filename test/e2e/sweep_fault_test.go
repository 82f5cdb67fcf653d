package e2e

import (
	"context"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/proxy"
)

// A sweptWrite is the nth write of its kind to succeed. A plain count of
// requests would shift with every conflict and every renewal of the lock.
type sweptWrite struct {
	kind string
	nth  int
}

// A fault is what goes wrong at one write of a run.
type fault string

const (
	killedBefore fault = "killed before"
	killedAfter  fault = "killed after"
	replyLost    fault = "reply lost to"
)

func allFaults() []fault { return []fault{killedBefore, killedAfter, replyLost} }

// A faultInjector counts a run's writes, and injects a fault at one of them.
type faultInjector struct {
	// target is zero for a run that is only to be counted.
	target sweptWrite
	fault  fault
	run    *run

	mu sync.Mutex
	// landed counts the writes that have succeeded, by their kind.
	landed   map[string]int
	injected bool
}

func newFaultInjector(r *run, target sweptWrite, what fault) *faultInjector {
	return &faultInjector{run: r, target: target, fault: what, landed: map[string]int{}}
}

// kindOf describes a write by its verb, resource and name. It puts a star for the random end of a name.
func kindOf(write proxy.Request) string {
	generatedNames := map[string][]string{
		"leases":                           {rollLock},
		"migrationpolicies":                {"vmdrain-"},
		"poddisruptionbudgets":             {"vmdrain-hold-"},
		"pods":                             {"web-", "virt-launcher-writer-"},
		"virtualmachineinstancemigrations": {"vmdrain-idle-"},
	}
	resource, _, _ := strings.Cut(write.Resource, "/")
	for _, prefix := range generatedNames[resource] {
		if strings.HasPrefix(write.Name, prefix) {
			write.Name = prefix + "*"
		}
	}
	return strings.TrimSpace(write.Verb + " " + write.Resource + " " + write.Name)
}

// hook is for the proxy. It neither counts nor harms the renewals of a lock, which come by the clock.
func (s *faultInjector) hook(_ context.Context, request proxy.Request) proxy.Action {
	if !request.IsWrite() {
		return proxy.Pass()
	}
	return func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		isRenewal := request.Resource == "leases" && r.Header.Get("Content-Type") == string(types.JSONPatchType)
		if isRenewal {
			forward.ServeHTTP(w, r)
			return
		}
		reply := s.forwardWrite(kindOf(request), r, forward)
		if reply == nil {
			proxy.Drop()(w, r, forward)
			return
		}
		maps.Copy(w.Header(), reply.Header())
		w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(w) // It fails only if the client has gone.
	}
}

// forwardWrite sends one write at a time to the API server, and counts it if it lands. It returns the
// server's reply, or nil if this was the write on which to inject the fault.
func (s *faultInjector) forwardWrite(kind string, r *http.Request, forward http.Handler) *httptest.ResponseRecorder {
	s.mu.Lock()
	defer s.mu.Unlock()
	due := !s.injected && s.target == sweptWrite{kind, s.landed[kind] + 1}
	if due && s.fault == killedBefore {
		s.injected = true
		s.run.kill()
		return nil
	}
	reply := httptest.NewRecorder()
	forward.ServeHTTP(reply, r)
	if reply.Code >= http.StatusMultipleChoices {
		return reply
	}
	s.landed[kind]++
	if !due {
		return reply
	}
	s.injected = true
	if s.fault == killedAfter {
		s.run.kill()
	}
	return nil
}
