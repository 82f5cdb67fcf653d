package kube

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
)

// startingServer answers with one status code for each request, and then repeats the last. Zero is no answer.
type startingServer struct{ codes []int }

func (s *startingServer) RoundTrip(*http.Request) (*http.Response, error) {
	code := s.codes[0]
	if len(s.codes) > 1 {
		s.codes = s.codes[1:]
	}
	if code == 0 {
		return nil, errors.New("no route to host")
	}
	return &http.Response{StatusCode: code, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(""))}, nil
}

func TestTheWaitForAServerThatIsStarting(t *testing.T) {
	const limit = 5 * time.Minute
	for name, test := range map[string]struct {
		codes  []int
		takes  time.Duration
		causes int
		err    string
	}{
		"it is ready":                  {codes: []int{200}},
		"it refuses these credentials": {codes: []int{401}},
		"a proxy hides its readiness":  {codes: []int{404}},
		"it boots":                     {codes: []int{0, 0, 503, 403, 500, 200}, takes: 5 * startupPoll, causes: 3},
		"it is never quite ready":      {codes: []int{500}, takes: readyTimeout, causes: 1},
		"it never answers":             {codes: []int{0}, takes: limit, causes: 1, err: "no route to host"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, err := NewClient(&rest.Config{Host: "http://127.0.0.1", Transport: &startingServer{test.codes}})
				if err != nil {
					t.Fatal(err)
				}
				ctx, cancel := context.WithTimeout(t.Context(), limit)
				defer cancel()
				began := time.Now()
				var causes []error
				err = client.AwaitServer(ctx, func(cause error) { causes = append(causes, cause) })
				if (err != nil) != (test.err != "") || err != nil && !strings.Contains(err.Error(), test.err) {
					t.Errorf("got %v, want %q", err, test.err)
				}
				if took := time.Since(began); took != test.takes || len(causes) != test.causes {
					t.Errorf("it took %s, and waited because of %v", took, causes)
				}
			})
		})
	}
}
