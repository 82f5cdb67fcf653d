package e2e

import (
	"net/url"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

// ignoresCordons leaves it to the plugin alone to keep a VM off the nodes that are out.
func ignoresCordons() fixture.GuestOption {
	return fixture.LikePod(fixture.Tolerates(corev1.TaintNodeUnschedulable))
}

// wholeLists counts the lists of all objects of a kind. It leaves out the budgets, which are read afresh
// before any node is called safe.
func (r *result) wholeLists() map[string]int {
	counts := map[string]int{}
	for _, request := range r.requests {
		uri, err := url.ParseRequestURI(request.URI)
		if err != nil {
			r.t.Fatal(err)
		}
		query := uri.Query()
		listsAll := request.Verb == "list" && !query.Has("fieldSelector") && !query.Has("labelSelector")
		if listsAll && request.Resource != budgetResource {
			counts[request.Resource]++
		}
	}
	return counts
}

func TestWideRollKeepsItsWidthAndItsSlotsFull(t *testing.T) {
	const slots = 3
	f := fleetOf(newCluster(t, lab.Options{Configuration: virtv1.KubeVirtConfiguration{
		MigrationConfiguration: &virtv1.MigrationConfiguration{ParallelMigrationsPerCluster: new(uint32(slots))},
	}}))
	nodes := []string{"n1", "n2", "n3", "n4", "n5"}
	f.add(fixture.Nodes(nodes...))
	f.addOn("n1", busyVM("a"), busyVM("b").With(ignoresCordons()))
	f.addOn("n2", busyVM("c"), busyVM("d").With(ignoresCordons()))
	f.addOn("n3", fixture.VM("e", "", ignoresCordons()))
	f = f.over(nodes...)
	before := f.baseline()
	history := f.recordHistory()
	flags := []string{"--max-unavailable=40%", "--in-order"}
	plan := f.roll("true", append(flags, "--dry-run")...).start().wait().wantExit(exitOK)

	roll := f.roll(`echo "patching $VMDRAIN_NODE"; `+holdScript+"; "+rebootScript, flags...).start()
	f.awaitCopies(slots) // One node alone may have only two.
	for _, vm := range []string{"a", "b", "c", "d"} {
		f.letCopyEnd(vm)
	}
	f.awaitCommands(2)
	f.wantEachMaintained("n1", "n2")
	f.release("n2")
	f.awaitCommands(3) // It does not wait for n1.
	f.release(nodes...)

	r := roll.wait().wantExit(exitOK).wantOutcomes("n1 restored", "n2 restored", "n3 restored", "n4 restored",
		"n5 restored")
	for _, node := range nodes {
		r.wantOutput(node + " | patching " + node)
	}
	wantNoDiff(t, "the peaks", history.review(), peaks{Out: 2, Migrations: slots})
	wantNoDiff(t, "the peak that was forecast", plan.report().Schedule.Peak, 2)
	wantNoDiff(t, "the lists of pods", r.wholeLists()["pods"], 1)
	wantNoDiff(t, "the lists, beside those of a dry run", r.wholeLists(), plan.wholeLists())
	f.wantEachMaintained(nodes...)
	f.wantDowntime()
	f.wantBaseline(before)
	f.wantLeftOut()
}

func TestWideRollNarrowsAndSaysWhy(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name, cause string
		node        fixture.NodeOption
	}{
		{"by the quorum", "quorum", fixture.ControlPlane()},
		{"by the room", "its VMs need 2.3 GiB of memory", fixture.Allocatable(corev1.ResourceMemory, "3Gi")},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := fleetOf(newCluster(t, lab.Options{})).over("n1", "n2")
			f.add(fixture.Node("n1", test.node), fixture.Node("n2", test.node), fixture.Node("n3", test.node))
			f.addOn("n1", fixture.VM("a", ""))
			f.addOn("n2", fixture.VM("b", ""))
			history := f.recordHistory()

			plan := f.roll("true", "--max-unavailable=2", "--no-reboot", "--dry-run").start().wait().wantExit(exitOK).
				wantNoWritesTo().report()
			s := plan.Schedule
			oneAtATime := s.Peak == 1 && s.Widest == 1
			saysWhy := len(s.Narrowed) == 1 && s.Narrowed[0].Reason == report.ReasonOthersOut &&
				strings.Contains(s.Narrowed[0].Message, test.cause)
			if !oneAtATime || !saysWhy {
				t.Errorf("the schedule is %+v", s)
			}
			saved := f.roll("true", "--max-unavailable=2", "--no-reboot", "-f", "-")
			saved.cmd.Stdin = strings.NewReader(f.kubectl("get", dumpedKinds, "-A", "-o", "json"))
			offline := saved.start().wait().wantExit(exitOK)
			wantNoDiff(t, "the nodes from saved objects", offline.report().Nodes, plan.Nodes)
			wantNoDiff(t, "the schedule from saved objects", offline.report().Schedule, plan.Schedule)
			wantNoDiff(t, "the requests for it", offline.requests, nil)
			f.wantMaintained()

			roll := f.roll(holdScript, "--max-unavailable=2", "--no-reboot").start()
			f.awaitCommands(1)
			roll.awaitStderr("it cannot go beside n1")
			roll.awaitStderr(test.cause)
			f.release("n1", "n2")
			roll.wait().wantExit(exitOK)
			wantNoDiff(t, "the most nodes out", history.review().Out, 1)
			f.wantMaintained("n1", "n2")
			f.wantRolled(2)
		})
	}
}

// replicaOn returns one of an application's pods that keep data on their node.
func replicaOn(node, app string) *appsv1.Deployment {
	d := fixture.Deployment(app+"-"+node, 1, fixture.Selects(corev1.LabelHostname, node))
	d.Spec.Template.Labels = map[string]string{fixture.AppLabel: app, "replica": node}
	d.Spec.Selector = &metav1.LabelSelector{MatchLabels: d.Spec.Template.Labels}
	return d
}

func TestWideRollMovesOnlyVMsWhileItWaitsForStorage(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		budget *policyv1.PodDisruptionBudget
		flags  []string
	}{
		{fixture.Budget("rook-ceph-osd", fixture.MaxUnavailable("1")), nil},
		{fixture.Budget("named", fixture.MinAvailable("3"), ownedByOperator), []string{"--relax-pdb=default/named"}},
	} {
		app := test.budget.Name
		t.Run(app, func(t *testing.T) {
			f := newFleet(t, 0, 1, 0).over("n1", "n2")
			f.add(replicaOn("n1", app), replicaOn("n2", app), replicaOn("n3", app), test.budget)
			before := f.baseline()
			budget := f.budget(metav1.NamespaceDefault, app)

			// The first command outlasts the stall timeout, counted from when n2 has nothing left to do.
			script := holdScript + `; test "$VMDRAIN_NODE" = n2 || sleep 9`
			roll := f.roll(script, append(test.flags, "--max-unavailable=2", "--no-reboot", "--stall-timeout=8s")...).
				start()
			roll.awaitStderr("only its VMs move until n1 is back")
			f.eventually("the VM has left n2", func() bool { return f.running()["n2-vm0"] == "n3" })
			f.awaitCommands(1)
			f.wantMaintained("n1")
			f.release("n1", "n2")

			roll.wait().wantExit(exitOK)
			wantNoDiff(t, "the fewest replicas that were up", f.historySince(budget).fewestHealthy(), 2)
			f.wantMaintained("n1", "n2")
			f.wantRolled(1)
			f.wantBaseline(before)
		})
	}
}

func TestWideRollWaitsForABudgetThatAnEarlierNodeHadUpset(t *testing.T) {
	f := newFleet(t, 0, 0, 0).over("n1", "n2")
	slow := replicaOn("n2", "db")
	slow.Spec.Template.Annotations = map[string]string{string(knob.StartTime): "3s"}
	f.add(replicaOn("n1", "db"), slow, replicaOn("n3", "db"),
		fixture.Budget("db", fixture.MinAvailable("3"), ownedByOperator))
	healthy := func() int32 { return f.budget(metav1.NamespaceDefault, "db").Status.CurrentHealthy }
	f.eventually("all are up", func() bool { return healthy() == 3 })

	// The precheck keeps n2 waiting until n1 has lost its replica.
	precheck := "--precheck=" + shellquote.Join("sh", "-c", `test "$VMDRAIN_NODE" = n1 || `+releasedScript)
	roll := f.roll(holdScript, precheck, "--relax-pdb=default/db", "--max-unavailable=2", "--no-reboot").start()
	f.eventually("n1 has lost its replica", func() bool { return len(f.maintained()) == 1 && healthy() == 2 })
	f.release("n2")
	roll.awaitStderr("only its VMs move until n1 is back")
	f.release("n1")
	roll.wait().wantExit(exitOK)
	wantNoDiff(t, "the replicas that are up", healthy(), 3)
}

func TestWideRollThrottlesTheBusyGuestsOfTwoNodesAtOnce(t *testing.T) {
	f := fleetOf(newCluster(t, shortCopyTimeout())).over("n1", "n2")
	f.add(fixture.Nodes("n1", "n2", "n3"))
	f.addOn("n1", writingVM("a"))
	f.addOn("n2", writingVM("b"))
	before := f.baseline()
	history := f.recordHistory()

	f.roll("true", "--max-unavailable=2", "--auto-converge", "--no-reboot").start().wait().wantExit(exitOK)

	wantNoDiff(t, "the peaks", history.review(), peaks{Out: 2, Migrations: 2})
	f.wantEachMaintained("n1", "n2")
	f.wantRolled(2)
	f.wantNothingTemporary()
	f.wantBaseline(before)
	f.wantLeftOut()
}
