package lab_test

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/virt"
)

const (
	getPhases = "get vmim -o jsonpath={.items[*].status.phase}"
	getNodes  = "get vmi -o jsonpath={.items[*].status.nodeName}"
	getStates = "get vm -o jsonpath={.items[*].status.printableStatus}"
)

// evict tries to evict the first pod on n1 that a selector matches.
func (s *scenario) evict(selector string) error {
	s.Helper()
	pods := s.lab.Kube.CoreV1().Pods("default")
	list, err := pods.List(s.Context(), metav1.ListOptions{LabelSelector: selector, FieldSelector: "spec.nodeName=n1"})
	s.must(err)
	if len(list.Items) == 0 {
		s.Fatalf("no pod matches %s", selector)
	}
	name := list.Items[0].Name
	return s.lab.Kube.CoreV1().RESTClient().Post().Namespace("default").Resource("pods").Name(name).
		SubResource("eviction").
		Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: name}}).MaxRetries(0).Do(s.Context()).Error()
}

func testEviction(s *scenario) {
	s.fill(
		fixture.VM("a", "", fixture.LikePod(fixture.Labels("vm", "a")), knob.CopyTime.To(time.Second).OnGuest),
		fixture.VM("gpu", "", fixture.LikePod(fixture.Labels("vm", "gpu")),
			knob.NotMigratable.To("HostDeviceNotLiveMigratable").OnGuest),
		fixture.VM("none", "", fixture.Eviction(virtv1.EvictionStrategyNone)),
	)
	s.wantError(s.evict("vm=gpu"), "is not live-migratable")
	s.wantError(s.lab.Create(s.Context(), fixture.Migration("m", "gpu")), "Reason: HostDeviceNotLiveMigratable")
	s.kubectl("delete vm gpu")

	s.wantError(s.evict("vm=a"), `Eviction triggered evacuation of VMI "default/a"`)
	if s.profile == virt.Legacy {
		s.wantError(s.evict("vm=a"), "disruption budget")
	} else {
		s.wantError(s.evict("vm=a"), "Evacuation in progress")
	}
	s.await(getNodes, "n2 n1")
	s.kubectl("drain n1 --delete-emptydir-data --timeout=30s")
	s.await(getNodes, "n2 n2")
	s.wantNames("moves", s.lab.Ledger.Moves().VMs(), "a")
	s.wantNames("shutdowns", s.lab.Ledger.Shutdowns().VMs(), "gpu", "none")
}

func testSteering(s *scenario) {
	s.must(s.lab.Add(s.Context(), fixture.Node("n3", fixture.Cordoned())))
	s.fill(fixture.VM("a", ""))
	m := fixture.Migration("m", "a")
	m.Spec.AddedNodeSelector = map[string]string{corev1.LabelHostname: "n3"}
	m.Annotations = map[string]string{virtv1.MigrationUnschedulablePodTimeoutSecondsAnnotation: "1"}
	s.create(m)
	if s.profile == virt.Legacy {
		s.await(getNodes, "n2")
		s.await("get pdb -o jsonpath={.items[*].spec.minAvailable}", "1")
	} else {
		s.await(getPhases, "Failed")
		s.await(getNodes, "n1")
	}
}

func testSlots(s *scenario) {
	slow := knob.CopyTime.To(300 * time.Millisecond)
	s.fill(fixture.VM("a", "", slow.OnGuest), fixture.VM("b", "", slow.OnGuest), fixture.VM("c", "", slow.OnGuest))
	s.create(fixture.Migration("a", "a"), fixture.Migration("b", "b"), fixture.Migration("c", "c"))
	s.wantError(s.lab.Create(s.Context(), fixture.Migration("again", "c")), "in-flight migration detected")
	s.await(getPhases, "Succeeded Succeeded Succeeded")
	if peak := s.lab.Ledger.PeakMigrations(); peak != 2 {
		s.Errorf("%d migrations ran at once, want 2", peak)
	}
}

func testFailedMigrations(s *scenario) {
	s.fill(fixture.VM("a", "", knob.FailedCopies.To(1).OnGuest))
	s.create(fixture.Migration("m1", "a"))
	s.await(getPhases, "Failed")
	s.await("get vmim m1 -o jsonpath={.status.migrationState.failed}", "true")

	one := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1")}
	s.create(&corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "q"},
		Spec:       corev1.ResourceQuotaSpec{Hard: one},
	})
	s.await("get quota q -o jsonpath={.status.used.pods}", "1")
	s.create(fixture.Migration("m2", "a"))
	s.await("get vmim m2 -o jsonpath={.status.conditions[*].type}", "migrationRejectedByResourceQuota")
	s.kubectl("delete quota q")
	s.await(getPhases, "Failed Succeeded")
	s.wantNames("copies", s.lab.Ledger.Copies().VMs(), "a", "a")
}

func testCancel(s *scenario) {
	s.fill(
		fixture.VM("post", "", knob.CopyTime.To(2*time.Second).OnGuest, knob.PostCopy.To(true).OnGuest),
		fixture.VM("pre", "", knob.CopyTime.To(time.Hour).OnGuest),
	)
	s.create(fixture.Migration("pre", "pre"), fixture.Migration("post", "post"))
	s.await("get vmim pre -o jsonpath={.status.phase}", "Running")
	s.await("get vmi post -o jsonpath={.status.migrationState.mode}", "PostCopy")
	s.kubectl("delete vmim --all")
	s.await(getNodes, "n2 n1")
	s.wantNames("shutdowns", s.lab.Ledger.Shutdowns().VMs())
}

func testRunStrategies(s *scenario) {
	s.fill(
		fixture.VM("a-always", ""),
		fixture.VM("b-running", "").Running(true),
		fixture.VM("c-manual", "").RunStrategy(virtv1.RunStrategyManual),
		fixture.VM("d-once", "").RunStrategy(virtv1.RunStrategyOnce),
		fixture.VM("e-rerun", "").RunStrategy(virtv1.RunStrategyRerunOnFailure),
		fixture.VM("f-killed", "", knob.ShutdownTime.To(time.Hour).OnGuest,
			fixture.Spec(func(spec *virtv1.VirtualMachineInstanceSpec) {
				spec.TerminationGracePeriodSeconds = new(int64(1))
			})).RunStrategy(virtv1.RunStrategyRerunOnFailure),
		fixture.VM("g-bare", "").Bare(),
	)
	s.kubectl("delete pods --all")
	s.await(getStates, "Running Running Stopped Stopped Stopped Running")
	s.await("get vmi -o jsonpath={.items[*].status.phase}", "Running Running Succeeded Succeeded Running Succeeded")
}

func testSubresources(s *scenario) {
	ctx := s.Context()
	vms := s.lab.Virt.VirtualMachines("default")
	s.fill(fixture.VM("always", ""), fixture.VM("manual", "").RunStrategy(virtv1.RunStrategyManual))
	s.wantError(vms.Start(ctx, "always", &virtv1.StartOptions{}), "VM is already running")
	s.wantError(vms.Stop(ctx, "absent", &virtv1.StopOptions{}), "not found")

	s.must(vms.Stop(ctx, "always", &virtv1.StopOptions{}))
	s.must(vms.Stop(ctx, "manual", &virtv1.StopOptions{}))
	s.await(getNodes, "")
	s.await("get vm -o jsonpath={.items[*].spec.runStrategy}", "Halted Manual")
	s.must(s.lab.Settle(ctx))
	s.must(vms.Start(ctx, "always", &virtv1.StartOptions{}))
	s.must(vms.Start(ctx, "manual", &virtv1.StartOptions{}))
	s.must(s.lab.Settle(ctx))
	s.must(vms.Restart(ctx, "manual", &virtv1.RestartOptions{}))
	s.must(s.lab.Settle(ctx))
	s.wantNames("boots", s.lab.Ledger.Boots().VMs(), "always", "always", "manual", "manual", "manual")
}

func testComponents(s *scenario) {
	s.fill(fixture.KubeVirtComponents())
	s.fill(fixture.VM("a", ""))
	s.kubectl("-n kubevirt scale deployment virt-api --replicas=0")
	s.must(lab.Eventually(s.Context(), func(ctx context.Context) error {
		_, err := s.lab.Virt.VirtualMachineInstanceMigrations("default").
			Create(ctx, fixture.Migration("m", "a"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return lab.Expect(err != nil, "migrations are still admitted")
	}))
	s.wantError(s.evict("kubevirt.io=virt-launcher"), "failed calling webhook")

	s.kubectl("-n kubevirt scale deployment virt-controller --replicas=0")
	s.kubectl("-n kubevirt scale deployment virt-api --replicas=1")
	s.must(s.lab.Settle(s.Context()))
	s.create(fixture.Migration("m", "a"))
	s.await(getPhases, "")
	s.kubectl("-n kubevirt scale deployment virt-controller --replicas=1")
	s.await(getPhases, "Succeeded")
}

func testHotplugAndVolumes(s *scenario) {
	const getAttachments = "get volumeattachments -o jsonpath={.items[*].spec.nodeName}"
	s.fill(fixture.BoundVolume(fixture.Volume("root")), fixture.BoundVolume(fixture.Volume("data")),
		fixture.VM("a", "", fixture.Disk("root"), fixture.HotpluggedDisk("data")))
	s.await(getAttachments, "n1 n1")
	s.wantError(s.evict("kubevirt.io=hotplug-disk"), "cannot evict hotplug pod")
	s.create(fixture.Migration("m", "a"))
	s.await(getAttachments, "n2 n2")
}

func testAPIServerRestart(s *scenario) {
	s.fill(fixture.VM("a", "", knob.CopyTime.To(time.Second).OnGuest))
	s.create(fixture.Migration("m", "a"))
	s.must(s.lab.RestartAPIServer(s.Context()))
	s.await(getPhases, "Succeeded")
	s.await(getNodes, "n2")
	s.wantNames("moves", s.lab.Ledger.Moves().VMs(), "a")
}
