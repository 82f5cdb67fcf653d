package plan

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// flagOffer is a flag that may unblock a VM.
type flagOffer struct {
	// flag is followed by "=namespace/name" if perVM is set.
	flag  string
	perVM bool
	// effect is what the remedy says that the flag is for.
	effect string
	// action is what the VM must get with it.
	action report.VMAction
	// worthTrying picks the VMs that it might help.
	worthTrying func(*VM) bool
	// apply changes the options as the flag for a VM would.
	apply func(*Options, *VM)
}

// flagFor returns the flag as it is typed for a VM.
func (f flagOffer) flagFor(vm *VM) string {
	if f.perVM {
		return f.flag + "=" + vm.Ref().String()
	}
	return f.flag
}

// flagOffers returns the flags in the order in which they are offered: the least harmful first, and the one for a
// single VM before the one for all.
func flagOffers(p *Planner) []flagOffer {
	mayRestart := func(vm *VM) bool { return vm.onlyLacksConsent && !vm.consent.restart }
	mayStop := func(vm *VM) bool { return vm.onlyLacksConsent && !vm.restartOffered } // A stop would cost more.
	withRoom := func(o *Options, _ *VM) { o.MakeRoom = true }
	return []flagOffer{{
		flag:        "--make-room",
		effect:      "to migrate other VMs out of its way first",
		action:      report.VMMigrate,
		worthTrying: func(vm *VM) bool { return vm.refusedMigration != nil && makeRoomMayHelp(p, vm) },
		apply:       withRoom,
	}, {
		flag:        "--make-room",
		effect:      "to migrate other VMs out of its way, and reboot it in their place",
		action:      report.VMRestart,
		worthTrying: func(vm *VM) bool { return vm.refusedRestart != nil && makeRoomMayHelp(p, vm) },
		apply:       withRoom,
	}, {
		flag:        "--migrate-all",
		effect:      "to live-migrate it all the same",
		action:      report.VMMigrate,
		worthTrying: func(vm *VM) bool { return migrateAllMayHelp(p, vm) },
		apply:       func(o *Options, _ *VM) { o.MigrateAll = true },
	}, {
		flag:        "--restart-vm",
		perVM:       true,
		effect:      "to reboot it on another node",
		action:      report.VMRestart,
		worthTrying: mayRestart,
		apply:       func(o *Options, vm *VM) { o.RestartVMs = withName(o.RestartVMs, vm) },
	}, {
		flag:        "--unmovable=restart",
		effect:      "to reboot any VM that cannot migrate",
		action:      report.VMRestart,
		worthTrying: mayRestart,
		apply:       func(o *Options, _ *VM) { o.RestartUnmovable = true },
	}, {
		flag:        "--stop-vm",
		perVM:       true,
		effect:      "to keep it off until the restore",
		action:      report.VMStop,
		worthTrying: mayStop,
		apply:       func(o *Options, vm *VM) { o.StopVMs = withName(o.StopVMs, vm) },
	}, {
		flag:        "--unmovable=stop",
		effect:      "to stop any VM that cannot move",
		action:      report.VMStop,
		worthTrying: mayStop,
		apply:       func(o *Options, _ *VM) { o.StopUnmovable = true },
	}, {
		flag:        "--discard-vm",
		perVM:       true,
		effect:      "to shut it down for good",
		action:      report.VMStop,
		worthTrying: func(vm *VM) bool { return vm.Action == report.VMBlocked && vm.discardable },
		apply:       func(o *Options, vm *VM) { o.DiscardVMs = withName(o.DiscardVMs, vm) },
	}}
}

// withName returns a copy of a list of names, with a VM's added.
func withName(names []types.NamespacedName, vm *VM) []types.NamespacedName {
	return append(slices.Clip(names), types.NamespacedName{Namespace: vm.Namespace, Name: vm.Name})
}

// migrateAllMayHelp reports whether --migrate-all might unblock a VM whose eviction strategy is None, or spare it a
// restart.
func migrateAllMayHelp(p *Planner, vm *VM) bool {
	if p.options.MigrateAll || vm.consent.final {
		return false
	}
	if vm.Reason == report.ReasonNotAdmitted {
		return false // Its target pod would meet the same rules.
	}
	if p.snapshot.EvictionStrategy(vm.VMI) != virtv1.EvictionStrategyNone || hasNoStrategy(p.snapshot, vm) {
		return false
	}
	// That a restart could be avoided is worth saying only before the run has begun.
	avoidableRestart := vm.Action == report.VMRestart && vm.VMI.IsMigratable() && !p.hints.Begun
	return vm.Action == report.VMBlocked || avoidableRestart
}

// offerFlags plans again with each flag that might help a VM, and adds it to the VM's remedies only if it does.
//
// The first flags of all the VMs are suggested together, as one command. So a first flag is tried on top of those
// that other VMs have got, and a further flag, which is an alternative, by itself.
func offerFlags(p *Planner, nodes []*Node) {
	suggested := *p.options
	for _, flag := range flagOffers(p) {
		alternative := flagTrial{flagOffer: flag, planner: p, nodes: nodes}
		alternative.offerWhereItWorks(*p.options)

		first := flagTrial{flagOffer: flag, planner: p, nodes: nodes, isFirstFlag: true}
		suggested = first.offerWhereItWorks(suggested)
	}
}

// flagTrial tries one flag on the plan of some nodes.
type flagTrial struct {
	flagOffer
	planner *Planner
	nodes   []*Node
	// isFirstFlag chooses the VMs that have been offered no flag yet. Otherwise it is tried for those that have.
	isFirstFlag bool
}

// trialPlan is a plan that was made with one more flag.
type trialPlan struct {
	options          Options
	vms              map[report.Object]*VM
	tooManyShutdowns bool
	// losesMargin is set if the moves that make room would leave no failover margin.
	losesMargin bool
	// displaced names the VMs that were to migrate, and with the flag go down.
	displaced []string
}

// offerWhereItWorks offers the flag to the VMs that it gets through, when added to some options. It returns the
// options with the flag if that unblocks any VM, and otherwise as they were.
func (t flagTrial) offerWhereItWorks(options Options) Options {
	candidates := cluster.Filter(VMsInOrder(t.nodes), func(vm *VM) bool {
		hasNoFlag := vm.Flag == ""
		return vm.cannotMigrate && hasNoFlag == t.isFirstFlag && t.worthTrying(vm)
	})
	helped, trial := t.narrowToHelped(options, candidates)
	if len(helped) == 0 || t.blocksOthers(trial) {
		return options
	}
	for _, vm := range helped {
		unblocked := t.offerTo(vm, trial)
		if unblocked {
			options = trial.options
		}
	}
	return options
}

// narrowToHelped returns the candidates that all get the flag's action when it is given for just them, and that plan.
// A VM that drops out is in no suggestion, so the rest are tried again without it.
func (t flagTrial) narrowToHelped(options Options, candidates []*VM) ([]*VM, trialPlan) {
	for len(candidates) > 0 {
		trial := t.planWithFlag(options, candidates)
		var helped []*VM
		for _, vm := range candidates {
			if limit := t.exceededLimit(vm, trial); limit != "" {
				vm.Remedies = remedy.Append(vm.Remedies, remedy.Advise("%s would go beyond %s", t.flagFor(vm), limit))
			} else if t.getsAction(vm, trial) {
				helped = append(helped, vm)
			}
		}
		if len(helped) == len(candidates) {
			return helped, trial
		}
		candidates = helped
	}
	return nil, trialPlan{}
}

// planWithFlag decides on the nodes again, with the flag for some VMs added to the options.
func (t flagTrial) planWithFlag(options Options, vms []*VM) trialPlan {
	for _, vm := range vms {
		t.apply(&options, vm)
	}
	planner := *t.planner
	planner.options = &options
	// A failover margin has to be judged with the very moves that would be made.
	planner.hints.onlyOffersRoom = !t.planner.options.MakeRoom && !options.KeepsFailoverMargin()
	d := planner.decide(nodeNames(t.nodes))
	trial := trialPlan{options: options, vms: map[report.Object]*VM{}, tooManyShutdowns: d.tooManyShutdowns}
	if margin := t.nodes[0].Failover; margin != nil && margin.Holds && len(roomMovesOf(d.nodes)) > 0 {
		trial.losesMargin = !planner.judgeMargin(d.forecast).holds()
	}
	for _, vm := range VMsInOrder(d.nodes) {
		trial.vms[vm.Ref()] = vm
	}
	for _, vm := range VMsInOrder(t.nodes) {
		if vm.Migrates() && trial.vms[vm.Ref()].ShutsDown() {
			trial.displaced = append(trial.displaced, vm.Ref().String())
		}
	}
	return trial
}

// getsAction reports whether a trial plan gives a VM the action that the flag is for.
func (t flagTrial) getsAction(vm *VM, trial trialPlan) bool {
	outcome := trial.vms[vm.Ref()]
	return outcome.Action == t.action && !outcome.Underway
}

// exceededLimit names the limit that would stop a VM although it had the flag, or returns "".
func (t flagTrial) exceededLimit(vm *VM, trial trialPlan) string {
	outcome := trial.vms[vm.Ref()]
	if outcome.Reason == report.ReasonNotApproved && vm.Reason != report.ReasonNotApproved {
		return "the approved plan"
	}
	goesDown := t.getsAction(vm, trial) && outcome.ShutsDown()
	if goesDown && trial.tooManyShutdowns {
		return "--max-shutdowns"
	}
	if t.getsAction(vm, trial) && trial.losesMargin {
		return "the failover margin"
	}
	return ""
}

// blocksOthers reports whether a trial plan blocks a VM that could go, either as it is or with a flag that the trial
// has too.
func (t flagTrial) blocksOthers(trial trialPlan) bool {
	return slices.ContainsFunc(VMsInOrder(t.nodes), func(vm *VM) bool {
		hasFlagInTrial := t.isFirstFlag && vm.Flag != ""
		couldGo := vm.Action != report.VMBlocked || hasFlagInTrial
		return couldGo && trial.vms[vm.Ref()].Action == report.VMBlocked
	})
}

// offerTo adds the flag to a VM's remedies, together with the flags of the budgets that would block it next. It
// reports whether the VM was blocked, and those flags unblock it.
func (t flagTrial) offerTo(vm *VM, trial trialPlan) bool {
	flag := t.flagFor(vm)
	effect := t.effect
	if len(trial.displaced) > 0 {
		effect += ", which would also take down " + text.ShortList(trial.displaced)
	}
	if vm.Action != report.VMBlocked {
		// Scripts take a Flag for the sign of a blocker, so this is only said in words.
		vm.Remedies = remedy.List(remedy.Advise("add %s %s", flag, effect))
		return false
	}
	if t.action == report.VMRestart {
		vm.restartOffered = true
	}
	flags := []string{flag}
	for _, v := range budgetsBlocking(trial.vms[vm.Ref()].node.Budgets, vm) {
		budgetFlags := remedy.FirstFlags(v.Remedies)
		if len(budgetFlags) == 0 {
			note := remedy.Advise("%s would not get it past budget %s (%s)", flag, v.Name, v.Reason)
			vm.Remedies = remedy.Append(vm.Remedies, note)
			return false
		}
		effect += ", past budget " + v.Name
		flags = append(flags, budgetFlags...)
	}
	addFlagRemedy(&vm.Why, effect, flags...)
	return true
}

// addFlagRemedy adds to a blocker the remedy of running the command again with more flags, to some effect. The first
// such remedy also becomes the blocker's Flag.
func addFlagRemedy(why *report.Why, effect string, flags ...string) {
	why.Remedies = remedy.Append(why.Remedies, remedy.Advise("%s", effect).WithFlags(flags...))
	if why.Flag == "" {
		why.Flag = strings.Join(flags, " ")
	}
}
