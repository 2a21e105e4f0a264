package imagebuild

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
)

// Secret is what a build's RUN --mount=type=secret,id=ID may read.
type Secret struct {
	ID    string
	Value string
	// File, if set, holds Value, and the builder reads it from there.
	File string
}

// passSecrets returns the builder's arguments and variables for some secrets. Values go in the
// environment, which other users cannot read, and which leaves no file behind if the build is killed.
func passSecrets(secrets []Secret) (args, env []string) {
	for i, secret := range secrets {
		if secret.File != "" {
			args = append(args, fmt.Sprintf("--secret=id=%s,src=%s", secret.ID, secret.File))
			continue
		}
		variable := fmt.Sprint("ROUSE_BUILD_SECRET_", i)
		args = append(args, fmt.Sprintf("--secret=id=%s,env=%s", secret.ID, variable))
		env = append(env, variable+"="+secret.Value)
	}
	return args, env
}

// maskingWriter hides secrets in a build's output, where a RUN step may print them. It passes on
// whole lines, so that no secret slips through in two writes.
type maskingWriter struct {
	out     io.Writer
	masks   *strings.Replacer
	pending []byte
}

// newMaskingWriter masks each line of a secret by itself, since builders put a prefix before every line.
func newMaskingWriter(out io.Writer, secrets []Secret) *maskingWriter {
	var lines []string
	for _, secret := range secrets {
		for line := range strings.FieldsFuncSeq(secret.Value, func(r rune) bool { return r == '\r' || r == '\n' }) {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	slices.SortFunc(lines, func(a, b string) int { return cmp.Compare(len(b), len(a)) }) // one may begin with another
	var pairs []string
	for _, line := range lines {
		if line != "" {
			pairs = append(pairs, line, "***")
		}
	}
	return &maskingWriter{out: out, masks: strings.NewReplacer(pairs...)}
}

func (w *maskingWriter) Write(p []byte) (int, error) {
	end := bytes.LastIndexAny(p, "\r\n") + 1
	w.pending = append(w.pending, p[:end]...)
	var err error
	if end > 0 {
		err = w.flush()
	}
	w.pending = append(w.pending, p[end:]...)
	return len(p), err
}

func (w *maskingWriter) flush() error {
	_, err := w.masks.WriteString(w.out, string(w.pending))
	w.pending = w.pending[:0]
	return err
}
