package cli

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"
)

// asyncWriter is a Writer that never waits. Under `| less` or after Ctrl-S a plain write
// would stop the work wherever it stood, perhaps with a budget open.
type asyncWriter struct {
	out io.Writer

	mu      sync.Mutex
	pending []byte
	// idle is closed once all that was written has been passed on. It is nil if that is so already.
	idle chan struct{}
	err  error
}

func (w *asyncWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pending = append(w.pending, p...)
	if w.idle == nil {
		w.idle = make(chan struct{})
		go w.forward()
	}
	return len(p), nil
}

// forward passes on what is pending, until nothing is. It writes without the lock.
func (w *asyncWriter) forward() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.pending) > 0 {
		text := w.pending
		w.pending = nil
		w.mu.Unlock()
		_, err := w.out.Write(text)
		w.mu.Lock()
		if w.err == nil {
			w.err = err
		}
	}
	close(w.idle)
	w.idle = nil
}

// flush waits for the reader, and returns the first error in writing.
func (w *asyncWriter) flush() error {
	w.mu.Lock()
	idle := w.idle
	w.mu.Unlock()
	if idle != nil {
		<-idle
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

// readerGrace is how long a reader is waited for after a signal or a timeout.
const readerGrace = time.Second

// awaitReader runs a write that may block. It gives up shortly after a signal, or once --timeout has passed.
func (a *app) awaitReader(ctx context.Context, write func() error) error {
	if limit := a.options.Timeout; limit > 0 {
		if a.timedOut {
			limit = 0
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	done := make(chan error, 1)
	go func() { done <- write() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(readerGrace):
		return errors.New("nothing is reading the output")
	}
}
