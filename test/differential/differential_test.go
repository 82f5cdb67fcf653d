package differential

import (
	"flag"
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/controlplane"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/programs"
)

var (
	cases = flag.Int("cases", 400,
		"VMs to compare, each against every node of its cluster; a few hundred are needed to reach every filter")
	seed = flag.Uint64("seed", 1, "seed of the generated clusters")
)

func TestForecastAgreesWithScheduler(t *testing.T) {
	if testing.Short() {
		t.Skip("starts a control plane")
	}
	binDir, err := programs.Find(t.Context(), os.Stderr)
	must(t, err)
	plane, err := controlplane.Start(t.Context(), controlplane.Options{BinDir: binDir, NoControllerManager: true})
	must(t, err)
	t.Cleanup(func() { must(t, plane.Stop()) })
	empty, err := plane.Checkpoint(t.Context())
	must(t, err)

	total := tally{blocked: map[report.Reason]int{}}
	for ; total.vms < *cases && !t.Failed(); total.clusters++ {
		w := generate(*seed, total.clusters)
		s := create(t, plane.Client(), w)
		requests := make([]fit.Request, len(w.vmis))
		targets := make([]*corev1.Pod, len(w.vmis))
		for i, vmi := range w.vmis {
			requests[i] = fit.Request{Prediction: launcher.MigrationTarget(s, vmi), SourcePod: s.Launcher(vmi)}
			targets[i] = requests[i].Pod
			targets[i].Name = "target-" + vmi.Name
		}
		verdicts := askScheduler(t, plane, binDir, targets)
		forecast := fit.NewModel(s).Forecast(fit.Scenario{})
		for _, request := range requests {
			total.compare(t, forecast, s, request, verdicts[request.Pod.Name])
		}
		must(t, plane.Prune(t.Context(), empty))
	}
	total.report(t)
}

// create puts a world into the cluster, and returns it as the API server admitted it.
func create(t *testing.T, client kubernetes.Interface, w world) *cluster.Snapshot {
	t.Helper()
	ctx := t.Context()
	core := client.CoreV1()
	options := metav1.CreateOptions{}
	objects := []cluster.Object{fixture.KubeVirt("v1.9.0", "HypervStrictCheck")}
	keep := func(o cluster.Object, err error) {
		t.Helper()
		must(t, err)
		cluster.Trim(o)
		objects = append(objects, o)
	}
	for _, namespace := range w.namespaces {
		keep(core.Namespaces().Create(ctx, namespace, options))
	}
	for _, node := range w.nodes {
		keep(core.Nodes().Create(ctx, node, options))
	}
	for _, volume := range w.volumes {
		keep(core.PersistentVolumes().Create(ctx, volume, options))
	}
	for _, claim := range w.claims {
		keep(core.PersistentVolumeClaims(claim.Namespace).Create(ctx, claim, options))
	}
	for _, pod := range w.pods {
		pods := core.Pods(pod.Namespace)
		created, err := pods.Create(ctx, pod, options)
		must(t, err)
		switch {
		case cluster.Finished(pod):
			created.Status.Phase = pod.Status.Phase
			keep(pods.UpdateStatus(ctx, created, metav1.UpdateOptions{}))
		case cluster.Terminating(pod): // There is no kubelet, so it stays.
			must(t, pods.Delete(ctx, pod.Name, metav1.DeleteOptions{}))
			keep(pods.Get(ctx, pod.Name, metav1.GetOptions{}))
		default:
			keep(created, nil)
		}
	}
	for _, vmi := range w.vmis {
		keep(vmi, nil)
	}
	return fixture.Snapshot(objects...)
}

// tally counts the verdicts on which the two agree.
type tally struct {
	clusters                     uint64
	vms, fits, source, uncertain int
	blocked                      map[report.Reason]int
}

func (c *tally) compare(t *testing.T, f *fit.Forecast, s *cluster.Snapshot, r fit.Request, scheduler verdict) {
	t.Helper()
	c.vms++
	for _, node := range s.Nodes {
		r.TargetSelector = labels.SelectorFromSet(labels.Set{corev1.LabelHostname: node.Name})
		placement := f.Try(r)
		var rejection report.Rejection
		namesNode := func(r report.Rejection) bool { return slices.Contains(r.Nodes, node.Name) }
		if i := slices.IndexFunc(placement.Rejected, namesNode); i >= 0 {
			rejection = placement.Rejected[i]
		}

		// An uncertain verdict says that something must change first, so the
		// scheduler must refuse that node too.
		fits := placement.Node == node.Name
		switch {
		case fits != slices.Contains(scheduler.nodes, node.Name):
			t.Errorf("seed %d, cluster %d, %s on %s: the forecast says fits=%t (%s), but the scheduler passes %v: %s",
				*seed, c.clusters, r.Pod.Name, node.Name, fits, rejection.Message, scheduler.nodes, scheduler.message)
		case fits:
			c.fits++
		case node.Name == r.SourcePod.Spec.NodeName:
			c.source++
		case rejection.Reason == "":
			t.Errorf("seed %d, cluster %d, %s on %s: refused without a reason",
				*seed, c.clusters, r.Pod.Name, node.Name)
		case placement.Uncertain != "":
			c.uncertain++
		default:
			c.blocked[rejection.Reason]++
		}
	}
}

// report fails the test if it did not exercise every filter.
func (c *tally) report(t *testing.T) {
	t.Helper()
	blocked := 0
	for _, reason := range []report.Reason{
		report.ReasonCordoned, report.ReasonNodeNotReady, report.ReasonTaint, report.ReasonNoVirtualization,
		report.ReasonArchitecture, report.ReasonCPUVendor, report.ReasonCPUModel, report.ReasonCPUFeature,
		report.ReasonTSCFrequency, report.ReasonHyperV, report.ReasonMachineType,
		report.ReasonNodeSelector, report.ReasonNodeAffinity, report.ReasonPodAffinity, report.ReasonPodAntiAffinity,
		report.ReasonTopologySpread, report.ReasonVolumeTopology, report.ReasonHostPort,
		report.ReasonDevice, report.ReasonHugepages, report.ReasonInsufficientCPU, report.ReasonInsufficientMemory,
		report.ReasonInsufficientStorage, report.ReasonTooManyPods,
	} {
		t.Logf("%-20s %d", reason, c.blocked[reason])
		blocked += c.blocked[reason]
		if c.blocked[reason] == 0 {
			t.Errorf("no node was refused for %s", reason)
		}
	}
	t.Logf("%d VMs in %d clusters; agreed on %d nodes that fit, %d blocked, %d not yet free and %d sources",
		c.vms, c.clusters, c.fits, blocked, c.uncertain, c.source)
	if c.fits < blocked/10 {
		t.Error("too few nodes fit for a false refusal to show")
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
