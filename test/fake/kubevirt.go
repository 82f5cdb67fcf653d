package fake

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// CopyTime is how long a migration takes.
const CopyTime = 2 * time.Second

// aborted is said both of a copy that was cancelled and of one that ran out of time.
const aborted = "Live migration has been aborted"

// GetVM reads a VM.
func (c *Cluster) GetVM(_ context.Context, namespace, name string) (*cluster.VM, error) {
	return get(c.Snapshot().VMs, namespace, name)
}

// GetVMI reads a VMI.
func (c *Cluster) GetVMI(_ context.Context, namespace, name string) (*cluster.VMI, error) {
	return get(c.Snapshot().VMIs, namespace, name)
}

// EditVM writes "halt", "resume" or "record". A VM boots at once, and shuts down as ShutdownTimes says.
func (c *Cluster) EditVM(_ context.Context, vm *cluster.VM, edit func(*cluster.VM)) error {
	edited := vm.DeepCopy()
	edit(edited)
	before, _ := vm.RunStrategy()
	after, _ := edited.RunStrategy()
	switch after {
	case before:
		return c.write("record", vm.Name, func() { c.Put(edited) })
	case virtv1.RunStrategyHalted:
		return c.write("halt", vm.Name, func() {
			c.Put(edited)
			c.shutDown(vm)
		})
	case virtv1.RunStrategyManual:
		return c.write("resume", vm.Name, func() { c.Put(edited) })
	}
	return c.write("resume", vm.Name, func() {
		c.Put(edited)
		c.boot(vm)
	})
}

// StartVM writes "start".
func (c *Cluster) StartVM(_ context.Context, vm *cluster.VM) error {
	return c.write("start", vm.Name, func() { c.boot(vm) })
}

// RestartVM writes "restart".
func (c *Cluster) RestartVM(_ context.Context, vm *cluster.VM) error {
	return c.write("restart", vm.Name, func() {
		c.shutDown(vm)
		c.boot(vm)
	})
}

func (c *Cluster) shutDown(vm *cluster.VM) {
	s := c.Snapshot()
	vmi := s.VMIs.Get(vm.Namespace, vm.Name)
	launcher := s.Launcher(vmi)
	delay := c.ShutdownTimes[vm.Name]
	if delay == 0 {
		c.Delete(vmi, launcher)
		return
	}
	vmi = vmi.DeepCopy()
	vmi.DeletionTimestamp = new(metav1.NewTime(c.Now()))
	launcher = launcher.DeepCopy()
	launcher.DeletionTimestamp = new(metav1.NewTime(c.Now().Add(cluster.GracePeriod(vmi))))
	c.Put(vmi, launcher)
	time.AfterFunc(delay, func() { c.Delete(vmi, launcher) })
}

// boot gives a VM a new VMI and launcher on the node Spare.
func (c *Cluster) boot(vm *cluster.VM) {
	guest := fixture.VM(vm.Name, Spare, func(vmi *cluster.VMI) {
		vmi.Namespace = vm.Namespace
		vmi.UID = uuid.NewUUID()
		vmi.CreationTimestamp.Time = c.Now()
		vmi.Spec = vm.Spec.Template.Spec
	})
	guest.Launcher.UID = uuid.NewUUID()
	if delay := c.BootTimes[vm.Name]; delay > 0 {
		ready := guest.VMI.DeepCopy()
		cluster.TrueCondition(guest.VMI, virtv1.VirtualMachineInstanceReady).Status = corev1.ConditionFalse
		time.AfterFunc(delay, func() { c.Put(ready) })
	}
	c.Put(guest.VMI, guest.Launcher)
}

// CreateMigration writes "migrate". The copy begins at once.
func (c *Cluster) CreateMigration(_ context.Context, m *cluster.Migration) (*cluster.Migration, error) {
	m = m.DeepCopy()
	m.UID = uuid.NewUUID()
	m.CreationTimestamp = metav1.NewTime(c.Now())
	m.Status.Phase = virtv1.MigrationRunning
	return m, c.write("migrate", m.Spec.VMIName, func() {
		s := c.Snapshot()
		vmi := s.VMIs.Get(m.Namespace, m.Spec.VMIName).DeepCopy()
		pod := s.Launcher(vmi).DeepCopy()
		pod.Name = m.Name
		pod.UID = uuid.NewUUID()
		pod.Spec.NodeName = target(s, m.Spec.AddedNodeSelector)
		pod.Labels[virtv1.MigrationJobLabel] = string(m.UID)
		vmi.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{
			MigrationUID: m.UID, SourceNode: vmi.Status.NodeName, TargetNode: pod.Spec.NodeName,
			StartTimestamp: &m.CreationTimestamp,
		}
		c.Put(m, pod, vmi)
		var failure string
		if len(c.Snapshot().MigrationsOf(vmi)) <= c.FailedCopies[vmi.Name] {
			failure = "the link went down"
		} else if c.Busy[vmi.Name] && vmi.Labels[undo.PolicyLabel] == "" {
			failure = aborted
		}
		time.AfterFunc(cmp.Or(c.CopyTimes[vmi.Name], CopyTime), func() { c.endCopy(m, failure, false) })
	})
}

// endCopy ends a migration, in success if failure is empty, and removes the launcher that is left without
// the guest. It does nothing if the migration or its VMI is gone.
func (c *Cluster) endCopy(m *cluster.Migration, failure string, cancelled bool) {
	s := c.Snapshot()
	vmi := s.VMIs.Get(m.Namespace, m.Spec.VMIName).DeepCopy()
	m = s.Migrations.Get(m.Namespace, m.Name).DeepCopy()
	if m == nil || vmi == nil {
		return
	}
	var ended *corev1.Pod
	state := vmi.Status.MigrationState
	state.Completed = true
	state.Failed = failure != ""
	state.AbortRequested = cancelled
	if state.Failed {
		ended = s.TargetPod(vmi, m)
		m.Status.Phase = virtv1.MigrationFailed
		state.FailureReason = failure
	} else {
		ended = s.Launcher(vmi)
		m.Status.Phase = virtv1.MigrationSucceeded
		vmi.Status.NodeName = state.TargetNode
	}
	c.replace([]cluster.Object{m, vmi, ended}, []cluster.Object{m, vmi})
}

// DeleteMigration writes "cancel".
func (c *Cluster) DeleteMigration(_ context.Context, m *cluster.Migration) error {
	return c.write("cancel", m.Spec.VMIName, func() {
		c.endCopy(m, aborted, true)
		c.Delete(m)
	})
}

// LabelMigration writes "settle".
func (c *Cluster) LabelMigration(_ context.Context, m *cluster.Migration, key string) error {
	m = m.DeepCopy()
	m.Labels[key] = "true"
	return c.write("settle", m.Spec.VMIName, func() { c.Put(m) })
}

// CancelEvacuation writes "withdraw".
func (c *Cluster) CancelEvacuation(_ context.Context, target metav1.Object, _ string) (bool, error) {
	vmi := c.Snapshot().VMIs.Get(target.GetNamespace(), target.GetName()).DeepCopy()
	vmi.Status.EvacuationNodeName = ""
	return true, c.write("withdraw", vmi.Name, func() { c.Put(vmi) })
}
