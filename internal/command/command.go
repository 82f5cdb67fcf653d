// Package command runs the user's programs for a roll, so that none outlives it.
//
// Each runs under a supervisor, which is this program again. The supervisor's stdin is a pipe
// from the roll, which closes however the roll ends. The supervisor and its command are a process
// group of their own, so that Ctrl-C reaches only the roll. They borrow the terminal to ask for a password.
package command

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// Command is a program and its arguments. No shell is involved.
type Command []string

// Find fails if there is no such program, or if the command was pasted from output without its arguments.
func (c Command) Find() error {
	if slices.Contains(c, Redacted) {
		return fmt.Errorf("cannot run %s: put your own words in place of %s", c.program(), Redacted)
	}
	_, err := exec.LookPath(c[0])
	if err == nil {
		return nil
	}
	// Both wrappers repeat the whole first word.
	if lookup, ok := errors.AsType[*exec.Error](err); ok {
		err = lookup.Err
	}
	if path, ok := errors.AsType[*fs.PathError](err); ok {
		err = path.Err
	}
	if c.program() != c[0] {
		return fmt.Errorf(
			"cannot run %s: %w; no shell runs the command, so its first word has to be the program alone",
			c.program(), err)
	}
	return fmt.Errorf("cannot run %s: %w", c.program(), err)
}

// Run runs the command for a node, and calls onLine with each line of its output.
//
// A cancellation reaches the command and its descendants as SIGTERM, and Run waits for them to end: to kill
// one that is halfway through patching a node would do more harm than good. The command has then failed,
// whatever its exit code. If a command fails, the processes that it leaves running are ended in the same way.
func (c Command) Run(ctx context.Context, node string, onLine func(string)) error {
	return c.run(ctx, node, endLeftovers, onLine)
}

// Check is Run for a command that may well fail hundreds of times. Only its last line is kept, in the error,
// and the processes that it leaves running are left alone.
func (c Command) Check(ctx context.Context, node string) error {
	var last string
	err := c.run(ctx, node, keepLeftovers, func(line string) { last = line })
	if err != nil && last != "" {
		return fmt.Errorf("%w: %s", err, c.scrub(last))
	}
	return err
}

// run starts a supervisor for the command, and returns the outcome that it reports.
// afterFailure is endLeftovers or keepLeftovers.
func (c Command) run(ctx context.Context, node, afterFailure string, onLine func(string)) error {
	self, err := executable()
	if err != nil || ctx.Err() != nil {
		return errors.Join(err, context.Cause(ctx))
	}
	cmd := &exec.Cmd{
		Path: self,
		Args: append([]string{supervisorName, afterFailure}, c...),
		Env:  append(os.Environ(), "VMDRAIN_NODE="+node),
	}
	cmd.SysProcAttr = inOwnGroup()
	stdin, stdinErr := cmd.StdinPipe()
	stdout, stdoutErr := cmd.StdoutPipe()
	stderr, stderrErr := cmd.StderrPipe()
	startErr := cmd.Start()
	if err := errors.Join(stdinErr, stdoutErr, stderrErr, startErr); err != nil {
		return err
	}
	// The supervisor stays for as long as a process that the command has left may print, so do not block on it.
	reap := func() { _ = cmd.Wait() } // The outcome comes on stdout.
	defer func() { go reap() }()
	// The end of its stdin tells the supervisor to stop the command.
	unregister := context.AfterFunc(ctx, func() { _ = stdin.Close() })
	defer unregister()
	readLines(stderr, onLine)
	outcome, _ := io.ReadAll(stdout)
	switch string(outcome) {
	case succeeded:
		return nil
	case "":
		return errors.New("its supervisor was killed")
	default:
		return errors.New(string(outcome))
	}
}

// readLines calls onLine with each line that is not empty.
func readLines(r io.Reader, onLine func(string)) {
	lines := bufio.NewScanner(r)
	lines.Split(splitLines)
	for lines.Scan() {
		if strings.TrimSpace(lines.Text()) != "" {
			onLine(lines.Text())
		}
	}
}

// splitLines is a bufio.SplitFunc that also ends a line at a carriage return, as each frame of
// a progress bar does, and breaks a line that is too long for the scanner.
func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if end := bytes.IndexAny(data, "\r\n"); end >= 0 {
		return end + 1, data[:end], nil
	}
	isLast := atEOF && len(data) > 0
	if isLast || len(data) >= bufio.MaxScanTokenSize {
		return len(data), data, nil
	}
	return 0, nil, nil
}
