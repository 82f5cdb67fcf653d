package fit_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	fx "github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

const (
	host    = corev1.LabelHostname
	zone    = corev1.LabelTopologyZone
	icelake = "cpu-model-migration.node.kubevirt.io/Icelake-Server"
	vmx     = "cpu-feature.node.kubevirt.io/vmx"
	q35     = "machine-type.node.kubevirt.io/q35"
)

type objects = []cluster.Object

func TestRefusalsAreExplained(t *testing.T) {
	db := fx.LikePod(fx.Labels("app", "db"))
	for name, tt := range map[string]struct {
		guest  *fx.Guest
		others objects
		want   []string
		remedy string
	}{
		"no other node": {fx.VM("vm", "n1"), nil, nil, "add a node"},
		"TSC": {
			fx.VM("vm", "n1", fx.Reenlightened(2419200000)),
			objects{fx.Node("n2", fx.TSC(2592000000, false)), fx.Node("n3", fx.TSC(2419200000, false), fx.Cordoned())},
			[]string{
				"n2 TSCFrequency: needs TSC 2419.2 MHz; n2 has 2592 MHz and cannot scale", "n3 Cordoned: cordoned",
			},
			"kubectl uncordon n3",
		},
		"a cordon is no remedy where more is wrong": {
			fx.VM("vm", "n1", fx.Reenlightened(2419200000)),
			objects{
				fx.Node("n2", fx.TSC(2592000000, false)),
				fx.Node("n3", fx.TSC(2592000000, false), fx.Cordoned()),
				fx.Node("n4", fx.TSC(2000000000, true)),
				fx.Node("n5"),
			},
			[]string{
				"n2,n3 TSCFrequency: needs TSC 2419.2 MHz; they have 2592 MHz and cannot scale",
				"n4 TSCFrequency: needs TSC 2419.2 MHz; n4 has 2000 MHz and can only scale down",
				"n5 TSCFrequency: needs TSC 2419.2 MHz; n5 has no known frequency",
			},
			"add a node whose TSC",
		},
		"taint": {
			fx.VM("vm", "n1"),
			objects{
				fx.Node("n2", fx.Taint("key1", "value1", corev1.TaintEffectNoSchedule)),
				fx.Node("n3", fx.Taint("key1", "value1", corev1.TaintEffectNoSchedule)),
			},
			[]string{"n2,n3 Taint: does not tolerate the taint key1=value1:NoSchedule"},
			"kubectl taint node n2 key1=value1:NoSchedule-",
		},
		"KubeVirt's labels": {
			fx.VM("vm", "n1"),
			objects{
				fx.Node("n2", fx.NodeLabels(virtv1.NodeSchedulable, "false")),
				fx.Node("n3", fx.NodeLabels(corev1.LabelArchStable, "arm64")),
				fx.Node("n4", fx.CPUVendor("AMD"), fx.WithoutNodeLabels(icelake)),
				fx.Node("n5", fx.WithoutNodeLabels(icelake)), fx.Node("n6", fx.WithoutNodeLabels(vmx)),
				fx.Node("n7", fx.WithoutNodeLabels(q35)),
				fx.Node("n8", fx.NodeLabels(virtv1.NodeHostModelIsObsoleteLabel, "true")),
				fx.Node("n9", fx.Unreachable()),
			},
			[]string{
				"n2 NoVirtualization: needs a working virt-handler; n2 is not labelled kubevirt.io/schedulable=true",
				"n3 Architecture: needs architecture amd64; n3 does not support it",
				"n4 CPUVendor: needs CPU vendor Intel; n4 has AMD",
				"n5 CPUModel: needs CPU model Icelake-Server, taken from the host that it started on; " +
					"n5 does not support it",
				"n6 CPUFeature: needs CPU feature vmx; n6 does not support it",
				"n7 MachineType: needs machine type q35; n7 does not support it",
				"n8 CPUModel: uses the host's CPU model; n8 has one that KubeVirt lists as obsolete",
				"n9 NodeNotReady: not Ready",
			},
			"kubectl describe node n9",
		},
		"selector and node affinity": {
			fx.VM("vm", "n1",
				fx.LikePod(fx.Selects("disk", "ssd"),
					fx.OnNodes(fx.NodeTerm(zone, corev1.NodeSelectorOpIn, "a", "b"),
						fx.NodeTerm("spare", corev1.NodeSelectorOpExists)))),
			objects{fx.Node("n2"), fx.Node("n3", fx.NodeLabels("disk", "ssd"))},
			[]string{
				"n2 NodeSelector: needs the node label disk=ssd; n2 lacks it",
				"n3 NodeAffinity: has a node affinity for topology.kubernetes.io/zone in (a,b) or spare",
			},
			"widen its node affinity",
		},
		"resources": {
			withLauncher(fx.VM("vm", "n1"), fx.Requests(corev1.ResourceEphemeralStorage, "50M")),
			objects{
				fx.Node("n2", fx.Allocatable(corev1.ResourceMemory, "1Gi")), fx.Node("n3"),
				fx.Pod("big", "n3", fx.Requests(corev1.ResourceMemory, "255Gi")),
				fx.Node("n4", fx.Allocatable(corev1.ResourceCPU, "99m")),
				fx.Node("n5", fx.Allocatable(corev1.ResourcePods, "1")), fx.Pod("one", "n5"),
				fx.Node("n6", fx.Allocatable(fx.DeviceKVM, "0"), fx.Allocatable(corev1.ResourceMemory, "1Gi")),
				fx.Node("n7", fx.Allocatable(corev1.ResourceEphemeralStorage, "1M")),
			},
			[]string{
				"n2 InsufficientMemory: needs 2.3 GiB of memory; n2 has less even when empty",
				"n3 InsufficientMemory: needs 2.3 GiB of memory; n3 has less free",
				"n4 InsufficientCPU: needs 100m CPU; n4 has less even when empty",
				"n5 TooManyPods: needs room for one more pod; n5 is at its limit",
				"n6 Device: needs 1 of device devices.kubevirt.io/kvm; n6 has none",
				"n7 InsufficientStorage: needs 47.7 MiB of ephemeral storage; n7 has less even when empty",
			},
			"free up memory on n3",
		},
		"a resource that no node offers": {
			withLauncher(fx.VM("vm", "n1"), fx.Limits("hugepages-1Gi", "2Gi")), objects{fx.Node("n2")},
			[]string{"n2 Hugepages: needs 2 GiB of hugepages-1Gi; n2 has none"}, "add a node that offers hugepages-1Gi",
		},
		"host port": {
			withLauncher(fx.VM("vm", "n1"), fx.HostPort(80)),
			objects{fx.Node("n2"), fx.Pod("web", "n2", fx.HostPort(80))},
			[]string{"n2 HostPort: needs host port 80/TCP; n2 has it in use"}, "free host port 80 on n2",
		},
		"hotplugged volume": {
			fx.VM("vm", "n1", fx.HotpluggedDisk("data")),
			objects{
				fx.Node("n2"), fx.Claim("data"), fx.Volume("data", fx.NodeTerm(zone, corev1.NodeSelectorOpIn, "a")),
			},
			[]string{
				"n2 VolumeTopology: has the hotplugged volume data, which only nodes with " +
					"topology.kubernetes.io/zone=a can reach",
			}, "move data",
		},
		"its own source closes the zone": {
			fx.VM("vm", "n1", db, fx.LikePod(fx.AwayFrom(fx.Term(zone, "app", "db")))),
			objects{fx.Node("n2", fx.Zone("a"))},
			[]string{
				"n2 PodAntiAffinity: must not share a zone with pods that match app=db, " +
					"which its own source pod does until the migration ends",
			}, "add a zone",
		},
		"another pod's anti-affinity": {
			fx.VM("vm", "n1", db), objects{fx.Node("n2"), fx.Pod("shy", "n2", fx.AwayFrom(fx.Term(host, "app", "db")))},
			[]string{"n2 PodAntiAffinity: is kept out by the anti-affinity of a pod in the same node"}, "off n2",
		},
		"shared SCSI reservation": {
			withLauncher(fx.VM("vm", "n1"), fx.Labels("pr.kubevirt.io/disk", "")),
			objects{fx.Node("n2"), withLauncher(fx.VM("peer", "n2"), fx.Labels("pr.kubevirt.io/disk", ""))},
			[]string{"n2 PodAntiAffinity: must not share a node with pods that match pr.kubevirt.io/disk"},
			"add a node",
		},
		"pod affinity": {
			fx.VM("vm", "n1", fx.LikePod(fx.Near(fx.Term(host, "app", "db")))),
			objects{fx.Node("n2"), fx.Pod("db", "n1", fx.Labels("app", "db"))},
			[]string{"n2 PodAffinity: must share a node with pods that match app=db"}, "move the pods",
		},
		"spread": {
			fx.VM("vm", "n1", db, fx.LikePod(fx.Spread(fx.Term(zone, "app", "db")))),
			objects{
				fx.Node("n2", fx.Zone("b")),
				fx.Node("n3"),
				fx.Pod("a", "n2", fx.Labels("app", "db")),
				fx.Pod("b", "n2", fx.Labels("app", "db")),
			},
			[]string{
				"n2 TopologySpread: would spread pods that match app=db too unevenly by zone (maxSkew 1)",
				"n3 TopologySpread: is spread by the node label topology.kubernetes.io/zone; n3 lacks it",
			},
			"raise maxSkew",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := fx.Snapshot(append(tt.others, fx.Node("n1", fx.Zone("a")), tt.guest)...)
			got := drain(s).Try(migrations(s, tt.guest)[0])
			equal(t, outcome(got), "blocked")
			equal(t, messages(got), tt.want)
			contains(t, remedy.Invocation{}.Text(remedy.List(got.Remedy)), tt.remedy)
		})
	}
}

func TestUncertainIsNotBlocked(t *testing.T) {
	small := fx.Node("n2", fx.Allocatable(corev1.ResourceMemory, "4Gi"))
	hog := func(options ...fx.PodOption) *corev1.Pod {
		return fx.Pod("hog", "n2", append(options, fx.Requests(corev1.ResourceMemory, "3Gi"))...)
	}
	never := func(p *corev1.Pod) { p.Spec.PreemptionPolicy = new(corev1.PreemptNever) }
	volcano := fx.LikePod(func(p *corev1.Pod) { p.Spec.SchedulerName = "volcano" })
	outdated := fx.LikePod(fx.Labels(virtv1.OutdatedLauncherImageLabel, ""))
	for name, tt := range map[string]struct {
		guest          *fx.Guest
		others         objects
		outcome, doubt string
	}{
		"finished pod": {fx.VM("vm", "n1"), objects{small, hog(fx.Phase(corev1.PodSucceeded))}, "n2", ""},
		"terminating pod": {
			fx.VM("vm", "n1"), objects{small, hog(fx.Terminating())}, "uncertain", "terminating",
		},
		"terminating pod, too small": {
			fx.VM("vm", "n1", fx.Memory("8Gi")), objects{small, hog(fx.Terminating())}, "blocked", "",
		},
		"terminating rival": {
			fx.VM("vm", "n1", fx.LikePod(fx.AwayFrom(fx.Term(host, "app", "db")))),
			objects{fx.Node("n2"), hog(fx.Terminating(), fx.Labels("app", "db"))}, "uncertain", "terminating",
		},
		"preemption": {
			withLauncher(fx.VM("vm", "n1"), fx.Priority(10)), objects{small, hog()}, "uncertain", "preempts",
		},
		"equal priority": {
			withLauncher(fx.VM("vm", "n1"), fx.Priority(10)), objects{small, hog(fx.Priority(10))}, "blocked", "",
		},
		"never preempts": {
			withLauncher(fx.VM("vm", "n1"), fx.Priority(10), never), objects{small, hog()}, "blocked", "",
		},
		"scalable TSC": {
			fx.VM("vm", "n1", fx.Reenlightened(2419200000)),
			objects{fx.Node("n2", fx.TSC(2592000000, true))},
			"uncertain",
			"virt-controller",
		},
		"TSC within 250 ppm": {
			fx.VM("vm", "n1", fx.Reenlightened(2400600000)),
			objects{fx.Node("n2", fx.TSC(2400000000, false))},
			"uncertain",
			"virt-controller",
		},
		"TSC beyond 250 ppm": {
			fx.VM("vm", "n1", fx.Reenlightened(2400600001)),
			objects{fx.Node("n2", fx.TSC(2400000000, false))},
			"blocked",
			"",
		},
		"scheduler, with room": {fx.VM("vm", "n1", volcano), objects{small}, "n2", "volcano"},
		"scheduler, without":   {fx.VM("vm", "n1", volcano), objects{small, hog()}, "uncertain", "volcano"},
		"outdated, nearly fits": {
			fx.VM("vm", "n1", outdated, fx.Memory("4Gi")), objects{small}, "uncertain", "outdated",
		},
		"outdated, far too big": {fx.VM("vm", "n1", outdated, fx.Memory("16Gi")), objects{small}, "blocked", ""},
		"vendor, old KubeVirt": {
			fx.VM("vm", "n1"),
			objects{fx.KubeVirt("v1.5.0"), fx.Node("n2", fx.CPUVendor("AMD"))},
			"uncertain",
			"likely to fail",
		},
		"local TPM state": {
			withLauncher(fx.VM("vm", "n1"), fx.Mounts("persistent-state-for-vm")),
			objects{
				small,
				readWriteOnce(fx.Claim("persistent-state-for-vm")),
				fx.Volume("persistent-state-for-vm", fx.NodeTerm(host, corev1.NodeSelectorOpIn, "n1")),
			}, "n2", "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := fx.Snapshot(append(tt.others, fx.Node("n1"), tt.guest)...)
			got := drain(s).Try(migrations(s, tt.guest)[0])
			equal(t, outcome(got), tt.outcome)
			contains(t, got.Uncertain, tt.doubt)
		})
	}
}

func readWriteOnce(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	return claim
}

// drain returns a forecast in which n1 is being drained.
func drain(s *cluster.Snapshot) *fit.Forecast {
	return fit.NewModel(s).Forecast(fit.Scenario{Draining: []string{"n1"}})
}

// migrations returns the request for each VM's migration.
func migrations(s *cluster.Snapshot, guests ...*fx.Guest) []fit.Request {
	var requests []fit.Request
	for _, g := range guests {
		requests = append(requests, fit.Request{Prediction: launcher.MigrationTarget(s, g.VMI), SourcePod: g.Launcher})
	}
	return requests
}

// outcome sums up a placement in a word or two.
func outcome(p fit.Placement) string {
	word := "blocked"
	switch {
	case p.Node != "":
		word = p.Node
	case p.Uncertain != "":
		word = "uncertain"
	}
	if p.Crowded {
		word += " crowded"
	}
	if p.SchedulerMayPickBadly {
		word += " steered"
	}
	return word
}

// messages returns a line for each group of nodes that rejected a request.
func messages(p fit.Placement) []string {
	var lines []string
	for _, r := range p.Rejected {
		lines = append(lines, fmt.Sprintf("%s %s: %s", strings.Join(r.Nodes, ","), r.Reason, r.Message))
	}
	return lines
}

// contains wants part of a text, or no text if that part is empty.
func contains(t *testing.T, got, part string) {
	t.Helper()
	unwantedText := part == "" && got != ""
	if unwantedText || !strings.Contains(got, part) {
		t.Errorf("got %q, want %q in it", got, part)
	}
}

func TestReplacement(t *testing.T) {
	set := &appsv1.ReplicaSet{ObjectMeta: fx.Meta(cluster.KindReplicaSet, fx.Namespace, "web")}
	pod := fx.Pod("web-1", "n1")
	pod.OwnerReferences = fx.Controller("apps/v1", cluster.KindReplicaSet, set)
	try := func() fit.Placement {
		s := fx.Snapshot(fx.Node("n1"), fx.Node("n2"), set, pod)
		return drain(s).Try(fit.Request{Prediction: fit.PredictReplacement(s, pod)})
	}
	equal(t, try(), fit.Placement{Node: "n2"})

	set.Spec.Template.Spec.NodeName = "n1"
	equal(t, messages(try()), []string{"n2 NodeAffinity: has a node affinity for metadata.name=n1"})
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// withLauncher applies some options to a VM's launcher pod.
func withLauncher(g *fx.Guest, options ...fx.PodOption) *fx.Guest {
	for _, option := range options {
		option(g.Launcher)
	}
	return g
}
