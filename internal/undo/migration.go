package undo

import (
	"crypto/sha256"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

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

// NodeLabelValue returns a node's name in a form that the NodeLabel can hold.
func NodeLabelValue(node string) string {
	if len(validation.IsValidLabelValue(node)) == 0 {
		return node
	}
	return ShortHash(node)
}

// IsMigrationFor reports whether a node's maintenance has asked for one of our migrations.
func IsMigrationFor(m *cluster.Migration, node string) bool {
	return m.Labels[NodeLabel] == NodeLabelValue(node)
}

// ShortHash returns ten hexadecimal digits that stand for a text in a name or a label.
func ShortHash(text string) string { return fmt.Sprintf("%.5x", sha256.Sum256([]byte(text))) }
