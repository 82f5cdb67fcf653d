//go:build !linux

package process

import "syscall"

// attributes leaves the child in its parent's process group: with no
// parent-death signal here, Ctrl-C has to reach the child directly.
func attributes() *syscall.SysProcAttr { return nil }
