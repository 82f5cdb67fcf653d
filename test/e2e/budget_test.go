package e2e

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

const budgetResource = "poddisruptionbudgets"

func ownedByOperator(pdb *policyv1.PodDisruptionBudget) {
	pdb.OwnerReferences = []metav1.OwnerReference{
		{APIVersion: "example.com/v1", Kind: "Database", Name: "orders", UID: "1", Controller: new(true)},
	}
}

func TestBudgetsThatCanPassAreRespected(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	slow := knob.StartTime.To(2 * time.Second)
	c.addOn("n1",
		fixture.Deployment("count", 2, slow.OnPod), fixture.Budget("count"),
		fixture.Deployment("percent", 3, slow.OnPod), fixture.Budget("percent", fixture.MinAvailable("60%")),
		fixture.StatefulSet("unavailable", 3, slow.OnPod), fixture.Budget("unavailable", fixture.MaxUnavailable("1")))
	count := c.budget("default", "count")
	percent := c.budget("default", "percent")
	unavailable := c.budget("default", "unavailable")

	// Naming a budget is consent, and no order.
	c.vmdrain("n1", "--relax-pdb=default/count", "-o", "json").wantExit(exitOK).wantNoWritesTo(budgetResource).
		wantVerdicts("count respect Satisfiable", "percent respect Satisfiable", "unavailable respect Satisfiable")
	c.wantDrainedBut("n1")
	for _, before := range []*policyv1.PodDisruptionBudget{count, percent, unavailable} {
		wantNoDiff(t, "the fewest Ready pods of "+before.Name, c.historySince(before).fewestHealthy(),
			before.Status.DesiredHealthy)
	}
}

func TestHopelessBudgetsAreOpenedOnceAndPutBack(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1",
		fixture.Deployment("count", 1),
		fixture.Budget("count", fixture.BudgetAnnotated("team", "a"), fixture.BudgetLabels("tier", "1")),
		fixture.Deployment("crashing", 2, knob.CrashLoop.To(true).OnPod), fixture.Budget("crashing"),
		fixture.Deployment("operated", 1), fixture.Budget("operated", ownedByOperator),
		fixture.Deployment("percent", 1), fixture.Budget("percent", fixture.MinAvailable("50%")),
		fixture.StatefulSet("unavailable", 1), fixture.Budget("unavailable", fixture.MaxUnavailable("0%")),
		fixture.Deployment("unready", 1, knob.NeverReady.To(true).OnPod), fixture.Budget("unready"))
	before, err := c.Kube.PolicyV1().PodDisruptionBudgets("default").List(t.Context(), metav1.ListOptions{})
	c.must(err)

	c.vmdrain("n1", "--relax-pdbs=never", "--relax-pdb=default/count", "-o", "json").wantExit(exitBlocked).
		wantOnlyLocking().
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
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n2",
		fixture.Deployment("peer", 1, fixture.Labels("app.kubernetes.io/name", "vault"),
			fixture.Labels("component", "server"), knob.CrashLoop.To(true).OnPod))
	c.addOn("n1", fixture.VM("a", ""),
		fixture.Deployment("all", 2), fixture.Budget("all", fixture.MinAvailable("100%")),
		fixture.Deployment("hostpath", 1, fixture.HostPath()), fixture.Budget("hostpath"),
		fixture.Job("job"), fixture.Budget("job", fixture.MaxUnavailable("1")),
		fixture.StatefulSet("lone", 1, fixture.Labels("cnpg.io/cluster", "lone")), fixture.Budget("lone"),
		fixture.Deployment("never", 1), fixture.Budget("never", fixture.BudgetAnnotated("vmdrain.io/relax", "never")),
		fixture.StatefulSet("operated", 1), fixture.Budget("operated", ownedByOperator),
		fixture.Deployment("pinned", 2, func(pod *corev1.Pod) {
			pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "n1"}
		}), fixture.Budget("pinned"),
		fixture.Deployment("twice", 2, fixture.Labels("tier", "web")), fixture.Budget("twice"),
		fixture.Budget("twice-too", fixture.Covers("tier", "web")),
		fixture.StatefulSet("vault", 2, fixture.Labels("app.kubernetes.io/name", "vault"),
			fixture.Labels("component", "server")),
		fixture.Budget("vault", fixture.Covers("component", "server"), fixture.MaxUnavailable("1")))

	c.vmdrain("n1", "--relax-pdb=default/never", "--relax-pdb=default/twice", "-o", "json").wantExit(exitBlocked).
		wantOnlyLocking().
		wantVerdicts("all blocked Unsatisfiable", "hostpath blocked Unsatisfiable", "job blocked Unsatisfiable",
			"lone blocked SafetyLock",
			"never blocked NeverRelax", "operated blocked SafetyLock", "pinned blocked Unsatisfiable",
			"twice blocked Overlapping", "twice-too blocked Overlapping", "vault blocked SafetyLock")
	c.vmdrain("n1").wantExit(exitBlocked).wantOnlyLocking().
		wantOutput("--relax-pdb=default/all", "--relax-pdb=default/lone", "CloudNativePG", "Database orders",
			"twice-too", "peer-")
}

func TestNamedBudgetsLoseOnePodAtATime(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1",
		fixture.Deployment("all", 3, knob.StartTime.To(time.Second).OnPod),
		fixture.Budget("all", fixture.MaxUnavailable("0")),
		fixture.Pod("bare", "", fixture.Labels(fixture.AppLabel, "bare")),
		fixture.Budget("bare", fixture.MinAvailable("50%")),
		fixture.Job("job"), fixture.Budget("job", fixture.MaxUnavailable("1")),
		fixture.StatefulSet("lock", 1, fixture.Labels("cnpg.io/cluster", "lock")), fixture.Budget("lock"))
	all := c.budget("default", "all")
	bare := c.budget("default", "bare")
	job := c.budget("default", "job")
	lock := c.budget("default", "lock")

	c.vmdrain("n1", "--force", "--relax-pdb=default/all", "--relax-pdb=default/bare", "--relax-pdb=default/job",
		"--relax-pdb=default/lock", "-o", "json").
		wantExit(exitOK).wantVerdicts("all relax Named", "bare relax Named", "job relax Named", "lock relax Named")
	c.wantDrainedBut("n1")
	wantNoDiff(t, "the fewest Ready pods", c.wantPutBack(all, 3).fewestHealthy(), 2)
	for _, before := range []*policyv1.PodDisruptionBudget{bare, job, lock} {
		c.wantPutBack(before, 1)
	}
}

func TestLocksAreWaitedFor(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1",
		fixture.StatefulSet("db", 2), fixture.Budget("db", fixture.Covers("role", "primary")),
		fixture.Deployment("engine", 1, fixture.Labels("longhorn.io/component", "instance-manager")),
		fixture.Budget("engine"))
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

	drain.wait().wantExit(exitOK).wantNoWritesTo(budgetResource).
		wantVerdicts("db wait SafetyLock", "engine wait SafetyLock")
	c.wantDrainedBut("n1")
}

func TestBudgetsOfASingleNodeCluster(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Node("n1"))
	c.add(fixture.Deployment("web", 2), fixture.Budget("web"), fixture.Deployment("traefik", 1),
		fixture.Budget("traefik"))
	before := c.budget("default", "web")

	c.vmdrain("n1", "-o", "json").wantExit(exitOK).wantVerdicts("web relax SingleNode").wantOutput("certificate")
	c.wantDrainedBut("n1", "traefik")
	c.wantPutBack(before, 1)
}

func TestKubeVirtComponentWithNoOtherNode(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Node("n1"),
		fixture.Node("n2", fixture.WithoutKubeVirt(),
			fixture.Taint("dedicated", "storage", corev1.TaintEffectNoSchedule)))
	c.add(fixture.KubeVirtComponents())
	api := c.budget("kubevirt", "virt-api-pdb")
	controller := c.budget("kubevirt", "virt-controller-pdb")

	c.vmdrain("n1", "-o", "json").wantExit(exitOK).
		wantVerdicts("virt-api-pdb relax KubeVirtComponent", "virt-controller-pdb relax KubeVirtComponent")
	c.wantDrainedBut("n1", "virt-handler")
	c.wantPutBack(api, 1)
	c.wantPutBack(controller, 1)
}

func TestActiveAndStandbyPair(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2", "n3"))
	c.addOn("n1",
		fixture.Deployment("pair", 2, knob.LeaderLease.To("pair").OnPod, knob.StartTime.To(time.Second).OnPod),
		fixture.Budget("pair"))
	before := c.budget("default", "pair")
	active := c.readyPodsOf("pair")[0].Name

	view, evictions := c.stopAt(evictionResource)
	drain := view.command("n1", "-o", "json").start()
	if first := evictions.await().Name; first == active {
		t.Fatal("the active pod went before its standby")
	}
	evictions.pass()
	wantNoDiff(t, "the second pod to go", evictions.await().Name, active)
	if !slices.ContainsFunc(slices.Concat(c.podsOn("n2"), c.podsOn("n3")), func(pod corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodRunning
	}) {
		t.Error("the active pod went while no standby ran")
	}
	evictions.open()
	drain.wait().wantExit(exitOK).wantVerdicts("pair relax ActiveStandby")
	c.wantDrainedBut("n1")
	c.wantPutBack(before, 1)

	// The pair now runs elsewhere, where it defeats kubectl.
	c.must(c.Settle(t.Context()))
	leader := c.readyPodsOf("pair")[0]
	plain := c.plainKubectl("drain", leader.Spec.NodeName).start()
	plain.awaitStderr("disruption budget")
	plain.kill()
	wantNoDiff(t, "the leader after kubectl drain", c.readyPodsOf("pair")[0].Name, leader.Name)
}
