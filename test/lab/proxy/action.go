package proxy

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// An Action handles a request, which forward would pass to the API server.
type Action func(w http.ResponseWriter, r *http.Request, forward http.Handler)

// Pass forwards the request.
func Pass() Action {
	return func(w http.ResponseWriter, r *http.Request, forward http.Handler) { forward.ServeHTTP(w, r) }
}

// Refuse answers with an error, such as 429 or 500. The request does not land.
// There is no Retry-After header, so client-go does not retry by itself.
func Refuse(code int) Action {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		status := apierrors.NewGenericServerResponse(code, r.Method, schema.GroupResource{}, "", "injected fault", 0,
			false).Status()
		status.APIVersion = "v1"
		status.Kind = "Status"
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		_ = json.NewEncoder(w).Encode(status) // It fails only if the client has gone.
	}
}

// Drop breaks off the request with no answer. The request does not land.
func Drop() Action {
	return func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }
}

// LoseReply lets the request land, calls landed unless it is nil, and then
// breaks off with no answer. It is not for watches.
func LoseReply(landed func()) Action {
	return func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		forward.ServeHTTP(httptest.NewRecorder(), r.WithContext(context.WithoutCancel(r.Context())))
		if landed != nil {
			landed()
		}
		Drop()(w, r, forward)
	}
}

// CutAfter forwards a request, typically a watch, and breaks it off after a while.
func CutAfter(lifetime time.Duration) Action {
	return func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		ctx, cancel := context.WithTimeout(r.Context(), lifetime)
		defer cancel()
		forward.ServeHTTP(w, r.WithContext(ctx))
	}
}

// Silence accepts a watch, and never sends an event.
func Silence() Action {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusOK)
		_ = http.NewResponseController(w).Flush() // It fails only if the client has gone.
		<-r.Context().Done()
	}
}
