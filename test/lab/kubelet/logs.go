package kubelet

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/controlplane"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/admit"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
)

// Logs serves the logs of pods to the API server, for all the nodes at once.
type Logs struct {
	server *httptest.Server

	mu    sync.Mutex
	lines map[control.Key][]string
	// grown is closed and replaced with each new line.
	grown chan struct{}
}

// ServeLogs listens on loopback until Close.
func ServeLogs(plane *controlplane.Plane) (*Logs, error) {
	l := &Logs{lines: map[control.Key][]string{}, grown: make(chan struct{})}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /containerLogs/{namespace}/{pod}/{container}", l.serve)
	var err error
	l.server, err = admit.Serve(plane, routes)
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Close ends the server, and every stream.
func (l *Logs) Close() {
	l.server.CloseClientConnections()
	l.server.Close()
}

// Advertise returns a copy of a node that names this server as its kubelet.
func (l *Logs) Advertise(node *corev1.Node) *corev1.Node {
	address := netip.MustParseAddrPort(l.server.Listener.Addr().String())
	node = node.DeepCopy()
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address.Addr().String()}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(address.Port())
	return node
}

// Append adds a line to a pod's log.
func (l *Logs) Append(pod control.Key, line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines[pod] = append(l.lines[pod], line)
	close(l.grown)
	l.grown = make(chan struct{})
}

// Clear forgets every log.
func (l *Logs) Clear() {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.lines)
}

func (l *Logs) read(pod control.Key) (lines []string, grown <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines[pod], l.grown
}

func (l *Logs) serve(w http.ResponseWriter, r *http.Request) {
	pod := control.Key{Namespace: r.PathValue("namespace"), Name: r.PathValue("pod")}
	next := 0
	lines, grown := l.read(pod)
	if tail, err := strconv.Atoi(r.FormValue("tailLines")); err == nil {
		next = max(len(lines)-tail, 0)
	}
	for {
		for ; next < len(lines); next++ {
			_, _ = fmt.Fprintln(w, lines[next]) // The flush reports a reader that has gone.
		}
		err := http.NewResponseController(w).Flush()
		if err != nil || r.FormValue("follow") != "true" {
			return
		}
		select {
		case <-grown:
			lines, grown = l.read(pod)
		case <-r.Context().Done():
			return
		}
	}
}
