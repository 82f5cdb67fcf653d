package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/kballard/go-shellquote"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// suggestions returns the words of each command that a report's remedies suggest.
func suggestions(t *testing.T, r *report.Report) (commands [][]string) {
	t.Helper()
	start := regexp.MustCompile(`(^|: )((kubectl|virtctl) .*)$`)
	for _, n := range r.Nodes {
		for _, blocker := range n.AllBlockers() {
			for line := range strings.Lines(blocker.Remedy) {
				match := start.FindStringSubmatch(strings.TrimSuffix(line, "\n"))
				if match == nil {
					continue
				}
				words, err := shellquote.Split(match[2])
				if err != nil {
					t.Fatalf("%q: %v", line, err)
				}
				commands = append(commands, words)
			}
		}
	}
	return commands
}

func decode(t *testing.T, got outcome) *report.Report {
	t.Helper()
	var r report.Report
	if err := yaml.UnmarshalStrict([]byte(got.stdout), &r); err != nil || r.Result == report.Error {
		t.Fatalf("got %+v: %v", got, err)
	}
	return &r
}

func TestSuggestedCommandsKeepTheConnectionAndStayPlans(t *testing.T) {
	flags := " --context prod -n shop -o json -f " + example +
		" --server=https://ada:hunter2@example.com --token hunter2"
	for _, command := range []string{"n1", "check"} {
		var got []string
		for _, words := range suggestions(t, decode(t, run(t, "kubectl-vmdrain "+command+flags))) {
			got = append(got, strings.Join(words, " "))
		}
		again := "kubectl vmdrain " + command + " --context=prod -n shop -o json -f " + example +
			" -s https://REDACTED@example.com --token=REDACTED"
		want := []string{again + " --stop-vm=win/dc01", again + " --unmovable=stop"}
		if !slices.Equal(got, want) {
			t.Errorf("got  %q\nwant %q", got, want)
		}
	}
}

func TestAfterFilesAChangeIsDescribedAndALookIsSpelled(t *testing.T) {
	for _, form := range []string{"", "-o wide", "-o json", "-o yaml", "-o html"} {
		got := run(t, "kubectl-vmdrain n1 -f "+example+" "+form).stdout
		if !strings.Contains(got, "uncordon node n3") || strings.Contains(got, "kubectl uncordon") {
			t.Errorf("%q: got %s", form, got)
		}
	}

	objects := fixture.Flatten(fixture.Node("n1"), fixture.Node("n2", fixture.Unreachable()), fixture.VM("a", "n1"))
	got := runWith(t, saved(t, objects), "kubectl-vmdrain n1 -f - --context=prod --token=hunter2").stdout
	if !strings.Contains(got, "kubectl describe node n2 --context=prod --token=REDACTED") {
		t.Errorf("got %s", got)
	}
}

// ownersCluster has a blocked VM for each place where its owner's text can reach the output.
func ownersCluster(text func() string) []cluster.Object {
	guest := func(name string, edit func(*cluster.VMI)) *fixture.Guest {
		return fixture.VM(name, "n1", func(vmi *cluster.VMI) {
			vmi.Spec.EvictionStrategy = new(virtv1.EvictionStrategyNone)
			vmi.Annotations = map[string]string{}
			edit(vmi)
		})
	}
	recorded := func(name, record string) *fixture.Guest {
		g := guest(name, func(*cluster.VMI) {})
		g.VM.Annotations = map[string]string{undo.Annotation: record}
		return g
	}
	quoted := func() []byte {
		encoded, _ := json.Marshal(text())
		return encoded
	}
	busy := guest("snapshot", func(*cluster.VMI) {})
	busy.VM.Status.SnapshotInProgress = new(text())
	return fixture.Snapshot(fixture.Node("n1", fixture.VouchesForAll()), fixture.Node("n2"), fixture.Claim("other"),
		fixture.KubeVirt("v1.9.0"), busy,
		guest("selector-key", func(vmi *cluster.VMI) { vmi.Spec.NodeSelector = map[string]string{text(): "v"} }),
		guest("selector-value", func(vmi *cluster.VMI) { vmi.Spec.NodeSelector = map[string]string{"k": text()} }),
		guest("spread", fixture.LikePod(fixture.Spread(fixture.Term(text(), "k", text())))),
		guest("affinity", fixture.LikePod(fixture.OnNodes(fixture.NodeTerm(text(), corev1.NodeSelectorOpIn, text())))),
		guest("near", fixture.LikePod(fixture.Near(fixture.Term(text(), text(), text())))),
		guest("cpu", fixture.CPUModel(text(), virtv1.CPUFeature{Name: text()})),
		guest("machine", func(vmi *cluster.VMI) {
			vmi.Spec.Domain.Machine.Type = text()
			vmi.Spec.Architecture = text()
		}),
		guest("scheduler", func(vmi *cluster.VMI) { vmi.Spec.SchedulerName = text() }),
		guest("claim", fixture.Disk(text())),
		guest("host-disk", func(vmi *cluster.VMI) {
			vmi.Spec.Volumes = []virtv1.Volume{
				{Name: text(), VolumeSource: virtv1.VolumeSource{HostDisk: &virtv1.HostDisk{Path: text()}}},
			}
		}),
		guest("wish", func(vmi *cluster.VMI) { vmi.Annotations[lifecycle.OnDrainAnnotation] = text() }),
		guest("label", fixture.LikePod(fixture.Labels("harvesterhci.io/maintain-mode-strategy", "Shutdown"+text()))),
		recorded("record", text()),
		recorded("record-node", fmt.Sprintf(`{"version":1,"node":%s,"intent":"restart","vmi":"u"}`, quoted())),
		recorded("record-intent", fmt.Sprintf(`{"version":1,"node":"n2","intent":%s,"vmi":"u"}`, quoted())),
		recorded("record-strategy", fmt.Sprintf(`{"version":1,"node":"n2","intent":"stop","vmi":"u",`+
			`"strategy":{"original":{"runStrategy":%s},"ours":{}}}`, quoted())),
	).Objects()
}

func saved(t *testing.T, objects []cluster.Object) io.Reader {
	t.Helper()
	var text bytes.Buffer
	for _, o := range objects {
		for _, typ := range cluster.Types() {
			if reflect.TypeOf(typ.New()) == reflect.TypeOf(o) {
				o.(interface{ GetObjectKind() schema.ObjectKind }).GetObjectKind().
					SetGroupVersionKind(typ.Resource.GroupVersion().WithKind(string(typ.Kind)))
			}
		}
		if err := json.NewEncoder(&text).Encode(o); err != nil {
			t.Fatal(err)
		}
	}
	return &text
}

func TestTextOfAVMsOwnerStaysText(t *testing.T) {
	pieces := []string{
		"'", `"`, "`", "$(reboot)", "\\", "\n", "\r", "\t", " ", "; ", " && ", "#", "*", "--server=", ": kubectl ",
		"\x00", "\x1b[2J", "\x7f",
		"\u0085", "\u009b", "\u2028", "\u202e", "\ufeff", "\uffff", "\U0001f600", "é", "- ", "%s",
	}
	const marker = "OWNER"
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		objects := ownersCluster(func() string {
			pick := func() string { return pieces[random.IntN(len(pieces))] }
			return pick() + pick() + marker + "!" + pick() + pick()
		})
		planned := func(flags string) outcome { return runWith(t, saved(t, objects), "kubectl-vmdrain n1 -f - "+flags) }
		asJSON := planned("-o json")
		asYAML := planned("-o yaml")
		asText := planned("")
		var r report.Report
		if err := json.Unmarshal([]byte(asJSON.stdout), &r); err != nil || !strings.Contains(asJSON.stdout, marker) {
			t.Fatalf("seed %d: got %+v: %v", seed, asJSON, err)
		}
		for i, vm := range decode(t, asYAML).Nodes[0].VMs {
			if want := r.Nodes[0].VMs[i].Message; vm.Message != want {
				t.Errorf("seed %d: YAML says %q, and JSON %q", seed, vm.Message, want)
			}
		}
		if strings.ContainsFunc(asJSON.stdout+asYAML.stdout+asText.stdout, func(r rune) bool {
			return r != '\n' && unicode.IsControl(r)
		}) {
			t.Errorf("seed %d: a control character got through", seed)
		}
		commands := suggestions(t, &r)
		for _, vm := range r.Nodes[0].VMs {
			if strings.Contains(vm.Remedy, marker) {
				t.Errorf("seed %d: the owner's text is in %q", seed, vm.Remedy)
			}
		}
		discard := strings.Fields("kubectl vmdrain n1 -f - -o json --discard-vm=default/claim")
		if !slices.ContainsFunc(commands, func(words []string) bool { return slices.Equal(words, discard) }) {
			t.Errorf("seed %d: %q is not among %q", seed, discard, commands)
		}
		for _, words := range commands {
			if !slices.Contains([]string{"vmdrain", "get", "describe"}, words[1]) {
				t.Errorf("seed %d: %q could change the current cluster", seed, words)
			}
		}
		for _, want := range []string{
			"remove the annotation vmdrain.io/undo from vm default/record-node",
			"edit vm default/selector-value",
		} {
			if !strings.Contains(asJSON.stdout, want) {
				t.Errorf("seed %d: no remedy says %q", seed, want)
			}
		}
	}
}

func TestNoOutputRepeatsTheArgumentsOfACommand(t *testing.T) {
	const roll = "kubectl-vmdrain roll n1 -f " + example
	for _, form := range []string{"wide", "json", "html", "csv"} {
		args := append(strings.Fields(roll), "-o", form, "--gate=./gate --token hunter2", "--precheck",
			"TOKEN=hunter2 ./check", "--", "./patch", "hunter2")
		got := runArgs(t, nil, args)
		if got.code != exitBlocked || strings.Contains(got.stdout+got.stderr, "hunter2") {
			t.Errorf("as %s: got %+v", form, got)
		}
		if form == "json" && !strings.Contains(got.stdout, "--stop-vm=win/dc01 -- ./patch REDACTED") {
			t.Errorf("the remedy has gone: %s", got.stdout)
		}
	}
	for _, line := range []string{
		"roll n1 -o json --gate='hunter2 -- true", "recover n1 -o json --fence='hunter2",
		"roll n1 -o json -- ./missing hunter2",
	} {
		if got := run(t, "kubectl-vmdrain "+line); got.code != exitError ||
			strings.Contains(got.stdout+got.stderr, "hunter2") {
			t.Errorf("%s: got %+v", line, got)
		}
	}
}
