package e2e

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/build"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

const budgetResource = "poddisruptionbudgets"

func ownedByOperator(pdb *policyv1.PodDisruptionBudget) {
	pdb.OwnerReferences = []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "Database", Name: "orders", UID: "1", Controller: new(true)}}
}

func TestBudgetsThatCanPassAreRespected(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(build.Nodes("n1", "n2"))
	slow := knob.StartTime.To(2 * time.Second)
	c.addOn("n1",
		build.Deployment("count", 2).With(slow), build.PDB("count"),
		build.Deployment("percent", 3).With(slow), build.PDB("percent").MinAvailable("60%"),
		build.StatefulSet("unavailable", 3).With(slow), build.PDB("unavailable").MaxUnavailable("1"))
	count, percent, unavailable := c.budget("default", "count"), c.budget("default", "percent"), c.budget("default", "unavailable")

	// Naming a budget is consent, and no order.
	c.vmdrain("n1", "--relax-pdb=default/count", "-o", "json").wantExit(exitOK).wantNoWritesTo(budgetResource).
		wantVerdicts("count respect Satisfiable", "percent respect Satisfiable", "unavailable respect Satisfiable")
	c.wantDrainedBut("n1")
	for _, before := range []*policyv1.PodDisruptionBudget{count, percent, unavailable} {
		wantNoDiff(t, "the fewest Ready pods of "+before.Name, c.historySince(before).fewestHealthy(), before.Status.DesiredHealthy)
	}
}

func TestHopelessBudgetsAreOpenedOnceAndPutBack(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(build.Nodes("n1", "n2"))
	c.addOn("n1",
		build.Deployment("count", 1), build.PDB("count").Annotate("team", "a").Label("tier", "1"),
		build.Deployment("crashing", 2).With(knob.CrashLoop.To(true)), build.PDB("crashing"),
		build.Deployment("operated", 1), build.PDB("operated").Edit(ownedByOperator),
		build.Deployment("percent", 1), build.PDB("percent").MinAvailable("50%"),
		build.StatefulSet("unavailable", 1), build.PDB("unavailable").MaxUnavailable("0%"),
		build.Deployment("unready", 1).With(knob.NeverReady.To(true)), build.PDB("unready"))
	before, err := c.Kube.PolicyV1().PodDisruptionBudgets("default").List(t.Context(), metav1.ListOptions{})
	c.must(err)

	c.vmdrain("n1", "--relax-pdbs=never", "--relax-pdb=default/count", "-o", "json").wantExit(exitBlocked).wantOnlyLocking().
		wantOutput("--relax-pdb=default/percent").
		wantVerdicts("count relax Named", "crashing blocked UnhealthyPods", "operated blocked SingleReplica",
			"percent blocked SingleReplica", "unavailable blocked SingleReplica", "unready blocked UnhealthyPods")

	c.vmdrain("n1", "-o", "json").wantExit(exitOK).wantOutput("down until its replacement is Ready").
		wantVerdicts("count relax SingleReplica", "crashing relax UnhealthyPods", "operated relax SingleReplica",
			"percent relax SingleReplica", "unavailable relax SingleReplica", "unready relax UnhealthyPods")
	c.wantDrainedBut("n1")
	for _, pdb := range before.Items {
		history := c.wantPutBack(&pdb, int(pdb.Status.ExpectedPods))
		if pdb.Status.CurrentHealthy > 0 {
			continue
		}
		for _, version := range history {
			wantNoDiff(t, "the threshold of "+pdb.Name, version.Spec.MinAvailable, pdb.Spec.MinAvailable)
		}
	}
}

func TestBlockingBudgetsAreAllNamed(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(build.Nodes("n1", "n2"))
	c.addOn("n2", build.Deployment("peer", 1).Label("app.kubernetes.io/name", "vault").Label("component", "server").With(knob.CrashLoop.To(true)))
	c.addOn("n1", build.VM("a"),
		build.Deployment("all", 2), build.PDB("all").MinAvailable("100%"),
		build.Deployment("hostpath", 1).HostPath(), build.PDB("hostpath"),
		build.Job("job"), build.PDB("job").MaxUnavailable("1"),
		build.StatefulSet("lone", 1).Label("cnpg.io/cluster", "lone"), build.PDB("lone"),
		build.Deployment("never", 1), build.PDB("never").Annotate("vmdrain.io/relax", "never"),
		build.StatefulSet("operated", 1), build.PDB("operated").Edit(ownedByOperator),
		build.Deployment("pinned", 2).Edit(func(pod *corev1.PodTemplateSpec) {
			pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "n1"}
		}), build.PDB("pinned"),
		build.Deployment("twice", 2).Label("tier", "web"), build.PDB("twice"), build.PDB("twice-too").Selects("tier", "web"),
		build.StatefulSet("vault", 2).Label("app.kubernetes.io/name", "vault").Label("component", "server"),
		build.PDB("vault").Selects("component", "server").MaxUnavailable("1"))

	c.vmdrain("n1", "--relax-pdb=default/never", "--relax-pdb=default/twice", "-o", "json").wantExit(exitBlocked).wantOnlyLocking().
		wantVerdicts("all blocked Unsatisfiable", "hostpath blocked Unsatisfiable", "job blocked Unsatisfiable", "lone blocked SafetyLock",
			"never blocked NeverRelax", "operated blocked SafetyLock", "pinned blocked Unsatisfiable",
			"twice blocked Overlapping", "twice-too blocked Overlapping", "vault blocked SafetyLock")
	c.vmdrain("n1").wantExit(exitBlocked).wantOnlyLocking().
		wantOutput("--relax-pdb=default/all", "--relax-pdb=default/lone", "CloudNativePG", "Database orders", "twice-too", "peer-")
}

func TestNamedBudgetsLoseOnePodAtATime(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(build.Nodes("n1", "n2"))
	c.addOn("n1",
		build.Deployment("all", 3).With(knob.StartTime.To(time.Second)), build.PDB("all").MaxUnavailable("0"),
		build.Pod("bare"), build.PDB("bare").MinAvailable("50%"),
		build.Job("job"), build.PDB("job").MaxUnavailable("1"),
		build.StatefulSet("lock", 1).Label("cnpg.io/cluster", "lock"), build.PDB("lock"))
	all, bare, job, lock := c.budget("default", "all"), c.budget("default", "bare"), c.budget("default", "job"), c.budget("default", "lock")

	c.vmdrain("n1", "--force", "--relax-pdb=default/all", "--relax-pdb=default/bare", "--relax-pdb=default/job", "--relax-pdb=default/lock", "-o", "json").
		wantExit(exitOK).wantVerdicts("all relax Named", "bare relax Named", "job relax Named", "lock relax Named")
	c.wantDrainedBut("n1")
	wantNoDiff(t, "the fewest Ready pods", c.wantPutBack(all, 3).fewestHealthy(), 2)
	for _, before := range []*policyv1.PodDisruptionBudget{bare, job, lock} {
		c.wantPutBack(before, 1)
	}
}

func TestLocksAreWaitedFor(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(build.Nodes("n1", "n2"))
	c.addOn("n1",
		build.StatefulSet("db", 2), build.PDB("db").Selects("role", "primary"),
		build.Deployment("engine", 1).Label("longhorn.io/component", "instance-manager"), build.PDB("engine"))
	c.kubectl("label", "pod", "db-0", "role=primary")
	c.must(c.Settle(t.Context()))

	drain := c.command("n1", "-o", "json").start()
	drain.awaitStderr("the role has moved")
	c.eventually("the replica has moved", func() bool {
		return slices.ContainsFunc(c.readyPodsOf("db"), func(pod corev1.Pod) bool { return pod.Spec.NodeName == "n2" })
	})
	c.wantDrainedBut("n1", "db", "engine")
	c.kubectl("label", "pod", "db-1", "role=primary")
	c.kubectl("label", "pod", "db-0", "role-")
	drain.awaitStderr("Longhorn")
	c.kubectl("delete", "pdb", "engine")

	drain.wait().wantExit(exitOK).wantNoWritesTo(budgetResource).wantVerdicts("db wait SafetyLock", "engine wait SafetyLock")
	c.wantDrainedBut("n1")
}

func TestBudgetsOfASingleNodeCluster(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(build.Node("n1"))
	c.add(build.Deployment("web", 2), build.PDB("web"), build.Deployment("traefik", 1), build.PDB("traefik"))
	before := c.budget("default", "web")

	c.vmdrain("n1", "-o", "json").wantExit(exitOK).wantVerdicts("web relax SingleNode").wantOutput("certificate")
	c.wantDrainedBut("n1", "traefik")
	c.wantPutBack(before, 1)
}

func TestKubeVirtComponentWithNoOtherNode(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(build.Node("n1"), build.PlainNode("n2").Taint("dedicated", "storage", corev1.TaintEffectNoSchedule))
	c.add(build.KubeVirtComponents())
	api, controller := c.budget("kubevirt", "virt-api-pdb"), c.budget("kubevirt", "virt-controller-pdb")

	c.vmdrain("n1", "-o", "json").wantExit(exitOK).
		wantVerdicts("virt-api-pdb relax KubeVirtComponent", "virt-controller-pdb relax KubeVirtComponent")
	c.wantDrainedBut("n1", "virt-handler")
	c.wantPutBack(api, 1)
	c.wantPutBack(controller, 1)
}

func TestActiveAndStandbyPair(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(build.Nodes("n1", "n2", "n3"))
	c.addOn("n1", build.Deployment("pair", 2).With(knob.LeaderLease.To("pair")).With(knob.StartTime.To(time.Second)), build.PDB("pair"))
	before, active := c.budget("default", "pair"), c.readyPodsOf("pair")[0].Name

	view, evictions := c.stopAt(evictionResource)
	drain := view.command("n1", "-o", "json").start()
	if first := evictions.await().Name; first == active {
		t.Fatal("the active pod went before its standby")
	}
	evictions.pass()
	wantNoDiff(t, "the second pod to go", evictions.await().Name, active)
	if !slices.ContainsFunc(slices.Concat(c.podsOn("n2"), c.podsOn("n3")), func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }) {
		t.Error("the active pod went while no standby ran")
	}
	evictions.open()
	drain.wait().wantExit(exitOK).wantVerdicts("pair relax ActiveStandby")
	c.wantDrainedBut("n1")
	c.wantPutBack(before, 1)

	// The pair now runs elsewhere, where it defeats kubectl.
	c.must(c.Settle(t.Context()))
	leader := c.readyPodsOf("pair")[0]
	c.plainKubectl("drain", leader.Spec.NodeName, "--timeout=2s").start().wait().wantExit(exitError).wantOutput("disruption budget")
	wantNoDiff(t, "the leader after kubectl drain", c.readyPodsOf("pair")[0].Name, leader.Name)
}
