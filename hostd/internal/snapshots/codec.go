package snapshots

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// An object is a version byte and a zstd frame. In a bucket the frame is sealed with AES-256-GCM,
// together with the object's name, so that no object can pass for another.
const (
	objectVersion = 1
	// maxObject is above the manifest of the largest volume.
	maxObject = 4 << 20
)

// unreadable is the error of an object that no later try will read either. Its text follows the object's name.
type unreadable string

func (u unreadable) Error() string { return string(u) }

// Is makes every unreadable match errUnreadable.
func (unreadable) Is(target error) bool { return target == errUnreadable }

var errUnreadable = errors.New("unreadable")

const (
	errMissing  unreadable = "is missing"
	errDamaged  unreadable = "is damaged"
	errWrongKey unreadable = "is damaged, or was encrypted with another " + KeyVariable
)

// hash names a page or a chunk. The zero hash stands for zeros, which are not stored.
type hash [sha256.Size]byte

func (h hash) String() string { return hex.EncodeToString(h[:]) }

// MarshalText implements encoding.TextMarshaler.
func (h hash) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *hash) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(h)) {
		return errDamaged
	}
	_, err := hex.Decode(h[:], text)
	return err
}

// codec compresses objects. With keys it also seals them, and its hashes say nothing of their content.
type codec struct {
	hashKey []byte
	sealer  cipher.AEAD
}

func newSealingCodec(secret string) (codec, error) {
	keys, err := hkdf.Key(sha256.New, []byte(secret), nil, "rouse snapshots 1", 64)
	if err != nil {
		return codec{}, err
	}
	block, err := aes.NewCipher(keys[:32])
	if err != nil {
		return codec{}, err
	}
	sealer, err := cipher.NewGCMWithRandomNonce(block)
	return codec{keys[32:], sealer}, err
}

// These are made at their first use, and cannot fail with these options.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(2), zstd.WithWindowSize(1<<20))
		return encoder
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxObject))
		return decoder
	})
)

func (c codec) sum(data []byte) hash {
	mac := hmac.New(sha256.New, c.hashKey)
	mac.Write(data)
	return hash(mac.Sum(nil))
}

func (c codec) encode(name string, data []byte) []byte {
	object := []byte{objectVersion}
	if c.sealer == nil {
		return compressor().EncodeAll(data, object)
	}
	return c.sealer.Seal(object, nil, compressor().EncodeAll(data, nil), []byte(name))
}

func (c codec) decode(name string, object []byte) (data []byte, err error) {
	if len(object) < 2 {
		return nil, errDamaged
	}
	if object[0] != objectVersion {
		return nil, unreadable(fmt.Sprintf("has format %d, and this release reads %d", object[0], objectVersion))
	}
	frame := object[1:]
	if c.sealer != nil {
		if frame, err = c.sealer.Open(nil, nil, frame, []byte(name)); err != nil {
			return nil, errWrongKey
		}
	}
	if data, err = decompressor().DecodeAll(frame, nil); err != nil {
		return nil, errDamaged
	}
	return data, nil
}
