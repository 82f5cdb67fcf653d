package fit

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// advice is what to do about a node's objection.
type advice func(node string) remedy.Way

// advise returns advice that is the same for every node.
func advise(format string, args ...any) advice {
	return func(string) remedy.Way { return remedy.Say(format, args...) }
}

// nameOr returns a word of the VM's owner only if it is a name. Any other could pass for a command in a remedy.
func nameOr[T ~string](word T, otherwise string) string {
	if len(validation.IsQualifiedName(string(word))) > 0 {
		return otherwise
	}
	return string(word)
}

// adviseLabel offers the command only for a valid label. The VM's owner chose the
// words, and kubectl would take a key such as --server for a flag.
func adviseLabel(prose, key, value string) advice {
	if len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(value)) > 0 {
		return advise("correct the VM's template, since no node can have such a label")
	}
	return func(node string) remedy.Way {
		return remedy.Say("%s", prose).Kubectl("label", "node", node, key+"="+value)
	}
}

// objection is why a node refuses a pod. It does not name the node, so nodes with
// equal objections make one group.
type objection struct {
	reason report.Reason
	// text is about the pod. It may be followed by something about the node, for
	// which one is the singular and many the plural.
	text, one, many string
	remedy          advice
}

func (o objection) readsLike(other objection) bool {
	return o.reason == other.reason && o.text == other.text && o.one == other.one
}

func (o objection) message(nodes []string) string {
	switch {
	case o.one == "":
		return o.text
	case len(nodes) == 1:
		return o.text + "; " + nodes[0] + " " + o.one
	}
	return o.text + "; they " + o.many
}

// view explains the nodes' verdicts on one item. It words each shared cause once.
type view struct {
	*problem
	item  *item
	known cache[cause, objection]
}

// cause identifies an objection that many nodes are likely to share.
type cause struct {
	need    *need
	offered bool
	volume  *confinedVolume
	rule    *antiAffinity
}

func (p *problem) view(index int) view { return view{p, p.items[index], cache[cause, objection]{}} }

// objection returns a node's most lasting objection, or false if it has none. The
// cordon comes last, so that it is named only where lifting it would help.
func (v view) objection(n int) (objection, bool) {
	f, j := v.forecast, v.item.job
	node, state, verdict := f.model.nodes[n], f.states[n], j.profile.nodes[n]
	switch {
	case state.draining:
		return objection{reason: report.ReasonDraining, text: "being drained too", remedy: advise("drain fewer nodes at a time")}, true
	case !f.targeted(j, n):
		return objection{
			reason: report.ReasonTargetSelector, text: "outside the target selector " + j.Only.String(),
			remedy: advise("widen --target-selector"),
		}, true
	case !state.ready || verdict.unreadyTaint && !state.restored:
		return objection{reason: report.ReasonNodeNotReady, text: "not Ready", remedy: func(node string) remedy.Way {
			return remedy.Say("bring %s back", node).Kubectl("describe", "node", node)
		}}, true
	case j.migrates && state.pausedGuest != "":
		return objection{
			reason: report.ReasonGuestPaused,
			text:   "an I/O error paused VM " + state.pausedGuest + " as it arrived there",
			remedy: func(node string) remedy.Way {
				return remedy.Say("mend the storage on %s, and then unpause or stop VM %s", node, state.pausedGuest)
			},
		}, true
	case !verdict.selected && (!verdict.awaitsLabel || v.outlook.assumption < assumeWaiting):
		return j.profile.mismatch(n, node), true
	case verdict.otherVendor && v.outlook.assumption < assumeBestCase:
		return vendorMismatch(j.Vendor, node), true
	}
	if volume := j.unreachableVolume(n); volume != nil {
		return v.known.get(cause{volume: volume}, volume.objection), true
	}
	if verdict.taint != nil && !state.inMaintenance { // There it is likely to be ours.
		return taintObjection(verdict.taint), true
	}
	if o, short := v.shortage(n); short {
		return o, true
	}
	if c := violated(v.item.constraints, n); c != nil {
		if r, ok := c.(*antiAffinity); ok {
			return v.known.get(cause{rule: r}, r.why), true
		}
		return c.objection(n), true
	}
	if state.inMaintenance {
		return objection{reason: report.ReasonInMaintenance, text: "in maintenance", remedy: func(node string) remedy.Way {
			return remedy.Say("wait until the maintenance of %s has ended", node)
		}}, true
	}
	if j.profile.cordonedOff(n, state) {
		return objection{reason: report.ReasonCordoned, text: "cordoned", remedy: func(node string) remedy.Way {
			return remedy.Kubectl("uncordon", node)
		}}, true
	}
	return objection{}, false
}

// shortage prefers a resource that the node does not offer to one that is used up.
func (v view) shortage(n int) (objection, bool) {
	var c cause
	row, allocatable := v.free.row(n), v.forecast.model.nodes[n].Status.Allocatable
	for i, d := range v.item.demand {
		if d.amount <= row[d.column] {
			continue
		}
		quantity := allocatable[d.name]
		if offered := !quantity.IsZero(); c.need == nil || c.offered && !offered {
			c = cause{need: &v.item.needs[i], offered: offered}
		}
	}
	if c.need == nil {
		return objection{}, false
	}
	return v.known.get(c, func() objection { return shortage(*c.need, c.offered) }), true
}

// rejections groups the nodes by their objection in the first view that has one,
// and picks the easiest remedy.
func rejections(views ...view) ([]report.Rejection, remedy.Way) {
	type group struct {
		objection
		nodes []string
	}
	var groups []group
	f, j := views[0].forecast, views[0].item.job
	for n, node := range f.model.nodes {
		if n == j.origin && (j.migrates || f.states[n].draining) {
			continue
		}
		for _, v := range views {
			o, refused := v.objection(n)
			if !refused {
				continue
			}
			i := slices.IndexFunc(groups, func(g group) bool { return g.readsLike(o) })
			if i < 0 {
				i, groups = len(groups), append(groups, group{objection: o})
			}
			groups[i].nodes = append(groups[i].nodes, node.Name)
			break
		}
	}
	if len(groups) == 0 {
		return nil, remedy.Say("add a node: the cluster has no other")
	}

	rejected := make([]report.Rejection, len(groups))
	for i, g := range groups {
		rejected[i] = report.Rejection{Nodes: g.nodes, Reason: g.reason, Message: g.message(g.nodes)}
	}
	easiest := slices.MinFunc(groups, func(a, b group) int { return cmp.Compare(difficulty(a.reason), difficulty(b.reason)) })
	return rejected, easiest.remedy(easiest.nodes[0])
}

// difficulty ranks reasons by how far their nodes are from being of use.
func difficulty(reason report.Reason) int {
	return slices.Index([]report.Reason{
		report.ReasonCordoned, report.ReasonInMaintenance, report.ReasonGuestPaused,
		report.ReasonInsufficientMemory, report.ReasonInsufficientCPU, report.ReasonInsufficientStorage, report.ReasonTooManyPods,
		report.ReasonTopologySpread, report.ReasonPodAntiAffinity, report.ReasonPodAffinity, report.ReasonHostPort,
		report.ReasonHugepages, report.ReasonDevice,
		report.ReasonDraining, report.ReasonTargetSelector, report.ReasonNodeNotReady, report.ReasonTaint,
		report.ReasonVolumeTopology, report.ReasonNodeAffinity, report.ReasonNodeSelector,
		report.ReasonTSCFrequency, report.ReasonMachineType, report.ReasonHyperV,
		report.ReasonCPUFeature, report.ReasonCPUModel, report.ReasonCPUVendor,
		report.ReasonNoVirtualization, report.ReasonArchitecture,
	}, reason)
}
