package cli

import (
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// section is a heading in --help-all, under which related flags stand.
type section string

const (
	sectionRoll       section = "Roll"
	sectionVMs        section = "VMs"
	sectionBudgets    section = "PodDisruptionBudgets"
	sectionPods       section = "Pods (never VMs)"
	sectionNode       section = "Node"
	sectionGeneral    section = "General"
	sectionConnection section = "Connection"
)

// sections returns the sections whose flags are explained one by one, in their order.
func sections() []section {
	return []section{sectionRoll, sectionVMs, sectionBudgets, sectionPods, sectionNode, sectionGeneral}
}

const sectionAnnotation = "section"

func (s section) has(f *pflag.Flag) bool {
	return slices.Contains(f.Annotations[sectionAnnotation], string(s))
}

// flagSections gathers a command's flags under their headings.
type flagSections map[section]*pflag.FlagSet

// in returns the set to which a section's flags are added.
func (all flagSections) in(s section) *pflag.FlagSet {
	if all[s] == nil {
		all[s] = pflag.NewFlagSet(string(s), pflag.ContinueOnError)
	}
	return all[s]
}

// addTo gives a command the flags, each annotated with its section.
func (all flagSections) addTo(cmd *cobra.Command) {
	for s, flags := range all {
		flags.VisitAll(func(f *pflag.Flag) { f.Annotations = map[string][]string{sectionAnnotation: {string(s)}} })
		cmd.Flags().AddFlagSet(flags)
	}
}

// hide keeps flags out of a section's help and completion. The command still accepts them.
func (all flagSections) hide(s section, names ...string) {
	for _, name := range names {
		all.in(s).Lookup(name).Hidden = true
	}
}

// flagsIn returns the flags that a command offers in a section, by name.
func flagsIn(cmd *cobra.Command, s section) []*pflag.Flag {
	var found []*pflag.Flag
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if s.has(f) && !f.Hidden {
			found = append(found, f)
		}
	})
	return found
}
