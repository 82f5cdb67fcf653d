package e2e

import (
	"fmt"
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// onTerminal makes the run's stderr a terminal of 80 columns. What is drawn there still goes to r.stderr.
func (r *run) onTerminal() *run {
	c := r.c
	c.t.Helper()
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	c.must(err)
	fd := int(master.Fd())
	c.must(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	c.must(unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 80}))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	c.must(err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	c.must(err)
	c.t.Cleanup(func() { _ = terminal.Close() })

	go func() {
		_, _ = io.Copy(&r.stderr, master) // It ends with an error once nobody has the terminal open.
		_ = master.Close()
	}()
	r.cmd.Stderr = terminal
	r.cmd.Env = append(r.cmd.Env, "TERM=xterm")
	return r
}

func TestTheProgressOfAWideRollIsRedrawnOnATerminal(t *testing.T) {
	const eraseLine = "\x1b[K"
	f := newFleet(t, 0, 1, 0).over("n1", "n2")
	f.addOn("n1", busyVM("slow"))

	roll := f.roll(`echo "patching $VMDRAIN_NODE"; `+holdScript, "--max-unavailable=2", "--no-reboot").
		onTerminal().start()
	roll.awaitStderr(eraseLine)
	roll.awaitStderr("patching n2") // n1 is still being drained.
	f.letCopyEnd("slow")
	roll.awaitStderr("patching n1")
	f.release("n1", "n2")

	roll.wait().wantExit(exitOK)
	f.wantRolled(2)
}
