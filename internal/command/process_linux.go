package command

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// executable is this very program, even if its file has been replaced since.
func executable() (string, error) { return "/proc/self/exe", nil }

// start makes the command's orphans our children, so that none gets out of sight.
func start(cmd *exec.Cmd) error {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // Without it, only the orphans are missed.
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	runtime.LockOSThread() // Pdeathsig is about the thread.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	if err := cmd.Start(); err != nil {
		return err
	}
	go reapOrphans(exits, cmd.Process.Pid)
	return nil
}

// reapOrphans does for them what init would: a script that waits for one would take a zombie for alive.
func reapOrphans(exits <-chan os.Signal, command int) {
	for range exits {
		for _, p := range processes() {
			if p.zombie && p.parent == os.Getpid() && p.id != command {
				_, _ = unix.Wait4(p.id, nil, unix.WNOHANG, nil)
			}
		}
	}
}

func processes() (table []process) {
	files, _ := filepath.Glob("/proc/[0-9]*/stat") // The pattern is well formed.
	for _, file := range files {
		stat, _ := os.ReadFile(file) // One that has just ended is empty.
		var p process
		var state string
		// "ID (NAME) STATE PARENT", in which the name can be any text.
		if _, err := fmt.Sscan(filepath.Base(filepath.Dir(file))+string(stat[bytes.LastIndexByte(stat, ')')+1:]),
			&p.id, &state, &p.parent); err == nil {
			p.zombie = state == "Z"
			table = append(table, p)
		}
	}
	return table
}
