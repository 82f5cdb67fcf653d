package cli

import (
	"strings"

	"github.com/spf13/pflag"
)

// newFlagValues returns the flags that every command accepts, so that a script can pass the same ones to all.
// A command hides those that it has no use for.
func (a *app) newFlagValues() *flagValues {
	v := defaultFlagValues(&a.options)
	connection := v.in(sectionConnection)
	a.connection.AddFlags(connection)
	refuseBlankFiles(connection, "kubeconfig", "certificate-authority", "client-certificate", "client-key")

	general := v.in(sectionGeneral)
	general.VarP(outputFlag{choice: &a.output, offered: a.output.allowed}, "output", "o",
		"Print the report as `json|yaml|wide|csv|html`: wide names every VM, "+
			"csv has a row for each VM and opened PDB, and html is a page for a change ticket")
	general.Var(&a.logFormat, "log-format", "Print progress on stderr as `text|json`")
	general.IntVarP(&a.verbosity, "v", "v", 0, "Log the API client's work; level 6 shows every request")
	general.DurationVar(&a.options.Timeout, "timeout", 0, "Give up on a node after this long; 0 means never")
	return v
}

// outputFlag is -o. It accepts every form, and offers in completion only those that its command can print.
type outputFlag struct {
	*choice
	offered []string
}

// offerOutputs limits the forms that the help and the completion of -o offer.
func (v *flagValues) offerOutputs(what string, forms ...string) {
	f := v.in(sectionGeneral).Lookup("output")
	f.Usage = "Print " + what + " as `" + strings.Join(forms, "|") + "`"
	if output, ok := f.Value.(outputFlag); ok {
		output.offered = forms
		f.Value = output
	}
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
