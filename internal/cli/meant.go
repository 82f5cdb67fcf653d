package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
)

// inPlaceOf returns our words for one that other tools use as a command.
func inPlaceOf(word string) (before, after []string, known bool) {
	switch word {
	case "drain", "evacuate", "cordon":
		return nil, nil, true
	case "plan", "dry-run":
		return nil, []string{"--dry-run"}, true
	case "uncordon", "undo", "undrain", "cancel":
		return []string{"restore"}, nil, true
	case "get", "list", "ls":
		return []string{"status"}, nil, true
	}
	return nil, nil, false
}

// withMeant adds to an error the command that was meant, if the first word only looks like one.
// It is never run: the word could as well be the name of a node that has been deleted.
func (a *app) withMeant(cmd *cobra.Command, err error) error {
	args := a.invocation.Args
	if cmd.HasParent() || len(args) == 0 {
		return err
	}
	before, after, known := inPlaceOf(args[0])
	if !known {
		return err
	}
	rest := args[1:]
	if len(cmd.Flags().Args()) == 1 && !cmd.Flags().Changed("selector") && !slices.Contains(before, "status") {
		rest = slices.Concat([]string{"NODE"}, rest)
	}
	meant := remedy.Invocation{OC: a.invocation.OC}.Line(remedy.Remedy{}.Run(remedy.ProgramVMDrain,
		slices.Concat(before, rest, after)...))
	return fmt.Errorf("%w, and %q is no command. Did you mean:\n%s", err, args[0], meant)
}

// suggestCommand improves the error for a "node" that looks like a command, or a mistyped one.
func (a *app) suggestCommand(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[engine.UnknownNodeError](err)
	if !ok {
		return err
	}
	if _, _, known := inPlaceOf(string(unknown)); known && string(unknown) == cmd.Flags().Arg(0) {
		return a.withMeant(cmd, err)
	}
	if commands := cmd.SuggestionsFor(string(unknown)); len(commands) > 0 {
		return fmt.Errorf("%w; did you mean the command %q?", err, commands[0])
	}
	return err
}
