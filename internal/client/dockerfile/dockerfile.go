// Package dockerfile reads from a Dockerfile, without building it, what an app's config has to
// repeat. It cannot see what a base image from a registry declares.
package dockerfile

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/moby/buildkit/frontend/dockerfile/command"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"rouse/internal/base/textfile"
	"rouse/internal/model/imageref"
)

const maxBytes = 4 << 20

// Image is what a Dockerfile's last stage declares, together with the stages that it is built on.
type Image struct {
	imageref.Declared
	// Port is the first TCP port of the last EXPOSE that has one, or 0.
	Port int
	// Warnings has a line for each instruction that was left out, with the reason.
	Warnings []string
}

// stage is the state of a build after some of a stage's instructions.
type stage struct {
	Image
	shell []string
	// args and env hold the values of ARG and ENV. ENV wins.
	args, env map[string]string
}

// reader follows the stages of one Dockerfile.
type reader struct {
	lexer *shell.Lex
	// global holds the arguments before the first FROM.
	global, current *stage
	named           map[string]*stage
}

// Read reads the Dockerfile at path. An instruction that it cannot follow gives a warning, since
// the builder is the judge of a Dockerfile.
func Read(path string) (Image, error) {
	text, err := textfile.ReadASCII(path, maxBytes)
	if err != nil {
		return Image{}, err
	}
	parsed, err := parser.Parse(strings.NewReader(text))
	if err != nil {
		return Image{Warnings: []string{fmt.Sprintf("%s: nothing is taken from it: %v", placeOf(path, err), err)}}, nil
	}
	global := &stage{shell: imageref.DefaultShell(), args: map[string]string{}, env: map[string]string{}}
	r := reader{lexer: shell.NewLex(parsed.EscapeToken), global: global, current: global, named: map[string]*stage{}}
	var malformed []string // these count in any stage, since they may hide which stages count
	for _, node := range parsed.AST.Children {
		words := wordsOf(node)
		if err := checkForm(node, words); err != nil {
			malformed = append(malformed, fmt.Sprintf("%s:%d: %v", path, node.StartLine, err))
		}
		if err := r.follow(node, words); err != nil {
			warning := fmt.Sprintf("%s:%d: %s is left out: %v", path, node.StartLine, strings.ToUpper(node.Value), err)
			r.current.Warnings = append(r.current.Warnings, warning)
		}
	}
	image := r.current.Image
	image.Warnings = append(malformed, image.Warnings...)
	return image, nil
}

// placeOf returns the file and, if the parser knows it, the line of a syntax error.
func placeOf(path string, err error) string {
	located, found := errors.AsType[*parser.LocationError](err)
	if !found || len(located.Locations) == 0 || len(located.Locations[0]) == 0 {
		return path
	}
	return fmt.Sprintf("%s:%d", path, max(located.Locations[0][0].Start.Line, 1))
}

func wordsOf(node *parser.Node) (words []string) {
	for next := node.Next; next != nil; next = next.Next {
		words = append(words, next.Value)
	}
	return words
}

// checkForm refuses an unknown instruction, and a FROM that no builder would accept. Its errors
// spell out invisible characters, such as the no-break spaces of text copied from a web page.
func checkForm(node *parser.Node, words []string) error {
	instruction := strings.ToLower(node.Value)
	if _, known := command.Commands[instruction]; !known {
		return fmt.Errorf("the line is left out: there is no such instruction as %+q", node.Value)
	}
	wellFormed := len(words) == 1 || len(words) == 3 && strings.EqualFold(words[1], "AS")
	invisible := strings.ContainsFunc(strings.Join(words, ""), func(r rune) bool { return !unicode.IsPrint(r) })
	if instruction == command.From && (!wellFormed || invisible) {
		return fmt.Errorf("a stage may be left out, since %+q is not FROM IMAGE or FROM IMAGE AS NAME", node.Original)
	}
	return nil
}

func (r *reader) follow(node *parser.Node, words []string) (err error) {
	switch instruction := strings.ToUpper(node.Value); {
	case instruction == "HEALTHCHECK":
		r.current.Healthcheck, err = readHealthcheck(node, words, r.current.shell)
	case len(words) == 0:
	case instruction == "FROM":
		r.beginStage(words)
	case instruction == "ARG":
		r.setArgs(words)
	case instruction == "ENV":
		r.setEnv(words)
	case instruction == "SHELL":
		r.current.shell = words
	case instruction == "STOPSIGNAL":
		r.current.StopSignal, err = r.expand(words[0])
	case instruction == "VOLUME":
		err = r.addVolumes(words)
	case instruction == "EXPOSE":
		err = r.expose(words)
	}
	return err
}

// beginStage follows FROM BASE [AS NAME].
func (r *reader) beginStage(words []string) {
	next := stage{shell: imageref.DefaultShell(), args: map[string]string{}, env: map[string]string{}}
	baseName, _, _ := r.lexer.ProcessWord(words[0], r.global) // a name that does not expand is no stage's
	if base := r.named[strings.ToLower(baseName)]; base != nil {
		next = *base
		next.args = maps.Clone(base.args)
		next.env = maps.Clone(base.env)
		next.Volumes = slices.Clone(base.Volumes)
		next.Warnings = slices.Clone(base.Warnings)
	}
	r.current = &next
	if len(words) > 2 && strings.EqualFold(words[1], "AS") {
		r.named[strings.ToLower(words[2])] = r.current
	}
}

func (r *reader) addVolumes(words []string) (failed error) {
	for _, word := range words {
		path, err := r.expand(word)
		if err == nil && (path == "" || strings.HasPrefix(path, "[")) {
			err = errors.New(`write it like VOLUME /data, or VOLUME ["/data"] with double quotes`)
		}
		if err != nil {
			failed = err
		} else if !slices.Contains(r.current.Volumes, path) {
			r.current.Volumes = append(r.current.Volumes, path)
		}
	}
	return failed
}

func (r *reader) expose(words []string) error {
	for _, word := range words {
		expanded, err := r.expand(word)
		if err != nil {
			return err
		}
		ports, protocol, _ := strings.Cut(expanded, "/")
		first, _, _ := strings.Cut(ports, "-")
		port, err := strconv.ParseUint(first, 10, 16)
		if err != nil {
			return fmt.Errorf("%q is not a port", expanded)
		}
		tlsBesidePlain := port == 443 && r.current.Port != 0 // the edge ends TLS, and speaks plain HTTP to the app
		if !strings.EqualFold(protocol, "udp") && !tlsBesidePlain {
			r.current.Port = int(port)
			break
		}
	}
	return nil
}
