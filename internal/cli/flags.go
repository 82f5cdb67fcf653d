package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
)

// flagValues holds the flags that do not go straight into plan.Options.
type flagValues struct {
	flagSections
	options *plan.Options

	selector         labels.Selector
	files            []string
	approved         string
	dryRun           choice
	relax, cordon    choice
	ignoreDaemonSets bool
	gracePeriod      int64
	skipWait         int
	retries          int
	chunkSize        int64
	stallTimeout     time.Duration
}

func defaultFlagValues(options *plan.Options) *flagValues {
	return &flagValues{
		flagSections:     flagSections{},
		options:          options,
		dryRun:           newChoice("none", "none", "client", "server"),
		relax:            newChoice("auto", "auto", "never"),
		cordon:           newChoice("first", "first", "after-migration"),
		ignoreDaemonSets: true,
		gracePeriod:      -1,
		retries:          plan.DefaultAttempts - 1,
		chunkSize:        plan.DefaultChunkSize,
		stallTimeout:     plan.DefaultStallTimeout,
	}
}

func (v *flagValues) addSelection() {
	general := v.in(sectionGeneral)
	general.VarP(selectorInto(&v.selector), "selector", "l", "Choose the nodes by this label `selector`")
	general.Int64Var(&v.chunkSize, "chunk-size", v.chunkSize, "Read lists in pages of this size; 0 reads them whole")
}

func (v *flagValues) addFiles() {
	v.in(sectionGeneral).StringArrayVarP(&v.files, "filename", "f", nil,
		"Plan from the saved objects in this `file`, folder or - (stdin), with no cluster; repeatable")
	refuseBlankFiles(v.in(sectionGeneral), "filename")
}

// addDryRun takes the modes other than "none". A bare --dry-run means "client".
func (v *flagValues) addDryRun(usage string, modes ...string) {
	v.dryRun.allowed = append([]string{"none"}, modes...)
	general := v.in(sectionGeneral)
	general.Var(&v.dryRun, "dry-run", usage)
	general.Lookup("dry-run").NoOptDefVal = "client"
}

// addPlanning adds the flags that bear on a plan.
func (v *flagValues) addPlanning() {
	general := v.in(sectionGeneral)
	general.StringVar(&v.approved, "approved", "",
		"Shut down no VM and open no PDB beyond the plan that -o json saved in this `file`; "+
			"flags such as --stop-vm are still needed")
	refuseBlankFiles(general, "approved")
	v.addVMFlags()
	v.addBudgetFlags()
	v.addPodFlags()
}

func (v *flagValues) addVMFlags() {
	o := v.options
	vms := v.in(sectionVMs)
	vms.Var(unmovableInto(&o.RestartUnmovable, &o.StopUnmovable), "unmovable",
		"What may be done to a VM that cannot live-migrate: `restart,stop`. "+
			"With both, it is restarted if it fits elsewhere")
	vms.Var(namesInto(&o.RestartVMs), "restart-vm",
		"Let the VM `NS/NAME` be rebooted on another node if it cannot live-migrate; "+
			"* matches as in a shell; repeatable")
	vms.Var(namesInto(&o.StopVMs), "stop-vm",
		"Let the VM `NS/NAME` be stopped until the restore if it cannot move; * matches as in a shell; repeatable")
	vms.Var(countInto(&o.MaxShutdowns), "max-shutdowns",
		"Refuse if more than `N` VMs would be restarted or stopped, over the whole run or roll")
	v.addDiscard()
	vms.BoolVar(&o.MigrateAll, "migrate-all", false, "Also live-migrate VMs whose eviction strategy is None")
	vms.Var(requiredSelectorInto(&o.TargetSelector), "target-selector",
		"Let only the nodes that match this `selector` receive migrations")
	vms.BoolVar(&o.MakeRoom, "make-room", false,
		"If a VM has no target for lack of room, first live-migrate as few of the other nodes' VMs as will make some")
	v.in(sectionNode).Var(failoverInto(&o.FailoverNodes, &o.FailoverLabel), "failover",
		"Refuse unless `N|LABEL` more nodes, or all those with one value of the label, could die meanwhile "+
			"and their VMs boot elsewhere")
	vms.BoolVar(&o.BestEffort, "best-effort", false,
		"Also try the migrations that the plan expects to fail, after all the others")
}

func (v *flagValues) addDiscard() {
	v.in(sectionVMs).Var(namesInto(&v.options.DiscardVMs), "discard-vm",
		"Let the VM `NS/NAME` be shut down although it can never be started again; repeatable")
}

func (v *flagValues) addBudgetFlags() {
	o := v.options
	budgets := v.in(sectionBudgets)
	budgets.Var(&v.relax, "relax-pdbs",
		"Whether to open PDBs that can never be satisfied and are no safety lock: `auto|never`")
	budgets.Var(namesInto(&o.RelaxBudgets), "relax-pdb",
		"Let the PDB `NS/NAME` be opened, one pod at a time, even if it is a safety lock; repeatable")
	budgets.BoolVar(&o.Surge, "surge", false,
		"Instead of opening the PDB of a Deployment that can run twice, start the replacement first, "+
			"so that there is no downtime")
}

func (v *flagValues) addPodFlags() {
	o := v.options
	pods := v.in(sectionPods)
	pods.BoolVar(&o.Overlap, "overlap", false,
		"Evict ordinary pods while VMs migrate, unless one needs its PDB opened or could take a VM's room")
	pods.BoolVar(&o.Force, "force", false, "Also evict pods that have no controller")
	pods.BoolVar(&o.DeleteEmptyDirData, "delete-emptydir-data", false,
		"Also evict pods that have an emptyDir, whose data is lost")
	pods.BoolVar(&o.DeleteEmptyDirData, "delete-local-data", false, "The old name of --delete-emptydir-data")
	pods.Var(wordsInto(&o.ExpendableNamespaces), "expendable-namespaces",
		"Apply --force and --delete-emptydir-data to the namespaces that match `GLOB,...` alone")
	pods.BoolVar(&v.ignoreDaemonSets, "ignore-daemonsets", v.ignoreDaemonSets,
		"Leave the pods of DaemonSets running; if false, they block the drain")
	pods.Var(selectorInto(&o.PodSelector), "pod-selector", "Evict only the pods that match this `selector`")
	pods.BoolVar(&o.DisableEviction, "disable-eviction", false,
		"Delete pods instead of evicting them, which ignores their PDBs")
	pods.IntVar(&v.skipWait, "skip-wait-for-delete-timeout", 0,
		"Skip pods whose deletion is overdue by this many `seconds`; 0 skips none")
}

// addMigrationLimits adds the flags that bear on migrations and waiting.
func (v *flagValues) addMigrationLimits() {
	vms := v.in(sectionVMs)
	vms.IntVar(&v.options.Parallel, "parallel", 0,
		"Migrations in flight, over all the nodes; 0 means KubeVirt's limits")
	vms.IntVar(&v.retries, "retries", v.retries,
		"Further attempts at each VM's migration; a copy that ran out of time is repeated unchanged only if "+
			"this is given")
	vms.DurationVar(&v.options.MigrationTimeout, "migration-timeout", 0,
		"Cancel a copy that has taken this long, unless it is in post-copy; 0 leaves that to KubeVirt")
	v.addStallTimeout()
}

func (v *flagValues) addStallTimeout() {
	v.in(sectionGeneral).DurationVar(&v.stallTimeout, "stall-timeout", v.stallTimeout,
		"Give up on a wait that shows no progress for this long, but not on a running copy or a grace period; "+
			"0 means never")
}

// addDrain adds all the flags that a drain, a roll and assist share.
func (v *flagValues) addDrain() {
	v.addSelection()
	v.addPlanning()
	v.addMigrationLimits()
	v.in(sectionVMs).BoolVar(&v.options.AutoConverge, "auto-converge", false,
		"Once a copy has run out of time, try again and let KubeVirt slow that guest's CPUs")
	v.in(sectionPods).Int64Var(&v.gracePeriod, "grace-period", v.gracePeriod,
		"Give each pod this many `seconds` to stop; negative means its own grace period")
	node := v.in(sectionNode)
	node.Var(&v.cordon, "cordon", "When to cordon the node: `first|after-migration`")
	node.Var(taintInto(&v.options.Taint), "taint",
		"Add the taint `KEY=VALUE:EFFECT` once the node is empty; restore removes it")
	node.StringVar(&v.options.Reason, "reason", "", "Record this `text` on the node, with the user and the time")
	node.BoolVar(&v.options.RestoreOnFailure, "restore-on-failure", false,
		"Restore the node, instead of leaving it cordoned, if its drain fails or gets Ctrl-C, "+
			"or roll's command fails; not after a timeout or SIGTERM")
}

// complete checks the flags, and finishes the options.
func (v *flagValues) complete() error {
	o := v.options
	err := firstError(
		notNegative("chunk-size", v.chunkSize),
		notNegative("parallel", o.Parallel),
		notNegative("retries", v.retries),
		notNegative("skip-wait-for-delete-timeout", v.skipWait),
		notNegative("stall-timeout", v.stallTimeout),
		notNegative("timeout", o.Timeout),
		notNegative("migration-timeout", o.MigrationTimeout),
	)
	if err != nil {
		return err
	}
	if len(v.files) > 0 && v.dryRun.value == "server" {
		return errors.New("--dry-run=server needs a cluster, and -f plans without one")
	}
	o.RelaxOnlyNamed = v.relax.value == "never"
	o.CordonAfterMigration = v.cordon.value == "after-migration"
	o.RefuseDaemonSets = !v.ignoreDaemonSets
	if v.in(sectionVMs).Changed("retries") {
		o.Attempts = v.retries + 1
	}
	o.SkipWaitForDeleteTimeout = time.Duration(v.skipWait) * time.Second
	o.ChunkSize = zeroMeansNone(v.chunkSize)
	o.StallTimeout = zeroMeansNone(v.stallTimeout)
	if v.gracePeriod >= 0 {
		o.GracePeriodSeconds = &v.gracePeriod
	}
	return nil
}

// readApproved reads the plan that --approved names, if any, into the options.
func (v *flagValues) readApproved(stdin io.Reader) error {
	if v.approved == "" {
		return nil
	}
	approved, err := engine.ReadReport(v.approved, stdin)
	if err != nil {
		return fmt.Errorf("--approved: %w", err)
	}
	if err := plan.CheckApprovable(approved); err != nil {
		return fmt.Errorf("--approved: %s: %w", v.approved, err)
	}
	v.options.Approved = approved
	return nil
}

func firstError(errs ...error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

func notNegative[T ~int | ~int64](flag string, value T) error {
	if value < 0 {
		return fmt.Errorf("--%s must not be negative", flag)
	}
	return nil
}

// zeroMeansNone turns a flag's 0, which means no limit, into the -1 of an option whose 0 means the default.
func zeroMeansNone[T ~int64](value T) T {
	if value == 0 {
		return -1
	}
	return value
}

func (v *flagValues) isDryRun() bool { return v.dryRun.value != "none" || len(v.files) > 0 }

var errNamesAndSelector = errors.New("name the nodes or give --selector, not both")

// parse completes the options, and returns the nodes that the arguments or --selector choose.
func (v *flagValues) parse(args []string) (engine.Nodes, error) {
	if err := v.complete(); err != nil {
		return engine.Nodes{}, err
	}
	// kubectl also takes "node NAME" and "nodes -l SELECTOR".
	nodesFollow := len(args) > 1 || len(args) == 1 && v.selector != nil
	if nodesFollow && isNodeResource(args[0]) {
		args = args[1:]
	}
	nodes := engine.Nodes{Selector: v.selector}
	for _, arg := range args {
		name, err := parseNodeName(arg)
		if err != nil {
			return nodes, err
		}
		nodes.Names = append(nodes.Names, name)
	}
	switch {
	case len(nodes.Names) > 0 && nodes.Selector != nil:
		return nodes, errNamesAndSelector
	case len(nodes.Names) == 0 && nodes.Selector == nil:
		return nodes, errors.New("name a node, or give --selector; -l kubernetes.io/hostname selects every node")
	}
	return nodes, nil
}

// parseNodeName reads NAME or node/NAME.
func parseNodeName(arg string) (string, error) {
	resource, name, hasResource := strings.Cut(arg, "/")
	switch {
	case !hasResource:
		name = arg
	case !isNodeResource(resource):
		return "", fmt.Errorf("%q is not a node", arg)
	}
	if name == "" {
		return "", errors.New("a node's name is empty")
	}
	return name, nil
}

func isNodeResource(word string) bool {
	return slices.Contains([]string{"node", "nodes", "no"}, strings.ToLower(word))
}
