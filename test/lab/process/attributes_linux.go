package process

import "syscall"

// attributes also gives the child a process group of its own, so that Ctrl-C
// reaches only the parent, which then stops its children in order.
func attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
