package podrules

import (
	"strings"
	"testing"

	"github.com/allclear-io/allclear/events"
)

func TestABadFileIsRefusedByLine(t *testing.T) {
	for file, want := range map[string]string{
		"":                       "line 1: the file has no rules",
		"rules:\n- drain: later": "line 2: drain:",
		"rules:\n- drain: wait\n  selector: 'a in'":  "line 3: selector:",
		"rules:\n- drain: wait\n- namespace: a":      "line 3: a rule needs",
		"rules:\n- order: 1\n  namspace: a":          "line 3: namspace:",
		"rules:\n- order: 1.5":                       "line 2: order:",
		"rules:\n- order: 1\n  order: 2":             "line 3: order: it is given twice",
		"rules:\n- order: 1\n  selector: {app: web}": "line 3: selector: it takes one value",
		"rules:\n- order: 1\n\tdrain: wait":          "line ",
	} {
		if _, err := Compile([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", file, err, want)
		}
	}
}

func TestTheFirstRuleThatSaysSomethingDecidesIt(t *testing.T) {
	compiled, err := Compile([]byte("rules: [{namespace: lab, drain: skip}, {selector: 'app in (db)', order: 0}, {namespace: shop, drain: wait, order: 7}]"))
	if err != nil {
		t.Fatal(err)
	}
	rules, err := Load(compiled)
	var marks events.Marks
	if rules.Mark(&marks, "shop", map[string]string{"app": "db"}); err != nil || marks != (events.Marks{Rule: "rule 3 of --rules", RuleDrain: "wait"}) {
		t.Fatalf("got %+v, %v", marks, err)
	}
}
