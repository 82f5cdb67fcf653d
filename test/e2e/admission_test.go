package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/virt"
)

func (c *cluster) apply(manifest string) {
	c.t.Helper()
	apply := c.as(c.Admin().Kubeconfig).plainKubectl("apply", "-f", "-")
	apply.cmd.Stdin = strings.NewReader(manifest)
	apply.start().wait().wantExit(0)
}

// awaitAdmission waits until the API server's caches have learnt of a rule, so that it gives the wanted answer
// to a launcher-like pod.
func (c *cluster) awaitAdmission(admitted bool) {
	c.t.Helper()
	c.eventually(fmt.Sprint("a pod is admitted: ", admitted), func() bool {
		probe := c.as(c.Admin().Kubeconfig).plainKubectl("run", "probe", "--image=none",
			"--labels=kubevirt.io=virt-launcher", "--dry-run=server")
		return (probe.start().wait().code == 0) == admitted
	})
}

// policyAgainst refuses the new pods that have a value of the label kubevirt.io.
func policyAgainst(value string) string {
	return fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: house-rules}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  validations:
    - expression: "object.metadata.?labels['kubevirt.io'].orValue('') != '%s'"
      message: every pod needs a cost centre
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: house-rules}
spec: {policyName: house-rules, validationActions: [Deny]}
`, value)
}

func TestTheAPIServerJudgesTheNextPod(t *testing.T) {
	c := newPair(t, lab.Options{}, restartedVM("books"))
	drainer := c.asShippedAccount()
	c.apply(policyAgainst("virt-launcher"))
	c.awaitAdmission(false)

	// Nothing that can be read shows what a policy will do.
	drainer.vmdrain("n1", "--dry-run").wantExit(exitOK).wantOutput("may not create pods")

	c.kubectl("create", "clusterrolebinding", "admission", "--clusterrole=vmdrain-admission",
		"--serviceaccount=vmdrain:vmdrain")
	drainer.awaitPermission("create", "pods")
	for _, flag := range []string{"--dry-run", "--unmovable=restart,stop"} {
		drainer.vmdrain("n1", flag, "-o", "json").wantRefusal().
			wantCause("books", report.ReasonNotAdmitted).wantOutput("every pod needs a cost centre")
	}
	c.wantDowntime()

	c.apply(policyAgainst("something-else"))
	c.awaitAdmission(true)
	drainer.vmdrain("n1").wantExit(exitOK).wantNoWritesTo("pods")
	c.wantHosted("n2", "books")
}

func TestTheNextPodIsJudgedAgainJustBeforeTheShutdown(t *testing.T) {
	c := newPair(t, lab.Options{}, busyVM("first"), restartedVM("books"))
	drain := c.command("n1", "-o", "json").start()
	c.awaitCopies(1)
	c.apply(policyAgainst("virt-launcher"))
	c.awaitAdmission(false)
	c.letCopyEnd("first")

	drain.wait().wantExit(exitIncomplete).wantCause("books", report.ReasonNotAdmitted)
	c.wantDowntime()
}

func memoryLimitRange(memory string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"LimitRange","metadata":{"name":"ceiling","namespace":"shop"},`+
		`"spec":{"limits":[{"type":"Container","max":{"memory":%q}}]}}`, memory)
}

// Each rule is seen by a dry run, and also by a user who may only read. Once it is eased, the VM restarts.
func TestARuleThatCameAfterTheBootKeepsAVMUp(t *testing.T) {
	t.Parallel()
	const enforce = "pod-security.kubernetes.io/enforce="
	for name, rule := range map[string]struct {
		impose, ease func(*cluster)
		reason       report.Reason
	}{
		"LimitRange": {
			impose: func(c *cluster) { c.apply(memoryLimitRange("64Mi")) },
			ease:   func(c *cluster) { c.apply(memoryLimitRange("16Gi")) },
			reason: report.ReasonNotAdmitted,
		},
		"Pod Security": {
			impose: func(c *cluster) { c.kubectl("label", "namespace", "shop", enforce+"restricted") },
			ease:   func(c *cluster) { c.kubectl("label", "--overwrite", "namespace", "shop", enforce+"baseline") },
			reason: report.ReasonNotAdmitted,
		},
		"PriorityClass": {
			impose: func(c *cluster) { c.kubectl("delete", "priorityclass", "gold") },
			ease:   func(c *cluster) { c.kubectl("create", "priorityclass", "gold", "--value=10") },
			reason: report.ReasonMissingObject,
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newPair(t, lab.Options{})
			c.kubectl("create", "priorityclass", "gold", "--value=10")
			c.addOn("n1", restartedVM("books").With(fixture.LikePod(fixture.InNamespace("shop")),
				fixture.Spec(func(spec *virtv1.VirtualMachineInstanceSpec) { spec.PriorityClassName = "gold" })))
			reader := c.asShippedAccount()

			rule.impose(c)
			for _, user := range []*cluster{c, reader} {
				refusal := user.vmdrain("n1", "-o", "json").wantRefusal().wantCause("books", rule.reason)
				if strings.Contains(refusal.stdout, "--migrate-all") {
					t.Error("it offers a migration, whose pod would be refused too")
				}
			}
			rule.ease(c)
			reader.vmdrain("n1", "--dry-run").wantExit(exitOK)
			c.vmdrain("n1").wantExit(exitOK)
			c.wantHosted("n2", "books")
		})
	}
}

func TestAQuotaThatTheVMItselfFillsDoesNotKeepItUp(t *testing.T) {
	c := newPair(t, lab.Options{}, restartedVM("books"))
	c.kubectl("create", "quota", "one", "--hard=pods=1")
	c.kubectl("wait", "quota/one", "--for=jsonpath={.status.used.pods}=1")
	c.vmdrain("n1").wantExit(exitOK)
	c.wantHosted("n2", "books")
}

func TestTheNextBootHasTheInstancetypeOfToday(t *testing.T) {
	c := newPair(t, lab.Options{}, restartedVM("books").Edit(func(vm *virtv1.VirtualMachine) {
		vm.Spec.Instancetype = &virtv1.InstancetypeMatcher{Name: virt.SmallInstancetype}
		vm.Spec.Template.Spec.Domain.Resources = virtv1.ResourceRequirements{}
	}))
	drainer := c.asShippedAccount()
	choose := func(name string) {
		c.kubectl("patch", "vm", "books", "--type=merge", "-p",
			fmt.Sprintf(`{"spec":{"instancetype":{"name":%q}}}`, name))
	}
	choose(virt.HugeInstancetype)
	drainer.vmdrain("n1").wantRefusal().wantOutput("would start nowhere")
	choose("withdrawn")
	drainer.vmdrain("n1", "-o", "json").wantRefusal().wantCause("books", report.ReasonMissingObject)
	choose(virt.SmallInstancetype)
	drainer.vmdrain("n1").wantExit(exitOK)
	c.wantHosted("n2", "books")
}

func TestTheFirstRestartIsATrial(t *testing.T) {
	in := func(namespace string) fixture.GuestOption { return fixture.LikePod(fixture.InNamespace(namespace)) }
	c := newPair(t, lab.Options{}, restartedVM("a").With(in("red")), restartedVM("b").With(in("white")),
		restartedVM("c").With(in("blue")))
	c.must(c.SetNodeKnob(t.Context(), "n2", knob.FailedMount.To("the portal is unreachable")))
	for range 2 {
		c.vmdrain("n1", "--stall-timeout=3s").wantExit(exitIncomplete).wantOutput("it goes down after blue/c")
		c.wantDowntime("c")
	}
	c.must(c.SetNodeKnob(t.Context(), "n2", knob.FailedMount.To("")))
	c.vmdrain("n1").wantExit(exitOK)
	c.wantHosted("n2", "a", "b", "c")
}

func TestAWebhookThatIsDownIsNoReasonToDiscardAVM(t *testing.T) {
	c := newPair(t, lab.Options{}, restartedVM("books"))
	broken := httptest.NewServer(http.NotFoundHandler()) // It speaks no TLS.
	defer broken.Close()
	c.apply(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: broken}
webhooks:
  - name: broken.example.com
    clientConfig: {url: "https://%s/"}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
    sideEffects: None
    admissionReviewVersions: [v1]
`, broken.Listener.Addr()))
	c.awaitAdmission(false)
	if refusal := c.vmdrain("n1").wantRefusal().wantOutput("broken.example.com"); strings.Contains(refusal.stdout,
		"--discard-vm") {
		t.Error("it offers to discard the VM")
	}
}
