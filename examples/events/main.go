// Command events drains a node with package drain, and prints what happens.
//
//	go run ./examples/events NODE
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/vmdrain/kubectl-vmdrain/pkg/drain"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 1 {
		return errors.New("give the name of one node")
	}
	// A cancelled drain closes the budgets that it opened before it returns.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return err
	}
	client, err := drain.NewClient(config)
	if err != nil {
		return err
	}
	result, err := client.Drain(ctx, drain.Nodes{Names: args}, drain.Options{Timeout: time.Hour, OnEvent: show})
	for _, node := range result.Nodes {
		explain(node)
	}
	if errors.Is(err, drain.ErrIncomplete) {
		return fmt.Errorf("%w; run it again to carry on", err)
	}
	return err
}

func show(event report.Event) {
	if event.Type == report.EventProgress {
		return // These come often, and suit a display that redraws itself.
	}
	switch event.Type {
	case report.EventPlanned:
		for _, node := range event.Plan.Nodes {
			for _, vm := range node.VMs {
				fmt.Printf("plan: %s %s/%s\n", vm.Action, vm.Namespace, vm.Name)
			}
		}
	default:
		fmt.Printf("%s %s: %s\n", event.Type, event.Object, event.Message)
	}
}

func explain(node report.Node) {
	fmt.Printf("%s is %s\n", node.Name, node.Result)
	for _, finding := range slices.Concat(node.AllBlockers(), node.Remaining, node.Unrestored) {
		fmt.Printf("  %s %s: %s\n", finding.Kind, finding.Object, finding.Message)
	}
}
