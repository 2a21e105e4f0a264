package configfile

import (
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	tabIndent = regexp.MustCompile(`^[ -]*\t`)
	// oddSpaceInSyntax matches an odd space in a line's indentation, or beside the colon after its key.
	oddSpaceInSyntax = regexp.MustCompile(`^[ \t-]*(?:(?:[\w.-]+: *)?[` + oddSpaces + `]|[\w.-]+[` + oddSpaces + `]+:)`)
	anyOddSpace      = regexp.MustCompile(`[\t` + oddSpaces + `]`)
)

// blameSpace looks for a tab or an odd space that caused a syntax error, since the parser names
// neither, and often gives another line. It returns the suspect nearest to that line.
func (f *File) blameSpace(syntaxErr error, near int) (blamed remark, found bool) {
	err := yaml.Unmarshal(anyOddSpace.ReplaceAll(f.data, []byte(" ")), new(yaml.Node))
	if err != nil && err.Error() == syntaxErr.Error() {
		return blamed, false // plain spaces would not help
	}
	for i, written := range strings.Split(string(f.data), "\n") {
		line := i + 1
		if found && line-near >= near-blamed.line {
			break
		}
		if tabIndent.MatchString(written) {
			blamed = remark{line, "this line is indented with a tab, which YAML does not allow: use spaces"}
		} else if oddSpaceInSyntax.MatchString(written) {
			blamed = remark{line, hasOddSpace}
		}
		found = blamed.line > 0
	}
	return blamed, found
}

// refuseOddSpace refuses an odd space that stands for a plain one. YAML takes it for a letter,
// so the file is valid, but a key moves to another table or gets another name.
func (f *File) refuseOddSpace(scalar *yaml.Node) {
	unquoted := scalar.Style == 0
	if unquoted && strings.ContainsAny(scalar.Value, oddSpaces) && oddSpaceInSyntax.MatchString(f.lineText(scalar.Line)) {
		f.fail(scalar.Line, hasOddSpace)
	}
}
