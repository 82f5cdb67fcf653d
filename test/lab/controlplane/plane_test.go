package controlplane_test

import (
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/controlplane"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/programs"
)

func TestPlane(t *testing.T) {
	if testing.Short() {
		t.Skip("starts a control plane")
	}
	ctx := t.Context()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	bin, err := programs.Find(ctx, os.Stderr)
	must(err)
	plane, err := controlplane.Start(ctx, controlplane.Options{BinDir: bin})
	must(err)
	t.Cleanup(func() { must(plane.Stop()) })

	checkpoint, err := plane.Checkpoint(ctx)
	must(err)
	nodes := plane.Client().CoreV1().Nodes()
	_, err = nodes.Create(ctx,
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1", Finalizers: []string{"example.com/hold"}}},
		metav1.CreateOptions{})
	must(err)

	user, err := plane.User("alice")
	must(err)
	client, err := kubernetes.NewForConfig(user.Config())
	must(err)
	if err := client.CoreV1().Nodes().Delete(ctx, "n1", metav1.DeleteOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("an unprivileged user's delete: got %v, want Forbidden", err)
	}

	must(plane.Prune(ctx, checkpoint))
	if _, err := nodes.Get(ctx, "n1", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("the node after Prune: got %v, want NotFound", err)
	}
	requests, err := plane.Requests(0)
	must(err)
	if len(requests) != 1 || requests[0].User != "alice" || !requests[0].IsWrite() {
		t.Errorf("audited %v, want only alice's delete", requests)
	}
	must(plane.Check())
}
