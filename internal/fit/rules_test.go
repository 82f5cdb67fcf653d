package fit_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/fit"
	. "github.com/vmdrain/kubectl-vmdrain/internal/fixture"
)

const (
	host = corev1.LabelHostname
	zone = corev1.LabelTopologyZone
)

type objects = []cluster.Object

func TestRefusalsAreExplained(t *testing.T) {
	db := LikePod(Labels("app", "db"))
	for name, tt := range map[string]struct {
		guest  *Guest
		others objects
		want   []string
		remedy string
	}{
		"no other node": {VM("vm", "n1"), nil, nil, "add a node"},
		"TSC": {
			VM("vm", "n1", Reenlightened(2419200000)),
			objects{Node("n2", TSC(2592000000, false)), Node("n3", TSC(2419200000, false), Cordoned())},
			[]string{"n2 TSCFrequency: needs TSC 2419.2 MHz; n2 has 2592 MHz and cannot scale", "n3 Cordoned: cordoned"},
			"kubectl uncordon n3",
		},
		"a cordon is no remedy where more is wrong": {
			VM("vm", "n1", Reenlightened(2419200000)),
			objects{Node("n2", TSC(2592000000, false)), Node("n3", TSC(2592000000, false), Cordoned()), Node("n4", TSC(2000000000, true)), Node("n5")},
			[]string{
				"n2,n3 TSCFrequency: needs TSC 2419.2 MHz; they have 2592 MHz and cannot scale",
				"n4 TSCFrequency: needs TSC 2419.2 MHz; n4 has 2000 MHz and can only scale down",
				"n5 TSCFrequency: needs TSC 2419.2 MHz; n5 has no known frequency",
			},
			"add a node whose TSC",
		},
		"taint": {
			VM("vm", "n1"),
			objects{Node("n2", Taint("key1", "value1", corev1.TaintEffectNoSchedule)), Node("n3", Taint("key1", "value1", corev1.TaintEffectNoSchedule))},
			[]string{"n2,n3 Taint: does not tolerate the taint key1=value1:NoSchedule"},
			"kubectl taint node n2 key1=value1:NoSchedule-",
		},
		"KubeVirt's labels": {
			VM("vm", "n1"),
			objects{
				Node("n2", NodeLabels(virtv1.NodeSchedulable, "false")), Node("n3", NodeLabels(corev1.LabelArchStable, "arm64")),
				Node("n4", CPUVendor("AMD"), WithoutNodeLabels(icelake)), Node("n5", WithoutNodeLabels(icelake)), Node("n6", WithoutNodeLabels(vmx)),
				Node("n7", WithoutNodeLabels(q35)), Node("n8", NodeLabels(virtv1.NodeHostModelIsObsoleteLabel, "true")), Node("n9", Unreachable()),
			},
			[]string{
				"n2 NoVirtualization: needs a working virt-handler; n2 is not labelled kubevirt.io/schedulable=true",
				"n3 Architecture: needs architecture amd64; n3 does not support it",
				"n4 CPUVendor: needs CPU vendor Intel; n4 has AMD",
				"n5 CPUModel: needs CPU model Icelake-Server, taken from the host that it started on; n5 does not support it",
				"n6 CPUFeature: needs CPU feature vmx; n6 does not support it",
				"n7 MachineType: needs machine type q35; n7 does not support it",
				"n8 CPUModel: uses the host's CPU model; n8 has one that KubeVirt lists as obsolete",
				"n9 NodeNotReady: not Ready",
			},
			"kubectl describe node n9",
		},
		"selector and node affinity": {
			VM("vm", "n1", LikePod(Selects("disk", "ssd"), OnNodes(NodeTerm(zone, corev1.NodeSelectorOpIn, "a", "b"), NodeTerm("spare", corev1.NodeSelectorOpExists)))),
			objects{Node("n2"), Node("n3", NodeLabels("disk", "ssd"))},
			[]string{
				"n2 NodeSelector: needs the node label disk=ssd; n2 lacks it",
				"n3 NodeAffinity: has a node affinity for topology.kubernetes.io/zone in (a,b) or spare",
			},
			"widen its node affinity",
		},
		"resources": {
			launched(VM("vm", "n1"), Requests(corev1.ResourceEphemeralStorage, "50M")),
			objects{
				Node("n2", Allocatable(corev1.ResourceMemory, "1Gi")), Node("n3"), Pod("big", "n3", Requests(corev1.ResourceMemory, "255Gi")),
				Node("n4", Allocatable(corev1.ResourceCPU, "99m")), Node("n5", Allocatable(corev1.ResourcePods, "1")), Pod("one", "n5"),
				Node("n6", Allocatable(DeviceKVM, "0"), Allocatable(corev1.ResourceMemory, "1Gi")), Node("n7", Allocatable(corev1.ResourceEphemeralStorage, "1M")),
			},
			[]string{
				"n2,n3 InsufficientMemory: needs 2.3 GiB of memory; they have less free",
				"n4 InsufficientCPU: needs 100m CPU; n4 has less free",
				"n5 TooManyPods: needs room for one more pod; n5 is at its limit",
				"n6 Device: needs 1 of device devices.kubevirt.io/kvm; n6 has none",
				"n7 InsufficientStorage: needs 47.7 MiB of ephemeral storage; n7 has less free",
			},
			"free up memory on n2",
		},
		"a resource that no node offers": {
			launched(VM("vm", "n1"), Limits("hugepages-1Gi", "2Gi")), objects{Node("n2")},
			[]string{"n2 Hugepages: needs 2 GiB of hugepages-1Gi; n2 has none"}, "add a node that offers hugepages-1Gi",
		},
		"host port": {
			launched(VM("vm", "n1"), HostPort(80)), objects{Node("n2"), Pod("web", "n2", HostPort(80))},
			[]string{"n2 HostPort: needs host port 80/TCP; n2 has it in use"}, "free host port 80 on n2",
		},
		"hotplugged volume": {
			VM("vm", "n1", HotpluggedDisk("data")), objects{Node("n2"), Claim("data"), Volume("data", NodeTerm(zone, corev1.NodeSelectorOpIn, "a"))},
			[]string{"n2 VolumeTopology: has the hotplugged volume data, which only nodes with topology.kubernetes.io/zone=a can reach"}, "move data",
		},
		"its own source closes the zone": {
			VM("vm", "n1", db, LikePod(AwayFrom(Term(zone, "app", "db")))), objects{Node("n2", Zone("a"))},
			[]string{"n2 PodAntiAffinity: must not share a zone with pods that match app=db, which its own source pod does until the migration ends"}, "add a zone",
		},
		"another pod's anti-affinity": {
			VM("vm", "n1", db), objects{Node("n2"), Pod("shy", "n2", AwayFrom(Term(host, "app", "db")))},
			[]string{"n2 PodAntiAffinity: is kept out by the anti-affinity of a pod in the same node"}, "off n2",
		},
		"shared SCSI reservation": {
			launched(VM("vm", "n1"), Labels("pr.kubevirt.io/disk", "")), objects{Node("n2"), launched(VM("peer", "n2"), Labels("pr.kubevirt.io/disk", ""))},
			[]string{"n2 PodAntiAffinity: must not share a node with pods that match pr.kubevirt.io/disk"}, "add a node",
		},
		"pod affinity": {
			VM("vm", "n1", LikePod(Near(Term(host, "app", "db")))), objects{Node("n2"), Pod("db", "n1", Labels("app", "db"))},
			[]string{"n2 PodAffinity: must share a node with pods that match app=db"}, "move the pods",
		},
		"spread": {
			VM("vm", "n1", db, LikePod(Spread(Term(zone, "app", "db")))),
			objects{Node("n2", Zone("b")), Node("n3"), Pod("a", "n2", Labels("app", "db")), Pod("b", "n2", Labels("app", "db"))},
			[]string{
				"n2 TopologySpread: would spread pods that match app=db too unevenly by zone (maxSkew 1)",
				"n3 TopologySpread: is spread by the node label topology.kubernetes.io/zone; n3 lacks it",
			},
			"raise maxSkew",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := Snapshot(append(tt.others, Node("n1", Zone("a")), tt.guest)...)
			got := drain(s).Try(migrations(s, tt.guest)[0])
			equal(t, outcome(got), "blocked")
			equal(t, messages(got), tt.want)
			contains(t, got.Remedy, tt.remedy)
		})
	}
}

func TestDoubtIsNotRefusal(t *testing.T) {
	small := Node("n2", Allocatable(corev1.ResourceMemory, "4Gi"))
	hog := func(options ...PodOption) *corev1.Pod {
		return Pod("hog", "n2", append(options, Requests(corev1.ResourceMemory, "3Gi"))...)
	}
	never := func(p *corev1.Pod) { p.Spec.PreemptionPolicy = new(corev1.PreemptNever) }
	volcano := LikePod(func(p *corev1.Pod) { p.Spec.SchedulerName = "volcano" })
	outdated := LikePod(Labels(virtv1.OutdatedLauncherImageLabel, ""))
	for name, tt := range map[string]struct {
		guest          *Guest
		others         objects
		outcome, doubt string
	}{
		"finished pod":               {VM("vm", "n1"), objects{small, hog(Phase(corev1.PodSucceeded))}, "n2", ""},
		"terminating pod":            {VM("vm", "n1"), objects{small, hog(Terminating())}, "uncertain", "terminating"},
		"terminating pod, too small": {VM("vm", "n1", Memory("8Gi")), objects{small, hog(Terminating())}, "blocked", ""},
		"terminating rival": {
			VM("vm", "n1", LikePod(AwayFrom(Term(host, "app", "db")))), objects{Node("n2"), hog(Terminating(), Labels("app", "db"))}, "uncertain", "terminating",
		},
		"preemption":            {launched(VM("vm", "n1"), Priority(10)), objects{small, hog()}, "uncertain", "preempts"},
		"equal priority":        {launched(VM("vm", "n1"), Priority(10)), objects{small, hog(Priority(10))}, "blocked", ""},
		"never preempts":        {launched(VM("vm", "n1"), Priority(10), never), objects{small, hog()}, "blocked", ""},
		"scalable TSC":          {VM("vm", "n1", Reenlightened(2419200000)), objects{Node("n2", TSC(2592000000, true))}, "uncertain", "virt-controller"},
		"TSC within 250 ppm":    {VM("vm", "n1", Reenlightened(2400600000)), objects{Node("n2", TSC(2400000000, false))}, "uncertain", "virt-controller"},
		"TSC beyond 250 ppm":    {VM("vm", "n1", Reenlightened(2400600001)), objects{Node("n2", TSC(2400000000, false))}, "blocked", ""},
		"scheduler, with room":  {VM("vm", "n1", volcano), objects{small}, "n2", "volcano"},
		"scheduler, without":    {VM("vm", "n1", volcano), objects{small, hog()}, "uncertain", "volcano"},
		"outdated, nearly fits": {VM("vm", "n1", outdated, Memory("4Gi")), objects{small}, "uncertain", "outdated"},
		"outdated, far too big": {VM("vm", "n1", outdated, Memory("16Gi")), objects{small}, "blocked", ""},
		"vendor, old KubeVirt":  {VM("vm", "n1"), objects{KubeVirt("v1.5.0"), Node("n2", CPUVendor("AMD"))}, "uncertain", "likely to fail"},
		"local TPM state": {
			launched(VM("vm", "n1"), Mounts("persistent-state-for-vm")),
			objects{small, exclusive(Claim("persistent-state-for-vm")), Volume("persistent-state-for-vm", NodeTerm(host, corev1.NodeSelectorOpIn, "n1"))}, "n2", "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := Snapshot(append(tt.others, Node("n1"), tt.guest)...)
			got := drain(s).Try(migrations(s, tt.guest)[0])
			equal(t, outcome(got), tt.outcome)
			contains(t, got.Uncertain, tt.doubt)
		})
	}
}

func exclusive(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	return claim
}

func drain(s *cluster.Snapshot) *fit.Forecast {
	return fit.NewModel(s).Forecast(fit.Scenario{Draining: []string{"n1"}})
}

func migrations(s *cluster.Snapshot, guests ...*Guest) []fit.Request {
	var requests []fit.Request
	for _, g := range guests {
		requests = append(requests, fit.Request{Pod: fit.MigrationTarget(s, g.VMI), Leaves: g.Launcher})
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
	if p.Steer {
		word += " steered"
	}
	return word
}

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
	if !strings.Contains(got, part) || part == "" && got != "" {
		t.Errorf("got %q, want %q in it", got, part)
	}
}
