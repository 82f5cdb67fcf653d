package e2e

import (
	"maps"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/virt"
)

const onDrain = "vmdrain.io/on-drain"

// newPair returns a cluster of the nodes n1 and n2, with everything else on n1.
func newPair(t *testing.T, options lab.Options, objects ...metav1.Object) *cluster {
	t.Helper()
	c := newCluster(t, options)
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1", objects...)
	return c
}

// inBothProfiles runs a test against each generation of KubeVirt.
func inBothProfiles(t *testing.T, test func(*testing.T, lab.Options)) {
	t.Helper()
	t.Parallel()
	for _, profile := range []virt.Profile{virt.Legacy, virt.Current} {
		t.Run(string(profile), func(t *testing.T) { test(t, lab.Options{Profile: profile}) })
	}
}

// unmovableVM begins a VM that cannot live-migrate, but could boot on any node.
func unmovableVM(name string) *fixture.Guest {
	return fixture.VM(name, "",
		knob.NotMigratable.To(virtv1.VirtualMachineInstanceReasonHostDeviceNotMigratable).OnGuest)
}

// stoppedByDrain begins a VM whose owner wants it stopped.
func stoppedByDrain(name string) *fixture.Guest {
	return fixture.VM(name, "", fixture.Annotated(onDrain, "stop"))
}

// tiedToN1 makes a VM fit on no other node.
func tiedToN1(spec *virtv1.VirtualMachineInstanceSpec) {
	spec.NodeSelector = map[string]string{"kubernetes.io/hostname": "n1"}
}

// busyVM begins a VM whose migrations go on copying until letCopyEnd.
func busyVM(name string) *fixture.Guest {
	return fixture.VM(name, "", knob.CopyTime.To(time.Hour).OnGuest)
}

func (c *cluster) letCopyEnd(name string) {
	c.t.Helper()
	c.setGuestKnob(name, knob.CopyTime.To(0))
}

func (c *cluster) setGuestKnob(name string, setting knob.Setting) {
	c.t.Helper()
	c.must(c.SetKnob(c.t.Context(), fixture.VM(name, "").Bare().Objects()[0], setting))
}

func (c *cluster) guest(name string) *virtv1.VirtualMachineInstance {
	c.t.Helper()
	vmi, err := c.Virt.VirtualMachineInstances(metav1.NamespaceDefault).Get(c.t.Context(), name, metav1.GetOptions{})
	c.must(err)
	return vmi
}

// vmActions maps the names of VMs to what a drain does with them.
type vmActions map[string]report.VMAction

// wantActions checks the VMs of the report's first node.
func (r *result) wantActions(want vmActions) {
	r.t.Helper()
	got := vmActions{}
	for _, vm := range r.report().Nodes[0].VMs {
		got[vm.Name] = vm.Action
	}
	if !maps.Equal(got, want) {
		r.t.Errorf("%s: the VMs' actions are %v, want %v", r.command, got, want)
	}
}

// wantCause checks that the report's first node gives a reason for an object:
// for its action, for what holds it, or for why it could not be put back.
func (r *result) wantCause(name string, reason report.Reason) *result {
	r.t.Helper()
	node := r.report().Nodes[0]
	findings := slices.Concat(node.Blockers, node.Remaining, node.Unrestored)
	for _, vm := range node.VMs {
		findings = append(findings, report.Finding{Object: report.Object{Name: vm.Name}, Why: vm.Why})
	}
	if !slices.ContainsFunc(findings, func(f report.Finding) bool { return f.Name == name && f.Reason == reason }) {
		r.t.Errorf("%s: the report does not give the reason %s for %s", r.command, reason, name)
	}
	return r
}

// wantRefusal checks that a run was blocked, and wrote nothing but its lock.
func (r *result) wantRefusal() *result {
	r.t.Helper()
	r.wantExit(exitBlocked)
	if len(r.writes()) != len(r.writes("leases")) {
		r.t.Errorf("%s: it is blocked, but wrote %v", r.command, r.writes())
	}
	return r
}
