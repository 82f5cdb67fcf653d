package live

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhatTheAnswerToADryRunMeans(t *testing.T) {
	forbidden := func(message string) *metav1.Status {
		return &metav1.Status{Reason: metav1.StatusReasonForbidden, Message: message}
	}
	invalid := func(field, message string) *metav1.Status {
		return &metav1.Status{
			Reason:  metav1.StatusReasonInvalid,
			Message: message,
			Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{{Field: field}}},
		}
	}
	for name, test := range map[string]struct {
		answer *metav1.Status
		want   admission
	}{
		"no objection": {nil, admitted},
		"the running pod": {
			forbidden("exceeded quota: team, requested: pods=1, used: pods=1, limited: pods=1"), admitted,
		},
		"our role": {
			forbidden(`User "ada" cannot create resource "pods" in API group "" in the namespace "shop"`), notAllowed,
		},
		"our rights": {forbidden("unable to validate against any security context constraint"), undecided},
		"our copy":   {invalid("spec.containers[2].name", `Duplicate value: "proxy"`), undecided},
		"a default limit": {
			invalid("spec.containers[0].resources.requests", "must be less than or equal to cpu limit of 1"), refused,
		},
		"a policy": {
			invalid("", "ValidatingAdmissionPolicy 'owners' with binding 'owners' denied request"), refused,
		},
		"an unheard-of one": {forbidden("the moon is full"), refused},
	} {
		if got := admissionFrom(test.answer); got != test.want {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}
