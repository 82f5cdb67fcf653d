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

// executable returns a path to this very program, even if its file has been replaced since.
func executable() (string, error) { return "/proc/self/exe", nil }

// start starts the command, and has its orphans become children of this process, so that endDescendants finds them.
func start(cmd *exec.Cmd) error {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // Without it, only the orphans are missed.
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	runtime.LockOSThread() // Pdeathsig is sent when the thread that started the command ends.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	if err := cmd.Start(); err != nil {
		return err
	}
	go reapOrphans(exits, cmd.Process.Pid)
	return nil
}

// reapOrphans waits for each orphan that exits, as init would. Otherwise a script that waits for one
// would take its zombie for a running process.
func reapOrphans(exits <-chan os.Signal, command int) {
	for range exits {
		for _, p := range processes() {
			isOrphan := p.parent == os.Getpid() && p.id != command
			if isOrphan && p.zombie {
				_, _ = unix.Wait4(p.id, nil, unix.WNOHANG, nil)
			}
		}
	}
}

// processes lists the system's processes.
func processes() []process {
	var table []process
	files, _ := filepath.Glob("/proc/[0-9]*/stat") // The pattern is well formed.
	for _, file := range files {
		// An error means that the process has just ended.
		if p, err := readProcess(file); err == nil {
			table = append(table, p)
		}
	}
	return table
}

// readProcess parses /proc/ID/stat. That starts with "ID (NAME) STATE PARENT", in which the name can be any text.
func readProcess(file string) (process, error) {
	stat, err := os.ReadFile(file)
	if err != nil {
		return process{}, err
	}
	var p process
	if _, err := fmt.Sscan(string(stat), &p.id); err != nil {
		return process{}, err
	}
	var state string
	afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
	if _, err := fmt.Sscan(string(afterName), &state, &p.parent); err != nil {
		return process{}, err
	}
	p.zombie = state == "Z"
	return p, nil
}
