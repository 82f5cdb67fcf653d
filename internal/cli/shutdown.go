package cli

import (
	"errors"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func (a *app) newShutdownCommand() *cobra.Command {
	values := a.newFlagValues()
	var options engine.ShutdownOptions
	cmd := &cobra.Command{
		Use:   "shutdown [NODE... | -l SELECTOR]",
		Short: "Stop every VM in good order, so that the power can go",
		Long: `Stop every VM in good order, so that the power can go. With no node named, that
is every VM of the cluster.

It cordons the nodes, and stops the VMs by their vmdrain.io/order annotation,
the highest first. It migrates nothing, evicts no pod and powers off no node.
Without --unmovable=stop or --stop-vm, it only prints the plan.

Exit 0 means that no guest runs on the nodes, and that their volumes have
detached. Once the power is back, restore --all starts the VMs again.`,
		Example: a.examples(
			helpExample{"See the order, and how long it can take", "shutdown"},
			helpExample{"Stop every VM", "shutdown --unmovable=stop"},
			helpExample{
				"The battery lasts ten minutes: stop all that can be started again",
				"shutdown --unmovable=stop --skip-blocked --until=10m",
			},
			helpExample{"Once the power is back", "restore --all"},
		),
		RunE: func(cmd *cobra.Command, args []string) error { return a.shutdown(cmd, args, values, options) },
	}
	setCommonFlags(cmd, `
  --unmovable=stop         Let every VM be stopped
  --until=TIME             When the power goes, such as 10m or 05:00
  --skip-blocked           Leave the VMs that are blocked, and stop the others
  --dry-run                Print the plan, and change nothing
  -l, --selector=SELECTOR  Choose the nodes by label
  -f, --filename=PATH      Plan from saved objects, such as a must-gather
  -o, --output=FORMAT      Print the report as json, yaml, wide, csv or html`)
	addShutdownFlags(values, &options)
	values.addDryRun("Only print the plan", "client")
	values.addSelection()
	values.addFiles()
	values.addStallTimeout()
	values.describeTimeout("Give up after this long; 0 means never")
	values.addTo(cmd)
	return cmd
}

func addShutdownFlags(values *flagValues, options *engine.ShutdownOptions) {
	o := values.options
	vms := values.in(sectionVMs)
	vms.Var(stopInto(&o.StopUnmovable), "unmovable", "With the value `stop`, let every VM be stopped")
	vms.Var(namesInto(&o.StopVMs), "stop-vm",
		"Let the VM `NS/NAME` be stopped; * matches as in a shell; repeatable, and has to cover every VM")
	values.addDiscard()
	vms.BoolVar(&options.SkipBlocked, "skip-blocked", false,
		"Leave the VMs and nodes that are blocked as they are, stop the other VMs, and exit 4")
	vms.Var(deadlineInto(&options.Until), "until",
		"The power goes at this `time`, so ask each VM to stop at least its grace period before: "+
			"05:00 by the local clock, an RFC 3339 time, or a duration such as 10m")
}

// stopInto is --unmovable where nothing can be restarted.
func stopInto(stop *bool) parsedValue {
	return parsedValue{suggestions: []string{"stop"}, set: func(value string) error {
		if value != "stop" {
			return errors.New("must be stop, since a shutdown restarts no VM")
		}
		*stop = true
		return nil
	}}
}

func (a *app) shutdown(cmd *cobra.Command, args []string, values *flagValues, options engine.ShutdownOptions) error {
	// A blank selector counts as none, which here would turn a script's unset variable into the whole cluster.
	if cmd.Flags().Changed("selector") && values.selector == nil {
		return errors.New("the selector is blank; leave it out to stop the VMs of every node")
	}
	if len(args) == 0 && values.selector == nil {
		values.selector = labels.Everything()
	}
	nodes, err := values.parse(args)
	if err != nil {
		return err
	}
	if err := checkDrainUsage(cmd, nil, values); err != nil { // It has no --dry-run=server to mistake a node for.
		return err
	}
	a.unthrottled = true
	return a.runAndReport(cmd.Context(), values, func(e engine.Engine) (*report.Report, error) {
		if values.isDryRun() {
			return e.PlanShutdown(cmd.Context(), nodes, a.options, options)
		}
		return e.Shutdown(cmd.Context(), nodes, a.options, options)
	})
}
