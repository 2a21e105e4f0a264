package dotenv

import (
	"fmt"
	"strings"
	"testing"

	. "rouse/internal/lab/testenv"
)

func TestValuesAreReadAsWritten(t *testing.T) {
	for text, want := range map[string]string{
		"A=b":                            "b",
		"export A = b c \r\n":            "b c",
		"# note\n\n  # more\nA=b # why":  "b",
		"A=p#ss$word${X}=":               "p#ss$word${X}=",
		"A=#fff":                         "#fff",
		"A= # none":                      "",
		"A=":                             "",
		`A="x\n\"y\" # $z" # why`:        "x\n\"y\" # $z",
		`A='x\n'`:                        `x\n`,
		"A=\"one\ntwo\"\n":               "one\ntwo",
		"A=\"\"\"one\n\"two\" \\n\"\"\"": "one\n\"two\" \\n",
		"A=first\nA=it's":                "it's",
	} {
		values, _, err := Parse(text)
		Check(t, err)
		Same(t, fmt.Sprintf("%q", text), values, map[string]string{"A": want})
	}
}

func TestAnErrorShowsNoValue(t *testing.T) {
	for _, text := range []string{"A='1\n'\nhunter2", "A=1\n\nB=\"hunter2", "\n\nB='hunter2' x"} {
		_, _, err := Parse(text)
		ErrorContains(t, err, "line 3")
		Equal(t, "the value is shown", strings.Contains(err.Error(), "hunter2"), false)
	}
}

func TestAReferenceGivesAWarningUnlessItIsMeantAsText(t *testing.T) {
	for value, warns := range map[string]bool{
		`${B}`: true, `"x${B:-c}"`: true, `$HOME/x`: true, `"""${B}"""`: true, `"\\${B}"`: true,
		`'${B}'`: false, `"\${B}"`: false, `pa$$word`: false, `$2b$10$Abc`: false, `x # ${B}`: false,
	} {
		_, warnings, err := Parse("\nA=" + value)
		Check(t, err)
		Equal(t, "a warning for "+value, len(warnings) == 1 && strings.HasPrefix(warnings[0], "line 2: A "), warns)
	}
}
