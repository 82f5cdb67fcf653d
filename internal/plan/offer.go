package plan

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// flagOffer is a flag that may get a VM through.
type flagOffer struct {
	effect string
	// action is what the VM must get with it.
	action report.VMAction
	flag   func(*VM) string
	helps  func(*VM) bool
	grant  func(*Options, *VM)
}

func blanket(flag string) func(*VM) string { return func(*VM) string { return flag } }

func naming(flag string) func(*VM) string {
	return func(vm *VM) string { return flag + "=" + vm.Ref().String() }
}

func with(names []types.NamespacedName, vm *VM) []types.NamespacedName {
	return append(slices.Clip(names), types.NamespacedName{Namespace: vm.Namespace, Name: vm.Name})
}

// flagOffers are in the order in which they are offered: the cheapest first, and for one VM before all.
func (d *drain) flagOffers() []flagOffer {
	mayRestart := func(vm *VM) bool { return vm.onlyLacksConsent && !vm.consent.restart }
	mayStop := func(vm *VM) bool { return vm.onlyLacksConsent && !vm.restartOffered } // A stop would cost more.
	return []flagOffer{{
		effect: "to live-migrate it all the same", action: report.VMMigrate, flag: blanket("--migrate-all"),
		// That also spares a VM its restart, which is worth saying only beforehand.
		helps: func(vm *VM) bool {
			if vm.Reason == report.ReasonNotAdmitted {
				return false // Its target pod would meet the same rules.
			}
			return (vm.Action == report.VMBlocked ||
				vm.Action == report.VMRestart && !d.hints.Begun && vm.VMI.IsMigratable()) &&
				!vm.consent.final && !d.options.MigrateAll && !d.hasNoStrategy(vm) &&
				d.snapshot.EvictionStrategy(vm.VMI) == virtv1.EvictionStrategyNone
		},
		grant: func(o *Options, _ *VM) { o.MigrateAll = true },
	}, {
		effect: "to reboot it on another node", action: report.VMRestart, flag: naming("--restart-vm"),
		helps: mayRestart,
		grant: func(o *Options, vm *VM) { o.RestartVMs = with(o.RestartVMs, vm) },
	}, {
		effect: "to reboot any VM that cannot migrate", action: report.VMRestart, flag: blanket("--unmovable=restart"),
		helps: mayRestart,
		grant: func(o *Options, _ *VM) { o.RestartUnmovable = true },
	}, {
		effect: "to keep it off until the restore", action: report.VMStop, flag: naming("--stop-vm"), helps: mayStop,
		grant: func(o *Options, vm *VM) { o.StopVMs = with(o.StopVMs, vm) },
	}, {
		effect: "to stop any VM that cannot move", action: report.VMStop, flag: blanket("--unmovable=stop"),
		helps: mayStop,
		grant: func(o *Options, _ *VM) { o.StopUnmovable = true },
	}, {
		effect: "to shut it down for good", action: report.VMStop, flag: naming("--discard-vm"),
		helps: func(vm *VM) bool { return vm.Action == report.VMBlocked && vm.discardable },
		grant: func(o *Options, vm *VM) { o.DiscardVMs = with(o.DiscardVMs, vm) },
	}}
}

// offerFlags plans again with each flag that might help, and offers it only where it
// does. Each VM's first flag is tried on top of the others' first, since they are suggested together.
func (d *drain) offerFlags() {
	together := *d.options
	for _, c := range d.flagOffers() {
		d.try(c, *d.options, false)
		together = d.try(c, together, true)
	}
}

// try offers a flag, as their first or as a further one, to the VMs that it gets through. It returns the
// options with it, if it unblocks any.
func (d *drain) try(c flagOffer, options Options, first bool) Options {
	candidates := cluster.Filter(VMsInOrder(d.nodes), func(vm *VM) bool {
		return vm.stays && (vm.Flag == "") == first && c.helps(vm)
	})
	// Whoever drops out is in no suggestion, so the rest are tried again without.
	for len(candidates) > 0 {
		t := d.newTrial(c, options, candidates)
		through := cluster.Filter(candidates, t.getsThrough)
		if len(through) < len(candidates) {
			candidates = through
			continue
		}
		if t.blocksOthers(first) {
			break
		}
		for _, vm := range through {
			if t.offerTo(vm) {
				options = *t.after.options
			}
		}
		break
	}
	return options
}

// trial is the plan with one more flag.
type trial struct {
	flagOffer
	before, after *drain
	outcomes      map[report.Object]*VM
	// costs are the VMs that were to migrate, and with the flag go down.
	costs []string
}

func (d *drain) newTrial(c flagOffer, options Options, candidates []*VM) trial {
	for _, vm := range candidates {
		c.grant(&options, vm)
	}
	planner := *d.Planner
	planner.options = &options
	t := trial{flagOffer: c, before: d, after: planner.decide(d.names), outcomes: map[report.Object]*VM{}}
	for _, vm := range VMsInOrder(t.after.nodes) {
		t.outcomes[vm.Ref()] = vm
	}
	for _, vm := range VMsInOrder(d.nodes) {
		if vm.Action == report.VMMigrate && t.outcomes[vm.Ref()].ShutsDown() {
			t.costs = append(t.costs, vm.Ref().String())
		}
	}
	return t
}

// getsThrough tells a VM that a ceiling would hold it.
func (t trial) getsThrough(vm *VM) bool {
	outcome := t.outcomes[vm.Ref()]
	switch {
	case outcome.Reason == report.ReasonNotApproved && vm.Reason != outcome.Reason:
		vm.Remedies = remedy.Append(vm.Remedies, remedy.Say("%s would go beyond the approved plan", t.flag(vm)))
	case outcome.Action != t.action || outcome.Underway:
	case t.after.tooMany && outcome.ShutsDown():
		vm.Remedies = remedy.Append(vm.Remedies, remedy.Say("%s would go beyond --max-shutdowns", t.flag(vm)))
	default:
		return true
	}
	return false
}

// blocksOthers reports whether the flag takes the room of a VM that could go, as it is or with a flag that the
// trial has too.
func (t trial) blocksOthers(together bool) bool {
	return slices.ContainsFunc(VMsInOrder(t.before.nodes), func(vm *VM) bool {
		return t.outcomes[vm.Ref()].Action == report.VMBlocked &&
			(vm.Action != report.VMBlocked || together && vm.Flag != "")
	})
}

// offerTo adds the flags of the budgets that would be the next thing in the VM's way. It reports whether flags
// unblock the VM.
func (t trial) offerTo(vm *VM) bool {
	effect := t.effect
	flags := []string{t.flag(vm)}
	if len(t.costs) > 0 {
		effect += ", which would also take down " + text.Some(t.costs)
	}
	if vm.Action != report.VMBlocked {
		// A plan that can go ahead does not depend on its command line, and scripts take a Flag for a blocker's.
		vm.Remedies = remedy.Of(remedy.Say("add %s %s", flags[0], effect))
		return false
	}
	vm.restartOffered = vm.restartOffered || t.action == report.VMRestart
	for _, v := range blockedBudgets(t.outcomes[vm.Ref()].node.Budgets, vm) {
		if len(remedy.FlagsOf(v.Remedies)) == 0 {
			vm.Remedies = remedy.Append(vm.Remedies,
				remedy.Say("%s would not get it past budget %s (%s)", flags[0], v.Name, v.Reason))
			return false
		}
		effect = effect + ", past budget " + v.Name
		flags = append(flags, remedy.FlagsOf(v.Remedies)...)
	}
	offer(&vm.Why, effect, flags...)
	return true
}

// offer adds a way out of a blocker: to run the command again with more flags, to some effect.
func offer(why *report.Why, effect string, flags ...string) {
	why.Remedies = remedy.Append(why.Remedies, remedy.Say("%s", effect).With(flags...))
	why.Flag = cmp.Or(why.Flag, strings.Join(flags, " "))
}
