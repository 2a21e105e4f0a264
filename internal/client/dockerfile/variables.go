package dockerfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Get implements shell.EnvGetter.
func (s *stage) Get(name string) (string, bool) {
	if value, found := s.env[name]; found {
		return value, true
	}
	value, found := s.args[name]
	return value, found
}

// Keys implements shell.EnvGetter.
func (s *stage) Keys() []string {
	return slices.AppendSeq(slices.Collect(maps.Keys(s.env)), maps.Keys(s.args))
}

// expand removes a word's quotes and replaces its variables. It fails for a variable that has
// neither a value nor a default, since the base image or the build may give it one.
func (r *reader) expand(word string) (string, error) {
	expanded, unset, err := r.lexer.ProcessWord(word, r.current)
	if err != nil {
		return "", err
	}
	for _, name := range slices.Sorted(maps.Keys(unset)) {
		hasDefault := strings.Contains(word, "${"+name+":-") || strings.Contains(word, "${"+name+"-")
		if !hasDefault {
			return "", fmt.Errorf("the Dockerfile gives $%s no value", name)
		}
	}
	return expanded, nil
}

// setArgs follows ARG. An argument without a value takes the one from before the first FROM.
func (r *reader) setArgs(words []string) {
	for _, word := range words {
		name, written, hasValue := strings.Cut(word, "=")
		value, known := r.global.args[name]
		if hasValue {
			expanded, err := r.expand(written)
			value = expanded
			known = err == nil
		}
		if known {
			r.current.args[name] = value
		}
	}
}

// setEnv follows ENV, for which the parser gives a name, a value and a separator for each variable.
// Every value is expanded with the variables from before the instruction.
func (r *reader) setEnv(words []string) {
	env := maps.Clone(r.current.env)
	for i := 0; i+1 < len(words); i += 3 {
		value, err := r.expand(words[i+1])
		env[words[i]] = value
		if err != nil { // an instruction that uses the variable reports it
			delete(env, words[i])
		}
	}
	r.current.env = env
}
