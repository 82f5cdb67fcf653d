package e2e

import (
	"context"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/proxy"
)

func TestTwoDrainsKeepToOneBudgetOverVMs(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2", "n3"))
	for _, node := range []string{"n1", "n2", "n3"} {
		c.addOn(node,
			restartedVM("db-"+node).With(fixture.LikePod(fixture.Labels(fixture.AppLabel, "db")),
				knob.ShutdownTime.To(time.Hour).OnGuest))
	}
	c.add(fixture.Budget("db", fixture.MinAvailable("2")))
	goingDown := func() (names []string) {
		for _, name := range []string{"db-n1", "db-n2"} {
			if c.vm(name).Annotations[recordKey] != "" {
				names = append(names, name)
			}
		}
		return names
	}
	// The second run has made its plan, and then hears nothing of what the first one does.
	view, faults := c.proxied()
	firstHasGone := make(chan struct{})
	faults.SetHook(func(ctx context.Context, request proxy.Request) proxy.Action {
		if request.Resource == "nodes" && request.IsWrite() {
			select {
			case <-firstHasGone:
			case <-ctx.Done():
			}
		}
		if request.Verb == "watch" {
			return proxy.Silence()
		}
		return proxy.Pass()
	})
	second := view.command("n2", "--stall-timeout=3s", "-o", "json").start()
	second.awaitStderr("1 VM to restart")
	first := c.command("n1").start()
	first.awaitStderr("restarting")
	close(firstHasGone)

	second.wait().wantExit(exitIncomplete).wantCause("db-n2", report.ReasonBudgetShut)
	wantNoDiff(t, "the VMs that are going down", goingDown(), []string{"db-n1"})

	c.setGuestKnob("db-n1", knob.ShutdownTime.To(0))
	first.wait().wantExit(exitOK)
}

func TestQuorumIsCountedAfreshAfterTheCordon(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Node("n1", fixture.ControlPlane()), fixture.Node("n2", fixture.ControlPlane()),
		fixture.Node("n3", fixture.ControlPlane()))
	c.addOn("n1", busyVM("a"))

	drain := c.withSilentWatches("nodes").command("n1", "-o", "json").start()
	c.awaitCopies(1)
	c.kubectl("cordon", "n2", "n3")
	c.letCopyEnd("a")

	drain.wait().wantExit(exitIncomplete).wantCause("n1", report.ReasonQuorum)
}

func TestTheHealthCheckLabelGoesOnOnlyOnceNoVMIsLeft(t *testing.T) {
	const label = "remediation.medik8s.io/exclude-from-remediation"
	c := newPair(t, lab.Options{}, busyVM("a"))
	drain := c.command("n1").start()
	c.awaitCopies(1)
	if _, found := c.node("n1").Labels[label]; found {
		t.Error("a node that dies now would not be fenced")
	}
	c.letCopyEnd("a")
	drain.wait().wantExit(exitOK)
	if c.node("n1").Labels[label] != "true" {
		t.Error("the node would be fenced for its reboot")
	}
}

func TestExit0WaitsForAFailClosedWebhook(t *testing.T) {
	// The rule names a resource that nobody uses, so the API server never calls the Service.
	hook := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "policy"},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "admit.example.com", AdmissionReviewVersions: []string{"v1"},
			SideEffects: new(admissionv1.SideEffectClassNone),
			ClientConfig: admissionv1.WebhookClientConfig{
				Service: &admissionv1.ServiceReference{Namespace: metav1.NamespaceDefault, Name: "admit"},
			},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule: admissionv1.Rule{
					APIGroups:   []string{"example.com"},
					APIVersions: []string{"v1"},
					Resources:   []string{"widgets"},
				},
			}},
		}}}
	c := newPair(t, lab.Options{}, fixture.Deployment("admit", 1, knob.StartTime.To(time.Hour).OnPod), hook)
	c.kubectl("expose", "deployment", "admit", "--port=443")

	for range 2 { // The second run has only the cluster to go by.
		c.vmdrain("n1", "--stall-timeout=2s", "-o", "json").wantExit(exitIncomplete).
			wantCause("admit", report.ReasonWebhookDown)
	}
	c.must(c.SetKnob(t.Context(), &c.podsOn("n2")[0], knob.StartTime.To(0)))
	c.vmdrain("n1").wantExit(exitOK)
	if len(c.readyPodsOf("admit")) != 1 {
		t.Error("exit 0 while the webhook has no Ready pod")
	}
}
