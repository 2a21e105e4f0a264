package dockerfile

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
)

func read(t *testing.T, text string) Image {
	t.Helper()
	dir := t.TempDir()
	WriteFiles(t, dir, map[string]string{"Dockerfile": text})
	image, err := Read(filepath.Join(dir, "Dockerfile"))
	Check(t, err)
	return image
}

func summary(image Image) string {
	text := fmt.Sprintf("%d %q %q", image.Port, image.StopSignal, image.Volumes)
	if c := image.Healthcheck; c != nil {
		text += fmt.Sprintf(" %q %s %s %s", c.Command, c.Interval, c.Timeout, c.GracePeriod)
	}
	return text
}

func TestOnlyTheLastStageAndItsBasesCount(t *testing.T) {
	const stages = `ARG BASE=Runtime
FROM alpine AS runtime
VOLUME /data
STOPSIGNAL SIGQUIT
EXPOSE 80
HEALTHCHECK CMD ["ok"]
FROM runtime AS test
VOLUME /coverage $UNSET
STOPSIGNAL 9
`
	for last, want := range map[string]string{
		"FROM scratch": `0 "" []`,
		"FROM --platform=linux/amd64 $BASE\nVOLUME /data /b": `80 "SIGQUIT" ["/data" "/b"] ["ok"] 30s 30s 0s`,
		"from runtime\nhealthcheck none\nstopsignal TERM":    `80 "TERM" ["/data"]`,
	} {
		image := read(t, stages+last)
		Equal(t, last, summary(image), want)
		Equal(t, "warnings", strings.Join(image.Warnings, "\n"), "")
	}
}

func TestInstructionsAreReadAsDockerReadsThem(t *testing.T) {
	for text, want := range map[string]string{
		"HEALTHCHECK --interval=1m --retries=3 \\\n# why\n  --timeout=3s --start-period=5s CMD curl -f :$PORT \\\n|| exit 1": `0 "" [] ["/bin/sh" "-c" "curl -f :$PORT || exit 1"] 1m0s 3s 5s`,
		"SHELL [\"bash\", \"-ec\"]\nHEALTHCHECK CMD true":                                                                    `0 "" [] ["bash" "-ec" "true"] 30s 30s 0s`,
		`VOLUME ["/my data", "/b"]`:                                         `0 "" ["/my data" "/b"]`,
		"ARG P=3000\nENV A=/srv B=\"x\"\nENV C $A/$B\nVOLUME $C\nEXPOSE $P": `3000 "" ["/srv/x"]`,
		"VOLUME /v\nEXPOSE 80\nEXPOSE 443":                                  `80 "" ["/v"]`,
		"VOLUME ${DIR:-/data}\nEXPOSE 53/udp 8000-8005 9000":                `8000 "" ["/data"]`,
		"RUN <<END\nVOLUME /no\nEND\n# VOLUME /no\nONBUILD VOLUME /no":      `0 "" []`,
	} {
		for form, saved := range AsEditorsSave("FROM scratch\n" + text + "\n") {
			image := read(t, saved)
			Equal(t, text+" as "+form, summary(image), want)
			Equal(t, "warnings", strings.Join(image.Warnings, "\n"), "")
		}
	}
}

func TestWhatCannotBeFollowedIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"VOLUME $PGDATA":   "Dockerfile:2: VOLUME is left out: the Dockerfile gives $PGDATA no value",
		"VOLUME ['/data']": "double quotes",
		"FROM a\u00a0AS\u00a0b\nVOLUME /data\nFROM b": `Dockerfile:2: a stage may be left out, since "FROM a\u00a0AS`,
		"VOLUMES /data":                     "no such instruction",
		"HEALTHCHECK --interval=5 CMD true": `--interval is "5"`,
		"HEALTHCHECK curl localhost":        "write HEALTHCHECK CMD",
		"RUN <<END":                         "Dockerfile:2: nothing is taken from it: unterminated heredoc",
	} {
		image := read(t, "FROM postgres\n"+text+"\n")
		Equal(t, text, summary(image), `0 "" []`)
		Contains(t, strings.Join(image.Warnings, "\n"), want)
	}
}
