package drain_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os/exec"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/rest"

	"github.com/vmdrain/kubectl-vmdrain/pkg/drain"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func newClient() *drain.Client {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	client, err := drain.NewClient(config)
	if err != nil {
		log.Fatal(err)
	}
	return client
}

// An operator gives each attempt a short timeout, and tries again later. The
// next attempt adopts the migrations that are still running.
func ExampleClient_Drain() {
	result, err := newClient().Drain(context.Background(), drain.Nodes{Names: []string{"n1"}}, drain.Options{
		DeleteEmptyDirData: true,
		Timeout:            90 * time.Second,
		OnEvent: func(event report.Event) {
			if event.Type == report.EventDone {
				fmt.Println(event.Object, event.Message)
			}
		},
	})
	switch {
	case err == nil:
		fmt.Println("safe to reboot")
	case errors.Is(err, drain.ErrIncomplete) && !errors.Is(err, drain.ErrNotRestored):
		fmt.Println("try again:", result.Error)
	default:
		fmt.Println("do not retry before an administrator has looked:", err)
	}
}

func ExampleClient_Check() {
	result, err := newClient().Check(context.Background(), drain.Nodes{Selector: labels.Everything()}, drain.Options{})
	if err != nil && !errors.Is(err, drain.ErrBlocked) {
		log.Fatal(err)
	}
	for _, node := range result.Nodes {
		for _, blocker := range node.AllBlockers() {
			fmt.Printf("%s: %s\n", node.Name, blocker)
		}
	}
}

// The workers are patched three at a time. If the four hours run out, the same call on another night does the rest.
func ExampleClient_Roll() {
	workers := drain.Nodes{Selector: labels.SelectorFromSet(labels.Set{"node-role.kubernetes.io/worker": ""})}
	result, err := newClient().Roll(context.Background(), workers, drain.Options{}, drain.RollOptions{
		ID:             "march",
		MaxUnavailable: intstr.FromInt32(3),
		Until:          time.Now().Add(4 * time.Hour),
		Maintain: func(ctx context.Context, node string) error {
			return exec.CommandContext(ctx, "./patch-and-reboot.sh", node).Run()
		},
	})
	for _, node := range result.Nodes {
		fmt.Println(node.Name, node.Result)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleClient_Restore() {
	result, err := newClient().Restore(context.Background(), drain.Nodes{Names: []string{"n1"}},
		drain.RestoreOptions{BringBack: true})
	for _, node := range result.Nodes {
		for _, finding := range node.Unrestored {
			fmt.Printf("%s: %s\n%s\n", finding.Object, finding.Message, finding.Remedy)
		}
	}
	if err != nil {
		log.Fatal(err)
	}
}

// A dump is checked with no cluster at hand. Its n1 has a VM that no other node can take.
func ExampleSavedObjects() {
	saved := drain.SavedObjects{Paths: []string{"../../examples/cluster.yaml"}}
	result, err := saved.Plan(context.Background(), drain.Nodes{Names: []string{"n1"}}, drain.Options{})
	if err != nil && !errors.Is(err, drain.ErrBlocked) {
		log.Fatal(err)
	}
	fmt.Println("n1 is", result.Result)
	for _, blocker := range result.Nodes[0].AllBlockers() {
		fmt.Println(blocker.Object, blocker.Reason, blocker.Flag)
	}
	// Output:
	// n1 is blocked
	// win/dc01 NoTargetNode --stop-vm=win/dc01
}

// Each change of the nodes that are out of service is logged, until the context ends.
func ExampleClient_WatchStatus() {
	err := newClient().WatchStatus(context.Background(), drain.Nodes{}, func(status *report.Status) error {
		for _, node := range status.Nodes {
			log.Printf("%s is %s, with %d VMs left", node.Name, node.State, node.VMsLeft)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
}
