package files

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"go.yaml.in/yaml/v3"
)

const yamlSeparator = "---"

// yamlSplitter cuts a stream into pieces that the library parses. Its tree is some thirty times
// the size of its text, so a long list is parsed a batch of items at a time, under the same head.
// A cut in the wrong place leaves a quote or bracket open, which the library reports.
type yamlSplitter struct {
	document
	text []byte
	// before is how many lines of the file come before the text, or have been cut out of it.
	before, firstLine int

	firstKey        string // with its colon
	inItems         bool   // the last top-level key was "items"
	itemsAt, indent int    // the offset of the first item, or 0, and the indent of its dash
	anchored        bool   // later items may refer to these, so there can be no cut
}

// readYAML reads a stream of YAML documents that starts on the given line.
func (l *loader) readYAML(r io.Reader, line int) error {
	s := &yamlSplitter{document: document{loader: l}, before: line - 1}
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, int(l.limits.objectBytes))
	// After a failed read the scanner still hands over the last, partial line.
	for ; lines.Scan() && lines.Err() == nil; line++ {
		if err := s.addLine(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")), line); err != nil {
			return err
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return atLine(line, l.limits.errObjectBytes())
	case errors.Is(err, io.ErrUnexpectedEOF):
		return atLine(line, fmt.Errorf("the file is cut short: %w", err))
	case err != nil:
		return atLine(line, err)
	}
	return s.parse(true)
}

func (s *yamlSplitter) addLine(text []byte, line int) (err error) {
	content := bytes.TrimLeft(text, " \t")
	indent := len(text) - len(content)
	word := content[:len(content)-len(bytes.TrimLeftFunc(content, func(r rune) bool { return r != ' ' && r != '\t' }))]
	// The first key comes round again where one `kubectl get -o yaml` is appended to another.
	again := string(word) == s.firstKey && (s.firstKey == "apiVersion:" || s.firstKey == "kind:")
	if indent == 0 && s.firstKey != "" && (again || string(word) == yamlSeparator) {
		err = s.parse(true)
		*s = yamlSplitter{document: document{loader: s.loader}, text: s.text[:0], before: line - 1}
	}
	switch {
	case len(word) == 0, word[0] == '#', indent == 0 && (word[0] == '%' || string(word) == yamlSeparator):
	case string(word) == "-" && s.inItems && s.itemsAt == 0:
		s.itemsAt = len(s.text)
		s.indent = indent
	case string(word) == "-" && s.inItems && indent == s.indent && !s.anchored &&
		len(s.text)-s.itemsAt >= s.limits.batchBytes:
		err = s.parse(false)
		if !s.anchored {
			s.before = s.before + bytes.Count(s.text[s.itemsAt:], []byte{'\n'})
			s.text = s.text[:s.itemsAt]
		}
	case string(word) != "-" && (indent == 0 || s.itemsAt == 0), s.firstKey == "":
		s.firstKey = cmp.Or(s.firstKey, string(word))
		s.inItems = string(bytes.TrimRight(text, " \t")) == itemsField+":"
		s.itemsAt = 0
	}
	s.text = append(append(s.text, text...), '\n')
	if err == nil && int64(len(s.text)) > s.limits.objectBytes {
		return atLine(s.before+1,
			fmt.Errorf("%w, also for a list in flow style or with anchors", s.limits.errObjectBytes()))
	}
	return err
}

// parse takes the items that the text has and, if it is whole, the rest of its document.
func (s *yamlSplitter) parse(whole bool) error {
	for decoder := yaml.NewDecoder(bytes.NewReader(s.text)); ; {
		var parsed yaml.Node
		if err := decoder.Decode(&parsed); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			// The library gives lines only as text, counted from the start of what it was given.
			message := strings.TrimPrefix(err.Error(), "yaml: ")
			within := 1
			if _, err := fmt.Sscanf(message, "line %d:", &within); err == nil {
				_, message, _ = strings.Cut(message, ": ")
			}
			return atLine(s.before+within, fmt.Errorf("invalid YAML: %.200s", message))
		}
		root := parsed.Content[0]
		allowance := maxAliasGrowth * len(s.text)
		if err := s.prepare(root); err != nil || s.anchored && !whole {
			return err
		}
		if s.anchored && !expandsWithin(root, 0, &allowance) {
			return atLine(root.Line,
				fmt.Errorf("aliases expand too far: the limit is %d times the size of the text, and %d levels",
					maxAliasGrowth, maxDepth))
		}
		if err := s.add(root, whole); err != nil {
			return err
		}
	}
}

func (s *yamlSplitter) add(root *yaml.Node, whole bool) error {
	items := root
	for i := 0; root.Kind == yaml.MappingNode && i < len(root.Content); i += 2 {
		if list := cmp.Or(root.Content[i+1].Alias, root.Content[i+1]); root.Content[i].Value == itemsField &&
			list.Kind == yaml.SequenceNode {
			items = list
			root.Content[i+1] = &yaml.Node{}
			s.hasItems = true
		}
	}
	if root.Kind == yaml.SequenceNode {
		root = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: root.Line}
	}
	for i := 0; items.Kind == yaml.SequenceNode && i < len(items.Content); i++ {
		if err := convert(items.Content[i], s.addItem); err != nil {
			return err
		}
	}
	if s.firstLine == 0 && s.hasItems {
		s.firstLine = root.Line
	}
	root.Line = cmp.Or(s.firstLine, root.Line)
	if !whole {
		return nil
	}
	defer func() {
		s.document = document{loader: s.loader}
		s.firstLine = 0
	}()
	return convert(root, s.finish)
}

// convert hands a node on as JSON, for which the API types are made. sigs.k8s.io/yaml
// does the same, but puts no bound on what aliases expand to, and loses the lines.
func convert(node *yaml.Node, take func(value) error) error {
	var tree any
	if err := node.Decode(&tree); err != nil {
		return atLine(node.Line,
			fmt.Errorf("invalid YAML: %.200s",
				strings.Join(strings.Fields(strings.TrimPrefix(err.Error(), "yaml: ")), " ")))
	}
	text, err := json.Marshal(tree, json.Deterministic(true))
	if err != nil {
		return atLine(node.Line, err)
	}
	return take(value{json: text, line: node.Line})
}

// prepare gives nodes their lines in the file, and keeps as text the keys, and the labels that look like dates.
func (s *yamlSplitter) prepare(node *yaml.Node) error {
	node.Line = node.Line + s.before
	s.anchored = s.anchored || node.Anchor != ""
	if node.Kind == yaml.MappingNode && len(node.Content) > 2*maxKeys {
		return atLine(node.Line, fmt.Errorf("too many keys: the limit is %d in one mapping", maxKeys))
	}
	for i, child := range node.Content {
		if isKey := node.Kind == yaml.MappingNode && i%2 == 0; child.Kind == yaml.ScalarNode &&
			(isKey && child.Tag != "!!merge" || child.Tag == "!!timestamp") {
			child.Tag = "!!str"
		}
		if err := s.prepare(child); err != nil {
			return err
		}
	}
	return nil
}

func expandsWithin(node *yaml.Node, depth int, allowance *int) bool {
	node = cmp.Or(node.Alias, node)
	*allowance -= 1 + len(node.Value)
	return *allowance >= 0 && depth < maxDepth &&
		!slices.ContainsFunc(node.Content, func(child *yaml.Node) bool {
			return !expandsWithin(child, depth+1, allowance)
		})
}
