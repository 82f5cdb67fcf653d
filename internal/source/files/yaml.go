package files

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"

	"go.yaml.in/yaml/v3"
)

const yamlSeparator = "---"

// yamlSplitter cuts a stream into pieces that the library parses. The library's tree is some thirty times the
// size of its text, so a long list is parsed a batch of items at a time, each under the lines that precede the items.
// A cut in the wrong place leaves a quote or bracket open, which the library reports.
type yamlSplitter struct {
	document
	// text has the lines that have yet to be parsed.
	text []byte
	// lineOffset is how many lines of the file come before the text, or have been cut out of it.
	lineOffset int
	// listLine is the line of the file on which the list starts, or 0 until a part of it has been parsed.
	listLine int

	// firstKey is the document's first key, with its colon.
	firstKey string
	// inItems is set if the last top-level key was "items".
	inItems bool
	// itemsStart is the offset in the text of the first item, or 0. itemIndent is the indent of its dash.
	itemsStart, itemIndent int
	// hasAnchors is set once an anchor has been parsed. Later items may refer to it, so there can be no more cuts.
	hasAnchors bool
}

// yamlLine is a line of a file, without its end.
type yamlLine struct {
	text   []byte
	indent int
	// word is what follows the indent, up to a space or a tab.
	word []byte
}

func newYAMLLine(text []byte) yamlLine {
	// Each of the files that were joined into this one may have begun with a byte order mark.
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	word := bytes.TrimLeft(text, " \t")
	indent := len(text) - len(word)
	for i, c := range word {
		if c == ' ' || c == '\t' {
			word = word[:i]
			break
		}
	}
	return yamlLine{text: text, indent: indent, word: word}
}

func (l *yamlLine) isSeparator() bool { return l.indent == 0 && string(l.word) == yamlSeparator }

func (l *yamlLine) startsItem() bool { return string(l.word) == "-" }

// hasContent is false for an empty line, a comment, a directive and a separator.
func (l *yamlLine) hasContent() bool {
	if len(l.word) == 0 || l.word[0] == '#' {
		return false
	}
	isDirective := l.indent == 0 && l.word[0] == '%'
	return !isDirective && !l.isSeparator()
}

// readYAML reads a stream of YAML documents that starts on the line with the given number.
func (l *loader) readYAML(r io.Reader, number int) error {
	s := &yamlSplitter{document: document{loader: l}, lineOffset: number - 1}
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, int(l.limits.objectBytes))
	for lines.Scan() {
		if lines.Err() != nil {
			break // After a failed read the scanner still hands over the last, partial line.
		}
		line := newYAMLLine(lines.Bytes())
		if err := s.addLine(&line, number); err != nil {
			return err
		}
		number++
	}
	err := lines.Err()
	switch {
	case errors.Is(err, bufio.ErrTooLong):
		return atLine(number, l.limits.errObjectBytes())
	case errors.Is(err, io.ErrUnexpectedEOF):
		return atLine(number, fmt.Errorf("the file is cut short: %w", err))
	case err != nil:
		return atLine(number, err)
	}
	return s.parseRest()
}

// addLine appends a line to the text. If it starts a new document or a new batch, the text is parsed first.
func (s *yamlSplitter) addLine(line *yamlLine, number int) error {
	if s.startsNextDocument(line) {
		if err := s.parseRest(); err != nil {
			return err
		}
		*s = yamlSplitter{document: document{loader: s.loader}, text: s.text[:0], lineOffset: number - 1}
	}
	if line.hasContent() {
		if err := s.trackStructure(line); err != nil {
			return err
		}
	}
	s.text = append(s.text, line.text...)
	s.text = append(s.text, '\n')
	if int64(len(s.text)) > s.limits.objectBytes {
		err := fmt.Errorf("%w, also for a list in flow style or with anchors", s.limits.errObjectBytes())
		return atLine(s.lineOffset+1, err)
	}
	return nil
}

// startsNextDocument reports whether the text has a document that ends before this line.
func (s *yamlSplitter) startsNextDocument(line *yamlLine) bool {
	if line.indent > 0 || s.firstKey == "" {
		return false
	}
	// Where one `kubectl get -o yaml` is appended to another there is no separator, but the first key comes again.
	startedAsObject := s.firstKey == "apiVersion:" || s.firstKey == "kind:"
	repeatsFirstKey := startedAsObject && string(line.word) == s.firstKey
	return repeatsFirstKey || line.isSeparator()
}

// trackStructure notes where the items of a list begin and end, and parses them once they fill a batch.
func (s *yamlSplitter) trackStructure(line *yamlLine) error {
	if s.firstKey == "" {
		s.firstKey = string(line.word)
	}
	if line.startsItem() {
		return s.startItem(line.indent)
	}
	withinItem := s.itemsStart > 0 && line.indent > 0
	if !withinItem {
		s.inItems = string(bytes.TrimRight(line.text, " \t")) == itemsField+":"
		s.itemsStart = 0
	}
	return nil
}

// startItem takes the dash of a sequence's item. Only those of the list's own items are places to cut.
func (s *yamlSplitter) startItem(indent int) error {
	if !s.inItems {
		return nil
	}
	if s.itemsStart == 0 {
		s.itemsStart = len(s.text)
		s.itemIndent = indent
		return nil
	}
	canCut := indent == s.itemIndent && !s.hasAnchors
	batchIsFull := len(s.text)-s.itemsStart >= s.limits.batchBytes
	if canCut && batchIsFull {
		return s.parseBatch()
	}
	return nil
}

// parseBatch adds the items in the text, and cuts them out of it. If they have anchors, it leaves them for parseRest.
func (s *yamlSplitter) parseBatch() error {
	for root, err := range s.roots() {
		if err != nil {
			return err
		}
		if s.hasAnchors {
			return nil
		}
		if _, err := s.addItems(root); err != nil {
			return err
		}
	}
	s.lineOffset += countLines(s.text[s.itemsStart:])
	s.text = s.text[:s.itemsStart]
	return nil
}

// parseRest adds all that is in the text, which ends where a document does.
func (s *yamlSplitter) parseRest() error {
	for root, err := range s.roots() {
		if err != nil {
			return err
		}
		if s.hasAnchors {
			if err := checkAliases(root, len(s.text)); err != nil {
				return err
			}
		}
		rest, err := s.addItems(root)
		if err != nil {
			return err
		}
		restJSON, err := toJSON(rest)
		if err != nil {
			return err
		}
		if err := s.finish(restJSON); err != nil {
			return err
		}
		s.document = document{loader: s.loader}
		s.listLine = 0
	}
	return nil
}

// roots parses the text, and yields the root node of each of its documents. It ends after an error.
func (s *yamlSplitter) roots() iter.Seq2[*yaml.Node, error] {
	return func(yield func(*yaml.Node, error) bool) {
		decoder := yaml.NewDecoder(bytes.NewReader(s.text))
		for {
			var parsed yaml.Node
			err := decoder.Decode(&parsed)
			if errors.Is(err, io.EOF) {
				return
			}
			if err != nil {
				yield(nil, syntaxError(err, s.lineOffset))
				return
			}
			root := parsed.Content[0]
			err = s.prepare(root)
			more := yield(root, err)
			if !more || err != nil {
				return
			}
		}
	}
}

// prepare gives a node and those under it their lines in the file, and notes whether they have anchors.
// It also keeps as text what JSON needs as text: the keys, and labels that look like dates.
func (s *yamlSplitter) prepare(node *yaml.Node) error {
	node.Line += s.lineOffset
	if node.Anchor != "" {
		s.hasAnchors = true
	}
	isMapping := node.Kind == yaml.MappingNode
	if isMapping && len(node.Content) > 2*maxKeys {
		return atLine(node.Line, fmt.Errorf("too many keys: the limit is %d in one mapping", maxKeys))
	}
	for i, child := range node.Content {
		isKey := isMapping && i%2 == 0 && child.Tag != "!!merge"
		mustBeText := isKey || child.Tag == "!!timestamp"
		if child.Kind == yaml.ScalarNode && mustBeText {
			child.Tag = "!!str"
		}
		if err := s.prepare(child); err != nil {
			return err
		}
	}
	return nil
}

// addItems adds the items of a list or of a bare sequence, and returns the document without them.
func (s *yamlSplitter) addItems(root *yaml.Node) (*yaml.Node, error) {
	var items []*yaml.Node
	rest := root
	switch root.Kind {
	case yaml.SequenceNode:
		items = root.Content
		rest = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: root.Line}
	case yaml.MappingNode:
		if sequence := detachItems(root); sequence != nil {
			items = sequence.Content
			s.hasItems = true
		}
	}
	for _, node := range items {
		item, err := toJSON(node)
		if err != nil {
			return nil, err
		}
		if err := s.addItem(item); err != nil {
			return nil, err
		}
	}
	// Each cut adds to lineOffset, so only the first batch has the right line for the list itself.
	if s.listLine == 0 && s.hasItems {
		s.listLine = rest.Line
	}
	if s.listLine > 0 {
		rest.Line = s.listLine
	}
	return rest, nil
}
