package fit

import (
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// advice is what to do about a node's objection.
type advice func(node string) remedy.Remedy

// advise returns advice that is the same for every node.
func advise(format string, args ...any) advice {
	return func(string) remedy.Remedy { return remedy.Say(format, args...) }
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
func adviseLabel(prose, key, value string, more ...string) advice {
	if len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(value)) > 0 {
		return advise("correct the VM's template, since no node can have such a label")
	}
	return func(node string) remedy.Remedy {
		return remedy.Say("%s", prose).Kubectl(append([]string{"label", "node", node, key + "=" + value}, more...)...)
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
	// tooSmall is set on a shortage that moving pods away would not end.
	tooSmall bool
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
	need   need
	supply supply
	volume *confinedVolume
	rule   *antiAffinity
}

func (p *problem) view(index int) view { return view{p, p.items[index], cache[cause, objection]{}} }

// objections yields a node's objections, the most lasting first. The cordon
// comes last, so that it is reported only where lifting it would help.
func (v view) objections(n int) iter.Seq[objection] {
	return func(yield func(objection) bool) {
		for _, rule := range []func(int) (objection, bool){
			v.beingDrained, v.outsideTargets, v.notReady, v.pausesGuests, v.unselected, v.unreachableVolume,
			v.tainted, v.shortage, v.violatedConstraint, v.outOfService,
		} {
			o, refuses := rule(n)
			if refuses && !yield(o) {
				return
			}
		}
	}
}

// objection returns the first of a node's objections, or false if it has none.
func (v view) objection(n int) (objection, bool) {
	for o := range v.objections(n) {
		return o, true
	}
	return objection{}, false
}

func (v view) beingDrained(n int) (objection, bool) {
	if !v.forecast.states[n].draining {
		return objection{}, false
	}
	return objection{
		reason: report.ReasonDraining,
		text:   "being drained too",
		remedy: advise("drain fewer nodes at a time"),
	}, true
}

func (v view) outsideTargets(n int) (objection, bool) {
	if v.forecast.targeted(v.item.job, n) {
		return objection{}, false
	}
	return objection{
		reason: report.ReasonTargetSelector, text: "outside the target selector " + v.item.Only.String(),
		remedy: advise("widen --target-selector"),
	}, true
}

func (v view) isDown(n int) bool {
	state := v.forecast.states[n]
	return !state.ready || v.item.profile.nodes[n].unreadyTaint && !state.restored
}

func (v view) notReady(n int) (objection, bool) {
	if !v.isDown(n) {
		return objection{}, false
	}
	return objection{reason: report.ReasonNodeNotReady, text: "not Ready", remedy: func(node string) remedy.Remedy {
		return remedy.Say("bring %s back", node).Kubectl("describe", "node", node)
	}}, true
}

func (v view) pausesGuests(n int) (objection, bool) {
	guest := v.forecast.states[n].pausedGuest
	if guest == "" || !v.item.migrates {
		return objection{}, false
	}
	return objection{
		reason: report.ReasonGuestPaused,
		text:   "an I/O error paused VM " + guest + " as it arrived there",
		remedy: func(node string) remedy.Remedy {
			return remedy.Say("mend the storage on %s, and then unpause or stop VM %s", node, guest)
		},
	}, true
}

func (v view) unselected(n int) (objection, bool) {
	j := v.item.job
	node := v.forecast.model.nodes[n]
	verdict := j.profile.nodes[n]
	willBeLabelled := verdict.awaitsLabel && v.outlook.assumption >= assumeWaiting
	switch {
	case !verdict.selected && !willBeLabelled:
		o := j.profile.mismatch(n, node)
		handlerIsDownToo := o.reason == report.ReasonNoVirtualization && v.isDown(n)
		return o, !handlerIsDownToo
	case verdict.otherVendor && v.outlook.assumption < assumeBestCase:
		return vendorMismatch(j.Vendor, node), true
	default:
		return objection{}, false
	}
}

func (v view) unreachableVolume(n int) (objection, bool) {
	volume := v.item.unreachableVolume(n)
	if volume == nil {
		return objection{}, false
	}
	return v.known.get(cause{volume: volume}, volume.objection), true
}

func (v view) tainted(n int) (objection, bool) {
	taint := v.item.profile.nodes[n].taint
	if taint == nil || v.forecast.states[n].inMaintenance { // There it is likely to be ours.
		return objection{}, false
	}
	return taintObjection(taint), true
}

// shortage picks the need that the node is furthest from meeting.
func (v view) shortage(n int) (objection, bool) {
	var worst cause
	free := v.free.row(n)
	for _, d := range v.item.demand {
		if d.amount <= free[d.column] {
			continue
		}
		// The demand may be less than the need, under a favourable outlook.
		d.amount = amounts(v.item.needs).of(d.name)
		s := v.forecast.model.supplyOf(n, d)
		if worst.need.name == "" || s > worst.supply {
			worst = cause{need: d, supply: s}
		}
	}
	if worst.need.name == "" {
		return objection{}, false
	}
	return v.known.get(worst, func() objection { return shortage(worst.need, worst.supply) }), true
}

func (v view) violatedConstraint(n int) (objection, bool) {
	switch c := violated(v.item.constraints, n).(type) {
	case nil:
		return objection{}, false
	case *antiAffinity:
		return v.known.get(cause{rule: c}, c.why), true
	default:
		return c.objection(n), true
	}
}

func (v view) outOfService(n int) (objection, bool) {
	state := v.forecast.states[n]
	switch {
	case state.draining:
		return objection{}, false // The cordon is this drain's own.
	case state.inMaintenance:
		return objection{reason: report.ReasonInMaintenance, text: "in maintenance",
			remedy: func(node string) remedy.Remedy {
				return remedy.Say("wait until the maintenance of %s has ended", node)
			}}, true
	case v.item.profile.cordonedOff(n, state):
		return objection{reason: report.ReasonCordoned, text: "cordoned", remedy: func(node string) remedy.Remedy {
			return remedy.Kubectl("uncordon", node)
		}}, true
	default:
		return objection{}, false
	}
}

// rejections groups the nodes by their objection in the first view that has one,
// and picks the easiest remedy.
func rejections(views ...view) ([]report.Rejection, remedy.Remedy) {
	type group struct {
		objection
		nodes []string
	}
	var groups []group
	var refusing []refusingNode
	f := views[0].forecast
	j := views[0].item.job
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
				i = len(groups)
				groups = append(groups, group{objection: o})
			}
			groups[i].nodes = append(groups[i].nodes, node.Name)
			refusing = append(refusing, refusingNode{view: v, node: n, difficulty: o.difficulty()})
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
	return rejected, easiestRemedy(refusing)
}
