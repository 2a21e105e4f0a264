package h2

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const (
	pieceSize = 32 << 10
	// sizeRoom is for the line before a chunk.
	sizeRoom = 8
)

var pieces = sync.Pool{New: func() any { return new([sizeRoom + pieceSize + 2]byte) }}

// appendFields writes them by name, since net/http has lost their order. It has also
// refused any that could be read as more than one line.
func appendFields(text []byte, header http.Header, except ...string) []byte {
	for _, name := range slices.Sorted(maps.Keys(header)) {
		if slices.Contains(except, name) {
			continue
		}
		for _, value := range header[name] {
			text = append(append(append(append(text, name...), ": "...), value...), "\r\n"...)
		}
	}
	return text
}

func appendTrailerNames(text []byte, trailer http.Header) []byte {
	if len(trailer) == 0 {
		return text
	}
	return append(text, "Trailer: "+strings.Join(slices.Sorted(maps.Keys(trailer)), ", ")+"\r\n"...)
}

// writeBody sends each piece as it comes, in one write. trailer is called at the end.
func writeBody(to io.Writer, body io.Reader, chunked bool, trailer func() http.Header) error {
	buffer := pieces.Get().(*[sizeRoom + pieceSize + 2]byte)
	defer pieces.Put(buffer)
	for {
		n, err := body.Read(buffer[sizeRoom:][:pieceSize])
		piece := buffer[sizeRoom:][:n]
		if chunked && n > 0 {
			size := strconv.FormatInt(int64(n), 16) + "\r\n"
			piece = buffer[sizeRoom-len(size) : sizeRoom+n]
			piece = append(piece, "\r\n"...)
			copy(piece, size)
		}
		ended := errors.Is(err, io.EOF)
		if chunked && ended {
			piece = append(appendFields(append(piece, "0\r\n"...), trailer()), "\r\n"...)
		}
		if len(piece) > 0 {
			if _, err := to.Write(piece); err != nil {
				return err
			}
		}
		if ended {
			return nil
		} else if err != nil {
			return err
		}
	}
}
