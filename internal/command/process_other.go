//go:build !linux && !darwin

package command

import (
	"os"
	"os/exec"
)

func executable() (string, error) { return os.Executable() }

func start(cmd *exec.Cmd) error { return cmd.Start() }

// processes lists none, since Windows has no SIGTERM. A command is only waited for.
func processes() []process { return nil }
