package remedy

import (
	"slices"
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// SafeToPaste returns the remedies as they may be shown. A plan from saved objects may be of any cluster, while
// a pasted command goes to the current one, so there each command that makes a change is put into words.
func (in Invocation) SafeToPaste(remedies report.Remedies) report.Remedies {
	if !in.FromFiles {
		return remedies
	}
	all := Decode(remedies)
	for i, fix := range all {
		all[i] = fix.withChangesInProse()
	}
	return List(all...)
}

// Combine returns one remedy made of several, all of which are needed.
func Combine(remedies ...Remedy) Remedy {
	if len(remedies) == 1 {
		return remedies[0]
	}
	var together Remedy
	var steps []string
	for _, fix := range remedies {
		// A command at the end of the line would seem to be all that there is to do.
		fix = fix.withChangesInProse()
		steps = append(steps, fix.Prose)
		together.Commands = append(together.Commands, fix.Commands...)
	}
	together.Prose = strings.Join(steps, "; also ")
	return together
}

// withChangesInProse replaces each command that makes a change by a description of it.
func (r Remedy) withChangesInProse() Remedy {
	var steps []string
	var kept []Command
	for _, command := range r.Commands {
		if command.mayChangeCluster() {
			steps = append(steps, command.describe())
		} else {
			kept = append(kept, command)
		}
	}
	if len(steps) == 0 {
		return r
	}
	if r.Prose != "" {
		r.Prose += ": "
	}
	r.Prose += strings.Join(steps, ", then ")
	if len(kept) > 0 {
		r.Prose += ", then"
	}
	r.Commands = kept
	return r
}

// mayChangeCluster is true of every command that is not known to be harmless.
func (c Command) mayChangeCluster() bool {
	switch c.Program {
	case ProgramVMDrain:
		return false // What a plan suggests only plans too.
	case ProgramKubectl:
		return !slices.Contains([]string{"get", "describe", "logs", "events", "top"}, c.Args[0])
	default:
		return true
	}
}

// describe says what a command does to which object, in words that no shell would run.
func (c Command) describe() string {
	verb := c.Args[0]
	args := parseArguments(c.Args[1:])
	switch verb {
	case "cordon", "uncordon":
		return verb + " node " + strings.Join(args.words, ", ")
	case "start", "stop", "restart", "migrate":
		return verb + " " + args.objects("VM", args.words)
	}
	if len(args.words) == 0 {
		return strings.Join(c.Args, " ")
	}

	resource := args.words[0]
	rest := args.words[1:]
	noun, setsKeys := keyValueNoun(verb)
	switch {
	case setsKeys && len(rest) > 1:
		return describeKeyValues(noun, rest[1:], args.objects(resource, rest[:1]))
	case verb == "patch":
		return "patch " + args.objects(resource, rest) + " with " + args.patch
	case slices.Contains([]string{"edit", "delete", "pause", "unpause"}, verb):
		return verb + " " + args.objects(resource, rest)
	default:
		// The flags of an unknown verb may be the point of it.
		return strings.Join(c.Args, " ")
	}
}

// keyValueNoun names what a verb puts on an object, if it is one of those that take KEY=VALUE and KEY-.
func keyValueNoun(verb string) (noun string, found bool) {
	switch verb {
	case "annotate":
		return "annotation", true
	case "label", "taint":
		return verb, true
	default:
		return "", false
	}
}

// describeKeyValues puts arguments of the forms KEY=VALUE and KEY- into words.
func describeKeyValues(noun string, pairs []string, object string) string {
	steps := make([]string, len(pairs))
	for i, pair := range pairs {
		key, removed := strings.CutSuffix(pair, "-")
		if removed {
			steps[i] = "remove the " + noun + " " + key + " from " + object
		} else {
			steps[i] = "put the " + noun + " " + pair + " on " + object
		}
	}
	return strings.Join(steps, " and ")
}

// arguments are those that follow a command's verb.
type arguments struct {
	// words are the ones that are no flag, nor the value of one.
	words     []string
	namespace string
	patch     string
}

func parseArguments(args []string) arguments {
	var parsed arguments
	previous := ""
	for _, arg := range args {
		switch {
		case previous == "-n":
			parsed.namespace = arg
		case previous == "-p":
			parsed.patch = arg
		case !strings.HasPrefix(arg, "-"):
			parsed.words = append(parsed.words, arg)
		}
		previous = arg
	}
	return parsed
}

// objects names some objects of a resource, with their namespace if the arguments give one.
func (a arguments) objects(resource string, names []string) string {
	list := strings.Join(names, ", ")
	switch {
	case a.namespace == "":
		return resource + " " + list
	case len(names) == 0:
		return "the " + resource + " of namespace " + a.namespace
	case len(names) == 1:
		return resource + " " + a.namespace + "/" + list
	default:
		return resource + " " + list + " in namespace " + a.namespace
	}
}
