package machine

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

const (
	maxRuleBody     = 16 << 10
	maxRulePatterns = 64
)

// Rule answers some requests for an app, so that they neither wake it nor keep it awake. A
// request matches if it matches one entry in each list that has any.
type Rule struct {
	// Paths match the whole path without its query. A * stands for any text.
	Paths   []string `json:"paths,omitempty"`
	Methods []string `json:"methods,omitempty"`
	// UserAgents match any part of the User-Agent field, ignoring case.
	UserAgents []string `json:"user_agents,omitempty"`
	// Status is 200 by default.
	Status      int    `json:"status,omitempty"`
	Body        string `json:"body,omitempty"`
	ContentType string `json:"content_type,omitempty"`
	// Always makes the rule answer even while the app is awake.
	Always bool `json:"always,omitempty"`
}

// Matches reports whether the rule applies to a request.
func (r *Rule) Matches(method, path, userAgent []byte) bool {
	return emptyOrAny(r.Methods, func(want string) bool { return bytes.EqualFold(method, []byte(want)) }) &&
		emptyOrAny(r.Paths, func(pattern string) bool { return matchesPattern(pattern, path) }) &&
		emptyOrAny(r.UserAgents, func(part string) bool { return containsFold(userAgent, part) })
}

func emptyOrAny(wanted []string, matches func(string) bool) bool {
	return len(wanted) == 0 || slices.ContainsFunc(wanted, matches)
}

// matchesPattern never backtracks, since matching each part at its first occurrence loses no match.
func matchesPattern(pattern string, text []byte) bool {
	part, rest, starred := strings.Cut(pattern, "*")
	text, found := bytes.CutPrefix(text, []byte(part))
	if !starred {
		return found && len(text) == 0
	}
	for found {
		part, rest, starred = strings.Cut(rest, "*")
		if !starred {
			return bytes.HasSuffix(text, []byte(part))
		}
		_, text, found = bytes.Cut(text, []byte(part))
	}
	return false
}

// containsFold searches only as far as real user agents go, so that a huge one costs no more.
func containsFold(text []byte, part string) bool {
	const longest = 512
	for text = text[:min(len(text), longest)]; len(text) >= len(part); text = text[1:] {
		if text[0]|0x20 == part[0]|0x20 && bytes.EqualFold(text[:len(part)], []byte(part)) {
			return true
		}
	}
	return false
}

// Validate refuses a rule that would match everything or nothing, or could not be answered.
func (r *Rule) Validate() error {
	all := slices.Concat(r.Paths, r.Methods, r.UserAgents)
	switch {
	case len(all) == 0 || slices.Contains(all, ""):
		return errors.New("a rule needs a path, a method or a user_agent that is not empty")
	case slices.ContainsFunc(r.Paths, func(path string) bool { return path[0] != '/' && path[0] != '*' || strings.ContainsAny(path, "? ") }):
		return fmt.Errorf(`a rule has the paths %q: write each like "/health" or "*.php", with no query`, r.Paths)
	case slices.ContainsFunc(r.Methods, func(method string) bool { return !httpguts.ValidHeaderFieldName(method) }):
		return fmt.Errorf(`a rule has the methods %q: write them like ["GET", "HEAD"]`, r.Methods)
	case slices.ContainsFunc(r.UserAgents, func(part string) bool { return strings.ContainsAny(part, "*|") }):
		return fmt.Errorf(`a rule has the user agents %q: each is a plain part of the name, so write them like ["bot", "UptimeRobot"]`, r.UserAgents)
	case r.Status != 0 && (r.Status < 200 || r.Status > 599 || r.Status/100 == 3):
		return fmt.Errorf("a rule has the status %d: use a 2xx, a 4xx or a 5xx", r.Status)
	case r.Body != "" && (r.Status == 204 || r.Status == 205):
		return fmt.Errorf("a rule with the status %d can have no body", r.Status)
	case !httpguts.ValidHeaderFieldValue(r.ContentType):
		return fmt.Errorf("a rule's content_type %q is not valid", r.ContentType)
	}
	return errors.Join(checkRange("the size of a rule's body", len(r.Body), maxRuleBody), checkRange("the number of a rule's patterns", len(all), maxRulePatterns))
}
