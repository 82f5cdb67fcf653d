package simulation

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

const (
	rollID                     = "simulated"
	launcherOverhead mebibytes = 256
	poolLabel                  = "pool"
	nameLabel                  = "name"
)

// api shows a world as Kubernetes objects. It keeps those of each state, since few change between two snapshots.
type api map[any][]cluster.Object

func (a api) snapshot(w *world) *cluster.Snapshot {
	var objects []cluster.Object
	add := func(state any, render func() []cluster.Object) {
		if a[state] == nil {
			a[state] = render()
		}
		objects = append(objects, a[state]...)
	}
	add(w, w.kubeVirt)
	for _, n := range w.nodes {
		add(n.nodeState, n.objects)
	}
	for _, v := range w.vms {
		add(v.vmState, v.objects)
	}
	for _, app := range w.apps {
		add(app, app.objects)
		for _, p := range app.pods {
			add(*p, func() []cluster.Object { return p.objects(app) })
		}
	}
	return cluster.New(fixture.Now().Add(w.now), objects...)
}

func (m mebibytes) String() string { return fmt.Sprintf("%dMi", int(m)) }

func (w *world) kubeVirt() []cluster.Object {
	kv := fixture.KubeVirt("v1.9.0")
	kv.Spec.Configuration.MigrationConfiguration = &virtv1.MigrationConfiguration{
		ParallelOutboundMigrationsPerNode: new(uint32(w.perNode)),
		ParallelMigrationsPerCluster:      new(uint32(w.perCluster)),
	}
	return []cluster.Object{kv}
}

func (n nodeState) objects() []cluster.Object {
	object := fixture.Node(n.name, fixture.Allocatable(corev1.ResourceMemory, n.memory.String()))
	if n.etcd {
		object.Labels["node-role.kubernetes.io/etcd"] = ""
	}
	if n.server {
		fixture.ControlPlane()(object)
	}
	if n.down {
		fixture.Unreachable()(object)
	}
	if n.inPool {
		object.Labels[poolLabel] = "true"
	}
	if n.cordoned || n.starting {
		record := &undo.Node{Header: undo.For(n.name), VouchesForAll: true}
		if n.cordoned {
			record.SetCordon(object)
		}
		record.Write(object)
	}
	stages := map[stage]undo.Stage{
		draining:  undo.StageMaintain,
		rebooting: undo.StageReturn,
		settling:  undo.StageSettle,
		finished:  undo.StageFinished,
	}
	if n.stage != untouched {
		(&undo.Roll{Header: undo.For(n.name), ID: rollID, Stage: stages[n.stage]}).Write(object)
	}
	return []cluster.Object{object}
}

// guest returns the VM as it is while it simply runs.
func (v vmState) guest() *fixture.Guest {
	asked := map[vmAction]string{migrates: "migrate", restarts: "restart", stops: "stop", refuses: "block"}[v.action]
	placement := []fixture.PodOption{fixture.Labels(nameLabel, v.name)}
	if v.action == stops {
		placement = append(placement, fixture.Selects(corev1.LabelHostname, v.node.name))
	}
	if v.needsPool {
		placement = append(placement, fixture.Selects(poolLabel, "true"))
	}
	if v.avoids != "" {
		placement = append(placement, fixture.AwayFrom(fixture.Term(corev1.LabelHostname, nameLabel, v.avoids)))
	}
	return fixture.VM(v.name, v.node.name, fixture.Memory((v.memory - launcherOverhead).String()),
		fixture.LikePod(placement...), fixture.Annotated(lifecycle.OnDrainAnnotation, asked),
		fixture.Annotated(plan.OrderAnnotation, fmt.Sprint(v.order)))
}

func (v vmState) objects() []cluster.Object {
	guest := v.guest()
	switch {
	case v.off && v.action == stops:
		undo.Halt(guest.VM, v.downFor.name, "earlier")
	case v.action == stops && v.booting:
		undo.MarkStart(guest.VM, v.downFor.name, "earlier")
	case v.downFor != nil:
		undo.MarkRestart(guest.VM, v.downFor.name, "earlier", false)
	}
	switch {
	case v.off:
		return []cluster.Object{guest.VM}
	case v.booting:
		guest.VMI.Status.Phase = virtv1.Scheduled
	case v.target != nil:
		migration := fixture.Migration(v.name, v.name)
		target := guest.Launcher.DeepCopy()
		target.Name += "-target"
		target.UID += "-target"
		target.Spec.NodeName = v.target.name
		target.Labels[virtv1.MigrationJobLabel] = string(migration.UID)
		target.CreationTimestamp = metav1.NewTime(fixture.Now().Add(v.began))
		return append(guest.Objects(), migration, target)
	}
	return guest.Objects()
}

func (a *app) objects() []cluster.Object {
	budget := fixture.Budget(a.name, fixture.MinAvailable(fmt.Sprint(a.minAvailable)))
	if a.ceph {
		return []cluster.Object{budget}
	}
	return []cluster.Object{budget, fixture.StatefulSet(a.name, int32(len(a.pods)))}
}

func (p pod) objects(a *app) []cluster.Object {
	var node string
	if p.node != nil {
		node = p.node.name
	}
	object := fixture.Pod(p.name, node, fixture.Labels(fixture.AppLabel, a.name),
		fixture.Requests(corev1.ResourceMemory, p.memory.String()))
	object.UID += types.UID(p.created.String())
	if p.home != nil {
		fixture.Selects(corev1.LabelHostname, p.home.name)(object)
	}
	if !p.ready {
		object.CreationTimestamp = metav1.NewTime(fixture.Now().Add(p.created))
		object.Status.Conditions = nil
	}
	kind := cluster.KindStatefulSet
	owner := a.name
	if a.ceph {
		kind = cluster.KindReplicaSet
		owner = p.name
	}
	object.OwnerReferences = fixture.Controller("apps/v1", kind, new(fixture.Meta(kind, fixture.Namespace, owner)))
	return []cluster.Object{object}
}
