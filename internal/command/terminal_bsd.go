//go:build darwin || dragonfly || freebsd || netbsd || openbsd

package command

import "golang.org/x/sys/unix"

// The requests for a terminal's modes.
const (
	getModes                = unix.TIOCGETA
	setModesAndDiscardInput = unix.TIOCSETAF
)

func foregroundGroup(terminal int) (int, error) { return unix.IoctlGetInt(terminal, unix.TIOCGPGRP) }

// mayHaveReader has to guess, since these systems do not tell. A prompt that turned the echo off is over when the
// echo is back. Any other keeps the terminal until the command ends.
func mayHaveReader(_ int, echoWasOff bool) bool { return !echoWasOff }
