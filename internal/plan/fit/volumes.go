package fit

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// topologyVolume is a bound claim that only some nodes can reach.
type topologyVolume struct {
	claim     string
	topology  string // which nodes those are, in words
	reachable []bool // by node
	// hotplugged volumes belong to another pod, so the scheduler ignores them.
	hotplugged bool
}

// topologyVolumes returns those of a pod's volumes, mounted or hot-plugged, that only some nodes can reach.
func (m *Model) topologyVolumes(predicted Prediction) []topologyVolume {
	pod := predicted.Pod
	var volumes []topologyVolume
	add := func(name string, hotplugged bool) {
		claim := m.snapshot.Claims.Get(pod.Namespace, name)
		if claim == nil {
			return
		}
		pv := m.snapshot.Volumes.Get("", claim.Spec.VolumeName)
		if pv == nil {
			return
		}
		description := describeTopology(pv)
		if description == "" {
			return
		}
		volumes = append(volumes, topologyVolume{
			claim:      name,
			topology:   description,
			reachable:  m.nodesReaching(pv, description),
			hotplugged: hotplugged,
		})
	}
	for i := range pod.Spec.Volumes {
		if source := pod.Spec.Volumes[i].PersistentVolumeClaim; source != nil {
			add(source.ClaimName, false)
		}
	}
	for _, name := range predicted.Hotplugged {
		add(name, true)
	}
	return volumes
}

// zoneLabel is a label that ties a volume to a zone or region, and the newer node label that may stand in for it.
type zoneLabel struct{ key, successor string }

// zoneLabels lists the labels by which the scheduler ties a volume to a zone or region.
func zoneLabels() [4]zoneLabel {
	return [...]zoneLabel{
		{corev1.LabelTopologyZone, corev1.LabelTopologyZone},
		{corev1.LabelTopologyRegion, corev1.LabelTopologyRegion},
		{corev1.LabelFailureDomainBetaZone, corev1.LabelTopologyZone},
		{corev1.LabelFailureDomainBetaRegion, corev1.LabelTopologyRegion},
	}
}

// describeTopology words a volume's node affinity and zone labels. It leaves nothing out, so it also
// serves as a cache key. It is empty if every node can reach the volume.
func describeTopology(pv *corev1.PersistentVolume) string {
	var parts []string
	if affinity := pv.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		var terms []string
		for _, term := range affinity.Required.NodeSelectorTerms {
			var all []string
			for _, r := range slices.Concat(term.MatchExpressions, term.MatchFields) {
				all = append(all, formatRequirement(r.Key, string(r.Operator), r.Values))
			}
			terms = append(terms, strings.Join(all, ","))
		}
		parts = append(parts, strings.Join(terms, " or "))
	}
	for _, l := range zoneLabels() {
		if value, ok := pv.Labels[l.key]; ok {
			parts = append(parts, "the "+l.key+" "+value)
		}
	}
	return strings.Join(parts, " and ")
}

// nodesReaching reports, for each node, whether it can reach a volume. Volumes with one description share the answer.
func (m *Model) nodesReaching(pv *corev1.PersistentVolume, description string) []bool {
	return m.volumeNodes.get(description, func() []bool {
		reachable := make([]bool, len(m.nodes))
		for n, node := range m.nodes {
			reachable[n] = volumehelper.CheckNodeAffinity(pv, node.Labels) == nil && inVolumeZone(pv, node)
		}
		return reachable
	})
}

// inVolumeZone reports whether a node is in the zone and region that a volume's labels name. As in
// the scheduler, a node that has no such label at all passes.
func inVolumeZone(pv *corev1.PersistentVolume, node *corev1.Node) bool {
	nodeHasZoneLabel := false
	mismatch := false
	for _, l := range zoneLabels() {
		nodeZone, labelled := node.Labels[l.key]
		if labelled {
			nodeHasZoneLabel = true
		} else {
			nodeZone = node.Labels[l.successor]
		}
		volumeZones := strings.Split(pv.Labels[l.key], "__")
		if slices.Contains(volumeZones, "") {
			continue // The scheduler ignores a list with an empty entry, as it does a missing label.
		}
		if !slices.Contains(volumeZones, nodeZone) {
			mismatch = true
		}
	}
	return !nodeHasZoneLabel || !mismatch
}

// rejection explains a node that cannot reach the volume.
func (v topologyVolume) rejection() rejection {
	kind := "volume"
	if v.hotplugged {
		kind = "hotplugged volume"
	}
	return rejection{
		reason:   report.ReasonVolumeTopology,
		aboutPod: fmt.Sprintf("has the %s %s, which only nodes with %s can reach", kind, v.claim, v.topology),
		remedy:   fixedRemedy("move %s to storage that other nodes can reach", v.claim),
	}
}
