package dump

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// headSize is how much of a stream is looked at to tell what it is.
	headSize = 4 << 10
	// readSize is the most that is read ahead of a parser.
	readSize = 64 << 10

	utf8BOM   = "\xef\xbb\xbf"
	gzipMagic = "\x1f\x8b"
)

// input is a decompressed stream whose start is known.
type input struct {
	io.Reader
	head []byte
	size int64 // or 0 if it is not known in advance
}

func openInput(r io.Reader) (*input, error) {
	in, err := peek(r)
	if err != nil {
		return nil, err
	}
	if !bytes.HasPrefix(in.head, []byte(gzipMagic)) {
		if file, ok := r.(*os.File); ok {
			if info, err := file.Stat(); err == nil {
				in.size = info.Size()
			}
		}
		return in, nil
	}
	unzipped, err := gzip.NewReader(in)
	if err == nil {
		in, err = peek(unzipped)
	}
	if err != nil {
		return nil, fmt.Errorf("broken gzip data: %w", err)
	}
	return in, nil
}

func peek(r io.Reader) (*input, error) {
	buffered := bufio.NewReaderSize(r, headSize)
	head, err := buffered.Peek(headSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return &input{Reader: buffered, head: bytes.Clone(head)}, nil
}

func (in *input) isTar() bool {
	const magicAt = 257
	magic := in.head[min(magicAt, len(in.head)):]
	return bytes.HasPrefix(magic, []byte("ustar\x00")) || bytes.HasPrefix(magic, []byte("ustar  \x00"))
}

// isJSON tells JSON from YAML, whose flow style starts with the same brackets.
func (in *input) isJSON() bool {
	const space = " \t\r\n"
	head := bytes.TrimLeft(in.textHead(), space)
	rest := bytes.TrimLeft(head, "[{"+space)
	return len(rest) < len(head) && (len(rest) == 0 || bytes.ContainsAny(rest[:1], `"]}`))
}

// checkText refuses binary data, which a parser would describe less helpfully.
func (in *input) checkText() error {
	for _, magic := range []string{"PK\x03\x04", "\xfd7zXZ", "\x28\xb5\x2f\xfd", "BZh9", "7z\xbc\xaf", gzipMagic} {
		if bytes.HasPrefix(in.head, []byte(magic)) {
			return errors.New("only gzip and tar are unpacked; unpack this archive first")
		}
	}
	if at := bytes.IndexByte(in.textHead(), 0); at >= 0 {
		return fmt.Errorf("binary data at offset %d; expected YAML or JSON in UTF-8 or UTF-16", at)
	}
	return nil
}

// text returns the stream as UTF-8 with no byte order mark.
func (in *input) text() io.Reader {
	if enc := in.encoding(); enc != nil {
		return transform.NewReader(in, enc.NewDecoder())
	}
	return in
}

// textHead returns the start of text.
func (in *input) textHead() []byte {
	if enc := in.encoding(); enc != nil {
		if head, err := enc.NewDecoder().Bytes(in.head); err == nil {
			return head
		}
	}
	return in.head
}

// encoding is nil for plain UTF-8. UTF-16 with no mark shows itself by the zero
// half of the first character, which is ASCII in any saved object.
func (in *input) encoding() encoding.Encoding {
	switch h := in.head; {
	case len(h) < 2:
		return nil
	case bytes.HasPrefix(h, []byte(utf8BOM)):
		return unicode.UTF8BOM
	case h[0] == 0xff && h[1] == 0xfe, h[0] != 0 && h[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case h[0] == 0xfe && h[1] == 0xff, h[0] == 0 && h[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	}
	return nil
}
