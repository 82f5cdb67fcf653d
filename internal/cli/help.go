package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// section is a heading in the help, under which related flags stand.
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

const sectionAnnotation = "section"

// flagSections gathers a command's flags under their headings.
type flagSections map[section]*pflag.FlagSet

func (all flagSections) in(s section) *pflag.FlagSet {
	if all[s] == nil {
		all[s] = pflag.NewFlagSet(string(s), pflag.ContinueOnError)
	}
	return all[s]
}

func (all flagSections) addTo(flags *pflag.FlagSet) {
	for s, defined := range all {
		defined.VisitAll(func(f *pflag.Flag) { f.Annotations = map[string][]string{sectionAnnotation: {string(s)}} })
		flags.AddFlagSet(defined)
	}
}

func (s section) has(f *pflag.Flag) bool {
	return slices.Contains(f.Annotations[sectionAnnotation], string(s))
}

func sections() []section {
	return []section{sectionRoll, sectionVMs, sectionBudgets, sectionPods, sectionNode, sectionGeneral}
}

func flagsIn(cmd *cobra.Command, name section) *pflag.FlagSet {
	found := pflag.NewFlagSet("", pflag.ContinueOnError)
	for _, flags := range []*pflag.FlagSet{cmd.LocalFlags(), cmd.InheritedFlags()} {
		flags.VisitAll(func(f *pflag.Flag) {
			if name.has(f) {
				found.AddFlag(f)
			}
		})
	}
	return found
}

// examples takes pairs of a comment, which may be empty, and arguments.
func (a *app) examples(pairs ...string) string {
	var text strings.Builder
	for pair := range slices.Chunk(pairs, 2) {
		if pair[0] != "" {
			fmt.Fprintf(&text, "\n  # %s\n", pair[0])
		}
		fmt.Fprintf(&text, "  %s %s\n", a.name(), pair[1])
	}
	return strings.Trim(text.String(), "\n")
}

func (a *app) usageLine(cmd *cobra.Command) string {
	if cmd.HasParent() {
		return a.name() + " " + cmd.Use
	}
	return a.invocation.Tool() + " " + cmd.Use
}

func (a *app) help(cmd *cobra.Command) string {
	p := &strings.Builder{}
	fmt.Fprintf(p, "%s\n\nUsage:\n  %s\n", cmp.Or(cmd.Long, cmd.Short), a.usageLine(cmd))
	if cmd.HasAvailableSubCommands() {
		fmt.Fprint(p, "\nCommands:\n")
	}
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			fmt.Fprintf(p, "  %-9s %s\n", sub.Name(), sub.Short)
		}
	}
	if cmd.HasExample() {
		fmt.Fprintf(p, "\nExamples:\n%s\n", cmd.Example)
	}
	style := a.style(a.Streams.Out)
	for _, name := range sections() {
		if flags := flagsIn(cmd, name); flags.HasFlags() {
			fmt.Fprintf(p, "\n%s:\n", name)
			flags.VisitAll(func(f *pflag.Flag) {
				syntax, usage := describeFlag(f)
				fmt.Fprint(p, style.Definition(syntax, usage))
			})
		}
	}
	var connection []string
	flagsIn(cmd, sectionConnection).VisitAll(func(f *pflag.Flag) { connection = append(connection, "--"+f.Name) })
	fmt.Fprintf(p, "\n%s, as in kubectl:\n%s", sectionConnection, style.Definition("", strings.Join(connection, " ")))
	return p.String()
}

// describeFlag returns how a flag is written, and what it does.
func describeFlag(f *pflag.Flag) (syntax, usage string) {
	placeholder, usage := pflag.UnquoteUsage(f)
	syntax = "--" + f.Name
	if f.Shorthand != "" {
		syntax = "-" + f.Shorthand + ", " + syntax
	}
	choice, isChoice := f.Value.(*choice)
	switch {
	case isChoice && f.NoOptDefVal != "":
		syntax += "[=" + strings.Join(choice.allowed, "|") + "]"
	case placeholder != "":
		syntax += "=" + placeholder
	}
	if !slices.Contains([]string{"", "0", "0s", "false", "[]", "none"}, f.DefValue) {
		usage += " (default " + f.DefValue + ")"
	}
	return syntax, usage
}
