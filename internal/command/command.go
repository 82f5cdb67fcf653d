// Package command runs the user's programs for a roll, so that none outlives it.
//
// Each runs under a supervisor, which is this program again. The supervisor's stdin is a pipe
// from the roll, which closes however the roll ends. A process group of the command's own would
// be simpler, but could not ask for a password on the terminal, and nothing would end it after a kill.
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

// Run hands on each line of output. A cancellation reaches the command and its descendants as SIGTERM,
// and is waited for: to kill one that is halfway through patching a node would do more harm than good.
// What a command that fails leaves running is ended in the same way.
func (c Command) Run(ctx context.Context, node string, onLine func(string)) error {
	return c.run(ctx, node, endLeftovers, onLine)
}

// Check is Run for a command that may well fail hundreds of times. Only its last line is kept, in the error.
func (c Command) Check(ctx context.Context, node string) error {
	var last string
	err := c.run(ctx, node, keepLeftovers, func(line string) { last = line })
	if err != nil && last != "" {
		return fmt.Errorf("%w: %s", err, c.scrub(last))
	}
	return err
}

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
	stdin, errIn := cmd.StdinPipe()
	stdout, errOut := cmd.StdoutPipe()
	stderr, errErr := cmd.StderrPipe()
	if err := errors.Join(errIn, errOut, errErr, cmd.Start()); err != nil {
		return err
	}
	// The supervisor stays for as long as anything that the command has left may print.
	defer func() { go cmd.Wait() }() //nolint:errcheck // The outcome has come on stdout.
	defer context.AfterFunc(ctx, func() { _ = stdin.Close() })()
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

// readLines leaves out empty lines, breaks very long ones, and takes each frame of a progress bar for one.
func readLines(r io.Reader, onLine func(string)) {
	lines := bufio.NewScanner(r)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if end := bytes.IndexAny(data, "\r\n"); end >= 0 {
			return end + 1, data[:end], nil
		}
		if atEOF && len(data) > 0 || len(data) >= bufio.MaxScanTokenSize {
			return len(data), data, nil
		}
		return 0, nil, nil
	})
	for lines.Scan() {
		if strings.TrimSpace(lines.Text()) != "" {
			onLine(lines.Text())
		}
	}
}
