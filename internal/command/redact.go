package command

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
)

// Redacted stands in output for what may be a secret.
const Redacted = "REDACTED"

// Redact returns what may be repeated of a command: the program's name. Any other word may hold a password.
func (c Command) Redact() Command {
	if len(c) == 0 {
		return nil
	}
	program := c.program()
	isProgramAlone := len(c) == 1 && program == c[0]
	if isProgramAlone || program == Redacted {
		return Command{program}
	}
	return Command{program, Redacted}
}

// String returns the redacted command, so that no message can give the rest away.
func (c Command) String() string { return shellquote.Join(c.Redact()...) }

// program returns the name of the program. If the first word was written for a shell, it may hold a password:
// of a whole command line only the start is returned, and for the setting of a variable, Redacted.
func (c Command) program() string {
	words := strings.Fields(c[0])
	if len(words) == 0 {
		return c[0]
	}
	if strings.Contains(words[0], "=") {
		return Redacted
	}
	return words[0]
}

// valueInScript finds what may be a password within one word, such as the script of sh -c: whatever follows an
// option, "=" or ":".
var valueInScript = regexp.MustCompile(`(?:\s--?[\w-]+\s+|[=:])["']?([^\s"'=:;&|@/-][^\s"'=:;&|@]*)`)

// scrub takes the command's arguments out of a line that it has printed, as a message about a bad option may.
func (c Command) scrub(line string) string {
	// Shorter words would be found within ordinary ones.
	const shortest = 4
	var secrets []string
	for _, word := range c[1:] {
		_, value, _ := strings.Cut(word, "=")
		secrets = append(secrets, word, value)
		for _, match := range valueInScript.FindAllStringSubmatch(word, -1) {
			secrets = append(secrets, match[1])
		}
	}
	// The longest go first, since a short one may be a part of a long one.
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for _, secret := range secrets {
		if len(secret) >= shortest {
			line = strings.ReplaceAll(line, secret, Redacted)
		}
	}
	return line
}

// Parse splits a line into words, as a shell would. Its error does not repeat the line.
func Parse(line string) (Command, error) { return shellquote.Split(line) }
