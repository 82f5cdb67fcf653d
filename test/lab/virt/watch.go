package virt

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

type syncFunc = func(context.Context, control.Key) error

// inController makes a loop part of virt-controller, and so idle while that is down.
func (s *StandIn) inController(sync syncFunc) syncFunc {
	return func(ctx context.Context, key control.Key) error {
		if !s.isUp(appController) {
			return nil
		}
		return sync(ctx, key)
	}
}

// watch routes changes in the cluster to the loops.
func (s *StandIn) watch() {
	s.vms.OnChange(func(vm *virtv1.VirtualMachine) { s.vmLoop.Add(control.KeyOf(vm)) })
	s.vmis.OnTransition(s.vmiChanged)
	s.pods.OnChange(s.podChanged)
	s.nodes.OnTransition(s.nodeChanged)
	s.installs.OnChange(func(*virtv1.KubeVirt) { s.queueEverything() })
	s.budgets.OnChange(func(budget *policyv1.PodDisruptionBudget) { s.queueVMI(owningVMI(budget)) })
	s.migrations.OnChange(func(m *migration) {
		s.migrationLoop.Add(control.KeyOf(m))
		s.evacuationLoop.Add(vmiKeyOf(m))
		s.budgetLoop.Add(vmiKeyOf(m))
	})
}

func (s *StandIn) vmiChanged(before, after *instance, deleted bool) {
	s.recordInLedger(before, after)
	if deleted {
		after = before
	}
	s.queueVMI(control.KeyOf(after))
	for _, pod := range s.launchers(after) {
		s.launcherLoop.Add(control.KeyOf(pod))
	}
	if after.Status.TopologyHints != nil {
		s.tscLoop.Add(control.Key{})
	}
}

func (s *StandIn) podChanged(pod *corev1.Pod) {
	switch appOf(pod) {
	case appLauncher:
		s.launcherLoop.Add(control.KeyOf(pod))
		s.queueVMI(owningVMI(pod))
	case appHotplug:
		if launcher := s.pods.Get(control.Key{Namespace: pod.Namespace, Name: ownerOf(pod).Name}); launcher != nil {
			s.podChanged(launcher)
		}
	case appAPI, appController:
		if s.isUp(appOf(pod)) {
			s.queueEverything()
		}
	}
}

func (s *StandIn) nodeChanged(before, after *corev1.Node, deleted bool) {
	s.tscLoop.Add(control.Key{})
	if before == nil || deleted {
		return
	}
	healthChanged := kubeletIsUp(before) != kubeletIsUp(after) ||
		knob.HandlerDead.Of(before) != knob.HandlerDead.Of(after) ||
		knob.HandlerStuck.Of(before) != knob.HandlerStuck.Of(after)
	if healthChanged || !equality.Semantic.DeepEqual(before.Spec.Taints, after.Spec.Taints) {
		s.queueEverything()
	}
}

func (s *StandIn) queueVMI(key control.Key) {
	if key.Name == "" {
		return
	}
	loops := []*control.Loop{s.vmLoop, s.vmiLoop, s.guestLoop, s.transferLoop, s.evacuationLoop, s.budgetLoop}
	for _, loop := range loops {
		loop.Add(key)
	}
	for _, m := range s.migrationsOfVM(key.String()) {
		s.migrationLoop.Add(control.KeyOf(m))
	}
}

func (s *StandIn) queueEverything() {
	s.tscLoop.Add(control.Key{})
	for _, vm := range s.vms.List() {
		s.vmLoop.Add(control.KeyOf(vm))
	}
	for _, vmi := range s.vmis.List() {
		s.queueVMI(control.KeyOf(vmi))
	}
	for _, m := range s.migrations.List() {
		s.migrationLoop.Add(control.KeyOf(m))
	}
	for _, pod := range s.podsOfApp(appLauncher) {
		s.launcherLoop.Add(control.KeyOf(pod))
	}
}
