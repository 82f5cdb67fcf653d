package scale_test

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/updater"
	"github.com/vmdrain/kubectl-vmdrain/test/scale"
)

const (
	clusterNodes = 100
	vmsPerNode   = 50
	// updatedNode has the VMs that an eviction would power off.
	updatedNode = "updated"

	idleTime          = time.Minute
	podChangeInterval = 200 * time.Millisecond
	// phaseLimit ends a set-up or a measurement that hangs.
	phaseLimit = 10 * time.Minute

	holdLabel      = "vmdrain.io/hold"
	undoAnnotation = "vmdrain.io/undo"
	// desiredConfig is the first annotation that the Machine Config Operator changes.
	desiredConfig = "machineconfiguration.openshift.io/desiredConfig"
)

// BenchmarkAssist reports what assist costs in a lab of 100 nodes and 5,000 VMs, and how long after an updater's
// first sign all the VMs of a node are held. The target for that is a second at most. Each part has a fresh process.
func BenchmarkAssist(b *testing.B) {
	if _, err := os.Stat(plugin); err != nil {
		b.Fatalf("run `make build` first: %v", err)
	}
	l, err := lab.Start(b.Context(), lab.Options{})
	must(b, err)
	b.Cleanup(func() { must(b, l.Stop()) })
	fill(b, l)
	keepChangingPods(b, l)

	b.Run("idle", func(b *testing.B) {
		assist := startAssist(b, l)
		assist.reportStart(b)
		assist.measure(b, func(context.Context) { time.Sleep(idleTime) })
	})
	b.Run("kured-marks", func(b *testing.B) {
		annotateAllNodes(b, l, fixture.KuredMark, `"now"`)
		defer annotateAllNodes(b, l, fixture.KuredMark, "null")
		assist := startAssist(b, l)
		assist.measure(b, func(context.Context) { time.Sleep(idleTime) })

		lock := fixture.KuredLockOn(updatedNode)
		reportTimeToHold(b, l, func() { setKuredLock(b, l, strconv.Quote(lock)) })
		setKuredLock(b, l, "null")
		awaitNoHolds(b, l)
	})
	b.Run("update", func(b *testing.B) {
		assist := startAssist(b, l)
		assist.measure(b, func(ctx context.Context) {
			reportTimeToHold(b, l, func() { annotateNode(b, l, updatedNode, desiredConfig, `"new"`) })
			operator := &updater.Updater{Client: l.Kube}
			must(b, operator.Update(ctx, "new", updatedNode))
			awaitNoHolds(b, l)
			awaitRestore(b, l)
		})
		moved := len(l.Ledger.Moves())
		down := len(l.Ledger.Shutdowns())
		if moved != vmsPerNode || down != 0 {
			b.Fatalf("%d VMs moved and %d went down", moved, down)
		}
	})
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// fill creates the cluster. Starting 5,000 VMs would take the lab many minutes, so most are clones.
func fill(b *testing.B, l *lab.Lab) {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.Context(), phaseLimit)
	defer cancel()
	objects := []metav1.Object{fixture.VirtHandler(), fixture.Kured(), newNode(updatedNode)}
	var clones []lab.Clone
	for i := range clusterNodes - 1 {
		node := scale.NodeName(i)
		objects = append(objects, newNode(node))
		for j := range vmsPerNode {
			clones = append(clones, lab.Clone{Name: fmt.Sprintf("vm-%03d-%02d", i, j), Node: node})
		}
	}
	must(b, l.Add(ctx, objects...))

	var held []metav1.Object
	for i := range vmsPerNode {
		held = append(held, fixture.VM(fmt.Sprintf("held-%02d", i), "",
			fixture.Eviction(virtv1.EvictionStrategyNone), knob.CopyTime.To(time.Second).OnGuest))
	}
	must(b, l.AddOn(ctx, updatedNode, held...))

	first := clones[0]
	must(b, l.AddOn(ctx, first.Node, fixture.VM(first.Name, "")))
	must(b, l.CloneVM(ctx, fixture.Namespace, first.Name, clones[1:]))
	must(b, l.Settle(ctx))
}

func newNode(name string) metav1.Object {
	node := fixture.Node(name, fixture.MachineConfig("currentConfig", "old", "desiredConfig", "old"))
	knob.HeartbeatInterval.To(time.Minute).Apply(&node.ObjectMeta)
	return node
}

// keepChangingPods changes the status of one pod after another, until the benchmark ends.
func keepChangingPods(b *testing.B, l *lab.Lab) {
	b.Helper()
	ctx := b.Context()
	client := l.Kube.CoreV1().Pods(fixture.Namespace)
	pods, err := client.List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName!=" + updatedNode})
	must(b, err)
	ended := make(chan struct{})
	b.Cleanup(func() { <-ended })
	go func() {
		defer close(ended)
		ticks := time.Tick(podChangeInterval)
		for i := 0; ctx.Err() == nil; i++ {
			<-ticks
			name := pods.Items[i%len(pods.Items)].Name
			patch := fmt.Appendf(nil, `{"status":{"message":"change %d"}}`, i)
			_, err := client.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
			if err != nil && ctx.Err() == nil {
				b.Errorf("changing a pod: %v", err)
				return
			}
		}
	}()
}

// annotationPatch sets an annotation to a JSON value, of which null removes it.
func annotationPatch(key, value string) []byte {
	return fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, key, value)
}

func annotateNode(b *testing.B, l *lab.Lab, node, key, value string) {
	b.Helper()
	_, err := l.Kube.CoreV1().Nodes().
		Patch(b.Context(), node, types.MergePatchType, annotationPatch(key, value), metav1.PatchOptions{})
	must(b, err)
}

func annotateAllNodes(b *testing.B, l *lab.Lab, key, value string) {
	b.Helper()
	nodes, err := l.Kube.CoreV1().Nodes().List(b.Context(), metav1.ListOptions{})
	must(b, err)
	for i := range nodes.Items {
		annotateNode(b, l, nodes.Items[i].Name, key, value)
	}
}

func setKuredLock(b *testing.B, l *lab.Lab, value string) {
	b.Helper()
	patch := annotationPatch(fixture.KuredLock, value)
	_, err := l.Kube.AppsV1().DaemonSets(metav1.NamespaceSystem).
		Patch(b.Context(), "kured", types.MergePatchType, patch, metav1.PatchOptions{})
	must(b, err)
}

// reportTimeToHold reports the time from just before a mark is written until a watch has shown the last hold.
func reportTimeToHold(b *testing.B, l *lab.Lab, mark func()) {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
	defer cancel()
	holds, err := l.Kube.PolicyV1().PodDisruptionBudgets("").
		Watch(ctx, metav1.ListOptions{LabelSelector: holdLabel, ResourceVersion: "0"})
	must(b, err)
	defer holds.Stop()
	began := time.Now()
	mark()
	held := 0
	for event := range holds.ResultChan() {
		if event.Type == watch.Added {
			held++
		}
		if held == vmsPerNode {
			b.ReportMetric(time.Since(began).Seconds(), "hold-s")
			return
		}
	}
	b.Fatalf("only %d of %d VMs are held", held, vmsPerNode)
}

func awaitNoHolds(b *testing.B, l *lab.Lab) {
	b.Helper()
	must(b, lab.Eventually(b.Context(), func(ctx context.Context) error {
		holds, err := l.Kube.PolicyV1().PodDisruptionBudgets("").List(ctx, metav1.ListOptions{LabelSelector: holdLabel})
		if err != nil {
			return err
		}
		return lab.Expect(len(holds.Items) == 0, "%d holds are left", len(holds.Items))
	}))
}

// awaitRestore waits until the updated node has no undo record.
func awaitRestore(b *testing.B, l *lab.Lab) {
	b.Helper()
	must(b, lab.Eventually(b.Context(), func(ctx context.Context) error {
		node, err := l.Kube.CoreV1().Nodes().Get(ctx, updatedNode, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return lab.Expect(node.Annotations[undoAnnotation] == "", "%s is not restored", updatedNode)
	}))
}
