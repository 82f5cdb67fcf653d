package command

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	ctrlC = "\x03"
	ctrlZ = "\x1a"

	askForPassword = `{ stty -echo; echo asking; read answer; stty echo; } </dev/tty; echo "got $answer"; `
	awaitGo        = `until [ -e go ]; do sleep 0.01; done; `
)

// session is a stand-in for a roll, in the foreground of a terminal of its own.
type session struct {
	*testing.T
	roll     *exec.Cmd
	keyboard *os.File

	mu      sync.Mutex
	printed []string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// openTerminal returns both ends of a new pseudo-terminal.
func openTerminal(t *testing.T) (keyboard, terminal *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { _ = keyboard.Close() })
	must(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	must(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { _ = terminal.Close() })
	return keyboard, terminal
}

func startSession(t *testing.T, script string) *session {
	self, err := os.Executable()
	must(t, err)
	inFolder(t)
	keyboard, terminal := openTerminal(t)
	s := &session{T: t, roll: exec.Command(self), keyboard: keyboard}
	s.roll.Env = append(os.Environ(), rollVariable+"="+script)
	s.roll.Stdin = terminal
	s.roll.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	output, err := s.roll.StdoutPipe()
	must(t, err)
	must(t, s.roll.Start())
	t.Cleanup(func() {
		_ = s.roll.Process.Kill()
		_ = s.roll.Wait()
	})
	go func() {
		for lines := bufio.NewScanner(output); lines.Scan(); {
			s.mu.Lock()
			s.printed = append(s.printed, lines.Text())
			s.mu.Unlock()
		}
	}()
	return s
}

func (s *session) press(keys string) {
	s.Helper()
	_, err := s.keyboard.WriteString(keys)
	must(s.T, err)
}

// awaitLine waits for a line that no earlier call has seen.
func (s *session) awaitLine(line string) {
	s.Helper()
	eventually(s.T, "the roll has printed "+line, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		i := slices.Index(s.printed, line)
		if i >= 0 {
			s.printed = slices.Delete(s.printed, i, i+1)
		}
		return i >= 0
	})
}

func (s *session) rollHasTerminal() bool {
	group, err := foregroundGroup(int(s.keyboard.Fd()))
	must(s.T, err)
	return group == s.roll.Process.Pid
}

func (s *session) wantSaneTerminal() {
	s.Helper()
	modes, err := unix.IoctlGetTermios(int(s.keyboard.Fd()), getModes)
	must(s.T, err)
	if echoes := modes.Lflag&unix.ECHO != 0; !echoes || !s.rollHasTerminal() {
		s.Errorf("the terminal echoes: %v; the roll has it: %v", echoes, s.rollHasTerminal())
	}
}

func TestCtrlCBetweenTwoPromptsReachesOnlyTheRoll(t *testing.T) {
	s := startSession(t, askForPassword+awaitGo+askForPassword)
	s.awaitLine("asking")
	s.press("first\n")
	s.awaitLine("got first")
	eventually(t, "the roll has the terminal again", s.rollHasTerminal)

	s.press(ctrlC)
	s.awaitLine("interrupt")
	must(t, os.WriteFile("go", nil, 0o600))

	s.awaitLine("asking")
	s.press("second\n")
	s.awaitLine("got second")
	s.awaitLine("<nil>")
	s.wantSaneTerminal()
}

func TestCtrlCAtAPromptReachesBothAndTheEchoComesBack(t *testing.T) {
	s := startSession(t, askForPassword)
	s.awaitLine("asking")
	s.press("hun" + ctrlC)
	s.awaitLine("interrupt")
	s.awaitLine("signal: interrupt")
	s.wantSaneTerminal()
}

func TestCtrlZAtAPromptLeavesNothingStopped(t *testing.T) {
	s := startSession(t, askForPassword)
	s.awaitLine("asking")
	s.press(ctrlZ + "hunter2\n")
	s.awaitLine("got hunter2")
}

func TestAQuestionKeepsTheTerminalUntilItIsAnswered(t *testing.T) {
	s := startSession(t, `read answer </dev/tty; echo "got $answer"; `+awaitGo)
	held := 0
	eventually(t, "the command has had the terminal for half a second", func() bool {
		time.Sleep(promptInterval)
		held++
		if s.rollHasTerminal() {
			held = 0
		}
		return time.Duration(held)*promptInterval > time.Second/2
	})
	s.press("yes\n")
	s.awaitLine("got yes")
	eventually(t, "the roll has the terminal again", s.rollHasTerminal)
}

func TestACommandThatIsTerminatedAtAPromptLeavesNoInput(t *testing.T) {
	s := startSession(t, askForPassword)
	s.awaitLine("asking")
	s.press("hun")
	must(t, s.roll.Process.Signal(syscall.SIGTERM))
	s.awaitLine("signal: terminated")
	s.wantSaneTerminal()

	s.press("ls\n")
	s.awaitLine("typed ls")
}
