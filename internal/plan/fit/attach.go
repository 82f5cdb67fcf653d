package fit

import (
	"fmt"
	"slices"
	"sort"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// attachPrefix turns a CSI driver's attach limit into a resource, so that volumes are packed as memory
// is. No real resource has a colon in its name.
const attachPrefix = "attach:"

// attachResource returns the name of the resource that stands for a CSI driver's attach limit.
func attachResource(driver string) corev1.ResourceName {
	return corev1.ResourceName(attachPrefix + driver)
}

// attachDriver reverses attachResource. found is false for any other resource.
func attachDriver(name corev1.ResourceName) (driver string, found bool) {
	return strings.CutPrefix(string(name), attachPrefix)
}

// attachLimits returns, for each driver that has a limit anywhere, the nodes' limits by their names.
func attachLimits(s *cluster.Snapshot) map[corev1.ResourceName]map[string]int64 {
	limits := map[corev1.ResourceName]map[string]int64{}
	for _, node := range s.CSINodes {
		for _, driver := range node.Spec.Drivers {
			if driver.Allocatable == nil || driver.Allocatable.Count == nil {
				continue
			}
			name := attachResource(driver.Name)
			if limits[name] == nil {
				limits[name] = map[string]int64{}
			}
			limits[name][node.Name] = int64(*driver.Allocatable.Count)
		}
	}
	return limits
}

// csiVolume identifies a volume. The scheduler counts it once for each node on which any pod uses it.
type csiVolume struct{ driver, handle string }

// limitedVolumes returns the distinct CSI volumes behind some claims, if their drivers have an attach limit.
func (m *Model) limitedVolumes(namespace string, claims ...string) []csiVolume {
	var volumes []csiVolume
	for _, name := range claims {
		claim := m.snapshot.Claims.Get(namespace, name)
		if claim == nil {
			continue
		}
		pv := m.snapshot.Volumes.Get("", claim.Spec.VolumeName)
		if pv == nil || pv.Spec.CSI == nil {
			continue
		}
		volume := csiVolume{driver: pv.Spec.CSI.Driver, handle: pv.Spec.CSI.VolumeHandle}
		_, limited := m.attachLimits[attachResource(volume.driver)]
		if limited && !slices.Contains(volumes, volume) {
			volumes = append(volumes, volume)
		}
	}
	return volumes
}

// mountedVolumes returns the CSI volumes that a pod mounts, if their drivers have an attach limit.
func (m *Model) mountedVolumes(pod *corev1.Pod) []csiVolume {
	if len(m.attachLimits) == 0 {
		return nil
	}
	return m.limitedVolumes(pod.Namespace, cluster.ClaimsOf(pod)...)
}

// volumeUser is a pod of the snapshot that mounts a volume, and its node.
type volumeUser struct{ id, node int }

// addVolumeUser notes that a pod of the snapshot uses its volumes on its node, if it has one.
func (m *Model) addVolumeUser(id int) {
	pod := m.snapshot.Pods[id]
	n := m.nodeOf(pod)
	if n == noNode {
		return
	}
	for _, volume := range m.mountedVolumes(pod) {
		users := slices.Clip(m.volumeUsers[volume]) // Other models may share the list, so Insert must copy it.
		at := sort.Search(len(users), func(i int) bool { return users[i].id > id })
		m.volumeUsers[volume] = slices.Insert(users, at, volumeUser{id: id, node: n})
	}
}

// removeVolumeUser reverses addVolumeUser, given the pod as it was then.
func (m *Model) removeVolumeUser(id int, pod *corev1.Pod) {
	for _, volume := range m.mountedVolumes(pod) {
		m.volumeUsers[volume] = cluster.Filter(m.volumeUsers[volume], func(u volumeUser) bool { return u.id != id })
	}
}

// attachedFor returns the volumes of a pod that no pod with a lower id uses on its node n. Only those count against
// the attach limit.
func (m *Model) attachedFor(id, n int) []csiVolume {
	return cluster.Filter(m.mountedVolumes(m.snapshot.Pods[id]), func(volume csiVolume) bool {
		return !slices.ContainsFunc(m.volumeUsers[volume], func(u volumeUser) bool { return u.node == n && u.id < id })
	})
}

// sharersOn returns the ids of the pods that use any of a pod's volumes on node n.
func (m *Model) sharersOn(n int, pod *corev1.Pod) []int {
	var ids []int
	for _, volume := range m.mountedVolumes(pod) {
		for _, user := range m.volumeUsers[volume] {
			if user.node == n {
				ids = append(ids, user.id)
			}
		}
	}
	return ids
}

// withVolumes returns some needs, plus one attachment of its driver for each volume.
func (m *Model) withVolumes(needs []resourceNeed, volumes []csiVolume) []resourceNeed {
	if len(volumes) == 0 {
		return needs
	}
	total := amounts(slices.Clone(needs))
	for _, volume := range volumes {
		total = total.plus(attachResource(volume.driver), 1)
	}
	for i := range total {
		total[i].column = m.columns[total[i].name]
	}
	sortNeeds(total)
	return total
}

// addVolumeNeeds adds to a pod's needs the volumes that its spec does not name: the hot-plugged ones,
// and the copy of its state. It also notes the volumes that may not count against the limit after all.
func (m *Model) addVolumeNeeds(pending *pendingPod) {
	pending.visibleNeeds = pending.needs
	if len(m.attachLimits) == 0 {
		return
	}
	namespace := pending.Pod.Namespace
	mounted := m.mountedVolumes(pending.Pod)
	hotplugged := m.limitedVolumes(namespace, pending.Hotplugged...)
	pending.uncertainVolumes = cluster.Filter(slices.Concat(mounted, hotplugged), func(volume csiVolume) bool {
		return m.sharedWithOthers(volume, pending.originNode)
	})
	if pending.CopiedClaim != nil {
		// The copy is likely to come from the same driver, but that is up to the default storage class.
		copies := m.limitedVolumes(namespace, pending.CopiedClaim.Name)
		pending.visibleNeeds = m.withVolumes(pending.visibleNeeds, copies)
		pending.uncertainVolumes = append(pending.uncertainVolumes, copies...)
	}
	pending.needs = m.withVolumes(pending.visibleNeeds, hotplugged)
	pending.hasHiddenVolumes = len(hotplugged) > 0
}

// sharedWithOthers reports whether a volume is used by any pod but the one on originNode that is being replaced.
func (m *Model) sharedWithOthers(volume csiVolume, originNode int) bool {
	users := m.volumeUsers[volume]
	if len(users) == 1 {
		return users[0].node != originNode
	}
	return len(users) > 1
}

// withoutVolumes returns some needs, less one attachment of its driver for each volume.
func withoutVolumes(needs []resourceNeed, volumes []csiVolume) []resourceNeed {
	if len(volumes) == 0 {
		return needs
	}
	total := amounts(slices.Clone(needs))
	for _, volume := range volumes {
		total = total.plus(attachResource(volume.driver), -1)
	}
	return slices.DeleteFunc(total, func(need resourceNeed) bool { return need.amount == 0 })
}

// attachLimitRejection explains a node that cannot attach some more volumes of a CSI driver.
func attachLimitRejection(driver string, volumes int64, kind shortageKind) rejection {
	r := rejection{
		reason:   report.ReasonAttachLimit,
		aboutPod: fmt.Sprintf("needs %s of the CSI driver %s attached", text.Count(int(volumes), "volume"), driver),
	}
	name := safeNameOr(driver, "that driver")
	if kind == shortageInUse {
		r.aboutNode = "is too near its attach limit"
		r.aboutNodes = "are too near their attach limit"
		r.remedy = func(node string) remedy.Remedy {
			return remedy.Advise("move pods with volumes of %s off %s, or add a node", name, node)
		}
		return r
	}
	r.tooSmall = true
	r.aboutNode = "cannot attach that many"
	r.aboutNodes = "cannot attach that many"
	r.remedy = fixedRemedy("add a node that can attach more volumes of %s, or raise the driver's limit", name)
	return r
}
