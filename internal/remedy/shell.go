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
	// Plan is set if the call only planned. What it suggests then only plans too.
	Plan bool
	// FromFiles is set if it planned from saved objects. It then spells no command that changes a cluster.
	FromFiles bool
	// Args are the subcommand, the nodes and the flags. Command is what follows "--".
	Args, Command []string
	// Connection are the flags that choose the cluster and the user.
	Connection []string
	// Planning are the flags that bear on a plan, but for the connection and the choice of nodes.
	Planning []string
}

// Line returns what to type for a way, or "" if there is nothing. A command that
// would hold a character that cannot be shown is left out.
func (in Invocation) Line(fix Remedy) string {
	if in.FromFiles {
		fix = fix.described()
	}
	var commands [][]string
	switch {
	case fix.Verbatim != "":
		return text.Clean(fix.Verbatim)
	case len(fix.Flags) == 0:
	case len(in.Args) == 0:
		commands = append(commands, fix.Flags)
	case len(in.Command) == 0:
		commands = append(commands, slices.Concat(in.vmdrain(), in.Args, fix.Flags))
	default:
		commands = append(commands, slices.Concat(in.vmdrain(), in.Args, fix.Flags, []string{"--"}, in.Command))
	}
	for _, command := range fix.Commands {
		commands = append(commands, in.complete(command))
	}
	lines := make([]string, len(commands))
	for i, command := range commands {
		lines[i] = join(command)
	}
	if line := strings.Join(lines, " && "); line == text.Clean(line) {
		return line
	}
	return ""
}

// Tool returns "kubectl" or "oc".
func (in Invocation) Tool() string {
	if in.OC {
		return "oc"
	}
	return "kubectl"
}

func (in Invocation) vmdrain() []string { return []string{in.Tool(), "vmdrain"} }

func (in Invocation) complete(c Command) []string {
	program := []string{in.Tool()}
	dryRun := []string(nil)
	switch {
	case c.Program == ProgramVMDrain:
		program = in.vmdrain()
		if in.Plan {
			dryRun = []string{"--dry-run"}
		}
	case c.Program == ProgramVirtctl:
		program = []string{"virtctl"}
	case in.OC && (c.Args[0] == "uncordon" || c.Args[0] == "taint"):
		program = append(program, "adm")
	}
	return slices.Concat(program, c.Args, dryRun, in.Connection)
}

var bare = regexp.MustCompile(`^[\w@%+:,./-][\w@%+=:,./-]*$`)

// join quotes all but plain words. shellquote.Join would let a leading # start a comment.
func join(command []string) string {
	quoted := slices.Clone(command)
	for i, word := range quoted {
		if !bare.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// Text returns one line for each way.
func (in Invocation) Text(remedies report.Remedies) string {
	var lines []string
	for _, fix := range All(in.ForInput(remedies)) {
		parts := slices.DeleteFunc([]string{text.Clean(fix.Prose), in.Line(fix)}, func(part string) bool {
			return part == ""
		})
		if len(parts) > 0 {
			lines = append(lines, strings.Join(parts, ": "))
		}
	}
	return strings.Join(lines, "\n")
}
