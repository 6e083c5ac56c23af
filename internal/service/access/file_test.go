package access

import (
	"strings"
	"testing"
)

func TestAPasswordStaysAsTyped(t *testing.T) {
	for _, password := range []string{"84721e59", "0123", "yes", "null", "0x1F", "1.10", "2026-01-01"} {
		users, err := parse([]byte("\ufeffusers:\r\n  - name: a\r\n    password: " + password + "\r\n    rights: [read]\r\n---\r\n"))
		if err != nil || !Accepts(users, "a", password) {
			t.Errorf("%s does not log in: %v, %v", password, users, err)
		}
	}
}

func TestAFaultNamesItsLineAndNoPassword(t *testing.T) {
	const user = "users:\n  - {name: a, password: hunter2, rights: [read]}\n"
	for text, want := range map[string]string{
		user + "---\n" + user: "line 3: a second document",
		user + "  - {name: b, password: x,hunter2, rights: [read]}":  "line 3: a key is none of",
		user + "  - {name: b, password: !hunter2 x, rights: [read]}": "line 3: text that begins with !",
		user + "  - name: b\n    password: ! hunter2":                "line 4: text that begins with !",
		user + "  - name: b\n    password: &hunter2 x":               "line 4: text that begins with &",
		user + "  - {name: a, password: hunter2, rights: [read]}":    "line 3: user 2: the name must be unique",
		user + "  - name: b\n    name: c":                            "line 4",
	} {
		if _, err := parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q, for:\n%s", err, want, text)
		}
	}
}
