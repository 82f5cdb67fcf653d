package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

const (
	// clusterSlots is KubeVirt's default limit on the migrations in a cluster.
	clusterSlots = 5
	rebootTime   = 10 * time.Second
)

// A fleet has the workload of each node that a window patches.
type fleet []workload

func newFleet(seed uint64) (f fleet) {
	random := rand.New(rand.NewPCG(seed, 0))
	sizes := []int{4, 4, 8, 8, 16}
	for i, count := range []int{9, 8, 7, 6, 6, 5, 4, 3} {
		load := workload{copyPerGiB: 250 * time.Millisecond, prefix: nodeName(i)}
		for range count {
			load.guests = append(load.guests, sizes[random.IntN(len(sizes))])
		}
		f = append(f, load)
	}
	return f
}

func nodeName(i int) string { return fmt.Sprint("n", i+1) }

// floor is a time that no window of some width can beat: each VM moves once, and nothing but copies and
// reboots takes time.
func (f fleet) floor(width int) time.Duration {
	var copies time.Duration
	for _, load := range f {
		copies += load.totalCopyTime()
	}
	rounds := (len(f) + width - 1) / width
	return max(copies/clusterSlots+rebootTime, time.Duration(rounds)*rebootTime)
}

// window patches a fleet with a roll, and with loops of kubectl drain.
func (b bench) window(ctx context.Context, seed uint64) error {
	f := newFleet(seed)
	fmt.Printf("A window: %d nodes that take %s to reboot, seed %d.\n\n", len(f), rebootTime, seed)
	fmt.Printf("%-26s %9s %9s %9s %11s\n", "", "TIME", "FLOOR", "x FLOOR", "MIGRATIONS")
	for _, run := range []struct {
		name  string
		width int
		patch func(context.Context, fleet, int) error
	}{
		{"roll --max-unavailable=3", 3, b.roll},
		{"3 loops of kubectl drain", 3, b.loops},
		{"roll", 1, b.roll},
		{"1 loop of kubectl drain", 1, b.loops},
	} {
		ctx, cancel := context.WithTimeout(ctx, stepLimit)
		took, err := b.measureWindow(ctx, f, func() error { return run.patch(ctx, f, run.width) })
		cancel()
		if err != nil {
			return fmt.Errorf("%s: %w", run.name, err)
		}
		floor := f.floor(run.width).Seconds()
		fmt.Printf("%-26s %7.1f s %7.1f s %9.2f %11d\n",
			run.name, took.Seconds(), floor, took.Seconds()/floor, len(b.lab.Ledger.Moves()))
	}
	return nil
}

func (b bench) measureWindow(ctx context.Context, f fleet, patch func() error) (time.Duration, error) {
	if err := b.lab.Reset(ctx, lab.Options{}); err != nil {
		return 0, err
	}
	for i, load := range f {
		if err := b.lab.Add(ctx, fixture.Node(nodeName(i))); err != nil {
			return 0, err
		}
		if err := b.lab.AddOn(ctx, nodeName(i), load.objects()...); err != nil {
			return 0, err
		}
	}
	began := time.Now()
	if err := patch(); err != nil {
		return 0, err
	}
	down := b.lab.Ledger.Shutdowns()
	return time.Since(began), lab.Expect(len(down) == 0, "%v went down", down.VMs())
}

func (b bench) roll(ctx context.Context, f fleet, width int) error {
	args := []string{"vmdrain", "roll", fmt.Sprint("--max-unavailable=", width)}
	for i := range f {
		args = append(args, nodeName(i))
	}
	_, err := b.kubectl(ctx,
		append(args, "--", "sh", "-c",
			fmt.Sprintf(`kubectl annotate node "$VMDRAIN_NODE" %s=%s`, knob.Reboot, rebootTime)))
	return err
}

// loops is how a Machine Config pool works: each loop takes the next node as soon as its last is back.
func (b bench) loops(ctx context.Context, f fleet, width int) error {
	loops, ctx := errgroup.WithContext(ctx)
	loops.SetLimit(width)
	for i := range f {
		loops.Go(func() error { return b.drainAndReboot(ctx, nodeName(i)) })
	}
	return loops.Wait()
}

func (b bench) drainAndReboot(ctx context.Context, name string) error {
	if _, err := b.kubectl(ctx, []string{"drain", name, "--ignore-daemonsets", "--delete-emptydir-data"}); err != nil {
		return err
	}
	if err := b.lab.SetNodeKnob(ctx, name, knob.Reboot.To(rebootTime)); err != nil {
		return err
	}
	err := lab.Eventually(ctx, func(ctx context.Context) error {
		node, err := b.lab.Kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return lab.Expect(knob.Reboot.Of(node, 0) == 0, "%s is rebooting", name)
	})
	if err != nil {
		return err
	}
	_, err = b.kubectl(ctx, []string{"uncordon", name})
	return err
}
