//go:build unix

package command

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// promptInterval is how often the terminal is looked at while a command has it or waits for it.
const promptInterval = 20 * time.Millisecond

// terminal is the roll's controlling terminal, as a supervisor sees it.
//
// Only the foreground process group may read a terminal or turn its echo off, and only that group gets Ctrl-C. So
// the supervisor's group is in the foreground while its command prompts, and the roll's group at all other times.
type terminal struct {
	fd                  int
	ownGroup, rollGroup int
	// requests has the SIGTTIN or SIGTTOU with which the kernel stops a group that uses the terminal in the background.
	requests chan os.Signal
	// suspensions has the SIGTSTP of a Ctrl-Z at a prompt.
	suspensions chan os.Signal
}

// shareTerminal lends the terminal, if there is one, to this process group whenever that needs it. Call it before
// the command starts, and end once the command has ended. The roll then has the terminal again.
func shareTerminal() (end func()) {
	rollGroup, err := unix.Getpgid(os.Getppid())
	if err != nil {
		return func() {}
	}
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return func() {}
	}
	t := terminal{
		fd:          fd,
		ownGroup:    os.Getpid(),
		rollGroup:   rollGroup,
		requests:    make(chan os.Signal, 1),
		suspensions: make(chan os.Signal, 1),
	}
	signal.Notify(t.requests, unix.SIGTTIN, unix.SIGTTOU)
	signal.Notify(t.suspensions, unix.SIGTSTP)
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { t.serveRequests(ctx) })
	return func() {
		cancel()
		serving.Wait()
		_ = unix.Close(fd)
	}
}

func (t terminal) serveRequests(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-t.requests:
		}
		t.awaitTurn(ctx)
		if ctx.Err() == nil {
			t.lend(ctx)
		}
	}
}

// awaitTurn waits while the terminal is another's: the shell's, or that of another node's command.
func (t terminal) awaitTurn(ctx context.Context) {
	if t.isAnothers() {
		fmt.Fprintln(os.Stderr, "(waiting for the terminal: another command has it, or vmdrain is in the background)")
	}
	for t.isAnothers() && ctx.Err() == nil {
		time.Sleep(promptInterval)
	}
}

// isAnothers reports whether a group other than ours and the roll's is in the foreground.
func (t terminal) isAnothers() bool {
	group, err := foregroundGroup(t.fd)
	return err == nil && group != t.rollGroup && group != t.ownGroup
}

// isOurs reports whether our group is in the foreground.
func (t terminal) isOurs() bool {
	group, err := foregroundGroup(t.fd)
	return err == nil && group == t.ownGroup
}

// lend puts our group in the foreground for one prompt. If a request to the terminal fails, it has been hung up,
// which the command will find out for itself.
func (t terminal) lend(ctx context.Context) {
	// A process in the background may take the terminal only if it ignores these.
	signal.Ignore(unix.SIGTTIN, unix.SIGTTOU)
	// A process that was stopped while they were ignored has to ask again.
	defer t.continueGroup()
	defer signal.Notify(t.requests, unix.SIGTTIN, unix.SIGTTOU)

	before, err := unix.IoctlGetTermios(t.fd, getModes)
	if err != nil {
		return
	}
	_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, t.ownGroup)
	t.continueGroup()
	t.awaitEndOfPrompt(ctx, before)
	if !t.isOurs() {
		return // The roll was killed, and the shell has taken the terminal.
	}
	if t.echoDiffersFrom(before) {
		// The command has died at its prompt. Half a password must not be left for the shell to read.
		_ = unix.IoctlSetTermios(t.fd, setModesAndDiscardInput, before)
	}
	_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, t.rollGroup)
}

// awaitEndOfPrompt returns once the echo is as it was before and nothing reads the terminal. To take the terminal
// back sooner would garble the answer, since ssh and sudo read it byte by byte, and start again if they are stopped.
func (t terminal) awaitEndOfPrompt(ctx context.Context, before *unix.Termios) {
	const idleLooksNeeded = 3 // One look may fall between two reads.
	idleLooks := 0
	echoWasOff := false
	for idleLooks < idleLooksNeeded && t.isOurs() {
		select {
		case <-ctx.Done():
			return
		case <-t.suspensions:
			t.continueGroup() // The shell does not know of this group, and so could never continue it.
		case <-time.After(promptInterval):
		}
		switch {
		case t.echoDiffersFrom(before):
			echoWasOff = true
			idleLooks = 0
		case mayHaveReader(t.fd, echoWasOff):
			idleLooks = 0
		default:
			idleLooks++
		}
	}
}

func (t terminal) echoDiffersFrom(before *unix.Termios) bool {
	now, err := unix.IoctlGetTermios(t.fd, getModes)
	return err == nil && now.Lflag&unix.ECHO != before.Lflag&unix.ECHO
}

// continueGroup wakes the processes of our group that are stopped.
func (t terminal) continueGroup() { _ = unix.Kill(-t.ownGroup, unix.SIGCONT) }

// HasLent reports whether a process group other than this one's has a terminal, as that of a command does while it
// prompts.
func HasLent(terminal *os.File) bool {
	group, err := foregroundGroup(int(terminal.Fd()))
	return err == nil && group != unix.Getpgrp()
}
