package cli

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// What the help says of the forms of -o whose names do not explain them.
const (
	reportOutputsHelp = "wide names every VM, csv has a row for each VM and opened PDB, " +
		"and html is a page for a change ticket"
	metricsOutputHelp = "prometheus has gauges for the node exporter's textfile collector"
)

// newFlagValues returns the flags that every command accepts, so that a script can pass the same ones to all.
// A command hides those that it has no use for.
func (a *app) newFlagValues() *flagValues {
	v := defaultFlagValues(&a.options)
	connection := v.in(sectionConnection)
	a.connection.AddFlags(connection)
	refuseBlankFiles(connection, "kubeconfig", "certificate-authority", "client-certificate", "client-key")

	general := v.in(sectionGeneral)
	general.VarP(outputFlag{choice: &a.output}, "output", "o", "")
	v.offerOutputs("the report", reportOutputs()...)
	v.explainOutputs(reportOutputsHelp)
	general.Var(&a.logFormat, "log-format", "Print progress on stderr as `text|json`")
	general.IntVarP(&a.verbosity, "v", "v", 0, "Log the API client's work; level 6 shows every request")
	general.DurationVar(&a.options.Timeout, "timeout", 0, "Give up on a node after this long; 0 means never")
	return v
}

// outputFlag is -o. It accepts every form of a report, and offers only those that its command can print.
type outputFlag struct {
	*choice
	offered []string
}

// Set refuses metrics wherever they are not offered. Parsing comes first, so such a command has changed nothing.
func (f outputFlag) Set(value string) error {
	switch {
	case slices.Contains(f.offered, value), slices.Contains(reportOutputs(), value):
		return f.choice.Set(value)
	case value == outputPrometheus:
		return errors.New("only check and status print metrics")
	}
	return mustBeOneOf(f.offered)
}

// offerOutputs sets the forms that the help and the completion of -o offer.
func (v *flagValues) offerOutputs(what string, forms ...string) {
	f := v.in(sectionGeneral).Lookup("output")
	f.Usage = "Print " + what + " as `" + strings.Join(forms, "|") + "`"
	if output, ok := f.Value.(outputFlag); ok {
		output.offered = forms
		f.Value = output
	}
}

// explainOutputs adds to the help of -o, which offerOutputs has begun.
func (v *flagValues) explainOutputs(explanations ...string) {
	v.in(sectionGeneral).Lookup("output").Usage += ": " + strings.Join(explanations, "; ")
}

// describeTimeout says what --timeout bounds in a command where that is not simply the work on a node.
func (v *flagValues) describeTimeout(usage string) {
	v.in(sectionGeneral).Lookup("timeout").Usage = usage
}

// hideClusterFlags is for a command that never talks to a cluster.
func (v *flagValues) hideClusterFlags() {
	v.hide(sectionGeneral, "log-format", "v", "timeout")
	v.in(sectionConnection).VisitAll(func(f *pflag.Flag) { f.Hidden = true })
}
