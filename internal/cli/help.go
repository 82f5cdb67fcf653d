package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// commonFlagsKey is the annotation of a command that has the lines on flags in its --help.
const commonFlagsKey = "commonFlags"

// setCommonFlags sets the lines with which --help explains the flags that most people need.
func setCommonFlags(cmd *cobra.Command, lines string) {
	cmd.Annotations = map[string]string{commonFlagsKey: strings.Trim(lines, "\n")}
}

// installHelp gives every command a short --help, and a --help-all that lists every flag.
func (a *app) installHelp(root *cobra.Command) {
	var all bool
	for _, cmd := range withSubcommands(root) {
		// cobra prints the help, and checks no argument, if --help is set.
		cmd.Flags().BoolFunc("help-all", "Show the help with every flag", func(value string) error {
			all, _ = strconv.ParseBool(value) // The next line reports a bad value.
			return cmd.Flags().Set("help", value)
		})
	}
	root.SetHelpFunc(func(cmd *cobra.Command, _ []string) {
		if all {
			cmd.Print(a.introduction(cmd) + a.allFlags(cmd))
		} else {
			cmd.Print(a.introduction(cmd) + a.commonFlags(cmd))
		}
	})
}

func withSubcommands(root *cobra.Command) []*cobra.Command {
	return append([]*cobra.Command{root}, root.Commands()...)
}

// introduction returns what a command is for, how it is written, its examples and its subcommands.
func (a *app) introduction(cmd *cobra.Command) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s\n\nUsage:\n  %s\n", cmp.Or(cmd.Long, cmd.Short), a.usageLine(cmd))
	if cmd.HasExample() {
		fmt.Fprintf(&text, "\nExamples:\n%s\n", cmd.Example)
	}
	if cmd.HasAvailableSubCommands() {
		text.WriteString("\nCommands:\n")
	}
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			fmt.Fprintf(&text, "  %-9s %s\n", sub.Name(), sub.Short)
		}
	}
	return text.String()
}

func (a *app) commonFlags(cmd *cobra.Command) string {
	lines := cmd.Annotations[commonFlagsKey]
	if lines == "" {
		return ""
	}
	return fmt.Sprintf("\nCommon flags:\n%s\n\nFor every flag: %s --help-all\n", lines, cmd.CommandPath())
}

func (a *app) allFlags(cmd *cobra.Command) string {
	var text strings.Builder
	style := a.style(a.Streams.Out)
	for _, heading := range sections() {
		flags := flagsIn(cmd, heading)
		if len(flags) > 0 {
			fmt.Fprintf(&text, "\n%s:\n", heading)
		}
		for _, f := range flags {
			text.WriteString(style.Definition(describeFlag(f)))
		}
	}
	var connection []string
	for _, f := range flagsIn(cmd, sectionConnection) {
		connection = append(connection, "--"+f.Name)
	}
	if len(connection) > 0 {
		fmt.Fprintf(&text, "\n%s, as in kubectl:\n", sectionConnection)
		text.WriteString(style.Definition("", strings.Join(connection, " ")))
	}
	return text.String()
}

// helpExample is a command line in the help.
type helpExample struct {
	comment string
	// args follow the program's name.
	args string
}

func (a *app) examples(examples ...helpExample) string {
	var lines []string
	for _, e := range examples {
		lines = append(lines, "  # "+e.comment, "  "+a.name()+" "+e.args)
	}
	return strings.Join(lines, "\n")
}

func (a *app) usageLine(cmd *cobra.Command) string {
	if cmd.HasParent() {
		return a.name() + " " + cmd.Use
	}
	return a.invocation.Tool() + " " + cmd.Use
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
