package files

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json/jsontext"
)

// jsonStream is a JSON decoder that knows its line and bounds its values. apimachinery's
// would hold a whole list as text and again as objects, several times the file's size.
type jsonStream struct {
	*jsontext.Decoder
	source io.Reader
	limits limits
	line   int // of the last byte read
}

// Read feeds the decoder. That holds a whole value in memory, so Read fails once it has too much.
func (s *jsonStream) Read(p []byte) (int, error) {
	const readAhead = 64 << 10
	if int64(len(s.UnreadBuffer())) > s.limits.objectBytes {
		return 0, s.limits.errObjectBytes()
	}
	n, err := s.source.Read(p[:min(len(p), readAhead)])
	s.line += countLines(p[:n])
	return n, err
}

// lineOf returns the line on which rest begins. rest has to end with the last byte read.
func (s *jsonStream) lineOf(rest []byte) int { return s.line - countLines(rest) }

func countLines(text []byte) int { return bytes.Count(text, []byte{'\n'}) }

// nextValue returns the next value, which is valid until the next read.
func (s *jsonStream) nextValue() (value, error) {
	raw, err := s.ReadValue()
	lastLine := s.lineOf(s.UnreadBuffer())
	return value{json: raw, line: lastLine - countLines(raw)}, s.addPosition(err)
}

// forEachMember calls read for every member of the object or array that comes next.
func (s *jsonStream) forEachMember(read func() error) error {
	if _, err := s.ReadToken(); err != nil {
		return s.addPosition(err)
	}
	for s.hasMember() {
		if err := read(); err != nil {
			return err
		}
	}
	// This is the closing bracket, or the error that hasMember met.
	_, err := s.ReadToken()
	return s.addPosition(err)
}

// hasMember reports whether the next token can be read, and does not close an object or an array.
func (s *jsonStream) hasMember() bool {
	const invalid = 0
	kind := s.PeekKind()
	return kind != '}' && kind != ']' && kind != invalid
}

// addPosition adds the place in the file to an error of the decoder's. It leaves nil and io.EOF as they are.
func (s *jsonStream) addPosition(err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	unread := s.UnreadBuffer()
	if errors.Is(err, io.ErrUnexpectedEOF) {
		end := s.InputOffset() + int64(len(unread))
		return fmt.Errorf("line %d, offset %d: the file is cut short: %w", s.line, end, io.ErrUnexpectedEOF)
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		inUnread := min(max(syntax.ByteOffset-s.InputOffset(), 0), int64(len(unread)))
		line := s.lineOf(unread[inUnread:])
		field := syntax.JSONPointer.LastToken()
		return fmt.Errorf("line %d, offset %d: %w, at %.80q", line, syntax.ByteOffset, syntax.Err, field)
	}
	// The source has failed. The decoder's wrapper says nothing of use.
	if cause := errors.Unwrap(err); cause != nil {
		err = cause
	}
	return atLine(s.lineOf(unread), err)
}

// readJSON reads a stream of JSON documents that starts on the given line, inside depth Lists.
// From a "---" on, it reads the rest as YAML, of which JSON is a part.
func (l *loader) readJSON(r io.Reader, line, depth int) error {
	s := &jsonStream{source: r, limits: l.limits, line: line}
	s.Decoder = jsontext.NewDecoder(s)
	for {
		kind := s.PeekKind()
		next := bytes.TrimLeft(s.UnreadBuffer(), " \t\r\n")
		// The decoder takes a dash for the start of a number.
		atSeparator := kind == '0' && next[0] == '-'
		if atSeparator {
			return l.readYAML(io.MultiReader(bytes.NewReader(next), r), s.lineOf(next))
		}
		d := &document{loader: l, depth: depth}
		err := d.readJSONDocument(s, kind, s.lineOf(next))
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// readJSONDocument reads the next top-level value, which is of the given kind and starts on the given line.
func (d *document) readJSONDocument(s *jsonStream, kind jsontext.Kind, line int) error {
	rest := jsontext.Value("null")
	var err error
	switch kind {
	case '[': // As `jq .items` prints.
		err = d.readJSONItems(s)
	case '{':
		rest, err = d.readJSONFields(s, line)
	default: // A scalar is no object, but may be where the stream ends or breaks.
		_, err = s.nextValue()
	}
	if err != nil {
		return err
	}
	return d.finish(value{json: rest, line: line})
}

// readJSONItems adds each element of the array that comes next.
func (d *document) readJSONItems(s *jsonStream) error {
	return s.forEachMember(func() error {
		item, err := s.nextValue()
		if err != nil {
			return err
		}
		return d.addItem(item)
	})
}

// readJSONFields reads the object that comes next. It adds its items, and returns an object of its other fields.
func (d *document) readJSONFields(s *jsonStream, line int) (jsontext.Value, error) {
	rest := jsontext.Value("{")
	err := s.forEachMember(func() error {
		name, err := s.nextValue()
		if err != nil {
			return err
		}
		quotedName := string(name.json)
		if quotedName == `"`+itemsField+`"` && s.PeekKind() == '[' {
			d.hasItems = true
			return d.readJSONItems(s)
		}
		field, err := s.nextValue()
		rest = fmt.Appendf(rest, "%s:%s,", quotedName, []byte(field.json))
		if int64(len(rest)) > s.limits.objectBytes {
			return atLine(line, s.limits.errObjectBytes())
		}
		return err
	})
	rest = bytes.TrimSuffix(rest, []byte(","))
	return append(rest, '}'), err
}
