// Command kubectl-vmdrain is a kubectl and oc plugin that empties a node running
// KubeVirt virtual machines.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/fatih/color"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth"

	"github.com/vmdrain/kubectl-vmdrain/internal/cli"
	"github.com/vmdrain/kubectl-vmdrain/internal/command"
	"github.com/vmdrain/kubectl-vmdrain/pkg/drain"
)

// version is set by the linker.
var version = "devel"

func main() {
	if command.IsSupervisor(os.Args) {
		command.Supervise(os.Args)
		return
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // Asking for it would undo nohup.
		signal.Notify(signals, syscall.SIGHUP)
	}
	// A reader that goes away, as head does, must not kill us with a budget open.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go handleSignals(signals, cancel)
	color.NoColor = true // The spinner would be white, even on white, and knows nothing of NO_COLOR.

	os.Exit(cli.Run(ctx, cli.Process{
		Args:    os.Args,
		Getenv:  os.Getenv,
		Streams: genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr},
		Version: version,
		// The heap is then mostly the snapshot. By default garbage would be left to grow as large again.
		SaveMemory: func() { debug.SetGCPercent(20) },
	}))
}

// handleSignals stops the work in good order at the first signal, and at once at a later SIGINT.
func handleSignals(signals <-chan os.Signal, cancel context.CancelCauseFunc) {
	first := <-signals
	if first == os.Interrupt {
		cancel(drain.ErrInterrupted)
	} else {
		cancel(errors.New("terminated"))
	}
	for received := range signals {
		if received == os.Interrupt {
			time.AfterFunc(time.Second, func() { os.Exit(cli.ExitInterrupted) }) // In case nothing reads stderr.
			fmt.Fprintln(os.Stderr,
				"\nerror: stopped without tidying up, so a PDB may be open: run the command again, or restore the node")
			os.Exit(cli.ExitInterrupted)
		}
	}
}
