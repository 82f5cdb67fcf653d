// Package knob names the annotations that steer the lab's stand-ins. They can
// be set at any time, from a test or with kubectl annotate.
package knob

import (
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
)

// Prefix begins the name of every knob.
const Prefix = "lab.vmdrain.test/"

// A Duration is an annotation whose value is like "1.5s".
type Duration string

// A Flag is an annotation that is on when its value is "true".
type Flag string

// A Count is an annotation whose value is a whole number.
type Count string

// An Amount is an annotation whose value is like "512Mi".
type Amount string

// A Text is an annotation with a free-form value.
type Text string

// Knobs on a pod.
const (
	// StartTime is how long the pod runs before it is Ready.
	StartTime Duration = Prefix + "start-time"
	// StopTime is how long the pod takes to end, if its grace period allows.
	StopTime Duration = Prefix + "stop-time"
	// NeverReady makes the pod unready, and so for the past hour.
	NeverReady Flag = Prefix + "never-ready"
	// CrashLoop makes the pod's containers wait in CrashLoopBackOff.
	CrashLoop Flag = Prefix + "crash-loop"
	// LeaderLease names a Lease. Of the pods that share it, only its holder is Ready.
	LeaderLease Text = Prefix + "leader-lease"
	// ExitsItself makes a deleted pod last until it completes or its grace period ends.
	ExitsItself Flag = Prefix + "exits-itself"
)

// Knobs on a node.
const (
	// Dead makes the node unreachable: nothing on it starts, ends or migrates.
	Dead Flag = Prefix + "dead"
	// HeartbeatInterval is the time between virt-handler's heartbeats.
	HeartbeatInterval Duration = Prefix + "heartbeat-interval"
	// HandlerDead stops virt-handler alone, as of ten minutes ago.
	HandlerDead Flag = Prefix + "handler-dead"
	// Reboot reboots the node, which is NotReady for this long. The annotation
	// goes away once virt-handler is back.
	Reboot Duration = Prefix + "reboot"
	// HandlerDelay is how long virt-handler and the pods lag behind a rebooted kubelet.
	HandlerDelay Duration = Prefix + "handler-delay"
	// FailedMount keeps new pods in ContainerCreating, with this text in an Event.
	// A pod whose Secret is missing does that on any node.
	FailedMount Text = Prefix + "failed-mount"
	// FailedBoot makes every guest fail to boot, with this text in its VMI's condition and in an Event.
	FailedBoot Text = Prefix + "failed-boot"
	// HandlerStuck keeps virt-handler from preparing any migration's target, while it still reports.
	HandlerStuck Flag = Prefix + "handler-stuck"
	// NetworkStalled lets no copy to the node move any data.
	NetworkStalled Flag = Prefix + "network-stalled"
	// StorageUnreachable pauses each guest that migrates to the node, with an I/O error.
	StorageUnreachable Flag = Prefix + "storage-unreachable"
)

// DetachTime is how long a PersistentVolume stays attached to a node
// after its last pod there has ended.
const DetachTime Duration = Prefix + "detach-time"

// Knobs on a VirtualMachineInstance.
const (
	// CopyTime is how long one pass over all of the memory takes. So it sets the bandwidth.
	CopyTime Duration = Prefix + "copy-time"
	// DirtyRate is how much memory the guest writes to in a second, which further passes must copy again.
	DirtyRate Amount = Prefix + "dirty-rate"
	// FailedCopies is how many of the VM's copies fail before one succeeds.
	FailedCopies Count = Prefix + "failed-copies"
	// NotMigratable is the reason of a false LiveMigratable condition. It is read at boot.
	NotMigratable Text = Prefix + "not-migratable"
	// PostCopy makes migrations run in post-copy mode, which cannot be aborted.
	PostCopy Flag = Prefix + "post-copy"
	// LauncherLingers is how long a launcher outlives its guest, or its part in a migration.
	LauncherLingers Duration = Prefix + "launcher-lingers"
	// NoTargetPod makes virt-controller create no target pod, and say nothing.
	NoTargetPod Flag = Prefix + "no-target-pod"
	// TargetStartTime is how long a target launcher takes to open its socket.
	TargetStartTime Duration = Prefix + "target-start-time"
	// TargetHangsUp makes libvirt give "client socket is closed" as the reason of an abort.
	TargetHangsUp Flag = Prefix + "target-hangs-up"
	// Downtime is the freeze at the switch-over that the launcher logs.
	Downtime Duration = Prefix + "downtime"
	// SwitchOverTime is how long the guest runs on the target before its VMI names that node.
	SwitchOverTime Duration = Prefix + "switch-over-time"
	// FinalizeTime is how long after that the migration is completed.
	FinalizeTime Duration = Prefix + "finalize-time"
	// DiesInTransit makes the guest die on the target before its VMI has moved.
	DiesInTransit Flag = Prefix + "dies-in-transit"
	// CrashOnArrival makes the guest crash once a migration has completed.
	CrashOnArrival Flag = Prefix + "crash-on-arrival"
	// Crash makes the guest crash at once.
	Crash Flag = Prefix + "crash"
	// PowerOff makes the guest shut itself down at once.
	PowerOff Flag = Prefix + "power-off"
	// ShutdownFails makes the VMI of a guest that shuts down in time end as Failed, as real ones sometimes do.
	ShutdownFails Flag = Prefix + "shutdown-fails"
	// ShutdownTime is how long the guest takes to shut down. It is killed if
	// its grace period is shorter.
	ShutdownTime Duration = Prefix + "shutdown-time"
)

// Of returns the knob's value, or fallback if it is absent or malformed.
func (k Duration) Of(object metav1.Object, fallback time.Duration) time.Duration {
	if value, err := time.ParseDuration(Text(k).Of(object)); err == nil {
		return value
	}
	return fallback
}

// Of reports whether the knob is on.
func (k Flag) Of(object metav1.Object) bool { return Text(k).Of(object) == "true" }

// Of returns the knob's value, or zero if it is absent or malformed.
func (k Count) Of(object metav1.Object) int {
	if value, err := strconv.Atoi(Text(k).Of(object)); err == nil {
		return value
	}
	return 0
}

// Of returns the knob's value, or zero if it is absent or malformed.
func (k Amount) Of(object metav1.Object) int64 {
	if value, err := resource.ParseQuantity(Text(k).Of(object)); err == nil {
		return value.Value()
	}
	return 0
}

// Of returns the knob's value.
func (k Text) Of(object metav1.Object) string { return object.GetAnnotations()[string(k)] }

// A Setting is a knob with a value.
type Setting struct {
	Annotation, Value string
}

// To gives the knob a value.
func (k Duration) To(value time.Duration) Setting { return Setting{string(k), value.String()} }

// To gives the knob a value.
func (k Flag) To(value bool) Setting { return Setting{string(k), strconv.FormatBool(value)} }

// To gives the knob a value.
func (k Count) To(value int) Setting { return Setting{string(k), strconv.Itoa(value)} }

// To gives the knob a value.
func (k Text) To(value string) Setting { return Setting{string(k), value} }

// To gives the knob a value.
func (k Amount) To(value string) Setting { return Setting{string(k), value} }

// Apply puts the setting on an object.
func (s Setting) Apply(meta *metav1.ObjectMeta) {
	metav1.SetMetaDataAnnotation(meta, s.Annotation, s.Value)
}

// OnPod is Apply as an option of a pod's builder.
func (s Setting) OnPod(pod *corev1.Pod) { s.Apply(&pod.ObjectMeta) }

// OnGuest is Apply as an option of a VM's builder.
func (s Setting) OnGuest(vmi *virtv1.VirtualMachineInstance) { s.Apply(&vmi.ObjectMeta) }
