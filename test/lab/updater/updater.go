// Package updater stands in for OpenShift's Machine Config Operator: its handshake on the
// node, and its drain, which is kubectl's and is tried for ever. Its delays are far shorter.
package updater

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubectl/pkg/drain"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

const (
	prefix = "machineconfiguration.openshift.io/"
	// cordonDelay is the time from the daemon's request to the controller's cordon.
	cordonDelay    = 500 * time.Millisecond
	attemptTimeout = 2 * time.Second
	retryDelay     = 200 * time.Millisecond
)

// An Updater takes one node at a time.
type Updater struct {
	Client kubernetes.Interface
	// NoReboot makes it apply a change that needs only a drain.
	NoReboot bool
	// Drains counts the attempts that have emptied a node, and FailedDrains the others.
	Drains, FailedDrains atomic.Int32
}

// Update gives nodes a configuration. It tries every step until that succeeds, or the context ends.
func (u *Updater) Update(ctx context.Context, config string, nodes ...string) error {
	for _, node := range nodes {
		for _, step := range u.steps(node, config) {
			var last error
			err := wait.PollUntilContextCancel(ctx, retryDelay, true, func(ctx context.Context) (bool, error) {
				last = step(ctx)
				return last == nil, nil
			})
			if err != nil {
				return fmt.Errorf("updating %s: %w, after: %w", node, err, last)
			}
		}
	}
	return nil
}

type step func(context.Context) error

// steps returns what the operator does to one node, in order.
func (u *Updater) steps(node, config string) []step {
	patch := func(format string, args ...any) step {
		return func(ctx context.Context) error {
			_, err := u.Client.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType,
				fmt.Appendf(nil, format, args...), metav1.PatchOptions{})
			return err
		}
	}
	annotate := func(key, value string) step { return patch(`{"metadata":{"annotations":{%q:%q}}}`, key, value) }
	await := func(what string, holds func(*corev1.Node) bool) step {
		return func(ctx context.Context) error {
			current, err := u.Client.CoreV1().Nodes().Get(ctx, node, metav1.GetOptions{})
			if err == nil && !holds(current) {
				err = fmt.Errorf("it is not %s", what)
			}
			return err
		}
	}
	steps := []step{
		await("uncordoned, and so is never picked", func(n *corev1.Node) bool { return !n.Spec.Unschedulable }),
		annotate(prefix+"desiredConfig", config), annotate(prefix+"state", "Working"),
		annotate(prefix+"desiredDrain", "drain-"+config),
		func(context.Context) error {
			time.Sleep(cordonDelay)
			return nil
		},
		patch(`{"spec":{"unschedulable":true}}`),
		func(ctx context.Context) error { return u.drain(ctx, node) },
		annotate(prefix+"lastAppliedDrain", "drain-"+config),
	}
	if !u.NoReboot {
		steps = append(steps, annotate(string(knob.Reboot), "500ms"),
			await("back", func(n *corev1.Node) bool { return knob.Text(knob.Reboot).Of(n) == "" }))
	}
	return append(steps,
		annotate(prefix+"desiredDrain", "uncordon-"+config), patch(`{"spec":{"unschedulable":false}}`),
		annotate(prefix+"lastAppliedDrain", "uncordon-"+config),
		annotate(prefix+"currentConfig", config), annotate(prefix+"state", "Done"))
}

func (u *Updater) drain(ctx context.Context, node string) error {
	err := drain.RunNodeDrain(&drain.Helper{
		Ctx: ctx, Client: u.Client, Force: true, IgnoreAllDaemonSets: true, DeleteEmptyDirData: true,
		GracePeriodSeconds: -1,
		Timeout:            attemptTimeout, EvictErrorRetryDelay: retryDelay, Out: io.Discard, ErrOut: io.Discard,
	}, node)
	if err != nil {
		u.FailedDrains.Add(1)
	} else {
		u.Drains.Add(1)
	}
	return err
}
