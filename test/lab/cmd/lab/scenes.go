package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

// scene is what runs in a lab, and what to try there.
type scene struct {
	populate func(context.Context, *lab.Lab) error
	hints    string
}

func scenes() map[string]scene {
	return map[string]scene{
		"small": {populateSmall, fmt.Sprintf(`Then try:

  kubectl get vmi,pods,pdb -o wide
  kubectl vmdrain n1 --dry-run
  kubectl vmdrain n1
  kubectl annotate node n1 %s=5s
  kubectl vmdrain restore n1

To see a copy that does not converge, begin with:

  kubectl annotate vmi database --overwrite %s=8Gi`, knob.Reboot, knob.DirtyRate)},
		"window": {populateWindow, "Then follow docs/first-drain.md or docs/window.md."},
	}
}

func vm(name string, gibibytes int, options ...fixture.GuestOption) *fixture.Guest {
	copyTime := time.Second + time.Duration(gibibytes)*125*time.Millisecond
	return fixture.VM(name, "",
		append(options, fixture.Memory(fmt.Sprintf("%dGi", gibibytes)), knob.CopyTime.To(copyTime).OnGuest)...)
}

func populateSmall(ctx context.Context, l *lab.Lab) error {
	if err := l.Add(ctx, fixture.Nodes("n1", "n2", "n3"), fixture.KubeVirtComponents()); err != nil {
		return err
	}
	if err := l.AddOn(ctx, "n2", vm("mail", 4)); err != nil {
		return err
	}
	return l.AddOn(ctx, "n1",
		vm("database", 32, knob.DirtyRate.To("2Gi").OnGuest), vm("files", 16), vm("build-agent", 8), vm("dns", 2),
		fixture.Deployment("web", 3, knob.StartTime.To(500*time.Millisecond).OnPod),
		fixture.Budget("web", fixture.MaxUnavailable("1")),
		fixture.Deployment("license-server", 1), fixture.Budget("license-server"),
	)
}

// populateWindow has something of each kind that an owner has to agree to.
func populateWindow(ctx context.Context, l *lab.Lab) error {
	in := func(namespace string) fixture.GuestOption { return fixture.LikePod(fixture.InNamespace(namespace)) }
	gpu := fixture.LikePod(fixture.Selects(corev1.LabelHostname, "n2"))
	controller := func(name, order string) *fixture.Guest {
		return vm(name, 8, in("directory"), fixture.Eviction(virtv1.EvictionStrategyNone),
			fixture.Annotated("vmdrain.io/order", order),
			knob.NotMigratable.To(virtv1.VirtualMachineInstanceReasonDisksNotMigratable).OnGuest)
	}
	if err := l.Add(ctx, fixture.Nodes("n1", "n2", "n3"), fixture.VirtHandler()); err != nil {
		return err
	}
	for node, objects := range map[string][]metav1.Object{
		"n1": {
			vm("erp-db", 96, in("finance")), vm("erp-app", 32, in("finance")), vm("wiki", 8, in("office")),
			controller("dc1", "1"), controller("dc2", "2"),
			fixture.Deployment("licenses", 1, fixture.InNamespace("office")),
			fixture.Budget("licenses", fixture.BudgetIn("office")),
		},
		"n2": {
			vm("mail", 32, in("office")),
			vm("trainer", 64, in("research"), gpu,
				knob.NotMigratable.To(virtv1.VirtualMachineInstanceReasonHostDeviceNotMigratable).OnGuest),
			fixture.Deployment("console", 1, fixture.InNamespace("platform-ui"), fixture.EmptyDir()),
		},
		"n3": {vm("files", 16, in("office")), vm("build", 16, in("research"))},
	} {
		if err := l.AddOn(ctx, node, objects...); err != nil {
			return err
		}
	}
	return nil
}
