// Package virt stands in for KubeVirt: virt-api, virt-controller and every
// node's virt-handler. No guest runs: a migration is a timer, which package
// knob steers. Launcher pods are real objects that the real scheduler places.
//
// It shares no code with the plugin, so that tests cannot agree with the
// plugin's mistakes.
package virt

import (
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	virtv1 "kubevirt.io/api/core/v1"
	virtclient "kubevirt.io/client-go/kubevirt/typed/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/kubelet"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

// Namespace is where KubeVirt is installed, and the name of its KubeVirt object.
const Namespace = "kubevirt"

// Values of the label kubevirt.io on pods.
const (
	appAPI        = "virt-api"
	appController = "virt-controller"
	appLauncher   = "virt-launcher"
	appHotplug    = "hotplug-disk"
)

type (
	instance  = virtv1.VirtualMachineInstance
	migration = virtv1.VirtualMachineInstanceMigration
)

// Config is what a StandIn needs.
type Config struct {
	Profile Profile
	Kube    kubernetes.Interface
	Virt    virtclient.KubevirtV1Interface
	Nodes   *control.Cache[*corev1.Node]
	Pods    *control.Cache[*corev1.Pod]
	Ledger  *ledger.Ledger
	Logs    *kubelet.Logs
}

// A StandIn is one run of KubeVirt's controllers, from one reset to the next.
type StandIn struct {
	profile Profile
	kube    kubernetes.Interface
	virt    virtclient.KubevirtV1Interface
	ledger  *ledger.Ledger
	logs    *kubelet.Logs
	timers  control.Timers
	// everDeployed has the components that have ever had a pod, so that one stays
	// down between the end of its last pod and the creation of the next.
	everDeployed sync.Map
	// Each of these belongs to a loop with a single worker.
	slots  slots
	copies copyCounter

	nodes      *control.Cache[*corev1.Node]
	pods       *control.Cache[*corev1.Pod]
	budgets    *control.Cache[*policyv1.PodDisruptionBudget]
	installs   *control.Cache[*virtv1.KubeVirt]
	vms        *control.Cache[*virtv1.VirtualMachine]
	vmis       *control.Cache[*instance]
	migrations *control.Cache[*migration]

	podsOwnedBy    func(uid string) []*corev1.Pod
	podsOfApp      func(app string) []*corev1.Pod
	budgetsOfVMI   func(key string) []*policyv1.PodDisruptionBudget
	migrationsOfVM func(key string) []*migration

	// These loops take the key of a VMI, which is also that of its VM.
	vmLoop, vmiLoop, guestLoop, transferLoop, evacuationLoop, budgetLoop *control.Loop

	migrationLoop, launcherLoop, tscLoop *control.Loop
}

// Register adds a stand-in's controllers to a manager.
func Register(m *control.Manager, config Config) *StandIn {
	client := config.Virt.RESTClient()
	s := &StandIn{
		profile: config.Profile,
		kube:    config.Kube,
		virt:    config.Virt,
		ledger:  config.Ledger,
		logs:    config.Logs,
		slots:   slots{},
		copies:  copyCounter{},
		nodes:   config.Nodes,
		pods:    config.Pods,
		budgets: control.NewCache(m, config.Kube.PolicyV1().RESTClient(), "poddisruptionbudgets",
			&policyv1.PodDisruptionBudget{}),
		installs:   control.NewCache(m, client, "kubevirts", &virtv1.KubeVirt{}),
		vms:        control.NewCache(m, client, "virtualmachines", &virtv1.VirtualMachine{}),
		vmis:       control.NewCache(m, client, "virtualmachineinstances", &instance{}),
		migrations: control.NewCache(m, client, "virtualmachineinstancemigrations", &migration{}),
	}
	s.podsOwnedBy = s.pods.Index("owner", func(pod *corev1.Pod) string { return string(ownerOf(pod).UID) })
	s.podsOfApp = s.pods.Index("app", appOf)
	s.budgetsOfVMI = s.budgets.Index("vmi", func(b *policyv1.PodDisruptionBudget) string {
		return owningVMI(b).String()
	})
	s.migrationsOfVM = s.migrations.Index("vmi", func(m *migration) string { return vmiKeyOf(m).String() })

	s.vmLoop = m.NewLoop("vm", 3, s.inController(s.syncVM))
	s.vmiLoop = m.NewLoop("vmi", 3, s.inController(s.syncVMI))
	s.migrationLoop = m.NewLoop("migration", 1, s.inController(s.syncMigration))
	s.evacuationLoop = m.NewLoop("evacuation", 1, s.inController(s.syncEvacuation))
	s.budgetLoop = m.NewLoop("budget", 1, s.inController(s.syncBudget))
	s.tscLoop = m.NewLoop("tsc", 1, s.inController(s.syncTSCLabels))
	s.guestLoop = m.NewLoop("guest", 3, s.syncGuest)
	s.transferLoop = m.NewLoop("transfer", 1, s.syncTransfer)
	s.launcherLoop = m.NewLoop("launcher", 2, s.syncLauncher)
	s.watch()
	return s
}

// isUp reports whether a component has a Ready pod. One that a test has not
// deployed at all counts as up.
func (s *StandIn) isUp(app string) bool {
	pods := s.podsOfApp(app)
	if len(pods) > 0 {
		s.everDeployed.Store(app, true)
	}
	_, deployed := s.everDeployed.Load(app)
	return !deployed || slices.ContainsFunc(pods, control.PodReady)
}

// handlerIsUp reports whether virt-handler runs on a node.
func (s *StandIn) handlerIsUp(name string) bool {
	node := s.nodes.Get(control.Key{Name: name})
	return kubeletIsUp(node) && !knob.HandlerDead.Of(node)
}

func kubeletIsUp(node *corev1.Node) bool {
	return node != nil && !knob.Dead.Of(node) && knob.Text(knob.Reboot).Of(node) == ""
}

func (s *StandIn) configuration() virtv1.KubeVirtConfiguration {
	if install := s.installs.Get(control.Key{Namespace: Namespace, Name: Namespace}); install != nil {
		return install.Spec.Configuration
	}
	return virtv1.KubeVirtConfiguration{}
}

func (s *StandIn) launchers(vmi *instance) []*corev1.Pod { return s.podsOwnedBy(string(vmi.UID)) }

func (s *StandIn) liveLaunchers(vmi *instance) []*corev1.Pod {
	return slices.DeleteFunc(s.launchers(vmi), control.PodEnded)
}

// activeLauncher returns the pod in which the guest runs, or nil.
func (s *StandIn) activeLauncher(vmi *instance) *corev1.Pod {
	for _, pod := range s.liveLaunchers(vmi) {
		if pod.Spec.NodeName == vmi.Status.NodeName {
			return pod
		}
	}
	return nil
}

func appOf(pod *corev1.Pod) string { return pod.Labels[virtv1.AppLabel] }

func ownerOf(object metav1.Object) metav1.OwnerReference {
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil {
		return *owner
	}
	return metav1.OwnerReference{}
}

// owningVMI returns the key of the VMI that controls an object, or the zero key.
func owningVMI(object metav1.Object) control.Key {
	if owner := ownerOf(object); owner.Kind == virtv1.VirtualMachineInstanceGroupVersionKind.Kind {
		return control.Key{Namespace: object.GetNamespace(), Name: owner.Name}
	}
	return control.Key{}
}

func vmiKeyOf(m *migration) control.Key {
	return control.Key{Namespace: m.Namespace, Name: m.Spec.VMIName}
}

func controlledBy(vmi *instance) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(vmi, virtv1.VirtualMachineInstanceGroupVersionKind)}
}

// without removes a finalizer, in place.
func without(finalizers []string, name string) []string {
	return slices.DeleteFunc(finalizers, func(f string) bool { return f == name })
}
