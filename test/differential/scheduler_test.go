package differential

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/controlplane"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/process"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/programs"
)

const (
	schedulerName = "witness"

	// Every filter is the default one. Only preemption is off, since it would
	// change the cluster.
	schedulerConfig = `apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: %q, qps: 1000, burst: 1000}
leaderElection: {leaderElect: false}
percentageOfNodesToScore: 100
profiles:
- schedulerName: ` + schedulerName + `
  plugins: {postFilter: {disabled: [{name: DefaultPreemption}]}}
extenders:
- {urlPrefix: %q, filterVerb: filter, nodeCacheCapable: true}
`
)

// A schedulerExtender is shown, by the scheduler, the nodes that passed
// all filters for a pod. It notes them and refuses them all, so no pod is bound
// and every pod is judged against the same cluster.
type schedulerExtender struct {
	mu     sync.Mutex
	passed map[string][]string // by pod name
}

func (e *schedulerExtender) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	var args struct {
		Pod       corev1.Pod
		NodeNames []string
	}
	if err := json.NewDecoder(request.Body).Decode(&args); err != nil {
		http.Error(response, err.Error(), http.StatusBadRequest)
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.passed[args.Pod.Name] = args.NodeNames
	_, _ = response.Write([]byte(`{"NodeNames": []}`)) // A lost reply shows as a pod that is never judged.
}

// verdict is the scheduler's answer for one pod.
type verdict struct {
	nodes   []string
	message string
}

// askScheduler returns the real scheduler's verdicts by pod name. It starts a new
// scheduler, because only one that has just started is known to have seen every object.
func askScheduler(t *testing.T, plane *controlplane.Plane, binDir string, pods []*corev1.Pod) map[string]verdict {
	t.Helper()
	client := plane.Client().CoreV1()
	for _, pod := range pods {
		pod = pod.DeepCopy()
		pod.Spec.SchedulerName = schedulerName
		for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
			for i := range containers {
				containers[i].Image = "launcher" // A snapshot does not keep it.
			}
		}
		_, err := client.Pods(pod.Namespace).Create(t.Context(), pod, metav1.CreateOptions{})
		must(t, err)
	}

	extender := &schedulerExtender{passed: map[string][]string{}}
	server := httptest.NewServer(extender)
	defer server.Close()
	config := filepath.Join(t.TempDir(), "scheduler.yaml")
	must(t, os.WriteFile(config, fmt.Appendf(nil, schedulerConfig, plane.Admin().Kubeconfig, server.URL), 0o600))
	var log strings.Builder
	cmd := exec.Command(filepath.Join(binDir, programs.Scheduler), "--config="+config, "--secure-port=0")
	cmd.Stdout = &log
	cmd.Stderr = &log
	scheduler, err := process.Start(cmd)
	must(t, err)

	var judged []corev1.Pod
	err = wait.PollUntilContextTimeout(t.Context(), 100*time.Millisecond, time.Minute, false,
		func(ctx context.Context) (bool, error) {
			list, err := client.Pods("").List(ctx, metav1.ListOptions{
				FieldSelector: "spec.schedulerName=" + schedulerName,
			})
			if err != nil {
				return false, err
			}
			judged = slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
				_, refused := cluster.Unschedulable(&pod)
				return !refused
			})
			return len(judged) == len(pods), nil
		})
	must(t, scheduler.Kill())
	if err != nil {
		t.Fatalf("the scheduler judged %d of %d pods: %v\n%s", len(judged), len(pods), err, &log)
	}

	extender.mu.Lock()
	defer extender.mu.Unlock()
	verdicts := map[string]verdict{}
	for _, pod := range judged {
		message, _ := cluster.Unschedulable(&pod)
		verdicts[pod.Name] = verdict{extender.passed[pod.Name], message}
	}
	return verdicts
}
