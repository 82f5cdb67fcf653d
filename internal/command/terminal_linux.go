package command

import (
	"errors"

	"golang.org/x/sys/unix"
)

// The requests for a terminal's modes.
const (
	getModes                = unix.TCGETS
	setModesAndDiscardInput = unix.TCSETSF
)

func foregroundGroup(terminal int) (int, error) {
	group, err := unix.IoctlGetUint32(terminal, unix.TIOCGPGRP)
	return int(group), err
}

// mayHaveReader reports whether a process is waiting in a read of the terminal. Linux lets in one reader at a time,
// so a non-blocking read of no bytes fails just then.
func mayHaveReader(terminal int, _ bool) bool {
	_, err := unix.Read(terminal, nil)
	return errors.Is(err, unix.EAGAIN)
}
