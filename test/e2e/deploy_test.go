package e2e

import (
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/controlplane"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

const deployDir = checkout + "/deploy/"

// unreleasedLists are the lists that every run makes, and that the released roles do not allow.
func unreleasedLists() []string { return []string{"migrationpolicies", "limitranges"} }

// asShippedAccount installs the shipped roles, and returns a view of the cluster as the Job's user.
func (c *cluster) asShippedAccount() *cluster {
	c.t.Helper()
	return c.asAccountWith(deployDir + "rbac.yaml")
}

func (c *cluster) asAccountWith(roles string) *cluster {
	c.t.Helper()
	c.kubectl("apply", "-f", roles, "-f", deployDir+"account.yaml")
	return c.asAccount("vmdrain")
}

func (c *cluster) asAccount(name string) *cluster {
	c.t.Helper()
	account, err := c.ServiceAccount("vmdrain", name)
	c.must(err)
	view := c.as(account.Kubeconfig)
	view.awaitPermission("list", "nodes")
	view.awaitPermission("patch", "nodes")
	view.awaitPermission("create", "leases", "-n", corev1.NamespaceNodeLease)
	return view
}

// awaitPermission waits for the authorizer to learn of a binding.
func (c *cluster) awaitPermission(request ...string) {
	c.t.Helper()
	c.eventually("the user may "+strings.Join(request, " "), func() bool {
		return c.plainKubectl(append([]string{"auth", "can-i"}, request...)...).start().wait().code == 0
	})
}

// isTrialOfAPod reports whether a request is the dry run of a VM's next pod, which needs a role that the
// shipped account lacks.
func isTrialOfAPod(request controlplane.Request) bool {
	return request.Verb == "create" && request.Resource == "pods" && !request.IsWrite()
}

// wantNothingForbidden also catches the requests whose failure a run tolerates, but for those that a role is
// known to lack.
func (r *result) wantNothingForbidden(lists ...string) *result {
	r.t.Helper()
	lists = append(lists, "configmaps")
	for _, request := range r.requests {
		lacksList := request.Verb == "list" && slices.Contains(lists, request.Resource)
		if request.Code == http.StatusForbidden && !lacksList && !isTrialOfAPod(request) {
			r.t.Errorf("%s: %v", r.command, request)
		}
	}
	return r
}

func TestPlannerRole(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1", fixture.VM("a", ""), fixture.Deployment("solo", 1), fixture.Budget("solo"))
	c.kubectl("apply", "-f", deployDir+"rbac.yaml")
	c.kubectl("create", "clusterrolebinding", "planner", "--clusterrole=vmdrain-planner", "--user=planner")
	user, err := c.User("planner")
	c.must(err)
	planner := c.as(user.Kubeconfig)
	planner.awaitPermission("list", "nodes")

	for _, line := range []string{
		"n1 --dry-run", "check", "restore n1 --dry-run", "roll n1 n2 --dry-run", "status",
		"shutdown --unmovable=stop --dry-run", "restore --all --dry-run",
	} {
		planner.vmdrain(strings.Fields(line + " -o json")...).wantExit(exitOK).wantNothingForbidden()
	}
	for _, line := range []string{"n1", "restore n1", "roll n1 -- true", "shutdown --unmovable=stop"} {
		if writes := planner.vmdrain(strings.Fields(line)...).wantExit(exitError).writes(); len(writes) > 0 {
			t.Errorf("%s tried to write %v", line, writes)
		}
	}
}

func TestDrainerRole(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	pinned := knob.NotMigratable.To("HostDeviceNotLiveMigratable")
	c.addOn("n1",
		fixture.VM("migrated", ""),
		fixture.VM("restarted", "", fixture.Eviction(virtv1.EvictionStrategyNone)),
		fixture.VM("stopped", "", pinned.OnGuest),
		fixture.VM("manual", "", pinned.OnGuest).RunStrategy(virtv1.RunStrategyManual),
		fixture.VM("discarded", "", pinned.OnGuest).Bare(),
		fixture.Deployment("solo", 1), fixture.Budget("solo"))
	drainer := c.asShippedAccount()
	succeed := func(line string) {
		t.Helper()
		drainer.vmdrain(strings.Fields("-o json " + line)...).wantExit(exitOK).wantNothingForbidden()
	}
	wantRunning := func(want map[string]string) {
		t.Helper()
		if got := c.running(); !maps.Equal(got, want) {
			t.Errorf("the VMs run on %v, want %v", got, want)
		}
	}

	const drain = "n1 --unmovable=stop --discard-vm=default/discarded --taint=example.com/patching=true:NoSchedule"
	succeed(drain + " --dry-run=server")
	succeed(drain)
	wantRunning(map[string]string{"migrated": "n2", "restarted": "n2"})
	succeed("restore n1")
	if on := c.running(); on["stopped"] == "" || on["manual"] == "" {
		t.Errorf("the VMs run on %v", on)
	}

	c.kubectl("delete", "vm", "stopped", "manual", "restarted")
	c.eventually("one VM is left", func() bool { return len(c.running()) == 1 })
	succeed("roll n2 --id=a --no-reboot --disable-eviction -- true")
	wantRunning(map[string]string{"migrated": "n1"})
	succeed("n1")
	succeed("restore n1 --bring-back")
	wantRunning(map[string]string{"migrated": "n1"})
}

func TestDrainerRoleCallsADrainOff(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1", fixture.VM("slow", "", knob.CopyTime.To(time.Hour).OnGuest),
		fixture.VM("external", "", fixture.Eviction(virtv1.EvictionStrategyExternal)))
	drainer := c.asShippedAccount()
	evacuating := func() bool {
		return c.kubectl("get", "vmi", "external", "-o", "jsonpath={.status.evacuationNodeName}") != ""
	}

	r := drainer.command("n1").start()
	c.eventually("both VMs are on their way", func() bool { return len(c.Ledger.Copies()) > 0 && evacuating() })
	r.signal(os.Interrupt)
	r.wait().wantExit(exitIncomplete).wantNothingForbidden()
	restore := drainer.vmdrain("restore", "n1").wantExit(exitOK).wantNothingForbidden()
	if len(restore.writes("virtualmachineinstances/evacuate")) == 0 {
		t.Error("it did not ask KubeVirt to call the handover off")
	}
	if on := c.running(); on["slow"] != "n1" || on["external"] != "n1" {
		t.Errorf("the VMs run on %v", on)
	}
}

func TestJobKeepsOffItsNode(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Node("n1"))
	c.addOn("n1", fixture.VM("a", ""))
	drainer := c.asShippedAccount()
	template, err := os.ReadFile(deployDir + "job.yaml")
	c.must(err)
	manifest := filepath.Join(t.TempDir(), "job.yaml")
	c.must(os.WriteFile(manifest, []byte(strings.ReplaceAll(string(template), "node-to-drain", "n1")), 0o600))
	c.kubectl("create", "--validate=strict", "-f", manifest)

	var pod corev1.Pod
	awaitPod := func(what string, holds func() bool) {
		t.Helper()
		c.eventually(what, func() bool {
			pods, err := c.Kube.CoreV1().Pods("vmdrain").List(t.Context(), metav1.ListOptions{})
			c.must(err)
			if len(pods.Items) != 1 {
				return false
			}
			pod = pods.Items[0]
			return holds()
		})
	}
	awaitPod("the scheduler refuses the only node", func() bool {
		return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Reason == corev1.PodReasonUnschedulable
		})
	})
	c.add(fixture.Node("n2"))
	awaitPod("the pod lands on the other node", func() bool { return pod.Spec.NodeName == "n2" })

	// The lab runs no containers, so run what the pod would, as its user.
	drainer.vmdrain(pod.Spec.Containers[0].Args...).wantExit(exitOK).wantNothingForbidden().report()
	if on := c.running()["a"]; on != "n2" {
		t.Errorf("the VM runs on %q", on)
	}
}

// vmWithReferences has to be stopped, and needs one of each thing that is looked up by name.
func vmWithReferences() *fixture.Guest {
	return stoppedByDrain("needy").With(fixture.SecretDisk("keys"),
		fixture.Spec(func(spec *virtv1.VirtualMachineInstanceSpec) {
			settings := &virtv1.ConfigMapVolumeSource{
				LocalObjectReference: corev1.LocalObjectReference{Name: "settings"},
			}
			spec.Volumes = append(spec.Volumes, virtv1.Volume{
				Name:         "settings",
				VolumeSource: virtv1.VolumeSource{ConfigMap: settings},
			})
			spec.ServiceAccountName = "guest"
			spec.Networks = []virtv1.Network{
				{Name: "vlan", NetworkSource: virtv1.NetworkSource{Multus: &virtv1.MultusNetwork{NetworkName: "vlan"}}},
			}
		}))
}

func TestShippedRolesFindWhatIsMissing(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.Secret("keys"), vmWithReferences())
	drainer := c.asShippedAccount()
	drainer.vmdrain("n1").wantRefusal().wantOutput("may not get Secrets", "ConfigMap default/settings does not exist")

	c.kubectl("create", "clusterrolebinding", "secrets", "--clusterrole=vmdrain-secrets",
		"--serviceaccount=vmdrain:vmdrain")
	drainer.awaitPermission("get", "secrets")
	c.kubectl("create", "configmap", "settings")
	drainer.vmdrain("n1").wantRefusal().wantNothingForbidden().wantOutput("ServiceAccount default/guest does not exist")
	c.kubectl("create", "serviceaccount", "guest")
	drainer.vmdrain("n1").wantRefusal().wantOutput("NetworkAttachmentDefinition default/vlan does not exist")
}

func TestReleasedRolesStillPlanDrainAndRestore(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.Secret("keys"), vmWithReferences(), fixture.VM("slow", ""),
		restartedVM("restarted"),
		fixture.Deployment("solo", 1), fixture.Budget("solo"))
	before := c.baseline()
	drainer := c.asAccountWith("testdata/released-rbac.yaml")
	unchecked := []string{
		"may not get Secrets",
		"may not get ConfigMaps",
		"may not get ServiceAccounts",
		"may not get NetworkAttachmentDefinitions",
	}
	for _, line := range []string{"n1 --dry-run", "n1 --dry-run=server", "check", "roll n1 n2 --dry-run"} {
		drainer.vmdrain(strings.Fields(line)...).wantExit(exitOK).wantOutput(unchecked...)
	}

	c.must(c.SetNodeKnob(t.Context(), "n2", knob.FailedMount.To("not yet")))
	drain := drainer.command("n1").start()
	drain.awaitStderr("may not list Events")
	c.must(c.SetNodeKnob(t.Context(), "n2", knob.FailedMount.To("")))
	drain.wait().wantExit(exitOK).wantOutput(unchecked...)
	c.wantRebootable("n1")

	drainer.vmdrain("restore", "n1").wantExit(exitOK)
	c.wantBaseline(before)
}
