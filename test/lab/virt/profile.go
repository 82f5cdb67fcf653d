package virt

// A Profile is a generation of KubeVirt.
type Profile string

// The generations that differ in ways that matter to a drain.
const (
	// Current behaves as KubeVirt does from 1.6 onward.
	Current Profile = "v1.9.0"
	// Legacy behaves as KubeVirt does up to 1.4: each VMI has a PDB, there is
	// no addedNodeSelector, queued migrations are polled, and a migration
	// succeeds before its VMI names the new node.
	Legacy Profile = "v1.4.1"
)
