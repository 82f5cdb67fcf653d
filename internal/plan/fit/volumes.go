package fit

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// confinedVolume is a bound claim that only some nodes can reach.
type confinedVolume struct {
	claim   string
	where   string
	reaches []bool // by node
	// hotplugged volumes belong to another pod, so the scheduler ignores them.
	hotplugged bool
}

func (m *Model) confinedVolumes(predicted Prediction) []confinedVolume {
	pod := predicted.Pod
	var confined []confinedVolume
	add := func(name string, hotplugged bool) {
		claim := m.snapshot.Claims.Get(pod.Namespace, name)
		if claim == nil {
			return
		}
		pv := m.snapshot.Volumes.Get("", claim.Spec.VolumeName)
		if pv == nil {
			return
		}
		if where := whereabouts(pv); where != "" {
			confined = append(confined, confinedVolume{name, where, m.nodesReaching(pv, where), hotplugged})
		}
	}
	for i := range pod.Spec.Volumes {
		if source := pod.Spec.Volumes[i].PersistentVolumeClaim; source != nil {
			add(source.ClaimName, false)
		}
	}
	for _, name := range predicted.Hotplugged {
		add(name, true)
	}
	return confined
}

// zoneLabel is a label that confines a volume, and the node label that may stand in for it.
type zoneLabel struct{ key, successor string }

func zoneLabels() [4]zoneLabel {
	return [...]zoneLabel{
		{corev1.LabelTopologyZone, corev1.LabelTopologyZone},
		{corev1.LabelTopologyRegion, corev1.LabelTopologyRegion},
		{corev1.LabelFailureDomainBetaZone, corev1.LabelTopologyZone},
		{corev1.LabelFailureDomainBetaRegion, corev1.LabelTopologyRegion},
	}
}

// whereabouts describes all that confines a volume, so it also serves as a cache
// key. It is empty if nothing does.
func whereabouts(pv *corev1.PersistentVolume) string {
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

func (m *Model) nodesReaching(pv *corev1.PersistentVolume, where string) []bool {
	return m.volumeNodes.get(where, func() []bool {
		reaches := make([]bool, len(m.nodes))
		for n, node := range m.nodes {
			reaches[n] = volumehelper.CheckNodeAffinity(pv, node.Labels) == nil && inVolumeZone(pv, node)
		}
		return reaches
	})
}

// inVolumeZone applies a volume's zone labels. A node that has none passes.
func inVolumeZone(pv *corev1.PersistentVolume, node *corev1.Node) bool {
	zoned := false
	matches := true
	for _, l := range zoneLabels() {
		got, labelled := node.Labels[l.key]
		zoned = zoned || labelled
		if !labelled {
			got = node.Labels[l.successor]
		}
		// The scheduler ignores a list with an empty entry, as it does a missing label.
		if zones := strings.Split(pv.Labels[l.key], "__"); !slices.Contains(zones, "") {
			matches = matches && slices.Contains(zones, got)
		}
	}
	return matches || !zoned
}

func (v confinedVolume) objection() objection {
	kind := "volume"
	if v.hotplugged {
		kind = "hotplugged volume"
	}
	return objection{
		reason: report.ReasonVolumeTopology,
		text:   fmt.Sprintf("has the %s %s, which only nodes with %s can reach", kind, v.claim, v.where),
		remedy: advise("move %s to storage that other nodes can reach", v.claim),
	}
}
