package command

import (
	"os"
	"syscall"
)

// inOwnGroup makes a process the first of a new process group, in which Ctrl-C is disabled.
func inOwnGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

// shareTerminal has nothing to do, since any process may read the console.
func shareTerminal() (end func()) { return func() {} }

// forwardKeys has nothing to do, since the roll always gets Ctrl-C.
func forwardKeys() (end func()) { return func() {} }

// terminate has no signal to send.
func terminate(int) {}

// HasLent is always false, since a console has no foreground process group.
func HasLent(*os.File) bool { return false }
