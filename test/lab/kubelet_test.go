package lab_test

import (
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

func testPods(s *scenario) {
	const getHolder = "get lease election -o jsonpath={.spec.holderIdentity}"
	s.fill(
		fixture.Deployment("pair", 2, knob.LeaderLease.To("election").OnPod), fixture.Budget("pair"),
		fixture.StatefulSet("broken", 1, knob.CrashLoop.To(true).OnPod),
	)
	s.await("get pdb pair -o jsonpath={.status.currentHealthy}/{.status.expectedPods}", "1/2")
	s.await("get pod broken-0 -o jsonpath={..waiting.reason}", "CrashLoopBackOff")

	leader, _, _ := strings.Cut(s.kubectl(getHolder), "_")
	s.kubectl("delete pod " + leader)
	s.must(s.lab.Settle(s.Context()))
	if holder := s.kubectl(getHolder); strings.HasPrefix(holder, leader) {
		s.Errorf("the deleted pod %s still leads", leader)
	}
}

func testReboot(s *scenario) {
	const getReady = "get node n1 -o jsonpath={.status.conditions[0].status}"
	s.fill(fixture.VirtHandler(), fixture.VM("a", ""))
	s.kubectl("annotate node n1 " + string(knob.Reboot) + "=300ms")
	s.await(getNodes, "n2")
	s.await(`get node n1 -o jsonpath={.metadata.labels.kubevirt\.io/schedulable}`, "true")
	if id := s.kubectl("get node n1 -o jsonpath={.status.nodeInfo.bootID}"); id == "boot-0" {
		s.Error("the boot ID has not changed")
	}
	s.must(s.lab.Settle(s.Context()))
	s.wantNames("shutdowns", s.lab.Ledger.Shutdowns().VMs(), "a")

	s.must(s.lab.SetNodeKnob(s.Context(), "n1", knob.Dead.To(true)))
	s.await(getReady, "Unknown")
}
