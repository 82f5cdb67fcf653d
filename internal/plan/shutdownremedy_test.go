package plan

import (
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestTheRemedyForFailingMigrationsIsOneThatWorks(t *testing.T) {
	for name, test := range map[string]struct {
		guest      *fixture.Guest
		mayRestart bool
		want       string
	}{
		"it could boot elsewhere": {
			fixture.VM("a", "n1"), true, "kubectl annotate vm a -n default vmdrain.io/on-drain=restart --overwrite",
		},
		"its VMI is annotated": {
			fixture.VM("a", "n1", plantest.OnDrain("migrate")),
			true,
			"kubectl annotate vmi a -n default vmdrain.io/on-drain=restart --overwrite",
		},
		"no new pod starts": {
			fixture.VM("a", "n1"), false, "kubectl annotate vm a -n default vmdrain.io/on-drain=stop --overwrite",
		},
		"it could boot only here": {
			fixture.VM("a", "n1", pinned()),
			true,
			"kubectl annotate vm a -n default vmdrain.io/on-drain=stop --overwrite",
		},
		"it could never boot again": {fixture.VM("a", "n1").Bare(), true, ""},
	} {
		s := fixture.Snapshot(twoNodes(test.guest, fixture.KubeVirt("v1.9.0"))...)
		vm := New(s, &Options{}, Hints{}).Drain("n1")[0].VMs[0]
		got := ""
		for _, fix := range ShutdownRemedies(s, &Options{}, []string{"n1"}, vm, test.mayRestart) {
			got += remedy.Invocation{}.CommandLine(fix)
		}
		if got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
