package imagebuild

import (
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
)

func TestSecretsAreMaskedHoweverTheOutputIsSplit(t *testing.T) {
	var out strings.Builder
	w := newMaskingWriter(&out, []Secret{{Value: "abc"}, {Value: "abcdef\r\nsecond\n"}, {Value: ""}})
	for _, b := range []byte("#1 abcdef\n#1 second\rend abc") {
		_, err := w.Write([]byte{b})
		Check(t, err)
	}
	Check(t, w.flush())
	Equal(t, "the output", out.String(), "#1 ***\n#1 ***\rend ***")
}
