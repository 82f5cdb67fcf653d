package report

// Why a node cannot take a VM or a pod: the reasons in a Rejection.
const (
	ReasonDraining            Reason = "Draining"
	ReasonInMaintenance       Reason = "InMaintenance"
	ReasonCordoned            Reason = "Cordoned"
	ReasonGuestPaused         Reason = "GuestPaused"
	ReasonNodeNotReady        Reason = "NodeNotReady"
	ReasonTargetSelector      Reason = "TargetSelector"
	ReasonTaint               Reason = "Taint"
	ReasonNoVirtualization    Reason = "NoVirtualization"
	ReasonArchitecture        Reason = "Architecture"
	ReasonCPUVendor           Reason = "CPUVendor"
	ReasonCPUModel            Reason = "CPUModel"
	ReasonCPUFeature          Reason = "CPUFeature"
	ReasonTSCFrequency        Reason = "TSCFrequency"
	ReasonHyperV              Reason = "HyperV"
	ReasonMachineType         Reason = "MachineType"
	ReasonNodeSelector        Reason = "NodeSelector"
	ReasonNodeAffinity        Reason = "NodeAffinity"
	ReasonPodAffinity         Reason = "PodAffinity"
	ReasonPodAntiAffinity     Reason = "PodAntiAffinity"
	ReasonTopologySpread      Reason = "TopologySpread"
	ReasonVolumeTopology      Reason = "VolumeTopology"
	ReasonHostPort            Reason = "HostPort"
	ReasonDevice              Reason = "Device"
	ReasonHugepages           Reason = "Hugepages"
	ReasonInsufficientCPU     Reason = "InsufficientCPU"
	ReasonInsufficientMemory  Reason = "InsufficientMemory"
	ReasonInsufficientStorage Reason = "InsufficientStorage"
	ReasonAttachLimit         Reason = "AttachLimit"
	ReasonTooManyPods         Reason = "TooManyPods"
)

// Rejection is a group of nodes that refuse a VM for the same reason.
type Rejection struct {
	Nodes   []string `json:"nodes"`
	Reason  Reason   `json:"reason"`
	Message string   `json:"message"`
}
