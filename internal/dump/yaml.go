package dump

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
)

const yamlSeparator = "---"

// readYAML reads a stream of YAML documents that starts on the given line.
func (l *loader) readYAML(r io.Reader, line int) error {
	splitter := &yamlSplitter{loader: l}
	splitter.startDocument(line)
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, int(l.limits.objectBytes))
	lines.Split(scanWholeLines)
	// After a failed read the scanner still hands over the last, partial line.
	for ; lines.Scan() && lines.Err() == nil; line++ {
		if err := splitter.addLine(bytes.TrimPrefix(lines.Bytes(), []byte(utf8BOM)), line); err != nil {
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
	return splitter.endDocument(line)
}

// scanWholeLines is bufio.ScanLines, but keeps the ends of lines.
func scanWholeLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if end := bytes.IndexByte(data, '\n'); end >= 0 {
		return end + 1, data[:end+1], nil
	}
	if atEOF && len(data) > 0 {
		return len(data), data, nil
	}
	return 0, nil, nil
}

// yamlSplitter cuts a stream into batches that each parse on their own. The
// parser builds a tree some thirty times the size of its text, so a long list is
// cut between two items, and the next batch opens with "items:" again. A cut in
// the wrong place leaves a quote or bracket open, which the parser reports.
type yamlSplitter struct {
	loader *loader
	doc    *yamlDocument

	batch     []byte
	batchLine int

	firstKey   []byte // of the document, with its colon
	inItems    bool   // the last top-level key was "items"
	itemIndent int    // of the dashes of its items, or -1 before the first
	anchored   bool   // later items may refer to this batch, so it cannot be cut
}

func (s *yamlSplitter) startDocument(line int) {
	*s = yamlSplitter{loader: s.loader, doc: newYAMLDocument(s.loader, line), batch: s.batch[:0], batchLine: line}
}

func (s *yamlSplitter) endDocument(nextLine int) error {
	if len(s.batch) == 0 {
		return nil
	}
	// Setting up a parser costs far more than an empty document takes to read.
	if string(bytes.TrimSpace(s.batch)) != yamlSeparator {
		root, err := parseYAML(s.batch, s.batchLine)
		if err != nil {
			return err
		}
		if err := s.doc.add(root); err != nil {
			return err
		}
	}
	if err := s.doc.commit(); err != nil {
		return err
	}
	s.startDocument(nextLine)
	return nil
}

func (s *yamlSplitter) addLine(text []byte, line int) error {
	var err error
	content := bytes.TrimLeft(text, " ")
	switch indent := len(text) - len(content); {
	case len(bytes.TrimSpace(content)) == 0 || content[0] == '#':
	case startsWithWord(text, yamlSeparator):
		// A directive belongs to the document that the separator opens.
		if !bytes.HasPrefix(s.firstKey, []byte("%")) {
			err = s.endDocument(line)
		}
		s.firstKey = nil
	case startsWithWord(content, "-"):
		err = s.atDash(indent, line)
	case indent == 0:
		err = s.atKey(text, line)
	case s.itemIndent < 0:
		s.inItems = false // the value of "items" is no block sequence
	}
	if err != nil {
		return err
	}
	if s.batch = append(s.batch, text...); int64(len(s.batch)) > s.loader.limits.objectBytes {
		return atLine(s.batchLine, fmt.Errorf("%w, also for a list in flow style or with anchors", s.loader.limits.errObjectBytes()))
	}
	return nil
}

// atKey starts a new document where the first key comes round again, as it does
// when one `kubectl get -o yaml` is appended to another.
func (s *yamlSplitter) atKey(text []byte, line int) error {
	isTypeKey := startsWithWord(text, "apiVersion:") || startsWithWord(text, "kind:")
	if isTypeKey && s.firstKey != nil && startsWithWord(text, string(s.firstKey)) {
		if err := s.endDocument(line); err != nil {
			return err
		}
	}
	if s.firstKey == nil {
		key, _, _ := bytes.Cut(text, []byte(":"))
		s.firstKey = append(bytes.Clone(key), ':')
	}
	s.inItems, s.itemIndent = string(bytes.TrimSpace(text)) == itemsField+":", -1
	return nil
}

// atDash ends the batch if it is full and the next item starts here.
func (s *yamlSplitter) atDash(indent, line int) error {
	if s.inItems && s.itemIndent < 0 {
		s.itemIndent = indent
		return nil
	}
	if !s.inItems || indent != s.itemIndent || s.anchored || len(s.batch) < s.loader.limits.batchBytes {
		return nil
	}
	root, err := parseYAML(s.batch, s.batchLine)
	if err != nil {
		return err
	}
	if s.anchored = hasAnchor(root.node); s.anchored {
		return nil
	}
	if err := s.doc.add(root); err != nil {
		return err
	}
	s.batch, s.batchLine = append(s.batch[:0], itemsField+":\n"...), line-1
	s.doc.resumeItems()
	return nil
}

func startsWithWord(text []byte, word string) bool {
	rest, found := bytes.CutPrefix(text, []byte(word))
	return found && (len(rest) == 0 || bytes.ContainsAny(rest[:1], " \t\r\n"))
}
