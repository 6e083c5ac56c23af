package events

import (
	"fmt"
	"strings"
)

// OutcomeStream is the JetStream stream that holds each drain's outcome once.
const OutcomeStream = "DRAIN"

// Subject returns where a drain of the target is announced when it enters the state.
func Subject(state State, cluster string, target Target) string {
	kind := string(target.Kind)
	if target.Old {
		kind += "-old"
	}
	tokens := []string{"drain", string(state), Token(cluster), kind}
	if target.Namespace != "" {
		tokens = append(tokens, Token(target.Namespace))
	}
	return strings.Join(append(tokens, encode(target.Name, true)), ".")
}

// Token encodes text as exactly one subject token, with no wildcard in it.
func Token(text string) string { return encode(text, false) }

func encode(text string, keepDots bool) string {
	if text == "" {
		return "%" // a token cannot be empty, and no text encodes to this
	}
	var out strings.Builder
	for i := range len(text) {
		c := text[i]
		plain := c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || c == '_' || c == '-'
		loneDot := c == '.' && i > 0 && i < len(text)-1 && text[i-1] != '.' && text[i+1] != '.'
		if plain || keepDots && loneDot {
			out.WriteByte(c)
		} else {
			fmt.Fprintf(&out, "%%%02X", c)
		}
	}
	return out.String()
}
