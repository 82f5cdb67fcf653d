package controlplane

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/programs"
)

// Check returns an error, with the end of its log, if a program has died.
func (p *Plane) Check() error {
	for name, child := range p.running {
		select {
		case <-child.Done():
			return fmt.Errorf("%s has ended:\n%s", name, p.logTail(name))
		default:
		}
	}
	return nil
}

func (p *Plane) waitUntilReady(ctx context.Context) error {
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, bootTimeout, true,
		func(ctx context.Context) (bool, error) {
			if err := p.Check(); err != nil {
				return false, err
			}
			err := p.client.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Timeout(2 * time.Second).
				Do(ctx).Error()
			return err == nil, nil
		})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return fmt.Errorf("the API server is not ready: %w\n%s", err, p.logTail(programs.APIServer))
	}
	return err
}

func (p *Plane) logTail(name string) string {
	const size = 2000
	log, err := os.ReadFile(p.path(name + ".log"))
	if err != nil {
		return err.Error()
	}
	return string(log[max(0, len(log)-size):])
}

func isPortClash(err error) bool {
	return strings.Contains(err.Error(), "address already in use")
}
