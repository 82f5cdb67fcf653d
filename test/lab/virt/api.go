package virt

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/controlplane"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/admit"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
)

const (
	subresourceAPI = virtv1.SubresourceGroupName + "/v1"
	noEndpoints    = `no endpoints available for service "virt-api"`
	evictions      = "pods/eviction"
)

// An API is virt-api: the webhooks and the aggregated subresources. It lasts
// as long as its control plane, and serves one StandIn after another.
type API struct {
	server  *httptest.Server
	standIn atomic.Pointer[StandIn]
}

// A webhook describes one of virt-api's admission webhooks.
type webhook struct {
	name      string
	mutating  bool
	operation registrationv1.OperationType
	resource  string
	// condition is a CEL expression that narrows the requests, or empty.
	condition string
	admit     func(*StandIn, context.Context, *admit.Request) (*admit.Response, error)
}

func webhooks() []webhook {
	const (
		create     = registrationv1.Create
		update     = registrationv1.Update
		vms        = "virtualmachines"
		vmis       = "virtualmachineinstances"
		migrations = "virtualmachineinstancemigrations"
		// The stand-in's own updates need no checks, and there are many of them.
		byUsers = `request.userInfo.username != "` + controlplane.AdminUser + `"`
	)
	return []webhook{
		{"virtualmachineinstances-mutator", true, create, vmis, "", (*StandIn).mutateVMI},
		{"migrations-mutator", true, create, migrations, "", (*StandIn).mutateMigration},
		{"migration-create-validator", false, create, migrations, "", (*StandIn).validateMigration},
		{"migration-update-validator", false, update, migrations, byUsers, (*StandIn).validateMigrationUpdate},
		{"virtualmachineinstances-update-validator", false, update, vmis, byUsers, (*StandIn).validateVMIUpdate},
		{"virtualmachine-validator", false, update, vms, byUsers, (*StandIn).validateVMUpdate},
		{
			"virt-launcher-eviction-interceptor",
			false,
			create,
			evictions,
			`request.name.startsWith("virt-launcher")`,
			(*StandIn).admitLauncherEviction,
		},
		{
			"hotplug-pod-eviction-interceptor",
			false,
			create,
			evictions,
			`request.name.startsWith("hp-volume-")`,
			(*StandIn).admitHotplugEviction,
		},
	}
}

// Serve makes the API answer for a stand-in.
func (a *API) Serve(standIn *StandIn) { a.standIn.Store(standIn) }

// Close stops the server.
func (a *API) Close() { a.server.Close() }

func (a *API) handler() http.Handler {
	mux := http.NewServeMux()
	for _, hook := range webhooks() {
		mux.Handle("POST /"+hook.name, a.guard(hook))
	}
	// Discovery answers even when virt-api is down. Otherwise the API server
	// would go on refusing requests until its next probe, after a reset too.
	mux.HandleFunc("GET /apis/"+subresourceAPI, serveDiscovery)
	mux.HandleFunc("GET /apis/"+subresourceAPI+"/version", a.whileUp(serveVersion))
	mux.HandleFunc("GET /apis/"+subresourceAPI+"/namespaces/{namespace}/virtualmachines/{name}/expand-spec",
		a.whileUp(serveExpansion))
	mux.HandleFunc("PUT /apis/"+subresourceAPI+"/namespaces/{namespace}/virtualmachines/{name}/{verb}",
		a.whileUp(servePower))
	mux.HandleFunc("PUT /apis/"+subresourceAPI+
		"/namespaces/{namespace}/virtualmachineinstances/{name}/evacuate/cancel", a.whileUp(serveEvacuateCancel))
	return mux
}

// guard fails a webhook's calls while virt-api is down.
func (a *API) guard(hook webhook) admit.Webhook {
	return func(ctx context.Context, request *admit.Request) (*admit.Response, error) {
		s := a.standIn.Load()
		switch {
		case s == nil:
			return nil, errors.New(noEndpoints)
		case s.isUp(appAPI):
			return hook.admit(s, ctx, request)
		case s.profile == Legacy && hook.resource == evictions: // Its failure policy is Ignore.
			return admit.Allow(), nil
		default:
			return nil, errors.New(noEndpoints)
		}
	}
}

// whileUp answers 503 in place of a handler while virt-api is down.
func (a *API) whileUp(serve func(*StandIn, http.ResponseWriter, *http.Request)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if s := a.standIn.Load(); s != nil && s.isUp(appAPI) {
			serve(s, w, r)
		} else {
			writeError(w, apierrors.NewServiceUnavailable(noEndpoints))
		}
	}
}

func serveDiscovery(w http.ResponseWriter, _ *http.Request) {
	list := metav1.APIResourceList{
		TypeMeta:     metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"},
		GroupVersion: subresourceAPI,
	}
	for _, verb := range []string{"start", "stop", "restart"} {
		list.APIResources = append(list.APIResources, metav1.APIResource{
			Name:       "virtualmachines/" + verb,
			Namespaced: true,
		})
	}
	writeJSON(w, http.StatusOK, list)
}

func serveVersion(s *StandIn, w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, http.StatusOK, version.Info{GitVersion: string(s.profile)})
}

func servePower(s *StandIn, w http.ResponseWriter, r *http.Request) {
	var options powerOptions
	if err := json.NewDecoder(r.Body).Decode(&options); err != nil && !errors.Is(err, io.EOF) {
		writeError(w, apierrors.NewBadRequest(err.Error()))
		return
	}
	key := control.Key{Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}
	// Like virt-api, finish the job even if the caller has gone.
	if err := s.power(context.WithoutCancel(r.Context()), key, r.PathValue("verb"), options); err != nil {
		writeError(w, err)
		return
	}
	w.WriteHeader(http.StatusAccepted)
}

func serveEvacuateCancel(s *StandIn, w http.ResponseWriter, r *http.Request) {
	if s.profile == Legacy {
		http.NotFound(w, r)
		return
	}
	var options virtv1.EvacuateCancelOptions
	if err := json.NewDecoder(r.Body).Decode(&options); err != nil {
		writeError(w, apierrors.NewBadRequest(err.Error()))
		return
	}
	key := control.Key{Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}
	if err := s.cancelEvacuation(r.Context(), key, options); err != nil {
		writeError(w, err)
	}
}

func writeError(w http.ResponseWriter, err error) {
	known, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		known = apierrors.NewInternalError(err)
	}
	status := known.Status()
	status.APIVersion = "v1"
	status.Kind = "Status"
	writeJSON(w, int(status.Code), status)
}

func writeJSON[Body any](w http.ResponseWriter, code int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // It fails only if the caller has gone.
}
