package plan

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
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
			return (vm.Action == report.VMBlocked || vm.Action == report.VMRestart && !d.hints.Begun && vm.VMI.IsMigratable()) &&
				!vm.consent.final && !d.options.MigrateAll && d.snapshot.EvictionStrategy(vm.VMI) == virtv1.EvictionStrategyNone
		},
		grant: func(o *Options, _ *VM) { o.MigrateAll = true },
	}, {
		effect: "to reboot it on another node", action: report.VMRestart, flag: naming("--restart-vm"), helps: mayRestart,
		grant: func(o *Options, vm *VM) { o.RestartVMs = with(o.RestartVMs, vm) },
	}, {
		effect: "to reboot any VM that cannot migrate", action: report.VMRestart, flag: blanket("--unmovable=restart"), helps: mayRestart,
		grant: func(o *Options, _ *VM) { o.RestartUnmovable = true },
	}, {
		effect: "to keep it off until the restore", action: report.VMStop, flag: naming("--stop-vm"), helps: mayStop,
		grant: func(o *Options, vm *VM) { o.StopVMs = with(o.StopVMs, vm) },
	}, {
		effect: "to stop any VM that cannot move", action: report.VMStop, flag: blanket("--unmovable=stop"), helps: mayStop,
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
		d.try(c, *d.options, func(vm *VM) bool { return vm.Flag != "" })
		together = d.try(c, together, func(vm *VM) bool { return vm.Flag == "" })
	}
}

// try offers a flag to those of the chosen VMs that it gets through. It returns the options with it, if it unblocks any.
func (d *drain) try(c flagOffer, options Options, chosen func(*VM) bool) Options {
	planner, granted := *d.Planner, options
	planner.options = &granted
	candidates := map[report.Object]*VM{}
	for _, n := range d.nodes {
		for _, vm := range n.VMs {
			if vm.stays && chosen(vm) && c.helps(vm) {
				candidates[vm.Ref()] = vm
				c.grant(&granted, vm)
			}
		}
	}
	if len(candidates) == 0 {
		return options
	}
	trial := planner.decide(d.names)
	for _, outcome := range VMsInOrder(trial.nodes) {
		vm := candidates[outcome.Ref()]
		if vm == nil || outcome.Underway {
			continue
		}
		if outcome.Action == c.action && c.offerTo(vm, outcome, trial) && vm.Action == report.VMBlocked {
			options = granted
		} else if outcome.Reason == report.ReasonNotApproved && vm.Reason != outcome.Reason {
			vm.Ways = vm.Ways.And(remedy.Say("%s would go beyond the approved plan", c.flag(vm)))
		}
	}
	return options
}

// offerTo adds the flags of the budgets that would be the next thing in the VM's way. It reports whether flags are enough.
func (c flagOffer) offerTo(vm, outcome *VM, trial *drain) bool {
	vm.restartOffered = vm.restartOffered || c.action == report.VMRestart
	effect, flags := c.effect, []string{c.flag(vm)}
	if vm.Action != report.VMBlocked {
		// A plan that can go ahead does not depend on its command line, and scripts take a Flag for a blocker's.
		vm.Ways = remedy.Of(remedy.Say("add %s %s", flags[0], effect))
		return true
	}
	if trial.tooMany && outcome.ShutsDown() {
		vm.Ways = vm.Ways.And(remedy.Say("%s would go beyond --max-shutdowns", flags[0]))
		return false
	}
	for _, v := range blockedBudgets(outcome.node.Budgets, vm) {
		if len(v.Ways.Flags()) == 0 {
			vm.Ways = vm.Ways.And(remedy.Say("%s would not get it past budget %s (%s)", flags[0], v.Name, v.Reason))
			return false
		}
		effect, flags = effect+", past budget "+v.Name, append(flags, v.Ways.Flags()...)
	}
	offer(&vm.Why, effect, flags...)
	return true
}

// offer adds a way out of a blocker: to run the command again with more flags, to some effect.
func offer(why *report.Why, effect string, flags ...string) {
	why.Ways = why.Ways.And(remedy.Say("%s", effect).With(flags...))
	why.Flag = cmp.Or(why.Flag, strings.Join(flags, " "))
}
