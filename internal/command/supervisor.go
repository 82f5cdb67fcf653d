package command

import (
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
	supervisorName              = "vmdrain-supervisor"
	endLeftovers, keepLeftovers = "end-leftovers", "keep-leftovers"
	succeeded                   = "succeeded"
)

// outputDelay is how long the output of what a command has left running is waited for.
const outputDelay = time.Second

// IsSupervisor reports whether a process with these arguments has to call Supervise, and nothing else.
func IsSupervisor(args []string) bool { return len(args) > 2 && args[0] == supervisorName }

// Supervise runs one command, as the whole work of the process.
func Supervise(args []string) {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // Asking for it would undo nohup.
		signal.Notify(stop, syscall.SIGHUP)
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // However it ends, the roll wants the command no longer.
		stop <- syscall.SIGTERM
	}()

	printed := make(chan struct{})
	reader, writer, err := os.Pipe()
	if err == nil {
		go func() {
			defer close(printed)
			// With the roll gone there is nobody to tell, but a closed pipe would kill the command as it tidies up.
			_, _ = io.Copy(os.Stderr, reader)
			_, _ = io.Copy(io.Discard, reader)
		}()
		err = runUntil(stop, args[2:], writer, args[1] == endLeftovers)
		select {
		case <-printed:
		case <-time.After(outputDelay):
		}
		defer func() { <-printed }()
	}
	outcome := succeeded
	if err != nil {
		outcome = err.Error()
	}
	_, _ = os.Stdout.WriteString(outcome)
	_ = os.Stdout.Close()
	_ = os.Stderr.Close()
	signal.Stop(stop)
}

// runUntil runs a command until it ends or is to stop. It closes the output.
func runUntil(stop <-chan os.Signal, command Command, output *os.File, endAfterFailure bool) error {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdout = output
	cmd.Stderr = output
	err := start(cmd)
	_ = output.Close()
	if err != nil {
		return err
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	select {
	case err := <-exited:
		if err != nil && (endAfterFailure || len(stop) > 0) {
			endDescendants()
		}
		return err
	case <-stop:
		endDescendants()
		return <-exited
	}
}
