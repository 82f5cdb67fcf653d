package scale_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/controlplane"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/process"
)

// warmUp keeps the start of assist out of the other figures.
const warmUp = 5 * time.Second

// assistRun is a running assist, whose costs can be read.
type assistRun struct {
	lab     *lab.Lab
	pid     int
	logPath string
	// started is where its requests begin in the audit log.
	started controlplane.AuditMark
}

// startAssist runs assist until the benchmark ends, and waits until it watches.
func startAssist(b *testing.B, l *lab.Lab) *assistRun {
	b.Helper()
	log, err := os.Create(filepath.Join(b.TempDir(), "assist.log"))
	must(b, err)
	started, err := l.MarkAudit()
	must(b, err)
	cmd := exec.Command(plugin, "assist", "--migrate-all")
	cmd.Env = l.Environment(l.Tester().Kubeconfig, filepath.Dir(plugin))
	cmd.Stderr = log
	child, err := process.Start(cmd)
	must(b, err)
	b.Cleanup(func() {
		must(b, child.Signal(syscall.SIGTERM))
		must(b, child.Wait())
		must(b, log.Close())
	})
	assist := &assistRun{lab: l, pid: cmd.Process.Pid, logPath: log.Name(), started: started}
	assist.awaitLog(b, "for other tools' drains")
	time.Sleep(warmUp)
	return assist
}

func (a *assistRun) awaitLog(b *testing.B, text string) {
	b.Helper()
	must(b, lab.Eventually(b.Context(), func(context.Context) error {
		log, err := os.ReadFile(a.logPath)
		if err != nil {
			return err
		}
		return lab.Expect(strings.Contains(string(log), text), "assist has not said %q:\n%s", text, log)
	}))
}

// reportStart reports what assist has cost so far.
func (a *assistRun) reportStart(b *testing.B) {
	b.Helper()
	b.ReportMetric(a.requestsSince(b, a.started), "start-requests")
	b.ReportMetric(a.cpuTime(b).Seconds(), "start-cpu-s")
}

// measure reports what assist costs while a phase lasts. The peak of its memory is that since its start.
func (a *assistRun) measure(b *testing.B, phase func(context.Context)) {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.Context(), phaseLimit)
	defer cancel()
	mark, err := a.lab.MarkAudit()
	must(b, err)
	cpuBefore := a.cpuTime(b)
	began := time.Now()
	phase(ctx)
	elapsed := time.Since(began)
	cpu := a.cpuTime(b) - cpuBefore

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(elapsed.Seconds(), "wall-s")
	b.ReportMetric(a.requestsSince(b, mark)/elapsed.Minutes(), "requests/min")
	b.ReportMetric(100*cpu.Seconds()/elapsed.Seconds(), "cpu-%")
	b.ReportMetric(a.peakMebibytes(b), "peak-MiB")
}

// requestsSince counts requests in the audit log, which has those of assist alone.
func (a *assistRun) requestsSince(b *testing.B, mark controlplane.AuditMark) float64 {
	b.Helper()
	requests, err := a.lab.Requests(mark)
	must(b, err)
	return float64(len(requests))
}

// cpuTime returns the user and system time so far: fields 14 and 15 of proc_pid_stat(5).
func (a *assistRun) cpuTime(b *testing.B) time.Duration {
	b.Helper()
	const tick = 10 * time.Millisecond
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", a.pid))
	must(b, err)
	fields := strings.Fields(string(stat))
	var user, system int64
	_, err = fmt.Sscan(fields[13]+" "+fields[14], &user, &system)
	must(b, err)
	return time.Duration(user+system) * tick
}

func (a *assistRun) peakMebibytes(b *testing.B) float64 {
	b.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", a.pid))
	must(b, err)
	_, field, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes float64
	_, err = fmt.Sscan(field, &kibibytes)
	must(b, err)
	return kibibytes / 1024
}
