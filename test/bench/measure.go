package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/process"
)

// stepLimit ends a set-up and drain that hang.
const stepLimit = 15 * time.Minute

type bench struct {
	lab       *lab.Lab
	pluginDir string
	verbose   bool
}

// cost is what one drain took.
type cost struct {
	wall, cpu time.Duration
	// requests are counted by the API server.
	requests int
	peakRSS  kibibytes
	stdout   []byte
}

// measure sets the lab up afresh, and runs a kubectl command that must drain the node.
func (b bench) measure(ctx context.Context, load workload, args ...string) (cost, error) {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	if err := b.setUp(ctx, load); err != nil {
		return cost{}, fmt.Errorf("setting the lab up: %w", err)
	}
	c, err := b.kubectl(ctx, args)
	if err == nil {
		err = b.verify(ctx, load)
	}
	if err != nil {
		return cost{}, fmt.Errorf("kubectl %s: %w", strings.Join(args, " "), err)
	}
	return c, nil
}

func (b bench) setUp(ctx context.Context, load workload) error {
	if err := b.lab.Reset(ctx, lab.Options{}); err != nil {
		return err
	}
	if err := b.lab.Add(ctx, fixture.Nodes(drainedNode, "n2", "n3", "n4")); err != nil {
		return err
	}
	return b.lab.AddOn(ctx, drainedNode, load.objects()...)
}

func (b bench) kubectl(ctx context.Context, args []string) (cost, error) {
	var stdout, output bytes.Buffer
	cmd := exec.CommandContext(ctx, b.lab.Kubectl(), args...)
	cmd.Env = b.lab.Environment(b.lab.Tester().Kubeconfig, b.pluginDir)
	cmd.Stdout = &stdout
	cmd.Stderr = &output
	mark, err := b.lab.MarkAudit()
	if err != nil {
		return cost{}, err
	}
	began := time.Now()
	child, err := process.Start(cmd)
	if err != nil {
		return cost{}, err
	}
	peak := followPeakRSS(cmd.Process.Pid, child.Done())
	if err := child.Wait(); err != nil {
		return cost{}, fmt.Errorf("%w\n%s%s", err, &output, &stdout)
	}
	wall := time.Since(began)
	if b.verbose {
		fmt.Fprint(os.Stderr, output.String(), stdout.String())
	}
	requests, err := b.lab.Requests(mark)
	return cost{
		wall:     wall,
		cpu:      cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(),
		requests: len(requests),
		peakRSS:  peak,
		stdout:   stdout.Bytes(),
	}, err
}

// verify keeps a drain that cut corners from counting.
func (b bench) verify(ctx context.Context, load workload) error {
	left, err := b.lab.Kube.CoreV1().Pods("").List(ctx, metav1.ListOptions{
		FieldSelector: "status.phase!=Succeeded,status.phase!=Failed,spec.nodeName=" + drainedNode,
	})
	if err != nil {
		return err
	}
	moves := len(b.lab.Ledger.Moves())
	down := len(b.lab.Ledger.Shutdowns())
	return lab.Expect(len(left.Items) == 0 && moves == len(load.guests) && down == 0,
		"%d pods are left, %d VMs moved and %d went down", len(left.Items), moves, down)
}

// kibibytes is an amount of memory, or zero if that is unknown.
type kibibytes int

func (k kibibytes) String() string {
	if k == 0 {
		return "unknown"
	}
	return fmt.Sprintf("%d MiB", k>>10)
}

// followPeakRSS reads Linux's high-water mark until a process is done. The figure
// from wait(2) will not do: it includes the memory of the parent at the fork.
func followPeakRSS(pid int, done <-chan struct{}) kibibytes {
	const interval = 50 * time.Millisecond
	var peak kibibytes
	for {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // It may have ended.
		if _, field, found := strings.Cut(string(status), "VmHWM:"); found {
			_, _ = fmt.Sscan(field, &peak) // The last good reading stands.
		}
		select {
		case <-done:
			return peak
		case <-time.After(interval):
		}
	}
}
