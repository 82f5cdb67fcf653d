package enginetest

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// Objects returns its arguments as a list.
func Objects(all ...cluster.Object) []cluster.Object { return all }

// Restarted is a VM that a drain restarts, since its eviction strategy is None.
func Restarted(name, node string, options ...fixture.GuestOption) *fixture.Guest {
	return fixture.VM(name, node, fixture.Eviction(virtv1.EvictionStrategyNone)).With(options...)
}

// Stopped is a VM that a drain stops, since its annotation says so.
func Stopped(name, node string) *fixture.Guest {
	return fixture.VM(name, node, fixture.Annotated(lifecycle.OnDrainAnnotation, "stop"))
}

// Manual is a VM that has run for a day, and that nothing starts again by itself.
func Manual(name, node string, options ...fixture.GuestOption) *fixture.Guest {
	g := fixture.VM(name, node, options...).RunStrategy(virtv1.RunStrategyManual)
	g.VMI.Status.PhaseTransitionTimestamps = []virtv1.VirtualMachineInstancePhaseTransitionTimestamp{{
		Phase:                    virtv1.Running,
		PhaseTransitionTimestamp: metav1.NewTime(fixture.Now().Add(-24 * time.Hour)),
	}}
	return g
}

// Replica is a Deployment's only pod.
func Replica(name, node string, options ...fixture.PodOption) cluster.Object {
	return fixture.All(fixture.DeploymentWith(name, fixture.Pod(name, node, options...))...)
}

// Ranked gives a VM a vmdrain.io/order.
func Ranked(order string) fixture.GuestOption { return fixture.Annotated(plan.OrderAnnotation, order) }

// In moves a VM to a namespace.
func In(namespace string) fixture.GuestOption { return fixture.LikePod(fixture.InNamespace(namespace)) }

// Unready makes a VMI run without being Ready.
func Unready(vmi *cluster.VMI) {
	cluster.TrueCondition(vmi, virtv1.VirtualMachineInstanceReady).Status = corev1.ConditionFalse
}
