package plan

import (
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestPodVerdicts(t *testing.T) {
	type pod = []fixture.PodOption
	scratch := func(p *corev1.Pod) {
		p.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	}
	mirror := func(p *corev1.Pod) { p.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "x"} }
	overdue := func(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.NewTime(fixture.Now().Add(-time.Hour))) }
	replica := plantest.OwnedBy(cluster.KindReplicaSet)
	daemon := plantest.OwnedBy(cluster.KindDaemonSet)
	elsewhere := fixture.InNamespace("other")
	nothing := Options{PodSelector: labels.SelectorFromSet(labels.Set{"a": "b"})}
	for name, tc := range map[string]struct {
		pod     pod
		options Options
		action  report.PodAction
		reason  report.Reason
		flag    string
	}{
		"managed":      {pod{replica}, Options{}, report.PodEvict, report.ReasonManaged, ""},
		"bare":         {nil, Options{}, report.PodBlocked, report.ReasonUnmanaged, "--force"},
		"bare, forced": {nil, Options{Force: true}, report.PodEvict, report.ReasonUnmanaged, ""},
		"bare and finished": {
			pod{scratch, fixture.Phase(corev1.PodSucceeded)}, Options{}, report.PodEvict, report.ReasonFinished, "",
		},
		"emptyDir": {
			pod{replica, scratch}, Options{}, report.PodBlocked, report.ReasonLocalStorage, "--delete-emptydir-data",
		},
		"emptyDir, accepted": {
			pod{replica, scratch}, Options{DeleteEmptyDirData: true}, report.PodEvict, report.ReasonLocalStorage, "",
		},
		"both": {
			pod{scratch}, Options{}, report.PodBlocked, report.ReasonUnmanaged, "--force --delete-emptydir-data",
		},
		"both, forced": {
			pod{scratch}, Options{Force: true}, report.PodBlocked, report.ReasonLocalStorage, "--delete-emptydir-data",
		},
		"daemon": {pod{daemon, scratch}, Options{}, report.PodSkip, report.ReasonDaemonSet, ""},
		"daemon, refused": {
			pod{daemon},
			Options{RefuseDaemonSets: true},
			report.PodBlocked,
			report.ReasonDaemonSet,
			"--ignore-daemonsets=true",
		},
		"orphan": {pod{elsewhere, daemon}, Options{}, report.PodBlocked, report.ReasonOrphaned, "--force"},
		"orphan, forced": {
			pod{elsewhere, daemon}, Options{Force: true}, report.PodEvict, report.ReasonOrphaned, "",
		},
		"mirror":       {pod{mirror}, Options{Force: true}, report.PodSkip, report.ReasonMirror, ""},
		"not selected": {nil, nothing, report.PodSkip, report.ReasonNotSelected, ""},
		"hotplug": {
			pod{scratch, fixture.Labels("kubevirt.io", "hotplug-disk")},
			nothing,
			report.PodEvict,
			report.ReasonHotplug,
			"",
		},
		"overdue": {
			pod{replica, overdue},
			Options{SkipWaitForDeleteTimeout: time.Minute},
			report.PodSkip,
			report.ReasonLongTerminating,
			"",
		},
		"not overdue enough": {
			pod{replica, overdue},
			Options{SkipWaitForDeleteTimeout: 2 * time.Hour},
			report.PodEvict,
			report.ReasonManaged,
			"",
		},
	} {
		t.Run(name, func(t *testing.T) {
			set := &appsv1.DaemonSet{ObjectMeta: fixture.Meta(cluster.KindDaemonSet, fixture.Namespace, "owner")}
			got := planN1(tc.options, twoNodes(set, fixture.Pod("p", "n1", tc.pod...))...).Pods[0]
			if got.Action != tc.action || got.Reason != tc.reason || got.Flag != tc.flag {
				t.Errorf("got %+v, want %s for reason %s with flag %q", got.Pod, tc.action, tc.reason, tc.flag)
			}
		})
	}
}

// served returns a pod on n1, a Service in front of it, and a reference to that.
func served(name string) (*corev1.Pod, *corev1.Service, *admissionv1.ServiceReference) {
	service := &corev1.Service{
		ObjectMeta: fixture.Meta(cluster.KindService, fixture.Namespace, name),
		Spec:       corev1.ServiceSpec{Selector: map[string]string{"app": name}},
	}
	ref := &admissionv1.ServiceReference{Namespace: fixture.Namespace, Name: name}
	return plantest.ManagedPod(name, "n1", fixture.Labels("app", name)), service, ref
}

func webhookOf(ref *admissionv1.ServiceReference) *admissionv1.ValidatingWebhookConfiguration {
	return &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: fixture.Meta(cluster.KindValidatingWebhook, "", "gatekeeper"),
		Webhooks:   []admissionv1.ValidatingWebhook{{ClientConfig: admissionv1.WebhookClientConfig{Service: ref}}},
	}
}

func TestWavesAndWarnings(t *testing.T) {
	backend, service, ref := served("policy")
	n := planN1(Options{}, twoNodes(backend, service, webhookOf(ref),
		plantest.ManagedPod("import", "n1", fixture.Labels("cdi.kubevirt.io", "importer")),
		plantest.ManagedPod("picky", "n1", fixture.Selects("disk", "nvme")),
		plantest.ManagedPod("dns", "n1", fixture.Priority(criticalPriority)),
		plantest.ManagedPod("mon", "n1", fixture.Labels("app", "rook-ceph-mon")),
		plantest.ManagedPod(
			"api", "n1", fixture.Labels("kubevirt.io", "virt-api"), fixture.Priority(criticalPriority)))...)
	want := map[string]Wave{
		"dns":    WaveCritical,
		"mon":    WaveInfrastructure,
		"policy": WaveInfrastructure,
		"api":    WaveKubeVirt,
	}
	for _, pod := range n.Pods {
		if pod.Wave != want[pod.Name] {
			t.Errorf("%s is in wave %d, want %d", pod.Name, pod.Wave, want[pod.Name])
		}
	}
	wantWarning(t, n, "fail-closed", "gatekeeper")
	wantWarning(t, n, "CDI", "default/import")
	wantWarning(t, n, "default/picky", "Pending", "disk")
}

func TestAWebhookIsLostOnlyWithAllItsNodes(t *testing.T) {
	backend, service, ref := served("policy")
	snapshot := fixture.Snapshot(twoNodes(fixture.Node("n3"), backend,
		plantest.ManagedPod("twin", "n2", fixture.Labels("app", "policy")), service, webhookOf(ref))...)
	for names, want := range map[string]bool{"n1": false, "n1 n3": false, "n1 n2": true} {
		n := New(snapshot, &Options{}, Hints{}).Drain(strings.Fields(names)...)[0]
		if got := strings.Contains(strings.Join(n.Warnings, " "), "fail-closed"); got != want {
			t.Errorf("a drain of %s warns: %q", names, n.Warnings)
		}
	}
}

func TestASingleNodeKeepsTheUserIn(t *testing.T) {
	objects := []cluster.Object{
		fixture.Node("n1"), plantest.ManagedPod("router", "n1", fixture.InNamespace("openshift-ingress")),
	}
	for name, group := range map[string]string{"oauth": "oauth.openshift.io", "virt": "subresources.kubevirt.io"} {
		pod, service, ref := served(name)
		api := &cluster.APIService{
			ObjectMeta: fixture.Meta(cluster.KindAPIService, "", name),
			Spec:       cluster.APIServiceSpec{Group: group, Service: ref},
		}
		objects = append(objects, pod, service, api)
	}
	n := planN1(Options{}, objects...)
	for _, pod := range n.Pods {
		if kept := pod.Reason == report.ReasonClusterAccess; kept == (pod.Name == "virt") {
			t.Errorf("got %+v", pod.Pod)
		}
	}
	wantWarning(t, n, "certificate")
	for _, pod := range planN1(Options{}, append(objects, fixture.Node("n2"))...).Pods {
		if pod.Action != report.PodEvict {
			t.Errorf("with a second node: got %+v", pod.Pod)
		}
	}
}

func TestASingleReplicaOfAReplicationControllerIsRelaxed(t *testing.T) {
	rc := &corev1.ReplicationController{ObjectMeta: fixture.Meta(cluster.KindReplication, fixture.Namespace, "owner")}
	rc.Spec.Template = &corev1.PodTemplateSpec{}
	pod := fixture.Pod("p", "n1", fixture.Labels("app", "old"), plantest.OwnedBy(cluster.KindReplication))
	n := planN1(Options{},
		twoNodes(rc, pod, fixture.Budget("old", fixture.Covers("app", "old"), fixture.MinAvailable("1")))...)
	if got := n.Budgets[0].Budget; got.Reason != report.ReasonSingleReplica {
		t.Errorf("got %+v", got)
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
		pod := planN1(options, twoNodes(fixture.Pod("d8v-vm-db", "n1", mark))...).Pods[0]
		if pod.Action != report.PodBlocked || pod.Flag != "" {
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
