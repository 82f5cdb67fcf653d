package fit

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// attachPrefix makes a resource of a CSI driver's limit, so that volumes are packed as memory
// is. No real resource has a colon in its name.
const attachPrefix = "attach:"

func attachResource(driver string) corev1.ResourceName {
	return corev1.ResourceName(attachPrefix + driver)
}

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

// csiVolume is what the scheduler counts, once for each node on which any pod uses it.
type csiVolume struct{ driver, handle string }

// limitedVolumes returns the distinct volumes behind some claims whose drivers have a limit.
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

// mountedVolumes is limitedVolumes for a pod's own claims.
func (m *Model) mountedVolumes(pod *corev1.Pod) []csiVolume {
	if len(m.attachLimits) == 0 {
		return nil
	}
	return m.limitedVolumes(pod.Namespace, cluster.ClaimsOf(pod)...)
}

// attach notes the volumes of a pod of the snapshot, and returns those that it is the first on its node to use.
func (m *Model) attach(pod *corev1.Pod, node int) []csiVolume {
	var first []csiVolume
	for _, volume := range m.mountedVolumes(pod) {
		if !slices.Contains(m.volumeUsers[volume], node) {
			first = append(first, volume)
		}
		m.volumeUsers[volume] = append(m.volumeUsers[volume], node)
	}
	return first
}

// withVolumes returns some needs with a place for each volume added.
func (m *Model) withVolumes(needs []need, volumes []csiVolume) []need {
	if len(volumes) == 0 {
		return needs
	}
	total := amounts(slices.Clone(needs))
	for _, volume := range volumes {
		total = total.plusOne(attachResource(volume.driver), 1)
	}
	for i := range total {
		total[i].column = m.columns[total[i].name]
	}
	sortNeeds(total)
	return total
}

// addVolumeNeeds completes a job's needs with the volumes that its pod does not name, and
// notes those that may take no place after all.
func (m *Model) addVolumeNeeds(j *job) {
	j.visibleNeeds = j.needs
	if len(m.attachLimits) == 0 {
		return
	}
	mounted := m.mountedVolumes(j.Pod)
	hotplugged := m.limitedVolumes(j.Pod.Namespace, j.Hotplugged...)
	j.doubtfulVolumes = cluster.Filter(slices.Concat(mounted, hotplugged), func(volume csiVolume) bool {
		return m.sharedWithOthers(volume, j.origin)
	})
	if j.CopiedClaim != nil {
		// The copy is likely to come from the same driver, but that is up to the default storage class.
		copies := m.limitedVolumes(j.Pod.Namespace, j.CopiedClaim.Name)
		j.visibleNeeds = m.withVolumes(j.visibleNeeds, copies)
		j.doubtfulVolumes = append(j.doubtfulVolumes, copies...)
	}
	j.needs = m.withVolumes(j.visibleNeeds, hotplugged)
	j.hidesVolumes = len(hotplugged) > 0
}

// sharedWithOthers reports whether any pod uses a volume but a job's predecessor on its node.
func (m *Model) sharedWithOthers(volume csiVolume, origin int) bool {
	users := m.volumeUsers[volume]
	return len(users) > 1 || len(users) == 1 && users[0] != origin
}

// withoutVolumes undoes withVolumes.
func withoutVolumes(needs []need, volumes []csiVolume) []need {
	if len(volumes) == 0 {
		return needs
	}
	total := amounts(slices.Clone(needs))
	for _, volume := range volumes {
		total = total.plusOne(attachResource(volume.driver), -1)
	}
	return slices.DeleteFunc(total, func(n need) bool { return n.amount == 0 })
}

func attachShortage(driver string, volumes int64, s supply) objection {
	o := objection{
		reason: report.ReasonAttachLimit,
		text:   fmt.Sprintf("needs %s of the CSI driver %s attached", text.Count(int(volumes), "volume"), driver),
	}
	name := nameOr(driver, "that driver")
	if s == supplyUsedUp {
		o.one = "is too near its attach limit"
		o.many = "are too near their attach limit"
		o.remedy = func(node string) remedy.Remedy {
			return remedy.Say("move pods with volumes of %s off %s, or add a node", name, node)
		}
		return o
	}
	o.tooSmall = true
	o.one = "cannot attach that many"
	o.many = "cannot attach that many"
	o.remedy = advise("add a node that can attach more volumes of %s, or raise the driver's limit", name)
	return o
}
