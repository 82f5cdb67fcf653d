package render

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// warning is the text of a warning, and the nodes that have it.
type warning struct {
	nodes []string
	text  string
}

// warningsOf returns the warnings of some nodes, with those that read alike merged.
func warningsOf(nodes []report.Node) []warning {
	var all []warning
	for _, n := range nodes {
		for _, text := range n.Warnings {
			all = append(all, warning{nodes: []string{n.Name}, text: text})
		}
	}
	return mergeWarnings(all)
}

// aboutOneObject splits a warning such as "VM shop/db loses its link" into the noun, the name and the rest.
var aboutOneObject = regexp.MustCompile(`(?s)^(VM|pod|VirtualMachine|Pod) ([\w.-]+/[\w.-]+)(:? .*)$`)

// mergeWarnings makes one warning of those that differ only in their node, or in the VM or pod that they begin with.
func mergeWarnings(warnings []warning) []warning {
	withoutName := func(w warning) string { return aboutOneObject.ReplaceAllString(w.text, "$1\x00$3") }
	var merged []warning
	for _, same := range groupBy(warnings, withoutName) {
		var nodes, texts []string
		for _, w := range same {
			nodes = append(nodes, w.nodes...)
			texts = append(texts, w.text)
		}
		merged = append(merged, warning{nodes: unique(nodes), text: mergeTexts(unique(texts))})
	}
	return merged
}

// mergeTexts turns "VM a/b is paused" and "VM a/c is paused" into "each of 2 VMs (a/b, a/c) is paused".
func mergeTexts(texts []string) string {
	first := aboutOneObject.FindStringSubmatch(texts[0])
	if len(texts) == 1 || first == nil {
		return texts[0]
	}
	names := transform(texts, func(text string) string { return aboutOneObject.ReplaceAllString(text, "$2") })
	return fmt.Sprintf("each of %s (%s)%s", text.Count(len(names), first[1]), strings.Join(names, ", "), first[3])
}

// warnings prints the warnings of some of a report's nodes, and then those of the report as a whole.
func (p *printer) warnings(r *report.Report, nodes []report.Node) {
	p.warningList(append(warningLines(r, nodes), r.Warnings...))
}

// warningLines returns the warnings of some of a report's nodes. Each names its nodes if the report has several.
func warningLines(r *report.Report, nodes []report.Node) []string {
	return transform(warningsOf(nodes), func(w warning) string {
		if len(r.Nodes) == 1 {
			return w.text
		}
		return text.ShortList(w.nodes) + ": " + w.text
	})
}

func (p *printer) warningList(lines []string) {
	if len(lines) > 0 {
		p.heading(yellow, "Warnings")
	}
	for _, line := range unique(lines) {
		p.paragraph(plain, "  - ", line)
	}
}
