package lab_test

import (
	"context"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/proxy"
)

func testProxy(s *scenario) {
	p, err := proxy.Start(s.lab.Tester().Config(), s.TempDir())
	s.must(err)
	defer p.Close()
	s.kubectl("get nodes --kubeconfig=" + p.Kubeconfig)
	client, err := kubernetes.NewForConfig(p.Config())
	s.must(err)
	ctx := s.Context()
	nodes := client.CoreV1().Nodes()

	p.SetHook(func(_ context.Context, r proxy.Request) proxy.Action {
		switch r.Write {
		case 1:
			return proxy.Refuse(http.StatusTooManyRequests)
		case 2:
			return proxy.Drop()
		case 3:
			return proxy.LoseReply(nil)
		default:
			return proxy.Pass()
		}
	})
	if err := nodes.Delete(ctx, "n1", metav1.DeleteOptions{}); !apierrors.IsTooManyRequests(err) {
		s.Errorf("got %v, want 429", err)
	}
	for _, name := range []string{"n1", "n2"} {
		if err := nodes.Delete(ctx, name, metav1.DeleteOptions{}); err == nil {
			s.Errorf("the deletion of %s was answered", name)
		}
	}
	s.await("get nodes -o name", "node/n1")

	watch, err := nodes.Watch(ctx, metav1.ListOptions{ResourceVersion: "0"})
	s.must(err)
	p.DropWatches()
	for range watch.ResultChan() {
		continue
	}
	if writes := p.Writes(); writes != 3 {
		s.Errorf("counted %d writes, want 3", writes)
	}
}
