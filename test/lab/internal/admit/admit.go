// Package admit serves admission webhooks on loopback.
package admit

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/controlplane"
)

// Serve starts a TLS server on loopback that the plane's API server trusts.
func Serve(plane *controlplane.Plane, handler http.Handler, dnsNames ...string) (*httptest.Server, error) {
	pair, err := plane.ServingCert(dnsNames...)
	if err != nil {
		return nil, err
	}
	cert, err := tls.X509KeyPair(pair.Cert, pair.Key)
	if err != nil {
		return nil, err
	}
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS12}
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // Killed clients break off handshakes.
	server.StartTLS()
	return server, nil
}

// Short names for the two halves of a review.
type (
	// Request is what the API server asks.
	Request = admissionv1.AdmissionRequest
	// Response is the webhook's verdict.
	Response = admissionv1.AdmissionResponse
)

// A Webhook judges a request. An error is a failed call, to which the
// webhook's failure policy applies.
type Webhook func(context.Context, *Request) (*Response, error)

func (hook Webhook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil || review.Request == nil {
		http.Error(w, "not an admission review", http.StatusBadRequest)
		return
	}
	response, err := hook(r.Context(), review.Request)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	response.UID = review.Request.UID
	w.Header().Set("Content-Type", "application/json")
	// An error here means that the API server has stopped listening.
	_ = json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response})
}

// Allow admits a request as it is.
func Allow() *Response { return &Response{Allowed: true} }

// Deny refuses a request.
func Deny(code int32, message string) *Response {
	status := &metav1.Status{Code: code, Message: message}
	if code == http.StatusUnprocessableEntity {
		status.Reason = metav1.StatusReasonInvalid
	}
	return &Response{Result: status}
}

// Mutate admits a request, with new metadata and a new spec for its object.
func Mutate[Spec any](meta metav1.ObjectMeta, spec Spec) (*Response, error) {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value any    `json:"value"`
	}
	patch, err := json.Marshal([]operation{{"add", "/metadata", meta}, {"add", "/spec", spec}})
	return &Response{Allowed: true, Patch: patch, PatchType: ptr.To(admissionv1.PatchTypeJSONPatch)}, err
}

// Rules matches one operation on resources of version v1 of a group.
func Rules(
	operation registrationv1.OperationType, group string, resources ...string,
) []registrationv1.RuleWithOperations {
	return []registrationv1.RuleWithOperations{{
		Operations: []registrationv1.OperationType{operation},
		Rule:       registrationv1.Rule{APIGroups: []string{group}, APIVersions: []string{"v1"}, Resources: resources},
	}}
}
