package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cli"
	"github.com/vmdrain/kubectl-vmdrain/pkg/drain"
)

// signalHandler turns signals into the end of the work.
type signalHandler struct {
	interrupts, terminations chan os.Signal
	// diversion, unless it is a nil function, takes the first Ctrl-C.
	diversion atomic.Pointer[func()]
}

// newSignalHandler catches the signals from now on.
func newSignalHandler() *signalHandler {
	h := &signalHandler{interrupts: make(chan os.Signal, 2), terminations: make(chan os.Signal, 1)}
	h.divertInterrupt(nil)
	signal.Notify(h.interrupts, os.Interrupt)
	signal.Notify(h.terminations, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // Asking for it would undo nohup.
		signal.Notify(h.terminations, syscall.SIGHUP)
	}
	// A reader that goes away, as head does, must not kill us with a budget open.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return h
}

func (h *signalHandler) divertInterrupt(to func()) { h.diversion.Store(&to) }

// run cancels the work at the first signal that is not diverted, and exits at a Ctrl-C after that.
func (h *signalHandler) run(cancel context.CancelCauseFunc) {
	cause := h.awaitSignal()
	if divert := *h.diversion.Load(); divert != nil && errors.Is(cause, drain.ErrInterrupted) {
		h.dropRepeatedInterrupts()
		divert()
		cause = h.awaitSignal()
	}
	cancel(cause)

	<-h.interrupts
	time.AfterFunc(time.Second, func() { os.Exit(cli.ExitInterrupted) }) // In case nothing reads stderr.
	fmt.Fprintln(os.Stderr,
		"\nerror: stopped without tidying up, so a PDB may be open: run the command again, or restore the node")
	os.Exit(cli.ExitInterrupted)
}

// awaitSignal returns the next signal as the cause of a cancellation.
func (h *signalHandler) awaitSignal() error {
	select {
	case <-h.interrupts:
		return drain.ErrInterrupted
	case <-h.terminations:
		return errors.New("terminated")
	}
}

// dropRepeatedInterrupts keeps one Ctrl-C from counting as two. A wrapper such as timeout passes it on,
// although the terminal has sent it to us too.
func (h *signalHandler) dropRepeatedInterrupts() {
	const repeatWindow = 50 * time.Millisecond
	time.Sleep(repeatWindow)
	for len(h.interrupts) > 0 {
		<-h.interrupts
	}
}
