package files

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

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

// Read feeds the decoder, which holds a whole value in memory.
func (s *jsonStream) Read(p []byte) (int, error) {
	const readAhead = 64 << 10
	if int64(len(s.UnreadBuffer())) > s.limits.objectBytes {
		return 0, s.limits.errObjectBytes()
	}
	n, err := s.source.Read(p[:min(len(p), readAhead)])
	s.line += bytes.Count(p[:n], []byte{'\n'})
	return n, err
}

// lineOf returns the line on which the rest of what has been read begins.
func (s *jsonStream) lineOf(rest []byte) int { return s.line - bytes.Count(rest, []byte{'\n'}) }

// value returns the next value, which is valid until the next read.
func (s *jsonStream) value() (value, error) {
	raw, err := s.ReadValue()
	return value{json: raw, line: s.lineOf(s.UnreadBuffer()) - bytes.Count(raw, []byte{'\n'})}, s.locate(err)
}

// each calls read for every member of the object or array that comes next.
func (s *jsonStream) each(read func() error) error {
	_, err := s.ReadToken()
	// After an error the kind is zero, and reading the token reports it.
	for err == nil && !slices.Contains([]jsontext.Kind{'}', ']', 0}, s.PeekKind()) {
		if err := read(); err != nil {
			return err
		}
	}
	_, err = s.ReadToken()
	return s.locate(err)
}

// locate adds the place to an error of the decoder's.
func (s *jsonStream) locate(err error) error {
	unread := s.UnreadBuffer()
	syntax, invalid := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case err == nil, errors.Is(err, io.EOF):
		return err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("line %d, offset %d: the file is cut short: %w",
			s.line, s.InputOffset()+int64(len(unread)), io.ErrUnexpectedEOF)
	case invalid:
		at := min(max(syntax.ByteOffset-s.InputOffset(), 0), int64(len(unread)))
		return fmt.Errorf("line %d, offset %d: %w, at %.80q",
			s.lineOf(unread[at:]), syntax.ByteOffset, syntax.Err, syntax.JSONPointer.LastToken())
	}
	// The source's own, without the decoder's preamble.
	return atLine(s.lineOf(unread), cmp.Or(errors.Unwrap(err), err))
}

// readJSON reads a stream of JSON documents. A document separator hands the
// rest over to YAML, of which JSON is a part.
func (l *loader) readJSON(r io.Reader, line, depth int) error {
	s := &jsonStream{source: r, limits: l.limits, line: line}
	s.Decoder = jsontext.NewDecoder(s)
	for {
		kind := s.PeekKind()
		next := bytes.TrimLeft(s.UnreadBuffer(), " \t\r\n")
		if kind == '0' && next[0] == '-' {
			return l.readYAML(io.MultiReader(bytes.NewReader(next), r), s.lineOf(next))
		}
		if err := (&document{loader: l, depth: depth}).readJSONValue(s, kind, s.lineOf(next)); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (d *document) readJSONValue(s *jsonStream, kind jsontext.Kind, line int) (err error) {
	item := func() error {
		v, err := s.value()
		if err != nil {
			return err
		}
		return d.addItem(v)
	}
	rest := jsontext.Value("null")
	switch kind {
	case '[': // As `jq .items` prints.
		err = s.each(item)
	case '{':
		rest = jsontext.Value("{")
		err = s.each(func() error {
			name, err := s.value()
			if err != nil {
				return err
			}
			key := string(name.json)
			if key == `"`+itemsField+`"` && s.PeekKind() == '[' {
				d.hasItems = true
				return s.each(item)
			}
			field, err := s.value()
			rest = fmt.Appendf(rest, "%s:%s,", key, []byte(field.json))
			if int64(len(rest)) > s.limits.objectBytes {
				return atLine(line, s.limits.errObjectBytes())
			}
			return err
		})
		rest = append(bytes.TrimSuffix(rest, []byte(",")), '}')
	default: // A scalar is no object, but may be where the stream ends or breaks.
		_, err = s.value()
	}
	if err != nil {
		return err
	}
	return d.finish(value{json: rest, line: line})
}
