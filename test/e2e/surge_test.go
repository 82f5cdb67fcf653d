package e2e

import (
	"os"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

// served is a single replica that is slow to start, with a Service.
func served(name string, start time.Duration) *fixture.Group {
	return fixture.All(fixture.Deployment(name, 1, knob.StartTime.To(start).OnPod), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		Spec: corev1.ServiceSpec{
			Selector: map[string]string{fixture.AppLabel: name},
			Ports:    []corev1.ServicePort{{Port: 80}},
		},
	})
}

func readyEndpoints(slice *discoveryv1.EndpointSlice) (count int) {
	for _, endpoint := range slice.Endpoints {
		if *endpoint.Conditions.Ready {
			count++
		}
	}
	return count
}

// watchEndpoints returns a function that waits for a Service to have one pod, which is
// Ready and on a node, and says how few Ready ones it has had in the meantime.
func (c *cluster) watchEndpoints(service string) (fewestUntil func(node string) int) {
	c.t.Helper()
	client := c.Kube.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault)
	settled := func(node string) (slice *discoveryv1.EndpointSlice) {
		c.eventually(service+" is served from "+node, func() bool {
			list, err := client.List(c.t.Context(), metav1.ListOptions{
				LabelSelector: discoveryv1.LabelServiceName + "=" + service,
			})
			c.must(err)
			if len(list.Items) != 1 {
				return false
			}
			slice = &list.Items[0]
			return len(slice.Endpoints) == 1 && readyEndpoints(slice) == 1 && *slice.Endpoints[0].NodeName == node
		})
		return slice
	}
	seen := settled("n1")
	watcher, err := client.Watch(c.t.Context(), metav1.SingleObject(seen.ObjectMeta))
	c.must(err)
	c.t.Cleanup(watcher.Stop)
	return func(node string) int {
		fewest := 1
		last := settled(node)
		for seen.ResourceVersion != last.ResourceVersion {
			event := <-watcher.ResultChan()
			seen, _ = event.Object.(*discoveryv1.EndpointSlice)
			if seen == nil {
				c.t.Fatalf("watching %s: %v", service, event)
			}
			fewest = min(fewest, readyEndpoints(seen))
		}
		return fewest
	}
}

// wantOnePod checks that a Deployment comes to have a single pod, which its ReplicaSet holds.
func (c *cluster) wantOnePod(app string) {
	c.t.Helper()
	c.eventually(app+" has one pod, and that has an owner", func() bool {
		pods, err := c.Kube.CoreV1().Pods("").List(c.t.Context(), metav1.ListOptions{
			LabelSelector: fixture.AppLabel + "=" + app,
		})
		c.must(err)
		return len(pods.Items) == 1 && metav1.GetControllerOf(&pods.Items[0]) != nil &&
			pods.Items[0].Labels[appsv1.DefaultDeploymentUniqueLabelKey] != ""
	})
}

func TestASurgedServiceIsNeverWithoutAReadyPod(t *testing.T) {
	const start = time.Second
	recreated := served("recreated", start)
	if deployment, ok := recreated.Object.(*appsv1.Deployment); ok {
		deployment.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	}
	c := newPair(t, lab.Options{}, recreated, fixture.Budget("recreated"), served("one", start), fixture.Budget("one"),
		served("all", start), fixture.Budget("all", fixture.MinAvailable("100%")), served("none", start),
		fixture.Budget("none", fixture.MaxUnavailable("0")))
	want := map[string]int{"one": 1, "all": 1, "none": 1, "recreated": 0}
	watches := map[string]func(string) int{}
	for name := range want {
		watches[name] = c.watchEndpoints(name)
	}
	drainer := c.asShippedAccount()
	drainer.vmdrain("n1", "--dry-run").wantExit(exitOK).wantOutput("add --surge")
	drainer.vmdrain("n1", "--surge", "--dry-run=server").wantExit(exitOK).wantNothingForbidden()
	c.wantNothingTemporary()

	drain := drainer.vmdrain("n1", "--surge", "-o", "json").wantExit(exitOK).wantNothingForbidden().
		wantVerdicts("all surge SingleReplica", "none surge SingleReplica", "one surge SingleReplica",
			"recreated relax SingleReplica")
	for _, write := range drain.writes("poddisruptionbudgets") {
		wantNoDiff(t, "the budget that was opened", write.Name, "recreated")
	}
	for name, fewest := range want {
		wantNoDiff(t, "the fewest Ready pods of "+name, watches[name]("n2"), fewest)
		c.wantOnePod(name)
	}
	c.wantRebootable("n1")
}

func TestAPodWhoseReplacementIsNeverReadyIsPutBack(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*cluster) *result{
		"a stall": func(c *cluster) *result {
			return c.vmdrain("n1", "--surge", "--stall-timeout=3s", "-o", "json").
				wantHeldBy(report.ReasonSurged, "it stays, since its replacement")
		},
		"Ctrl-C": func(c *cluster) *result {
			drain := c.command("n1", "--surge").start()
			drain.awaitStderr("it stays, since its replacement")
			drain.signal(os.Interrupt)
			return drain.wait()
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newPair(t, lab.Options{}, served("web", time.Hour), fixture.Budget("web"))
			original := c.podsOn("n1")[0]
			fewestUntil := c.watchEndpoints("web")
			end(c).wantExit(exitIncomplete).wantNoWritesTo("poddisruptionbudgets", evictionResource)
			c.wantOnePod("web")
			after := c.readyPodsOf("web")[0]
			wantNoDiff(t, "the pod", []any{after.UID, after.Labels, after.Annotations}, []any{
				original.UID, original.Labels, original.Annotations,
			})
			wantNoDiff(t, "the fewest Ready pods", fewestUntil("n1"), 1)
		})
	}
}

func TestRestoreLeavesNoOrphanOfADeletedDeployment(t *testing.T) {
	c := newPair(t, lab.Options{}, served("web", time.Hour), fixture.Budget("web"))
	drain := c.command("n1", "--surge").start()
	drain.awaitStderr("it stays, since its replacement")
	drain.kill()
	c.shortenLock()
	c.kubectl("delete", "deployment", "web", "--cascade=foreground")
	c.vmdrain("restore", "n1").wantExit(exitOK)
	c.eventually("no pod is left", func() bool { return len(c.podsOn("n1")) == 0 })
}

func TestReleasedRolesRestoreAllButASurgedPod(t *testing.T) {
	c := newPair(t, lab.Options{}, served("web", time.Hour), fixture.Budget("web"), fixture.Pod("bare", ""))
	drain := c.command("n1", "--surge", "--pod-selector=pod-template-hash").start()
	drain.awaitStderr("it stays, since its replacement")
	drain.kill()
	c.shortenLock()
	c.asAccountWith("testdata/released-rbac.yaml").vmdrain("restore", "n1").wantExit(exitUnrestored).
		wantOutput("putting it back in its ReplicaSet", "uncordoned")

	// Even a drain that is refused tidies up.
	c.vmdrain("n1").wantExit(exitBlocked)
	c.wantOnePod("web")
}
