// Command kubectl-vmdrain is a kubectl and oc plugin that empties a node running
// KubeVirt virtual machines.
package main

import (
	"context"
	"os"
	"runtime/debug"

	"github.com/fatih/color"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth"

	"github.com/vmdrain/kubectl-vmdrain/internal/cli"
	"github.com/vmdrain/kubectl-vmdrain/internal/command"
)

// version is set by the linker.
var version = "devel"

func main() {
	if command.IsSupervisor(os.Args) {
		command.Supervise(os.Args)
		return
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := newSignalHandler()
	go signals.run(cancel)
	color.NoColor = true // The spinner would be white, even on white, and knows nothing of NO_COLOR.

	os.Exit(cli.Run(ctx, cli.Process{
		Args:    os.Args,
		Getenv:  os.Getenv,
		Streams: genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr},
		Version: version,
		// The heap is then mostly the snapshot. By default garbage would be left to grow as large again.
		SaveMemory:      func() { debug.SetGCPercent(20) },
		DivertInterrupt: signals.divertInterrupt,
	}))
}
