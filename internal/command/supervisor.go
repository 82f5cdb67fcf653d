package command

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

// A supervisor is called by this name, with what to do after a failure and then the command.
// It passes the command's output on as its stderr, and then writes the outcome to its stdout.
const (
	supervisorName = "vmdrain-supervisor"

	// endLeftovers and keepLeftovers say what to do with the processes that a failed command leaves running.
	endLeftovers  = "end-leftovers"
	keepLeftovers = "keep-leftovers"

	// succeeded is the outcome of a command that did. Any other is the text of an error.
	succeeded = "succeeded"
)

// outputDelay is how long the outcome waits for the output of processes that a command has left running.
const outputDelay = time.Second

// errTerminated is the outcome of a command that exits 0 after SIGTERM. It has tidied up, and not done its work.
var errTerminated = errors.New("it was terminated before it had finished")

// IsSupervisor reports whether a process with these arguments has to call Supervise, and nothing else.
func IsSupervisor(args []string) bool { return len(args) > 2 && args[0] == supervisorName }

// Supervise runs one command, as the whole work of the process.
func Supervise(args []string) {
	endAfterFailure := args[1] == endLeftovers
	command := Command(args[2:])
	stop := notifyStop()
	reader, writer, err := os.Pipe()
	if err != nil {
		reportOutcome(err)
		return
	}
	forwarded := make(chan struct{})
	go func() {
		defer close(forwarded)
		forwardOutput(reader)
	}()

	endForwarding := forwardKeys()
	endSharing := shareTerminal()
	err = runUntil(stop, command, writer, endAfterFailure)
	endSharing()
	endForwarding()
	select {
	case <-forwarded:
	case <-time.After(outputDelay):
	}
	reportOutcome(err)
	signal.Stop(stop)
	// A process that the command has left running would be killed if it printed to a closed pipe.
	<-forwarded
}

// notifyStop returns a channel that receives when the command has to stop: at a signal, or at the end of stdin.
func notifyStop() chan os.Signal {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // Asking for it would undo nohup.
		signal.Notify(stop, syscall.SIGHUP)
	}
	// Once the roll has gone, a write to it has to fail, and not kill this process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // However it ends, the roll wants the command no longer.
		stop <- syscall.SIGTERM
	}()
	return stop
}

// forwardOutput copies the command's output to stderr. If that fails because the roll has gone, it
// discards the rest, since a closed pipe would kill the command as it tidies up.
func forwardOutput(output io.Reader) {
	_, _ = io.Copy(os.Stderr, output)
	_, _ = io.Copy(io.Discard, output)
}

// reportOutcome writes the outcome to stdout, and closes both streams so that the roll can go on.
func reportOutcome(err error) {
	outcome := succeeded
	if err != nil {
		outcome = err.Error()
	}
	_, _ = os.Stdout.WriteString(outcome)
	_ = os.Stdout.Close()
	_ = os.Stderr.Close()
}

// runUntil runs a command until it exits, or until stop receives and its descendants have ended. It closes output.
func runUntil(stop <-chan os.Signal, command Command, output *os.File, endAfterFailure bool) error {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdout = output
	cmd.Stderr = output
	// A SIGTERM for this process is taken to be for its whole group, or its whole service, and so for the command too.
	terminations := make(chan os.Signal, 1)
	signal.Notify(terminations, syscall.SIGTERM)
	err := start(cmd)
	_ = output.Close()
	if err != nil {
		return err
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	terminated := false
	select {
	case err = <-exited:
	case <-stop:
		signalled := endDescendants()
		terminated = signalled.Has(cmd.Process.Pid)
		err = <-exited
	}
	signal.Stop(terminations) // This waits for a signal that is on its way.
	terminated = terminated || len(terminations) > 0
	if err == nil && terminated {
		err = errTerminated
	}
	mustEnd := endAfterFailure || terminated
	if err != nil && mustEnd {
		endDescendants()
	}
	return err
}
