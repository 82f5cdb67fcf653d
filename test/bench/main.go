// Command bench measures drains in the lab, where a migration is a timer.
//
// Its arguments name the benchmarks to run, and all but the last are the default:
//
//	node       drains a busy node with the plugin, and with kubectl drain
//	window     patches a cluster with a roll, and with loops of kubectl drain
//	estimates  compares the plugin's estimates with the real times
//	shutdown   stops 500 VMs of one order, and starts them again
//	scale      drains ever larger nodes with the plugin alone
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/vmdrain/kubectl-vmdrain/test/lab"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	// KubeVirt's client has put flags of its own on the global set.
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	seed := flags.Uint64("seed", 1, "the seed for the order and the sizes of the VMs")
	pluginDir := flags.String("plugin-dir", "bin", "the `folder` that holds kubectl-vmdrain")
	verbose := flags.Bool("v", false, "print each drain's output when it ends")
	if err := flags.Parse(os.Args[1:]); err != nil {
		return err
	}

	benchmarks := map[string]func(bench, context.Context, uint64) error{
		"node":      bench.compare,
		"window":    bench.window,
		"estimates": bench.estimates,
		"shutdown":  bench.shutdown,
		"scale":     bench.scale,
	}
	names := flags.Args()
	if len(names) == 0 {
		names = []string{"node", "window", "estimates", "shutdown"}
	}
	for _, name := range names {
		if benchmarks[name] == nil {
			return fmt.Errorf("there is no benchmark %q", name)
		}
	}

	dir, err := filepath.Abs(*pluginDir)
	if err != nil {
		return err
	}
	if _, err := exec.LookPath(filepath.Join(dir, "kubectl-vmdrain")); err != nil {
		return fmt.Errorf("build the plugin first, or set -plugin-dir: %w", err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	l, err := lab.Start(ctx, lab.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Stop()) }()

	b := bench{lab: l, pluginDir: dir, verbose: *verbose}
	for _, name := range names {
		if err := benchmarks[name](b, ctx, *seed); err != nil {
			return err
		}
		fmt.Println()
	}
	return nil
}

func (b bench) compare(ctx context.Context, seed uint64) error {
	load := busyNode(seed)
	fmt.Printf("%d VMs and %d pods, seed %d. The floor for the copies is %.1f s.\n\n",
		len(load.guests), load.pods(), seed, load.floor().Seconds())
	ours, err := b.measure(ctx, load, "vmdrain", drainedNode)
	if err != nil {
		return err
	}
	overlapped, err := b.measure(ctx, load, "vmdrain", drainedNode, "--overlap")
	if err != nil {
		return err
	}
	theirs, err := b.measure(ctx, load, "drain", drainedNode, "--ignore-daemonsets", "--delete-emptydir-data")
	if err != nil {
		return err
	}
	fmt.Printf("%-16s %9s %9s %9s %9s\n", "", "TIME", "x FLOOR", "x KUBECTL", "REQUESTS")
	row := func(tool string, c cost) {
		seconds := c.wall.Seconds()
		fmt.Printf("%-16s %7.1f s %9.2f %9.2f %9d\n",
			tool, seconds, seconds/load.floor().Seconds(), seconds/theirs.wall.Seconds(), c.requests)
	}
	row("kubectl vmdrain", ours)
	row("with --overlap", overlapped)
	row("kubectl drain", theirs)
	return nil
}

func (b bench) scale(ctx context.Context, _ uint64) error {
	fmt.Printf("%5s %5s %9s %9s %9s %9s\n", "VMS", "PODS", "TIME", "REQUESTS", "CPU", "PEAK RSS")
	for _, factor := range []int{1, 5, 10} {
		load := scaledNode(factor)
		c, err := b.measure(ctx, load, "vmdrain", drainedNode)
		if err != nil {
			return err
		}
		fmt.Printf("%5d %5d %7.1f s %9d %7.1f s %9s\n",
			len(load.guests), load.pods(), c.wall.Seconds(), c.requests, c.cpu.Seconds(), c.peakRSS)
	}
	return nil
}
