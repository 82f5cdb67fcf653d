//go:build unix

package command

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// inOwnGroup makes a process the leader of a new process group, which the terminal's Ctrl-C does not reach.
func inOwnGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// forwardKeys passes a Ctrl-C or Ctrl-\ on to the roll, which does not get them while the command has the terminal.
// When end returns, all that were pressed have been passed on.
func forwardKeys() (end func()) {
	roll := os.Getppid()
	keys := make(chan os.Signal, 1)
	signal.Notify(keys, syscall.SIGINT, syscall.SIGQUIT)
	var forwarding sync.WaitGroup
	forwarding.Go(func() {
		for key := range keys {
			rollIsAlive := os.Getppid() == roll
			if number, ok := key.(syscall.Signal); ok && rollIsAlive {
				_ = syscall.Kill(roll, number)
			}
		}
	})
	return func() {
		signal.Stop(keys)
		close(keys)
		forwarding.Wait()
	}
}

// terminate sends SIGTERM, and SIGCONT in case the process is stopped, as it is while it waits for the terminal.
// It ignores errors, since the process may have ended or be another user's.
func terminate(id int) {
	_ = syscall.Kill(id, syscall.SIGTERM)
	_ = syscall.Kill(id, syscall.SIGCONT)
}
