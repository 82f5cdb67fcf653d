package e2e

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/controlplane"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/process"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/proxy"
)

// runLimit ends a run that hangs, well before it would end the whole suite.
const runLimit = 2 * time.Minute

// A run is one command. Since kubectl replaces itself with a plugin,
// signals reach the plugin directly.
type run struct {
	c *cluster
	// cmd's Stdin, Env and Dir may be changed before start.
	cmd            *exec.Cmd
	stdout, stderr lockedBuffer
	races          raceLog

	// started is closed once process is set.
	started chan struct{}
	process *process.Process
	began   time.Time
	mark    controlplane.AuditMark
}

// vmdrain runs the plugin to its end.
func (c *cluster) vmdrain(args ...string) *result {
	c.t.Helper()
	return c.command(args...).start().wait()
}

// command prepares a run of the plugin.
func (c *cluster) command(args ...string) *run {
	c.t.Helper()
	return c.program(c.Kubectl(), append([]string{"vmdrain"}, args...)...)
}

// program prepares a run of any program, with kubectl and the plugin on its PATH.
func (c *cluster) program(path string, args ...string) *run {
	c.t.Helper()
	return c.programWith(c.pluginDir, path, args...)
}

// kubectl runs plain kubectl as the administrator, who is not audited, and returns its output.
func (c *cluster) kubectl(args ...string) string {
	c.t.Helper()
	return c.as(c.Admin().Kubeconfig).plainKubectl(args...).start().wait().wantExit(0).stdout
}

// plainKubectl prepares a run of one of kubectl's own commands.
func (c *cluster) plainKubectl(args ...string) *run {
	return c.programWith(c.BinDir, c.Kubectl(), args...)
}

// programWith is program, with the plugins of another folder.
func (c *cluster) programWith(pluginDir, path string, args ...string) *run {
	r := &run{c: c, cmd: exec.Command(path, args...), started: make(chan struct{})}
	r.races = raceLog(c.t.TempDir())
	r.cmd.Env = append(c.Environment(c.kubeconfig, pluginDir), r.races.setting())
	r.cmd.Stdout = &r.stdout
	r.cmd.Stderr = &r.stderr
	r.cmd.WaitDelay = time.Second // A killed plugin's own child may hold the pipes.
	return r
}

func (r *run) start() *run {
	r.c.t.Helper()
	var err error
	r.mark, err = r.c.MarkAudit()
	r.c.must(err)
	r.began = time.Now()
	r.process, err = process.Start(r.cmd)
	r.c.must(err)
	close(r.started)
	r.c.t.Cleanup(r.cleanUp)
	return r
}

// cleanUp kills the run if need be, fails the test if the run had a data race, and logs the output for a
// test that has failed.
func (r *run) cleanUp() {
	t := r.c.t
	r.kill()
	races, err := r.races.read()
	if err != nil {
		t.Error(err)
	}
	if races != "" {
		t.Errorf("%s has a data race:\n%s", r, races)
	}
	if t.Failed() {
		t.Logf("%s: %v\n--- stdout\n%s--- stderr\n%s", r, r.cmd.ProcessState, r.stdout.String(), r.stderr.String())
	}
}

func (r *run) String() string {
	return filepath.Base(r.cmd.Path) + " " + strings.Join(r.cmd.Args[1:], " ")
}

// signal may be called from any goroutine, such as a proxy's hook.
func (r *run) signal(signal os.Signal) {
	<-r.started
	if err := r.process.Signal(signal); err != nil {
		r.c.t.Errorf("signalling %s: %v", r, err)
	}
}

// kill sends SIGKILL and waits for the end. It may be called from any goroutine.
func (r *run) kill() {
	r.signal(os.Kill)
	<-r.process.Done()
}

func (r *run) hasEnded() bool {
	select {
	case <-r.process.Done():
		return true
	default:
		return false
	}
}

// killAtWrite returns a hook that kills the run at its nth write, either
// before that lands or after it has landed with its reply lost.
func (r *run) killAtWrite(n int, lands bool) proxy.Hook {
	return func(_ context.Context, request proxy.Request) proxy.Action {
		switch {
		case request.Write < n:
			return proxy.Pass()
		case request.Write == n && lands:
			return proxy.LoseReply(r.kill)
		case request.Write == n:
			r.kill()
		}
		return proxy.Drop()
	}
}

// awaitStderr waits until the run has written a fragment to stderr.
func (r *run) awaitStderr(fragment string) {
	r.c.t.Helper()
	r.c.eventually(r.String()+" says "+fragment, func() bool { return strings.Contains(r.stderr.String(), fragment) })
}

// wait waits for the run to end, and checks any report that it has printed against the schema.
func (r *run) wait() *result {
	t := r.c.t
	t.Helper()
	select {
	case <-r.process.Done():
	case <-time.After(runLimit):
		t.Fatalf("%s is still running after %v", r, runLimit)
	}
	duration := time.Since(r.began)
	err := r.process.Wait()
	_, exited := errors.AsType[*exec.ExitError](err)
	if !exited && !errors.Is(err, exec.ErrWaitDelay) {
		r.c.must(err)
	}
	checkAnyReport(t, r.String(), r.stdout.String())
	requests, err := r.c.Requests(r.mark)
	r.c.must(err)
	return &result{
		t:        t,
		command:  r.String(),
		stdout:   r.stdout.String(),
		stderr:   r.stderr.String(),
		code:     r.cmd.ProcessState.ExitCode(),
		duration: duration,
		requests: requests,
	}
}

// timedOutAt repeats a run that is meant to time out, with ever longer timeouts, until its output
// shows that it had got as far as the test needs. How long that takes depends on the machine.
func (c *cluster) timedOutAt(fragment string, prepare func(timeout string) *run) *result {
	c.t.Helper()
	for timeout := time.Second; ; timeout *= 2 {
		r := prepare(timeout.String()).start().wait()
		if strings.Contains(r.stdout, fragment) || timeout > runLimit/4 {
			return r
		}
	}
}

// A lockedBuffer can be read while a process writes to it.
type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
