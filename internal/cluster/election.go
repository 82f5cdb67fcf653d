package cluster

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// LeaderElection returns the leader election that client-go keeps in a ConfigMap, if it keeps one.
func LeaderElection(cm *corev1.ConfigMap) (record resourcelock.LeaderElectionRecord, found bool) {
	annotation := cm.Annotations[resourcelock.LeaderElectionRecordAnnotationKey]
	err := json.Unmarshal([]byte(annotation), &record)
	return record, err == nil
}
