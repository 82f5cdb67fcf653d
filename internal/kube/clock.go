package kube

import (
	"net/http"
	"sync/atomic"
	"time"
)

// serverClock follows the API server's clock by the Date of its replies. The times
// on objects are the cluster's, and a laptop's can be minutes off.
type serverClock struct {
	next http.RoundTripper
	// offset is a time.Duration, which turns our time into the server's.
	offset atomic.Int64
}

func (c *serverClock) now() time.Time { return time.Now().Add(time.Duration(c.offset.Load())) }

// RoundTrip implements http.RoundTripper.
func (c *serverClock) RoundTrip(request *http.Request) (*http.Response, error) {
	sent := c.now()
	response, err := c.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	// A Date has whole seconds. Heeding only one that contradicts us keeps short timers steady.
	const slack = time.Second
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil &&
		(c.now().Before(date.Add(-slack)) || sent.After(date.Add(time.Second+slack))) {
		c.offset.Store(int64(time.Until(date.Add(time.Second / 2))))
	}
	return response, nil
}

// WrappedRoundTripper lets client-go reach the transport below.
func (c *serverClock) WrappedRoundTripper() http.RoundTripper { return c.next }

// Now returns the time by the API server's clock.
func (c *Client) Now() time.Time { return c.clock.now() }
