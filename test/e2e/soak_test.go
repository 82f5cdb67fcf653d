package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/drain"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/updater"
)

var soakRounds = flag.Int("soak.rounds", 6, "how many drains and restores the soak has")

// envMeasured makes the test binary the copy of assist that is measured, in a process with nothing else in it.
const envMeasured = "VMDRAIN_E2E_MEASURED"

type footprint struct {
	HeapBytes  uint64
	Goroutines int
}

// runMeasured assists until its input ends, and answers each line of that with its footprint.
func runMeasured() error {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	client, err := drain.NewClient(config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		var err error
		for questions := bufio.NewScanner(os.Stdin); questions.Scan() && err == nil; {
			var stats runtime.MemStats
			runtime.GC()
			runtime.GC() // The first only empties the pools.
			runtime.ReadMemStats(&stats)
			err = json.NewEncoder(os.Stdout).Encode(footprint{stats.HeapAlloc, runtime.NumGoroutine()})
		}
		cancel(errors.Join(errors.New("no more input"), err))
	}()
	return client.Assist(ctx, drain.Options{OnEvent: func(event report.Event) {
		if event.Type != report.EventProgress {
			fmt.Fprintln(os.Stderr, event.Time.Format("15:04:05"), event.Node, event.Object, event.Message)
		}
	}}, drain.AssistOptions{})
}

// TestSoak has one copy of assist live through it all. In some rounds that is frozen, and another copy
// does the work and is killed at one of its writes. In others the API server is restarted in mid-drain.
func TestSoak(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.VM("live", ""), evictableVM("manual", virtv1.RunStrategyManual),
		evictableVM("rerun", virtv1.RunStrategyRerunOnFailure),
		fixture.Deployment("solo", 1), fixture.Budget("solo"))
	before := c.baseline()
	measured := c.programWith(c.BinDir, os.Args[0])
	measured.cmd.Env = append(measured.cmd.Env, envMeasured+"=true")
	measured.cmd.Stdout = nil
	questions, err := measured.cmd.StdinPipe()
	c.must(err)
	answers, err := measured.cmd.StdoutPipe()
	c.must(err)
	measured.start().awaitStderr("watching")
	measure := func() (f footprint) {
		_, err := fmt.Fprintln(questions)
		c.must(err)
		c.must(json.NewDecoder(answers).Decode(&f))
		return f
	}
	// A request in flight has goroutines of its own.
	atRest := func() footprint {
		least := measure()
		for range 50 {
			f := measure()
			least = footprint{min(least.HeapBytes, f.HeapBytes), min(least.Goroutines, f.Goroutines)}
		}
		return least
	}

	var early footprint
	for round := range *soakRounds {
		c.soakRound(round, measured)
		c.awaitBaseline(before)
		c.eventually("no lock is left", func() bool { return len(c.locks()) == 0 })
		if round+1 == min(10, *soakRounds/2) {
			early = atRest()
		}
	}
	t.Logf("early on: %+v", early)
	c.eventually("its footprint is as it was early on", func() bool {
		const slack = 1.1
		late := atRest()
		t.Logf("after %d rounds: %+v", *soakRounds, late)
		return late.Goroutines <= early.Goroutines && float64(late.HeapBytes) <= slack*float64(early.HeapBytes)
	})
	c.must(questions.Close())
	measured.wait().wantExit(exitOK)
	// After a restart of the API server the ledger may take a shutdown for a crash, so both count alike.
	wantNoDiff(t, "the boots", c.Ledger.Boots().VMs(), c.Ledger.Shutdowns().VMs())
	wantNoDiff(t, "the shutdowns", c.Ledger.Shutdowns().VMs(),
		slices.Concat(slices.Repeat([]string{"manual"}, *soakRounds), slices.Repeat([]string{"rerun"}, *soakRounds)))
}

func (c *cluster) soakRound(round int, measured *run) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), runLimit)
	defer cancel()
	node := []string{"n1", "n2"}[round%2]
	ended := make(chan error, 1)
	update := func() {
		ended <- (&updater.Updater{Client: c.Kube, NoReboot: true}).Update(ctx, fmt.Sprint(round), node)
	}
	switch {
	case round%20 == 1:
		go update()
		c.eventually("the node is cordoned", func() bool { return c.node(node).Spec.Unschedulable })
		c.must(c.RestartAPIServer(ctx))
	case round%5 == 4:
		measured.signal(syscall.SIGSTOP)
		through, faults := c.proxied()
		victim := through.assist()
		// The first writes are the holds and the note, by which another copy knows what ran.
		faults.SetHook(victim.killAtWrite(2+round/5%12, round%2 == 0))
		go update()
		select {
		case <-victim.process.Done():
		case <-ctx.Done():
		}
		c.shortenLock()
		measured.signal(syscall.SIGCONT)
	default:
		go update()
	}
	c.must(<-ended)
}
