package command

import (
	"os"
	"os/exec"

	"golang.org/x/sys/unix"
)

func executable() (string, error) { return os.Executable() }

func start(cmd *exec.Cmd) error { return cmd.Start() }

// processes lists the system's processes.
func processes() []process {
	const zombie = 5 // SZOMB
	var table []process
	all, _ := unix.SysctlKinfoProcSlice("kern.proc.all") // Without it, the command is only waited for.
	for _, p := range all {
		table = append(table, process{
			id:     int(p.Proc.P_pid),
			parent: int(p.Eproc.Ppid),
			zombie: p.Proc.P_stat == zombie,
		})
	}
	return table
}
