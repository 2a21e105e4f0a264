package example

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/valyala/fasthttp"
)

const blockBytes = 256 << 10

func serveCheck(ctx *fasthttp.RequestCtx) {
	id := ctx.URI().QueryString()
	sum := crc32.NewIEEE()
	if err := ctx.Request.BodyWriteTo(sum); err != nil {
		ctx.Error(err.Error(), fasthttp.StatusBadRequest)
		return
	}
	fmt.Fprintf(ctx, "%s %s %d %s", os.Getenv("FLY_APP_NAME"), id, sum.Sum32(), machineID())
	if !ctx.IsPost() {
		return
	}
	if err := recordPost(PostRecordPrefix + string(id) + "\n"); err != nil {
		ctx.Error(err.Error(), fasthttp.StatusInternalServerError)
	}
	if delay, err := time.ParseDuration(os.Getenv(PostDelay)); err == nil {
		time.Sleep(delay)
	}
}

func recordPost(line string) error {
	path := os.Getenv(RecordFile)
	if path == "" {
		_, err := os.Stdout.WriteString(line)
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(line)
	return errors.Join(err, file.Close())
}

func serveBytes(ctx *fasthttp.RequestCtx) {
	if !ctx.IsPost() {
		size, _ := strconv.Atoi(string(ctx.URI().QueryString()))
		ctx.SetBodyStream(&Filler{Left: max(size, 0)}, max(size, 0))
	} else if sum, err := Sum(ctx.RequestBodyStream()); err != nil {
		ctx.Error(err.Error(), fasthttp.StatusBadRequest)
	} else {
		fmt.Fprint(ctx, sum)
	}
}

// Sum returns the CRC-32 of all that r has.
func Sum(r io.Reader) (uint32, error) {
	sum := crc32.NewIEEE()
	_, err := io.CopyBuffer(sum, r, make([]byte, blockBytes))
	return sum.Sum32(), err
}

// Filler is the same Left bytes each time. They repeat at a prime period, so a piece that is
// dropped, doubled or moved changes their sum.
type Filler struct {
	Left   int
	block  []byte
	offset int
}

func (f *Filler) next(most int) []byte {
	const period = 251
	if f.block == nil {
		f.block = make([]byte, blockBytes+period)
		for i := range f.block {
			f.block[i] = byte(i % period)
		}
	}
	piece := f.block[f.offset%period:][:min(most, f.Left, blockBytes)]
	f.offset += len(piece)
	f.Left -= len(piece)
	return piece
}

func (f *Filler) Read(p []byte) (int, error) {
	if f.Left == 0 {
		return 0, io.EOF
	}
	return copy(p, f.next(len(p))), nil
}

// WriteTo saves a copy, and writes large pieces.
func (f *Filler) WriteTo(w io.Writer) (written int64, err error) {
	for n := 0; f.Left > 0 && err == nil; written += int64(n) {
		n, err = w.Write(f.next(blockBytes))
	}
	return written, err
}
