//go:build unix

package scale_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/vmdrain/kubectl-vmdrain/internal/source/files"
	"github.com/vmdrain/kubectl-vmdrain/test/scale"
)

const (
	plugin = "../../bin/kubectl-vmdrain"
	// childVariable makes the test binary do one job on a file and exit. Everything
	// is measured as a fresh process, so that all pay alike for a cold heap.
	childVariable = "VMDRAIN_SCALE_CHILD"
	exitBlocked   = 3
)

// BenchmarkPlan reports the costs of the built plugin as ratios, which vary less
// between machines than seconds do. The targets are 2, 2, 3 and 12 at most.
func BenchmarkPlan(b *testing.B) {
	if _, err := os.Stat(plugin); err != nil {
		b.Fatalf("run `make build` first: %v", err)
	}
	full, size := generate(b, scale.Full())
	tenth, _ := generate(b, scale.Tenth())
	var decode, plan, check, small samples
	for b.Loop() {
		decode.run(b, child(b, "decode", full))
		plan.run(b, exec.CommandContext(b.Context(), plugin, scale.NodeName(1), "-f", full, "-o", "json"))
		check.run(b, exec.CommandContext(b.Context(), plugin, "check", "-f", full, "-o", "json"))
		small.run(b, exec.CommandContext(b.Context(), plugin, scale.NodeName(1), "-f", tenth, "-o", "json"))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(size/1e6, "file-MB")
	b.ReportMetric(plan.median(), "plan-s")
	b.ReportMetric(plan.median()/decode.median(), "plan/decode")
	b.ReportMetric(check.median()/plan.median(), "check/plan")
	b.ReportMetric(max(plan.peakBytes, check.peakBytes)/size, "rss/file")
	b.ReportMetric(plan.median()/small.median(), "full/tenth")
}

// BenchmarkGrowth reports, for each shape of cluster, what ten times the size costs a check and the dry run of a roll
// of every node, and what that dry run costs beside the check. The targets are 15 and 2 at most. It goes by CPU time,
// which depends little on the number of cores or on what else they are doing.
func BenchmarkGrowth(b *testing.B) {
	for _, shape := range scale.Shapes() {
		b.Run(shape.Name, func(b *testing.B) {
			small, _ := generate(b, shape.Small)
			large, _ := generate(b, shape.Large)
			rollAll := []string{"roll", "-l", corev1.LabelHostname, "--dry-run", "--max-unavailable"}
			check := growth{args: []string{"check"}}
			narrow := growth{args: slices.Concat(rollAll, []string{"1"})}
			wide := growth{args: slices.Concat(rollAll, []string{"4"})}
			fifth := growth{args: slices.Concat(rollAll, []string{"20%"})}
			for b.Loop() {
				check.run(b, small, large)
				narrow.run(b, small, large)
				wide.run(b, small, large)
				fifth.run(b, small, large)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(check.large.meanCPU(), "check-cpu-s")
			b.ReportMetric(check.ratio(), "check-x10")
			b.ReportMetric(narrow.ratio(), "roll-x10")
			b.ReportMetric(wide.ratio(), "wide-x10")
			b.ReportMetric(fifth.ratio(), "fifth-x10")
			b.ReportMetric(narrow.timesThatOf(&check), "roll/check")
			b.ReportMetric(wide.timesThatOf(&check), "wide/check")
			b.ReportMetric(fifth.timesThatOf(&check), "fifth/check")
		})
	}
}

// growth has the costs of one command on a cluster, and on one of ten times the size.
type growth struct {
	args         []string
	small, large samples
}

// run runs the command on both clusters. The small one is quick, and varies more, so it gets several runs.
func (g *growth) run(b *testing.B, small, large string) {
	b.Helper()
	on := func(path string) *exec.Cmd {
		return exec.CommandContext(b.Context(), plugin, slices.Concat(g.args, []string{"-f", path, "-o", "json"})...)
	}
	for range 3 {
		g.small.run(b, on(small))
	}
	g.large.run(b, on(large))
	// A roll that is refused may have done less work than a whole one, or have tried several orders.
	if g.small.blocked || g.large.blocked {
		b.Logf("%v is blocked on the small cluster: %t, on the large: %t", g.args, g.small.blocked, g.large.blocked)
	}
}

func (g *growth) ratio() float64 { return g.large.meanCPU() / g.small.meanCPU() }

// timesThatOf returns the cost over that of another command, on whichever cluster that is higher.
func (g *growth) timesThatOf(other *growth) float64 {
	return max(g.small.meanCPU()/other.small.meanCPU(), g.large.meanCPU()/other.large.meanCPU())
}

// BenchmarkCapacity reports what --make-room and --failover cost a check of 100 nodes and 5,000 VMs at 85% full. The
// targets are 60 s, and twice the memory of a plain check. A VM of 128 GiB fits on no other node as things stand.
func BenchmarkCapacity(b *testing.B) {
	for _, largest := range []int{32, 128} {
		b.Run(fmt.Sprintf("largest-%d-GiB", largest), func(b *testing.B) {
			path, _ := generate(b, scale.Size{Nodes: 100, FullVMs: 5000, LargestVM: largest})
			checkWith := func(flags ...string) *exec.Cmd {
				args := append([]string{"check", "-f", path, "-o", "json"}, flags...)
				return exec.CommandContext(b.Context(), plugin, args...)
			}
			var check, room, failover samples
			for b.Loop() {
				check.run(b, checkWith())
				room.run(b, checkWith("--make-room"))
				failover.run(b, checkWith("--failover=1"))
			}
			b.Logf("blocked: check %t, --make-room %t, --failover %t", check.blocked, room.blocked, failover.blocked)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(check.median(), "check-s")
			b.ReportMetric(room.median(), "room-s")
			b.ReportMetric(failover.median(), "failover-s")
			b.ReportMetric(room.peakBytes/check.peakBytes, "room-rss/check")
			b.ReportMetric(failover.peakBytes/check.peakBytes, "failover-rss/check")
		})
	}
}

// BenchmarkBudgets reports what ten times the PDBs of a namespace cost a check. The target is 15 at most.
func BenchmarkBudgets(b *testing.B) {
	many, _ := generate(b, scale.Size{Nodes: 20, SetBudgets: 5000})
	few, _ := generate(b, scale.Size{Nodes: 20, SetBudgets: 500})
	var full, tenth samples
	for b.Loop() {
		full.run(b, exec.CommandContext(b.Context(), plugin, "check", "-f", many, "-o", "json"))
		tenth.run(b, exec.CommandContext(b.Context(), plugin, "check", "-f", few, "-o", "json"))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(full.median(), "check-s")
	b.ReportMetric(full.median()/tenth.median(), "full/tenth")
}

// BenchmarkYAML reports the costs of a plan from the same cluster as one YAML list.
func BenchmarkYAML(b *testing.B) {
	asJSON, _ := generate(b, scale.Full())
	path := filepath.Join(b.TempDir(), "cluster.yaml")
	// A child's peak memory is at least that of its parent, which must therefore stay small.
	convert := child(b, "convert", asJSON)
	convert.Args = append(convert.Args, path)
	new(samples).run(b, convert)
	var plan samples
	for b.Loop() {
		plan.run(b, exec.CommandContext(b.Context(), plugin, scale.NodeName(1), "-f", path, "-o", "json"))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(sizeOf(b, path)/1e6, "file-MB")
	b.ReportMetric(plan.median(), "plan-s")
	b.ReportMetric(plan.peakBytes/sizeOf(b, path), "rss/file")
}

// BenchmarkLoad reports the loader's share of those costs.
func BenchmarkLoad(b *testing.B) {
	full, size := generate(b, scale.Full())
	var decode, load samples
	for b.Loop() {
		decode.run(b, child(b, "decode", full))
		load.run(b, child(b, "load", full))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(size/1e6, "file-MB")
	b.ReportMetric(load.median(), "load-s")
	b.ReportMetric(load.median()/decode.median(), "load/decode")
	b.ReportMetric(load.peakBytes/size, "rss/file")
}

func TestMain(m *testing.M) {
	job := os.Getenv(childVariable)
	if job == "" {
		os.Exit(m.Run())
	}
	if err := runChild(job, os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runChild(job, path string) error {
	if job == "load" {
		_, err := files.Load(context.Background(), []string{path}, nil)
		return err
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if job == "convert" {
		data, err = yaml.JSONToYAML(data)
		return errors.Join(err, os.WriteFile(os.Args[2], data, 0o600))
	}
	var tree any
	return json.Unmarshal(data, &tree)
}

func child(b *testing.B, job, path string) *exec.Cmd {
	b.Helper()
	self, err := os.Executable()
	if err != nil {
		b.Fatal(err)
	}
	cmd := exec.CommandContext(b.Context(), self, path)
	cmd.Env = append(os.Environ(), childVariable+"="+job)
	return cmd
}

func generate(b *testing.B, size scale.Size) (path string, fileBytes float64) {
	b.Helper()
	path = filepath.Join(b.TempDir(), "cluster.json")
	file, err := os.Create(path)
	if err != nil {
		b.Fatal(err)
	}
	if err := errors.Join(scale.Write(file, size, 1), file.Close()); err != nil {
		b.Fatal(err)
	}
	return path, sizeOf(b, path)
}

func sizeOf(b *testing.B, path string) float64 {
	b.Helper()
	info, err := os.Stat(path)
	if err != nil {
		b.Fatal(err)
	}
	return float64(info.Size())
}

// samples are the costs of several runs of one command.
type samples struct {
	seconds   []float64
	peakBytes float64
	// cpu is the sum of all the runs.
	cpu time.Duration
	// blocked is set if the last run was refused.
	blocked bool
}

func (s *samples) run(b *testing.B, cmd *exec.Cmd) {
	b.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	cmd.Env = append(cmd.Environ(), "KUBECONFIG="+os.DevNull)
	start := time.Now()
	if err := cmd.Run(); err != nil && cmd.ProcessState.ExitCode() != exitBlocked {
		b.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
	s.blocked = cmd.ProcessState.ExitCode() == exitBlocked
	s.seconds = append(s.seconds, time.Since(start).Seconds())
	s.cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()

	usage, ok := cmd.ProcessState.SysUsage().(*syscall.Rusage)
	if !ok {
		b.Fatal("this system does not report peak memory")
	}
	peak := float64(usage.Maxrss)
	if runtime.GOOS != "darwin" {
		peak *= 1024
	}
	s.peakBytes = max(s.peakBytes, peak)
}

func (s *samples) median() float64 {
	return slices.Sorted(slices.Values(s.seconds))[len(s.seconds)/2]
}

func (s *samples) meanCPU() float64 { return s.cpu.Seconds() / float64(len(s.seconds)) }
