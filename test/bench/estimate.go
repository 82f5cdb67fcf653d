package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// tolerance is how far from the real time an estimate may be.
const tolerance = 0.25

// A shape is a cluster whose drain is estimated.
type shape struct {
	name string
	// drained have the workload of each node that is drained.
	drained []workload
	// restarts is how many VMs on the first cannot migrate.
	restarts int
}

func shapes(seed uint64) []shape {
	small := workload{
		guests:      slices.Repeat([]int{2, 4, 6}, 5),
		copyPerGiB:  500 * time.Millisecond,
		deployments: 1,
		replicas:    4,
	}
	return []shape{
		{name: "20 mixed VMs, 100 pods", drained: []workload{busyNode(seed)}},
		{
			name:     "3 large VMs, 4 restarts",
			drained:  []workload{{guests: []int{96, 64, 48}, copyPerGiB: 200 * time.Millisecond}},
			restarts: 4,
		},
		{name: "45 small VMs on 3 nodes", drained: []workload{small, small, small}},
	}
}

// estimates drains each shape twice. The first time only other VMs have migrated before, and the second time
// its own have.
func (b bench) estimates(ctx context.Context, seed uint64) (err error) {
	fmt.Printf("%-25s %-10s %9s %9s %7s\n", "CLUSTER", "HISTORY", "ESTIMATE", "REAL", "ERROR")
	for _, s := range shapes(seed) {
		ctx, cancel := context.WithTimeout(ctx, stepLimit)
		worst, failure := b.estimate(ctx, s)
		cancel()
		if failure != nil {
			return fmt.Errorf("%s: %w", s.name, failure)
		}
		if worst > tolerance {
			err = fmt.Errorf("the estimate for %s is more than %.0f%% off", s.name, 100*tolerance)
		}
	}
	return err
}

func (b bench) estimate(ctx context.Context, s shape) (worst float64, err error) {
	nodes, err := b.setUpShape(ctx, s)
	if err != nil {
		return 0, err
	}
	for i, history := range []string{"others'", "its own"} {
		if i > 0 {
			if _, err := b.kubectl(ctx, append([]string{"vmdrain", "restore", "--bring-back"}, nodes...)); err != nil {
				return 0, err
			}
		}
		planning, err := b.kubectl(ctx, append([]string{"vmdrain", "--dry-run", "-o", "json"}, nodes...))
		if err != nil {
			return 0, err
		}
		var planned report.Report
		if err := json.Unmarshal(planning.stdout, &planned); err != nil {
			return 0, err
		}
		drain, err := b.kubectl(ctx, append([]string{"vmdrain"}, nodes...))
		if err != nil {
			return 0, err
		}
		miss := planned.Estimate.Seconds/drain.wall.Seconds() - 1
		fmt.Printf("%-25s %-10s %7.1f s %7.1f s %+6.0f%%\n",
			s.name, history, planned.Estimate.Seconds, drain.wall.Seconds(), 100*miss)
		worst = max(worst, math.Abs(miss))
	}
	return worst, nil
}

// setUpShape gives the cluster its history by draining a node of other VMs, of the same speed. It returns the
// shape's nodes.
func (b bench) setUpShape(ctx context.Context, s shape) (nodes []string, err error) {
	others := workload{guests: []int{4, 4, 8, 8, 12, 12, 16, 16}, copyPerGiB: s.drained[0].copyPerGiB, prefix: "other"}
	if err := b.setUp(ctx, others); err != nil {
		return nil, err
	}
	if _, err := b.kubectl(ctx, []string{"vmdrain", drainedNode}); err != nil {
		return nil, err
	}
	for i, load := range s.drained {
		node := fmt.Sprint("shape", i)
		load.prefix = node
		nodes = append(nodes, node)
		objects := load.objects()
		for j := 0; i == 0 && j < s.restarts; j++ {
			objects = append(objects,
				fixture.VM(fmt.Sprint("restarted", j), "", fixture.Eviction(virtv1.EvictionStrategyNone)))
		}
		if err := b.lab.Add(ctx, fixture.Node(node)); err != nil {
			return nil, err
		}
		if err := b.lab.AddOn(ctx, node, objects...); err != nil {
			return nil, err
		}
	}
	return nodes, nil
}
