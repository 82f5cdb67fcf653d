package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/virt"
)

const dumpedKinds = "nodes,namespaces,pods,pvc,pv,resourcequotas,services,configmaps," +
	"deployments,replicasets,statefulsets,daemonsets,pdb," +
	"leases,volumeattachments,csinodes,validatingwebhookconfigurations,mutatingwebhookconfigurations,apiservices," +
	"kubevirts,virtualmachines,virtualmachineinstances,virtualmachineinstancemigrations"

func TestDryRunsChangeNothingAndAgree(t *testing.T) {
	c := newCluster(t, lab.Options{Profile: virt.Legacy})
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1", fixture.VM("a", ""), fixture.VM("b", "", fixture.Eviction(virtv1.EvictionStrategyNone)),
		fixture.DaemonSet("agent"),
		fixture.Deployment("pair", 2, knob.LeaderLease.To("pair").OnPod), fixture.Budget("pair"),
		fixture.Deployment("solo", 1), fixture.Budget("solo"), fixture.Deployment("web", 2), fixture.Budget("web"))
	before := c.baseline()
	pods := len(c.podsOn("n1"))

	client := c.vmdrain("n1", "--dry-run", "-o", "json").wantExit(exitOK).
		wantVerdicts("pair relax ActiveStandby", "solo relax SingleReplica", "web respect Satisfiable")
	plan := client.report()
	if !plan.DryRun || plan.Result != report.Drainable {
		t.Errorf("the plan has dryRun %v and the result %s", plan.DryRun, plan.Result)
	}
	for _, request := range client.requests {
		if !slices.Contains([]string{"get", "list", "watch"}, request.Verb) && !isTrialOfAPod(request) {
			t.Errorf("a dry run sent %s", request)
		}
	}

	server := c.vmdrain("n1", "--dry-run=server", "-o", "json").wantExit(exitOK).wantNoWritesTo()
	wantNoDiff(t, "the context", plan.Context, "lab")
	serverPlan := server.report()
	wantNoDiff(t, "the arguments", serverPlan.Arguments, []string{"n1", "--dry-run=server", "-o", "json"})
	serverPlan.Arguments = plan.Arguments
	serverPlan.PlannedAt = plan.PlannedAt
	wantNoDiff(t, "the server's plan", serverPlan, plan)
	var rehearsed []string
	for _, request := range server.requests {
		switch {
		case request.Resource == evictionResource && strings.HasPrefix(request.Name, "virt-launcher"):
			t.Errorf("a server dry run sent %s", request)
		case request.Code == http.StatusCreated:
			rehearsed = append(rehearsed, request.Resource)
		}
	}
	if !slices.Contains(rehearsed, "virtualmachineinstancemigrations") ||
		!slices.Contains(rehearsed, evictionResource) {
		t.Errorf("the server accepted only %v", rehearsed)
	}
	c.wantBaseline(before)
	c.wantGuests(ledger.Copy)
	wantNoDiff(t, "the number of migrations", len(c.migrations()), 0)
	wantNoDiff(t, "the number of pods", len(c.podsOn("n1")), pods)

	saved := c.command("n1", "-f", "-", "-o", "json")
	saved.cmd.Stdin = strings.NewReader(c.kubectl("get", dumpedKinds, "-A", "-o", "yaml"))
	offline := saved.start().wait().wantExit(exitOK)
	wantNoDiff(t, "the plan from saved objects", offline.report().Nodes, plan.Nodes)
	wantNoDiff(t, "the requests for it", offline.requests, nil)
}

// reads counts the requests that fetch objects, by verb and resource.
func (r *result) reads() map[string]int {
	counts := map[string]int{}
	for _, request := range r.requests {
		isRead := request.Verb == "get" || request.Verb == "list"
		isDiscoveryOrLock := request.Resource == "" || request.Resource == "leases"
		if isRead && !isDiscoveryOrLock {
			counts[request.Verb+" "+request.Resource]++
		}
	}
	return counts
}

func TestReadsArePagedAndDoNotGrowWithThePods(t *testing.T) {
	const few, many, pageSize = 1, 30, 7
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2", "n3"))
	c.addOn("n1", fixture.Deployment("few", few))
	c.addOn("n2", fixture.Deployment("many", many))

	paged := c.vmdrain("n2", "--dry-run", "--chunk-size=7", "-o", "json").wantExit(exitOK)
	wantNoDiff(t, "the pages of pods", paged.reads()["list pods"], (few+many+pageSize-1)/pageSize)
	wantNoDiff(t, "the pods in the plan", len(paged.report().Nodes[0].Pods), many)

	small := c.vmdrain("n1").wantExit(exitOK)
	wantNoDiff(t, "the reads of a large drain", c.vmdrain("n2").wantExit(exitOK).reads(), small.reads())
}
