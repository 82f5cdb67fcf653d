package main

import (
	"context"
	"fmt"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/controlplane"
)

const (
	shutdownNodes = 10
	shutdownVMs   = 500
	// shutdownLimit is the time within which every VM has to be asked to stop.
	shutdownLimit = 15 * time.Second
)

// shutdown measures how soon the VMs of one rank are all asked to stop, and fails if that is too late.
func (b bench) shutdown(ctx context.Context, _ uint64) error {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	if err := b.setUpShutdown(ctx); err != nil {
		return fmt.Errorf("setting the lab up: %w", err)
	}
	mark, err := b.lab.MarkAudit()
	if err != nil {
		return err
	}
	began := time.Now()
	down, err := b.kubectl(ctx, []string{"vmdrain", "shutdown", "--unmovable=stop"})
	if err != nil {
		return err
	}
	requests, err := b.lab.Requests(mark)
	if err != nil {
		return err
	}
	halts := haltsAmong(requests)
	if stopped := len(b.lab.Ledger.Shutdowns()); len(halts) != shutdownVMs || stopped != shutdownVMs {
		return fmt.Errorf("%d VMs were asked to stop, and %d went down", len(halts), stopped)
	}
	up, err := b.kubectl(ctx, []string{"vmdrain", "restore", "--all"})
	if err != nil {
		return err
	}
	lastAsked := halts[len(halts)-1].Time.Sub(began)
	fmt.Printf("%d VMs of one order on %d nodes.\n\n", shutdownVMs, shutdownNodes)
	fmt.Printf("%-18s %7.1f s\n", "first VM asked", halts[0].Time.Sub(began).Seconds())
	fmt.Printf("%-18s %7.1f s\n", "last VM asked", lastAsked.Seconds())
	const done = "%-18s %7.1f s, with %d requests and %.1f s of CPU\n"
	fmt.Printf(done, "shutdown done", down.wall.Seconds(), down.requests, down.cpu.Seconds())
	fmt.Printf(done, "restore --all done", up.wall.Seconds(), up.requests, up.cpu.Seconds())
	return lab.Expect(lastAsked <= shutdownLimit, "the last VM was not asked to stop within %s", shutdownLimit)
}

func (b bench) setUpShutdown(ctx context.Context) error {
	if err := b.lab.Reset(ctx, lab.Options{}); err != nil {
		return err
	}
	var nodes, vms []metav1.Object
	for i := range shutdownNodes {
		nodes = append(nodes, fixture.Node(fmt.Sprint("n", i+1)))
	}
	for i := range shutdownVMs {
		vms = append(vms, fixture.VM(fmt.Sprint("vm", i), ""))
	}
	if err := b.lab.Add(ctx, nodes...); err != nil {
		return err
	}
	return b.lab.Add(ctx, vms...)
}

// haltsAmong returns the edits of VMs that the API server has accepted.
func haltsAmong(requests []controlplane.Request) []controlplane.Request {
	var halts []controlplane.Request
	for _, request := range requests {
		if request.Verb == "patch" && request.Resource == "virtualmachines" && request.Code == http.StatusOK {
			halts = append(halts, request)
		}
	}
	return halts
}
