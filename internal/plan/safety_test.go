package plan

import (
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// migratedAgo moves a guest to n2, and leaves its launcher on n1.
func migratedAgo(g *fixture.Guest, ago time.Duration) {
	g.VMI.Status.NodeName = "n2"
	g.VMI.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{
		SourceNode: "n1", TargetNode: "n2", Completed: true, EndTimestamp: new(metav1.NewTime(fixture.Now().Add(-ago))),
	}
}

func TestASourceThatDoesNotEnd(t *testing.T) {
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	for name, tc := range map[string]struct {
		ago, stall time.Duration
		containers []corev1.ContainerStatus
		reason     report.Reason
		says       string
	}{
		"just now": {ago: 29 * time.Second, reason: report.ReasonLeaving, says: "has not ended"},
		"too long": {ago: 31 * time.Second, reason: report.ReasonSecondLauncher, says: "second copy"},
		"past a short wait": {
			ago:    7 * time.Second,
			stall:  6 * time.Second,
			reason: report.ReasonSecondLauncher,
			says:   "second copy",
		},
		"only a sidecar": {
			ago:        time.Hour,
			containers: []corev1.ContainerStatus{{Name: "compute"}, {Name: "istio-proxy", State: running}},
			reason:     report.ReasonLeaving,
			says:       "istio-proxy",
		},
	} {
		g := fixture.VM("a", "n1")
		migratedAgo(g, tc.ago)
		g.Launcher.Status.ContainerStatuses = tc.containers
		n := planN1(Options{StallTimeout: tc.stall}, twoNodes(g)...)
		if vm := n.VMs[0]; vm.Reason != tc.reason || !strings.Contains(vm.Message, tc.says) ||
			isBlocked(n) != (tc.reason == report.ReasonSecondLauncher) {
			t.Errorf("%s: got %+v", name, vm.VM)
		}
	}
}

func TestVMsThatCanNeitherMoveNorShutDown(t *testing.T) {
	everything := Options{RestartUnmovable: true, StopUnmovable: true, BestEffort: true}
	paused := fixture.VM("a", "n1", withCondition(virtv1.VirtualMachineInstancePaused, "PausedIOError"))
	if vm := planN1(everything, twoNodes(paused)...).VMs[0]; vm.Action != report.VMBlocked ||
		vm.Reason != report.ReasonIOError {
		t.Errorf("got %+v", vm.VM)
	}
	g := fixture.VM("a", "n1")
	second := g.Launcher.DeepCopy()
	second.Name = "virt-launcher-old"
	second.UID = "old"
	second.Spec.NodeName = "n2"
	if vm := planN1(everything, twoNodes(g, second)...).VMs[0]; vm.Reason != report.ReasonSecondLauncher ||
		!strings.Contains(vm.Message, second.Name) {
		t.Errorf("got %+v", vm.VM)
	}
	second.CreationTimestamp.Time = fixture.Now() // The target of a migration that the lists just missed.
	if vm := planN1(everything, twoNodes(g, second)...).VMs[0]; vm.Action != report.VMMigrate {
		t.Errorf("got %+v", vm.VM)
	}
}

func TestACrossClusterMigrationIsAdopted(t *testing.T) {
	away := &cluster.Migration{ObjectMeta: fixture.Meta(cluster.KindMigration, fixture.Namespace, "away")}
	away.Spec.VMIName = "a"
	away.Spec.SendTo = &virtv1.VirtualMachineInstanceMigrationSource{MigrationID: "x"}
	if vm := planN1(Options{}, twoNodes(fixture.VM("a", "n1", none(), unmigratable), away)...).VMs[0]; vm.Action != report.VMMigrate || vm.Reason != report.ReasonAdopted {
		t.Errorf("got %+v", vm.VM)
	}
}

func TestANodeInMaintenanceIsNoTarget(t *testing.T) {
	recorded := plantest.NodeAnnotation(undo.Annotation, `{"version":1,"node":"n2"}`)
	lease := func(purpose cluster.LockPurpose, age time.Duration) cluster.Object {
		l := &coordinationv1.Lease{
			ObjectMeta: fixture.Meta(cluster.KindLease, corev1.NamespaceNodeLease, cluster.LockName("n2")),
		}
		l.Labels = map[string]string{cluster.LockLabel: string(purpose)}
		l.Spec.RenewTime = new(metav1.NewMicroTime(fixture.Now().Add(-age)))
		l.Spec.LeaseDurationSeconds = new(int32(15))
		return l
	}
	for name, tc := range map[string]struct {
		objects []cluster.Object
		blocked bool
	}{
		"drained": {[]cluster.Object{fixture.Node("n2", recorded, fixture.Cordoned())}, true},
		"drained and tainted": {
			[]cluster.Object{
				fixture.Node("n2", recorded, fixture.Cordoned(),
					fixture.Taint("repair", "", corev1.TaintEffectNoExecute)),
			},
			true,
		},
		"draining, not cordoned": {
			[]cluster.Object{fixture.Node("n2", recorded), lease(cluster.LockDrain, time.Second)}, true,
		},
		"its drain has died": {
			[]cluster.Object{fixture.Node("n2", recorded), lease(cluster.LockDrain, time.Minute)}, false,
		},
		"being restored": {
			[]cluster.Object{fixture.Node("n2", recorded), lease(cluster.LockRestore, time.Second)}, false,
		},
		"cordoned by another": {[]cluster.Object{fixture.Node("n2", fixture.Cordoned())}, false},
	} {
		router := fixture.VM("router", "n1", fixture.LikePod(fixture.Tolerates(corev1.TaintNodeUnschedulable)))
		vm := planN1(Options{}, append(tc.objects, fixture.Node("n1"), router)...).VMs[0]
		if blocked := vm.Action == report.VMBlocked; blocked != tc.blocked ||
			blocked && vm.Rejected[0].Reason != report.ReasonInMaintenance ||
			strings.Contains(remedyOf(vm.Why), "kubectl") {
			t.Errorf("%s: got %+v, with the remedy %q", name, vm.VM, remedyOf(vm.Why))
		}
	}
}

func TestQuorumIsCountedOverEtcd(t *testing.T) {
	etcd := fixture.NodeLabels(rolePrefix+"etcd", "true")
	server := fixture.NodeLabels(rolePrefix+"control-plane", "true")
	n := planN1(Options{}, fixture.Node("n1", etcd, server), fixture.Node("n2", etcd, server),
		fixture.Node("witness", etcd, fixture.Unreachable()))
	if len(n.Blockers) != 1 || !n.InQuorum {
		t.Fatalf("got %+v", n.Blockers)
	}
	plantest.WantWords(t, n.Blockers[0].Message, "1 of 3 etcd nodes", "witness")
	n = planN1(Options{}, fixture.Node("n1", etcd), fixture.Node("n2", etcd, server),
		fixture.Node("n3", etcd, server, fixture.Cordoned()))
	if !isBlocked(n) {
		t.Error("the witness may go while another member is cordoned")
	}
	n = planN1(Options{}, fixture.Node("n1", server), fixture.Node("e1", etcd), fixture.Node("e2", etcd),
		fixture.Node("e3", etcd, fixture.Unreachable()))
	wantWarning(t, n, "no other control-plane node")
	if isBlocked(n) {
		t.Errorf("a node that is no member is blocked: %+v", n.Blockers)
	}
}

func TestARenamedLauncherIsNeverRemoved(t *testing.T) {
	options := Options{
		Force:              true,
		DeleteEmptyDirData: true,
		DisableEviction:    true,
		PodSelector:        labels.SelectorFromSet(labels.Set{"other": "pods"}),
	}
	for _, mark := range []fixture.PodOption{
		fixture.Labels("kubevirt.internal.virtualization.deckhouse.io", "virt-launcher"),
		plantest.OwnedBy("InternalVirtualizationVirtualMachineInstance"),
	} {
		if pod := planN1(options, twoNodes(fixture.Pod("d8v-vm-db", "n1", mark))...).Pods[0]; pod.Action != report.PodBlocked || pod.Flag != "" {
			t.Errorf("got %+v", pod.Pod)
		}
	}
}

func TestPodsThatMountAClaimGoBeforeTheStoragePods(t *testing.T) {
	storage := fixture.InNamespace("openshift-storage")
	n := planN1(Options{}, twoNodes(
		plantest.ManagedPod("export", "n1", fixture.InNamespace("kubevirt"), fixture.Mounts("disk")),
		plantest.ManagedPod("noobaa-db", "n1", storage, fixture.Mounts("db")),
		plantest.ManagedPod("osd", "n1", storage, fixture.Mounts("device"), fixture.Labels("app", "rook-ceph-osd")))...)
	if osd := n.Pods[2].Wave; n.Pods[0].Wave >= osd || n.Pods[1].Wave >= osd {
		t.Errorf("the waves are %v, %v and %v", n.Pods[0].Wave, n.Pods[1].Wave, osd)
	}
}

func TestBudgetsAreWalkedInTheOrderOfTheDrain(t *testing.T) {
	team := fixture.Labels("team", "x")
	critical := fixture.Priority(criticalPriority)
	tied := func(node string) fixture.PodOption { return fixture.Selects(corev1.LabelHostname, node) }
	for name, tc := range map[string]struct {
		objects []cluster.Object
		blocked bool
	}{
		"one wave": {
			[]cluster.Object{
				plantest.ManagedPod("tied", "n1", team, tied("n1")), plantest.ManagedPod("free", "n1", team),
			}, false,
		},
		"the tied pod goes last": {
			[]cluster.Object{
				plantest.ManagedPod("tied", "n1", team, tied("n1"), critical), plantest.ManagedPod("free", "n1", team),
			}, false,
		},
		"the tied pod goes first": {
			[]cluster.Object{
				plantest.ManagedPod("tied", "n1", team, tied("n1")), plantest.ManagedPod("free", "n1", team, critical),
			}, true,
		},
		"a stopped VM goes first": {
			[]cluster.Object{
				fixture.VM("tied", "n1", pinned(), fixture.LikePod(team)), plantest.ManagedPod("free", "n1", team),
			},
			true,
		},
		"a later node's goes first": {
			[]cluster.Object{
				plantest.ManagedPod("tied", "n2", team, tied("n2")), plantest.ManagedPod("free", "n1", team, critical),
			}, true,
		},
		"an earlier node's goes last": {
			[]cluster.Object{
				plantest.ManagedPod("tied", "n1", team, tied("n1"), critical), plantest.ManagedPod("free", "n2", team),
			}, false,
		},
	} {
		s := fixture.Snapshot(twoNodes(append(tc.objects, fixture.Node("n3"),
			fixture.Budget("team", fixture.Covers("team", "x")))...)...)
		if r := New(s, &Options{StopUnmovable: true}, Hints{}).Plan("n1", "n2"); (r.Result == report.Blocked) != tc.blocked {
			t.Errorf("%s: got %+v", name, r.Nodes)
		}
	}
}

func TestWhatThePlanRespectsIsNeverOpened(t *testing.T) {
	hints := Hints{Respected: sets.New[types.NamespacedName]()}
	verdict := func(pods ...*corev1.Pod) []*Node {
		return New(
			fixture.Snapshot(twoNodes(append(fixture.DeploymentWith("web", pods...), fixture.Budget("web"))...)...),
			&Options{}, hints).Drain("n1")
	}
	hints.Respect(verdict(fixture.Pod("a", "n1"), fixture.Pod("b", "n2")))
	if scaledDown := verdict(fixture.Pod("a", "n1"))[0].Budgets[0]; scaledDown.Action != report.BudgetBlocked {
		t.Errorf("got %+v", scaledDown.Budget)
	}
}

func TestASuggestedFlagIsEnough(t *testing.T) {
	db := fixture.LikePod(fixture.Labels("app", "db"))
	for name, tc := range map[string]struct {
		objects []cluster.Object
		flags   []string
	}{
		"room for one restart of two": {[]cluster.Object{
			fixture.VM("a", "n1", unmigratable, fixture.Memory("200Gi")),
			fixture.VM("b", "n1", unmigratable, fixture.Memory("200Gi")),
		}, []string{"--restart-vm=default/a", "--stop-vm=default/b"}},
		"room for a migration or a restart": {[]cluster.Object{
			fixture.VM("a", "n1", none(), withHostDisk(false), fixture.Memory("200Gi")),
			fixture.VM("b", "n1", unmigratable, fixture.Memory("200Gi")),
		}, []string{"--migrate-all", "--stop-vm=default/b"}},
		"a budget over the VM": {
			[]cluster.Object{fixture.VM("a", "n1", unmigratable, db), fixture.Budget("db")},
			[]string{"--restart-vm=default/a --relax-pdb=default/db"},
		},
		"a budget that no flag opens": {[]cluster.Object{fixture.VM("a", "n1", unmigratable, db),
			fixture.Budget("db", func(b *policyv1.PodDisruptionBudget) {
				b.Annotations = map[string]string{budget.RelaxAnnotation: "never"}
			})}, []string{""}},
	} {
		var flags []string
		for _, vm := range planN1(Options{}, twoNodes(tc.objects...)...).VMs {
			flags = append(flags, vm.Flag)
		}
		slices.Sort(flags)
		if !slices.Equal(flags, tc.flags) {
			t.Errorf("%s: got %q, want %q", name, flags, tc.flags)
		}
	}
}

func TestTheVersionOfAnInstallationByDigest(t *testing.T) {
	kv := fixture.KubeVirt("sha256:abab")
	kv.Status.OperatorVersion = "v1.4.1"
	if s := fixture.Snapshot(kv); s.CanSteer() || s.KubeVirtRelease().String() != "1.4.1" {
		t.Errorf("got %v", s.KubeVirtRelease())
	}
}

func TestWarningsOfWhatIsLost(t *testing.T) {
	nic := func(method virtv1.InterfaceBindingMethod) fixture.GuestOption {
		return func(vmi *cluster.VMI) {
			vmi.Spec.Domain.Devices.Interfaces = []virtv1.Interface{{Name: "eth0", InterfaceBindingMethod: method}}
			vmi.Spec.Networks = []virtv1.Network{
				{Name: "eth0", NetworkSource: virtv1.NetworkSource{Pod: &virtv1.PodNetwork{}}},
			}
		}
	}
	hotplugged := fixture.VM("a", "n1", none())
	fixture.HotpluggedDisk("scratch")(hotplugged.VMI)
	satellite := fixture.Labels("app.kubernetes.io/component", "linstor-satellite")
	export := fixture.Volume("shared")
	export.Spec.CSI.VolumeHandle = "handle"
	raised := quota(corev1.ResourceRequestsMemory, "3Gi", "2304Mi")
	raised.Labels = map[string]string{"resourcequota.management.cattle.io/default-resource-quota": "true"}
	harvester := fixture.KubeVirt("v1.9.0")
	harvester.Namespace = "harvester-system"
	for says, objects := range map[string][]cluster.Object{
		"is paused (PausedByUser)": {
			fixture.VM("a", "n1", none(), withCondition(virtv1.VirtualMachineInstancePaused, "PausedByUser")),
		},
		"template lacks (scratch)": {hotplugged},
		"another IP address": {
			fixture.VM("a", "n1", none(), nic(virtv1.InterfaceBindingMethod{Bridge: &virtv1.InterfaceBridge{}})),
		},
		"SR-IOV link (eth0)": {
			fixture.VM("a", "n1", nic(virtv1.InterfaceBindingMethod{SRIOV: &virtv1.InterfaceSRIOV{}})),
		},
		"vmdrain.io/on-drain=stop": {
			fixture.VM("a", "n1",
				fixture.LikePod(fixture.Labels("harvesterhci.io/maintain-mode-strategy",
					"ShutdownAndRestartAfterDisable"))),
		},
		"Harvester to raise the quota": {fixture.VM("a", "n1"), raised, harvester},
		"down or in maintenance on n2": {
			plantest.ManagedPod("here", "n1", satellite),
			plantest.ManagedPod("there", "n2", satellite, fixture.UnreadyFor(time.Hour)),
		},
		"runs again: default/elsewhere": {
			plantest.ManagedPod("nfs", "n1", fixture.Labels("longhorn.io/share-manager", "handle")),
			fixture.VM("elsewhere", "n2", fixture.Disk("shared")),
			fixture.Claim("shared"),
			export,
		},
		"whole number as minAvailable": {
			fixture.VM("a", "n1", fixture.LikePod(fixture.Labels("app", "pool"))),
			fixture.Budget("pool", fixture.MaxUnavailable("1")),
		},
	} {
		n := planN1(Options{}, twoNodes(objects...)...)
		wantWarning(t, n, says)
		if isBlocked(n) {
			t.Errorf("%q blocks: %+v", says, n.Report().AllBlockers())
		}
	}
}
