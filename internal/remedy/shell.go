package remedy

import (
	"regexp"
	"slices"
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Invocation is how vmdrain was called. The zero value is a call from Go, which
// has no command line to repeat.
type Invocation struct {
	// OC is set if commands should start with oc and not with kubectl.
	OC bool
	// DryRun is set if the call only planned. What it suggests then only plans too.
	DryRun bool
	// FromFiles is set if it planned from saved objects. It then prints no command that changes a cluster.
	FromFiles bool
	// Args are the subcommand, the nodes and the flags. Command is what follows "--".
	Args, Command []string
	// Connection are the flags that choose the cluster and the user.
	Connection []string
	// Planning are the flags that bear on a plan, but for the connection and the choice of nodes.
	Planning []string
}

// CommandLine returns what to type for a remedy, or "" if there is nothing. It also returns "" if
// the command would contain a character that cannot be shown.
func (in Invocation) CommandLine(fix Remedy) string {
	if fix.Verbatim != "" {
		return text.Clean(fix.Verbatim)
	}
	if in.FromFiles {
		fix = fix.withChangesInProse()
	}
	var commands []string
	if len(fix.Flags) > 0 {
		commands = append(commands, shellJoin(in.repeatWith(fix.Flags)))
	}
	for _, command := range fix.Commands {
		commands = append(commands, shellJoin(in.words(command)))
	}
	line := strings.Join(commands, " && ")
	if line != text.Clean(line) {
		return ""
	}
	return line
}

// repeatWith returns the user's command line with more flags. A call from Go has none, and gets the flags alone.
func (in Invocation) repeatWith(flags []string) []string {
	if len(in.Args) == 0 {
		return flags
	}
	in.Args = slices.Concat(in.Args, flags)
	return slices.Concat(in.vmdrain(), in.Arguments())
}

// Arguments returns the words that follow the program's name.
func (in Invocation) Arguments() []string {
	if len(in.Command) == 0 {
		return in.Args
	}
	return slices.Concat(in.Args, []string{"--"}, in.Command)
}

// VMDrainLine returns the command line that runs vmdrain with exactly these arguments.
func (in Invocation) VMDrainLine(args []string) string {
	return shellJoin(slices.Concat(in.vmdrain(), args))
}

// Tool returns "kubectl" or "oc".
func (in Invocation) Tool() string {
	if in.OC {
		return "oc"
	}
	return "kubectl"
}

func (in Invocation) vmdrain() []string { return []string{in.Tool(), "vmdrain"} }

// words returns a command as this user has to type it: with their tool, and for their cluster.
func (in Invocation) words(c Command) []string {
	switch {
	case c.Program == ProgramVMDrain && in.DryRun:
		return slices.Concat(in.vmdrain(), c.Args, []string{"--dry-run"}, in.Connection)
	case c.Program == ProgramVMDrain:
		return slices.Concat(in.vmdrain(), c.Args, in.Connection)
	case c.Program == ProgramVirtctl:
		return slices.Concat([]string{"virtctl"}, c.Args, in.Connection)
	case in.OC && isAdminVerb(c.Args[0]):
		return slices.Concat([]string{"oc", "adm"}, c.Args, in.Connection)
	}
	return slices.Concat([]string{in.Tool()}, c.Args, in.Connection)
}

// isAdminVerb reports whether oc has one of kubectl's verbs under "oc adm".
func isAdminVerb(verb string) bool { return verb == "uncordon" || verb == "taint" }

var needsNoQuotes = regexp.MustCompile(`^[\w@%+:,./-][\w@%+=:,./-]*$`)

// shellJoin quotes all but plain words. shellquote.Join would let a leading # start a comment.
func shellJoin(command []string) string {
	quoted := slices.Clone(command)
	for i, word := range quoted {
		if !needsNoQuotes.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// Text returns one line for each remedy.
func (in Invocation) Text(remedies report.Remedies) string {
	var lines []string
	for _, fix := range Decode(in.SafeToPaste(remedies)) {
		parts := []string{text.Clean(fix.Prose), in.CommandLine(fix)}
		parts = slices.DeleteFunc(parts, func(part string) bool { return part == "" })
		if len(parts) > 0 {
			lines = append(lines, strings.Join(parts, ": "))
		}
	}
	return strings.Join(lines, "\n")
}
