package node

import (
	"encoding/binary"
	"log/slog"
	"strings"
	"testing"

	"rouse/hostd/hostdtest"
	"rouse/internal/client"
	. "rouse/internal/lab/testenv"
	"rouse/internal/model/machine"
)

// startWithToken starts a node whose admin.token has this content.
func startWithToken(t *testing.T, content string) (*Node, error) {
	config := DefaultConfig()
	config.Dir = t.TempDir()
	config.HTTP = "127.0.0.1:0"
	config.API = "127.0.0.1:0"
	config.Drivers = []string{string(machine.Container)}
	config.FakeDriver = hostdtest.NewDriver(t, nil)
	config.Logger = slog.New(slog.DiscardHandler)
	WriteFiles(t, config.Dir, map[string]string{"admin.token": content})
	n, err := Start(t.Context(), config)
	if err == nil {
		t.Cleanup(func() { _ = n.Shutdown(t.Context()) })
	}
	return n, err
}

func TestADamagedTokenFileIsRefusedByName(t *testing.T) {
	const token = "correct-horse-battery"
	for name, content := range map[string]string{
		"zeros":              strings.Repeat("\x00", 51),
		"zeros at the end":   token + "\x00\x00\x00\x00",
		"erased flash":       strings.Repeat("\xff", 51),
		"control characters": token + "\x1b[A\n",
		"unmarked UTF-16":    UTF16(binary.LittleEndian, token),
		"empty":              "",
	} {
		t.Run(name, func(t *testing.T) {
			_, err := startWithToken(t, content)
			ErrorContains(t, err, "admin.token", "delete it")
		})
	}
}

func TestATokenThatAPersonWroteWorks(t *testing.T) {
	const token = "correct-horse-battery"
	type written struct{ content, sent string }
	cases := map[string]written{
		"one letter":         {"aaaaaaaaaaaaaaaa", "aaaaaaaaaaaaaaaa"},
		"punctuation":        {"  p@ss/w0rd+$%&\"'=#!~ \n\n", "p@ss/w0rd+$%&\"'=#!~"},
		"Cyrillic":           {"секретное\n", "секретное"},
		"Latin-1":            {"sch\xf6nes-passw\xf6rtchen\n", "sch\xf6nes-passw\xf6rtchen"},
		"sent with its mark": {"\ufeff" + token + "\n", "\ufeff" + token},
	}
	for form, saved := range AsEditorsSave(token + "\n") {
		cases[form] = written{saved, token}
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			n, err := startWithToken(t, c.content)
			Check(t, err)
			admin := client.New(n.APIURL(), c.sent)
			defer admin.Close()
			_, err = admin.Apps(t.Context())
			Check(t, err)
		})
	}
}
