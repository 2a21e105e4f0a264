package cli

import (
	"encoding/binary"
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
)

func TestSecretsOnStandardInputAreReadAsEditorsSaveThem(t *testing.T) {
	c := startNode(t)
	digests := func() (all string) {
		list, err := c.Secrets(t.Context(), "shop")
		Check(t, err)
		for _, secret := range list.Secrets {
			all += secret.Name + "=" + secret.Digest + " "
		}
		return all
	}
	rouse(t, 0, "secrets", "set", "--stage", "-a", "shop", "A=é😀", "B=2")
	want := digests()
	for form, saved := range AsEditorsSave("A=é😀\nB=2\n") {
		_, err := rouseWithInput(t, strings.NewReader(saved), "secrets", "import", "--stage", "-a", "shop")
		Check(t, err)
		Equal(t, "the secrets from "+form, digests(), want)
	}
	_, err := rouseWithInput(t, strings.NewReader(UTF16(binary.LittleEndian, "\ufeffé😀\r\n")), "secrets", "set", "--stage", "-a", "shop", "A=-")
	Check(t, err)
	Equal(t, "the secrets after one value in UTF-16", digests(), want)
}

func TestAnImportThatIsNotTextIsRefusedWithTheCause(t *testing.T) {
	startNode(t)
	for input, want := range map[string]string{
		"A=1\nB=hunter2\xe9":                          "not UTF-8",
		UTF16(binary.LittleEndian, "\nB=hunter2")[1:]: "NUL",
	} {
		_, err := rouseWithInput(t, strings.NewReader(input), "secrets", "import", "-a", "shop")
		ErrorContains(t, err, "standard input:", want, "save it as UTF-8")
		Equal(t, "the value is shown", strings.Contains(err.Error(), "hunter2"), false)
	}
}

func TestAnImportWarnsThatItExpandsNothing(t *testing.T) {
	startNode(t)
	output, err := rouseWithInput(t, strings.NewReader("HOST=db\nURL=pg://${HOST}/hunter2\n"), "secrets", "import", "--stage", "-a", "shop")
	Check(t, err)
	Contains(t, output, "warning: line 2", "URL", "as typed")
	Equal(t, "the value is shown", strings.Contains(output, "hunter2"), false)
}
