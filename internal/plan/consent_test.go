package plan

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func inNamespace(name string) fixture.GuestOption { return fixture.LikePod(fixture.InNamespace(name)) }

func patterns(texts ...string) (all []types.NamespacedName) {
	for _, text := range texts {
		namespace, name, _ := strings.Cut(text, "/")
		all = append(all, types.NamespacedName{Namespace: namespace, Name: name})
	}
	return all
}

func TestConsentByName(t *testing.T) {
	objects := twoNodes(
		fixture.VM("db", "n1", unmigratable, inNamespace("prod")),
		fixture.VM("db2", "n1", unmigratable, inNamespace("prod-eu")),
		fixture.VM("toy", "n1", unmigratable, inNamespace("dev")), fixture.VM("mobile", "n1", inNamespace("dev")),
		fixture.VM("guarded", "n1", plantest.OnDrain("block"), inNamespace("dev")),
	)
	for _, test := range []struct{ restart, stop, want string }{
		{"prod/db", "none/none", "db2:blocked db:restart guarded:blocked toy:blocked"},
		{"prod*/db*", "dev/*", "db2:restart db:restart guarded:blocked toy:stop"},
		{"*/db?", "*/*", "db2:restart db:stop guarded:blocked toy:stop"},
	} {
		got := notMigrating(planN1(Options{RestartVMs: patterns(test.restart), StopVMs: patterns(test.stop)},
			objects...))
		if got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestExpendableNamespaces(t *testing.T) {
	var objects []cluster.Object
	for _, namespace := range []string{"openshift-dns", "shop"} {
		objects = append(objects, fixture.Pod("bare", "n1", fixture.InNamespace(namespace)),
			plantest.ManagedPod("scratch", "n1", fixture.InNamespace(namespace), fixture.EmptyDir()))
	}
	options := Options{ExpendableNamespaces: []string{"openshift-*", "sho"}}
	for _, pod := range planN1(options, twoNodes(objects...)...).Pods {
		blocked := pod.Action == report.PodBlocked
		if blocked != (pod.Namespace == "shop") ||
			blocked != strings.Contains(remedyOf(pod.Why), "--expendable-namespaces=shop") {
			t.Errorf("got %+v", pod.Pod)
		}
	}
}

func TestOptionsThatNameWhatIsNotThere(t *testing.T) {
	node := fixture.Node("n1")
	record := undo.Node{Header: undo.For("n1"), VMs: []undo.Resident{{Namespace: "default", Name: "replica-x"}}}
	record.Write(node)
	s := fixture.Snapshot(node, fixture.VM("elsewhere", "n2"), fixture.VM("bare", "n2").Bare())
	ran := approving()
	ran.DryRun = false
	respectful := approving()
	respectful.Nodes[0].Pods = []report.Pod{{Name: "p"}}
	respectful.Nodes[0].Budgets = []report.Budget{{Name: "web", Action: report.BudgetRespect, Pods: []string{"p"}}}
	for _, test := range []struct {
		options Options
		want    string
	}{
		{Options{StopVMs: plantest.Names("else*", "bare", "replica-x"), Approved: approving()}, ""},
		{Options{StopVMs: plantest.Names("bare", "typo")}, "--stop-vm=default/typo matches no VM"},
		{Options{RestartVMs: patterns("dev/*")}, "--restart-vm=dev/* matches no VM"},
		{Options{RestartVMs: plantest.Names("a[")}, `"a[": syntax error in pattern`},
		{Options{ExpendableNamespaces: []string{"["}}, "syntax error in pattern"},
		{Options{MaxShutdowns: new(-1)}, "negative"},
		{Options{Approved: approving(), DisableEviction: true}, ""},
		{Options{Approved: respectful, DisableEviction: true}, "past PDB web"},
		{Options{Approved: ran}, "report of a run"},
		{Options{Approved: NewReport(report.Error)}, "report of an error"},
		{
			Options{Approved: &report.Report{DryRun: true, Command: report.CommandRestore, Nodes: ran.Nodes}},
			"about a restore",
		},
		{
			Options{Approved: &report.Report{DryRun: true, Nodes: []report.Node{{Name: "n7"}}}},
			"is for n7, and not for n1",
		},
	} {
		options, err := test.options.Complete()
		if err == nil {
			err = options.CheckAgainst(s, []string{"n1"})
		}
		if (err == nil) != (test.want == "") || !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}
