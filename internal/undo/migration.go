package undo

// The labels on our migrations, from which a later run picks up the work.
const (
	// NodeLabel names the node whose maintenance made the migration.
	NodeLabel = "vmdrain.io/node"
	// SourcePodLabel is the UID of the pod that the VM is to leave.
	SourcePodLabel = "vmdrain.io/source-pod"
	// AttemptLabel counts from 1.
	AttemptLabel = "vmdrain.io/attempt"
	// SettledLabel marks a failure that no longer counts against the VM.
	SettledLabel = "vmdrain.io/settled"
	// StalledLabel marks a copy that failed for moving no data, which KubeVirt words like a busy guest's.
	StalledLabel = "vmdrain.io/stalled"
)
