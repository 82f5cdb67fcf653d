package e2e

import (
	"context"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/updater"
)

const kuredMark = fixture.KuredMark + "=now"

// kuredLocks gives kured's lock to some nodes, or with none takes it away.
func (c *cluster) kuredLocks(nodes ...string) {
	c.t.Helper()
	c.kubectl("annotate", "--overwrite", "daemonset", "kured", fixture.KuredLock+"="+fixture.KuredLockOn(nodes...))
}

// kuredDaemonSet is in the namespace that a lab clears after each test. It has no pods.
func kuredDaemonSet() *appsv1.DaemonSet {
	set := fixture.Kured()
	set.Namespace = fixture.Namespace
	return set
}

// heldVMs returns the names of the VMs that have a hold.
func (c *cluster) heldVMs() []string {
	c.t.Helper()
	holds, err := c.Kube.PolicyV1().PodDisruptionBudgets("").
		List(c.t.Context(), metav1.ListOptions{LabelSelector: "vmdrain.io/hold"})
	c.must(err)
	var names []string
	for _, hold := range holds.Items {
		var record struct{ VM string }
		c.must(json.Unmarshal([]byte(hold.Annotations[recordKey]), &record))
		names = append(names, record.VM)
	}
	slices.Sort(names)
	return names
}

// evictableVM begins a VM that another tool's drain powers off.
func evictableVM(name string, strategy virtv1.VirtualMachineRunStrategy) *fixture.Guest {
	return fixture.VM(name, "", fixture.Eviction(virtv1.EvictionStrategyNone)).RunStrategy(strategy)
}

func standbyPair(name string) *fixture.Group {
	return fixture.All(fixture.Deployment(name, 2, knob.LeaderLease.To(name).OnPod), fixture.Budget(name))
}

// assist starts a run of assist, and waits until it watches.
func (c *cluster) assist(args ...string) *run {
	c.t.Helper()
	r := c.command(append([]string{"assist"}, args...)...).start()
	r.awaitStderr("for other tools' drains")
	return r
}

// stop ends a run of assist as its pod would be ended.
func (r *run) stop() *result {
	r.c.t.Helper()
	r.signal(syscall.SIGTERM)
	return r.wait().wantExit(exitOK)
}

// update starts the Machine Config Operator's stand-in, and returns it and the wait for its end.
func (c *cluster) update(nodes ...string) (*updater.Updater, func()) {
	u := &updater.Updater{Client: c.Kube}
	ended := make(chan error, 1)
	ctx, cancel := context.WithTimeout(c.t.Context(), runLimit)
	c.t.Cleanup(cancel)
	go func() { ended <- u.Update(ctx, "new", nodes...) }()
	return u, func() {
		c.t.Helper()
		c.must(<-ended)
	}
}

// awaitBaseline waits until every VM runs and no record or note is left.
func (c *cluster) awaitBaseline(before baseline) {
	c.t.Helper()
	c.eventually("all is put right", func() bool {
		return len(c.running()) == len(before.VMs) && equality.Semantic.DeepEqual(before, c.editables())
	})
}

func (c *cluster) awaitNote(node string, vms ...string) {
	c.t.Helper()
	c.eventually("the VMs are noted", func() bool {
		note := c.node(node).Annotations[noteKey]
		return note != "" && strings.Count(note, "namespace") == len(vms) &&
			!slices.ContainsFunc(vms, func(vm string) bool { return !strings.Contains(note, vm) })
	})
}

func (c *cluster) evictLauncher(vm string) {
	c.t.Helper()
	c.must(c.tryToEvictLauncher(vm))
}

// tryToEvictLauncher asks once for the eviction of a VM's launcher on n1, if it has one.
func (c *cluster) tryToEvictLauncher(vm string) error {
	c.t.Helper()
	for _, pod := range c.podsOn("n1") {
		if pod.Annotations[virtv1.DomainAnnotation] == vm {
			eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
			return c.Kube.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
				SubResource("eviction").Body(eviction).MaxRetries(0).Do(c.t.Context()).Error()
		}
	}
	return nil
}

func TestAnUpdateHangsAloneAndFinishesWithAssist(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2", "n3"), fixture.KubeVirtComponents())
	c.addOn("n1", fixture.VM("live", ""), standbyPair("operator"))
	c.addOn("n2", evictableVM("manual", virtv1.RunStrategyManual),
		evictableVM("rerun", virtv1.RunStrategyRerunOnFailure))
	c.addOn("n3", evictableVM("always", virtv1.RunStrategyAlways), fixture.Deployment("solo", 1),
		fixture.Budget("solo"))
	before := c.baseline()

	u, awaitEnd := c.update("n1", "n2", "n3")
	c.eventually("the drain has timed out twice", func() bool { return u.FailedDrains.Load() >= 2 })
	c.wantDrainedBut("n1", "operator", "virt-handler")

	assist := c.assist()
	awaitEnd()
	c.awaitBaseline(before)
	assist.awaitStderr("node n3: restored")
	for _, write := range assist.stop().wantOutput("marked by the Machine Config Operator").writes("pods") {
		t.Errorf("it wrote %v", write)
	}
	c.wantGuests(ledger.Crash)
	if slices.Contains(c.Ledger.Shutdowns().VMs(), "live") {
		t.Error("the migratable VM went down")
	}
}

// The lab runs no containers, so this runs what the Deployment's pod would, as its user, and only while it has one.
func TestTheShippedDeploymentGetsASingleNodeThroughAnUpdate(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Node("n1"), fixture.KubeVirtComponents())
	c.add(fixture.VM("live", ""), evictableVM("manual", virtv1.RunStrategyManual),
		evictableVM("rerun", virtv1.RunStrategyRerunOnFailure), standbyPair("operator"))
	c.kubectl("apply", "--validate=strict", "-f", deployDir+"rbac.yaml", "-f", deployDir+"assist.yaml")
	account := c.asAccount("assist")
	before := c.baseline()
	deployment, err := c.Kube.AppsV1().Deployments("vmdrain").Get(t.Context(), "assist", metav1.GetOptions{})
	c.must(err)

	pod, assist := c.runAsPodOf(deployment, account)
	u, awaitEnd := c.update("n1")
	for u.Drains.Load() == 0 {
		c.eventually("its pod is evicted, or the node drained", func() bool {
			return u.Drains.Load() > 0 || !c.isReady(pod)
		})
		for _, write := range assist.stop().writes(evictionResource) {
			if write.Namespace == "vmdrain" {
				t.Errorf("it evicted itself: %v", write)
			}
		}
		pod, assist = c.runAsPodOf(deployment, account)
	}
	awaitEnd()
	c.awaitBaseline(before)
	assist.stop()
	c.wantDowntime("live", "manual", "rerun")
}

func (c *cluster) isReady(pod *corev1.Pod) bool {
	current, err := c.Kube.CoreV1().Pods(pod.Namespace).Get(c.t.Context(), pod.Name, metav1.GetOptions{})
	return err == nil && current.DeletionTimestamp == nil && current.Status.Phase == corev1.PodRunning
}

func (c *cluster) runAsPodOf(deployment *appsv1.Deployment, account *cluster) (pod *corev1.Pod, r *run) {
	c.t.Helper()
	c.eventually("the Deployment has a pod that runs", func() bool {
		pods, err := c.Kube.CoreV1().Pods(deployment.Namespace).List(c.t.Context(), metav1.ListOptions{})
		c.must(err)
		i := slices.IndexFunc(pods.Items, func(p corev1.Pod) bool { return c.isReady(&p) })
		if i >= 0 {
			pod = &pods.Items[i]
		}
		return i >= 0
	})
	return pod, account.assist(append(pod.Spec.Containers[0].Args[1:], "--unmovable=stop")...)
}

func TestAHoldKeepsEveryEvictionOffAVMUntilItHasBeenDealtWith(t *testing.T) {
	const always = virtv1.RunStrategyAlways
	app := fixture.LikePod(fixture.Labels(fixture.AppLabel, "guarded"))
	c := newPair(t, lab.Options{}, evictableVM("plain", always), evictableVM("guarded", always).With(app),
		fixture.Budget("guarded"), evictableVM("bare", always).Bare(), fixture.Deployment("spared", 1))
	c.add(kuredDaemonSet())
	c.kubectl("apply", "-f", deployDir+"rbac.yaml", "-f", deployDir+"assist.yaml")
	c.kubectl("delete", "deployment", "assist", "-n", "vmdrain")
	account := c.asAccount("assist")
	account.awaitPermission("create", "poddisruptionbudgets")
	before := c.baseline()

	assist := account.assist("--migrate-all")
	c.kubectl("annotate", "node", "n1", kuredMark)
	c.kuredLocks("n1")
	assist.awaitStderr("holding 2 VMs (default/bare, default/plain)")
	assist.stop().wantOutput("still holding", "kubectl vmdrain restore n1")

	// A second budget would make that an internal error, at which an updater gives the pod up.
	for _, vm := range []string{"plain", "bare", "guarded"} {
		if err := c.tryToEvictLauncher(vm); !apierrors.IsTooManyRequests(err) {
			t.Errorf("the eviction of %s got %v", vm, err)
		}
	}
	c.vmdrain("status").wantExit(exitOK).wantOutput("an updater is about to drain it", "VM default/bare")

	assist = account.assist("--migrate-all")
	c.kubectl("cordon", "n1")
	assist.awaitStderr("node n1: drained")
	c.eventually("no VM is held", func() bool { return len(c.heldVMs()) == 0 })
	c.kubectl("uncordon", "n1")
	c.kuredLocks()
	c.kubectl("annotate", "node", "n1", fixture.KuredMark+"-")
	c.eventually("all is put right", func() bool { return equality.Semantic.DeepEqual(before, c.editables()) })
	assist.stop().wantNoWritesTo(evictionResource)
	c.wantHosted("n2", "plain", "bare", "guarded")
	c.wantDowntime()
}

func TestAssistBringsBackTheEvictedAndNotTheStopped(t *testing.T) {
	const manual, rerun = virtv1.RunStrategyManual, virtv1.RunStrategyRerunOnFailure
	c := newPair(t, lab.Options{}, unmovableVM("gpu"), evictableVM("evicted-manual", manual),
		evictableVM("evicted-rerun", rerun),
		evictableVM("stopped-manual", manual), evictableVM("stopped-rerun", rerun), evictableVM("quit-manual", manual),
		evictableVM("quit-rerun", rerun))
	c.add(kuredDaemonSet())
	first := c.assist()
	second := c.assist()
	c.kubectl("annotate", "node", "n1", kuredMark)
	c.awaitNote("n1", "evicted-manual", "evicted-rerun", "stopped-manual", "stopped-rerun", "quit-manual", "quit-rerun")
	if status := c.vmdrain("status").wantExit(exitOK); strings.Contains(status.stdout, "n1") {
		t.Errorf("a node that is only marked is out:\n%s", status.stdout)
	}
	c.kuredLocks("n1")
	c.kubectl("cordon", "n1")
	first.awaitStderr("kubectl vmdrain assist -l kubernetes.io/hostname=n1 --restart-vm=default/gpu")
	second.awaitStderr("it holds up n1")
	second.stop()
	c.eventually("no VM is held", func() bool { return len(c.heldVMs()) == 0 })

	c.Ledger.Clear()
	for _, strategy := range []string{"manual", "rerun"} {
		c.evictLauncher("evicted-" + strategy)
		c.must(c.Virt.VirtualMachines(metav1.NamespaceDefault).
			Stop(t.Context(), "stopped-"+strategy, &virtv1.StopOptions{}))
		c.kubectl("patch", "vmi", "quit-"+strategy, "--type=merge", "-p", `{"status":{"phase":"Succeeded"}}`)
	}
	c.awaitNote("n1")
	c.eventually("the evicted run again", func() bool { return len(c.running()) == 3 })

	// Once the blocker is gone, it goes on by itself.
	c.kubectl("annotate", "vm", "gpu", onDrain+"=stop")
	first.awaitStderr("node n1: drained")
	c.wantRebootable("n1")
	c.kubectl("uncordon", "n1")
	c.kuredLocks()
	first.awaitStderr("node n1: restored")
	if log := first.stop().stderr; strings.Count(log, "it holds up n1") != 1 {
		t.Error("the blocker is not reported just once")
	}
	c.wantGuests(ledger.Boot, "evicted-manual", "evicted-rerun", "gpu")
	if events := c.kubectl("get", "events", "--field-selector=reason=DrainBlocked", "-o",
		"jsonpath={.items[*].message}"); strings.Count(events, "VirtualMachine default/gpu") != 1 {
		t.Errorf("the Events say %q", events)
	}
}

func TestAssistLeavesAGuestThatShutItselfDownBeforeItsEviction(t *testing.T) {
	lingers := knob.LauncherLingers.To(time.Second).OnGuest
	c := newPair(t, lab.Options{}, evictableVM("quit", virtv1.RunStrategyManual).With(lingers),
		evictableVM("evicted", virtv1.RunStrategyManual).With(lingers))
	assist := c.assist()
	c.kubectl("annotate", "node", "n1", kuredMark)
	c.awaitNote("n1", "quit", "evicted")
	c.Ledger.Clear()

	c.setGuestKnob("quit", knob.PowerOff.To(true))
	c.eventually("the guest is off", func() bool { return c.guest("quit").IsFinal() })
	c.evictLauncher("quit")
	c.evictLauncher("evicted")

	c.awaitNote("n1")
	assist.awaitStderr("node n1: restored")
	assist.stop()
	c.wantGuests(ledger.Boot, "evicted")
}

func TestWhatWasEvictedWhileAssistWasDeadComesBack(t *testing.T) {
	t.Parallel()
	for name, goOn := range map[string]func(*cluster){
		"assist":  func(c *cluster) { c.assist() },
		"restore": func(c *cluster) { c.vmdrain("restore", "n1").wantExit(exitOK) },
	} {
		t.Run(name, func(t *testing.T) {
			c := newPair(t, lab.Options{}, evictableVM("manual", virtv1.RunStrategyManual),
				evictableVM("rerun", virtv1.RunStrategyRerunOnFailure))
			before := c.baseline()
			assist := c.assist()
			c.kubectl("annotate", "node", "n1", "sriovnetwork.openshift.io/state=Drain_Required")
			c.awaitNote("n1", "manual", "rerun")
			assist.kill()
			c.kubectl("drain", "n1", "--delete-emptydir-data")
			c.kubectl("annotate", "node", "n1", "sriovnetwork.openshift.io/state=Idle", "--overwrite")
			c.kubectl("uncordon", "n1")
			goOn(c)
			c.awaitBaseline(before)
			c.wantGuests(ledger.Boot, "manual", "rerun")
		})
	}
}

func TestAssistLeavesAloneWhatIsNotItsBusiness(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("plain", "ours", "spare"), fixture.Node("other", fixture.NodeLabels("pool", "b")),
		fixture.Node("helped"))
	c.addOn("helped", fixture.Deployment("solo", 1), fixture.Budget("solo"),
		evictableVM("manual", virtv1.RunStrategyManual))
	c.vmdrain("ours").wantExit(exitOK)
	c.kubectl("cordon", "plain")
	marked := c.assist("-l", "pool!=b")
	c.kubectl("annotate", "node", "other", "ours", "spare", kuredMark)
	c.kubectl("cordon", "other")
	c.awaitNote("spare")
	for _, write := range marked.stop().writes() {
		wantNoDiff(t, "what it wrote to", write.Name, "spare")
	}

	c.kubectl("uncordon", "plain")
	onCordon := c.assist("--on-cordon")
	c.kubectl("drain", "helped", "--delete-emptydir-data", "--timeout=1m")
	c.eventually("the VM runs again", func() bool { return len(c.running()) == 1 })
	onCordon.signal(os.Interrupt)
	onCordon.wait().wantExit(exitOK)
	if !c.node("helped").Spec.Unschedulable || !c.node("ours").Spec.Unschedulable {
		t.Error("a cordon was lifted")
	}
}

func TestAnUncordonCallsAnAssistedDrainOff(t *testing.T) {
	c := newPair(t, lab.Options{}, busyVM("busy"))
	before := c.baseline()
	assist := c.assist("--on-cordon")
	c.kubectl("cordon", "n1")
	c.awaitCopies(1)
	c.kubectl("uncordon", "n1")
	c.awaitBaseline(before)
	c.wantNoMigrationLeft()
	c.wantHosted("n1", "busy")
	assist.stop()
}

func TestRestoreWaitsForAVMThatIsBeingEvicted(t *testing.T) {
	c := newPair(t, lab.Options{},
		evictableVM("slow", virtv1.RunStrategyManual).With(knob.ShutdownTime.To(3*time.Second).OnGuest))
	before := c.baseline()
	assist := c.assist()
	c.kubectl("annotate", "node", "n1", kuredMark)
	c.awaitNote("n1", "slow")
	assist.kill()
	c.evictLauncher("slow")
	c.vmdrain("restore", "n1").wantExit(exitOK)
	c.wantGuests(ledger.Boot, "slow")
	c.wantBaseline(before)
}

func TestAStaleNoteStartsNoVMThatADrainHasMoved(t *testing.T) {
	c := newPair(t, lab.Options{}, evictableVM("rerun", virtv1.RunStrategyRerunOnFailure))
	assist := c.assist()
	c.kubectl("annotate", "node", "n1", kuredMark)
	c.awaitNote("n1", "rerun")
	assist.stop()
	c.vmdrain("n1").wantExit(exitOK)
	c.must(c.Virt.VirtualMachines(metav1.NamespaceDefault).Stop(t.Context(), "rerun", &virtv1.StopOptions{}))
	c.must(c.Settle(t.Context()))
	c.vmdrain("restore", "n1").wantExit(exitOK).wantNoWritesTo("virtualmachines", "virtualmachines/start")
}
