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

// RoundTrip sends a request, and corrects the clock if the Date of the reply contradicts it.
func (c *serverClock) RoundTrip(request *http.Request) (*http.Response, error) {
	sent := c.now()
	response, err := c.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		c.correct(sent, date)
	}
	return response, nil
}

// correct sets the clock by the Date of a reply, if that lies well outside the time from the request's
// sending until now. A Date has whole seconds, so to follow each one would make short timers jump.
func (c *serverClock) correct(sent, date time.Time) {
	const slack = time.Second
	behind := c.now().Before(date.Add(-slack))
	ahead := sent.After(date.Add(time.Second + slack))
	if behind || ahead {
		midSecond := date.Add(time.Second / 2)
		c.offset.Store(int64(time.Until(midSecond)))
	}
}

// WrappedRoundTripper lets client-go reach the transport below.
func (c *serverClock) WrappedRoundTripper() http.RoundTripper { return c.next }

// Now returns the time by the API server's clock.
func (c *Client) Now() time.Time { return c.clock.now() }
