package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
)

func TestAnAttachLimitIsForeseenAsTheSchedulerCountsIt(t *testing.T) {
	c := newPair(t, lab.Options{},
		fixture.BoundVolume(fixture.Volume("root")), fixture.BoundVolume(fixture.Volume("data")),
		fixture.VM("a", "", fixture.Disk("root"), fixture.Disk("data")))
	c.add(fixture.AttachLimit("n2", 1))

	c.asAccountWith("testdata/released-rbac.yaml").vmdrain("n1", "--dry-run").
		wantExit(exitOK).wantOutput("may not list CSINodes")
	drainer := c.asShippedAccount()
	drainer.awaitPermission("list", "csinodes")
	drainer.vmdrain("n1").wantRefusal().wantNothingForbidden().wantOutput("2 volumes", fixture.CSIDriver)

	probe := fixture.Pod("probe", "", fixture.Mounts("root"), fixture.Mounts("data"),
		fixture.Selects(corev1.LabelHostname, "n2"))
	c.must(c.Create(t.Context(), probe))
	c.eventually("the scheduler refuses those volumes too", func() bool {
		return strings.Contains(c.kubectl("get", "pod", "probe", "-o", "jsonpath={.status.conditions}"),
			"max volume count")
	})
	c.kubectl("delete", "pod", "probe")

	c.kubectl("delete", "csinode", "n2")
	c.add(fixture.AttachLimit("n2", 2))
	drainer.vmdrain("n1").wantExit(exitOK).wantNothingForbidden()
	c.wantRebootable("n1")
}

const networkCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: network-attachment-definitions.k8s.cni.cncf.io}
spec:
  group: k8s.cni.cncf.io
  scope: Namespaced
  names: {kind: NetworkAttachmentDefinition, plural: network-attachment-definitions}
  versions:
  - name: v1
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`

const pooledNetwork = `
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: lan, namespace: default}
spec: {config: '{"type": "bridge", "ipam": {"type": "whereabouts"}}'}
`

func TestNetworksAreReadWhereTheyAreServedAndAllowed(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.VM("a", "", fixture.Spec(func(spec *virtv1.VirtualMachineInstanceSpec) {
		source := virtv1.NetworkSource{Multus: &virtv1.MultusNetwork{NetworkName: "lan"}}
		spec.Networks = []virtv1.Network{{Name: "lan", NetworkSource: source}}
	})))
	file := func(manifest string) string {
		path := filepath.Join(t.TempDir(), "manifest.yaml")
		c.must(os.WriteFile(path, []byte(manifest), 0o600))
		return path
	}
	c.vmdrain("n1", "--dry-run").wantExit(exitOK)

	crd := file(networkCRD)
	c.kubectl("apply", "-f", crd)
	// The lab is used again, by tests of a cluster without Multus.
	defer c.kubectl("delete", "-f", crd)
	c.kubectl("wait", "--for=condition=Established", "-f", crd)
	c.kubectl("apply", "-f", file(pooledNetwork))

	c.asAccountWith("testdata/released-rbac.yaml").vmdrain("n1", "--dry-run").
		wantExit(exitOK).wantOutput("may not list NetworkAttachmentDefinitions")
	drainer := c.asShippedAccount()
	drainer.awaitPermission("list", "network-attachment-definitions.k8s.cni.cncf.io")
	drainer.vmdrain("n1").wantExit(exitOK).wantNothingForbidden().wantOutput("whereabouts leases", "default/lan")
}
