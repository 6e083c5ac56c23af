package access

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// account holds the streams. Its name is part of the stored format.
const account = "ALLCLEAR"

var (
	streams  = []string{"drain.>", "roll.>", "alert.>", "allclear.stored.>"}
	exported = []string{"$JS.API.DIRECT.GET.>", "$JS.API.CONSUMER.INFO.DRAIN.*", "$JS.API.CONSUMER.MSG.NEXT.DRAIN.*", "$JS.ACK.>", "allclear.request.>"}
)

// NATSConfig returns the accounts block of a NATS server for the users.
//
// Each user without the write right gets an account of their own. Permissions alone are not enough:
// NATS does not check a request's reply subject, so a reader could have a stored verdict sent to
// drain.complete.> for every subscriber in the same account. Making consumers is withheld for the
// like reason, since a push consumer delivers wherever it is told to.
func NATSConfig(users []User) string {
	var writers, others, exports []string
	for _, user := range users {
		if user.has(Write) {
			writers = append(writers, fmt.Sprintf("{user: %s, password: %s}", quote(user.Name), quote(user.Password)))
		} else {
			others = append(others, user.account())
		}
	}
	if len(others) > 0 {
		for _, subject := range streams {
			exports = append(exports, fmt.Sprintf("{stream: %s}", quote(subject)))
		}
		for _, subject := range exported {
			// A request may wait for longer than NATS's default of two minutes.
			exports = append(exports, fmt.Sprintf("{service: %s, response_type: stream, response_threshold: %s}", quote(subject), quote("1h")))
		}
	}
	return fmt.Sprintf("accounts {\n  %s {\n    jetstream: enabled\n    users: %s\n    exports: %s\n  }\n%s}\n",
		account, list(writers), list(exports), strings.Join(others, ""))
}

// services returns the subjects that the user may send requests to.
func (u User) services() []string {
	subjects := []string{"$JS.API.DIRECT.GET.ALLCLEAR_LOG", "$JS.API.DIRECT.GET.KV_ALLCLEAR_STATUS"}
	for _, name := range slices.Sorted(maps.Keys(u.Consumers)) {
		subjects = append(subjects, "$JS.API.CONSUMER.MSG.NEXT.DRAIN."+name,
			"$JS.ACK.DRAIN."+name+".>", "$JS.ACK.*.*.DRAIN."+name+".>")
	}
	verbs := []string{"audit"}
	if u.has(Request) {
		verbs = append(verbs, "wait", "drain", "check", "nodes", "cancel", "hook", "restore")
	}
	if u.has(Attest) {
		verbs = append(verbs, "attest")
	}
	for _, verb := range verbs {
		subjects = append(subjects, "allclear.request."+u.Name+".*.*."+verb)
	}
	return subjects
}

func (u User) account() string {
	var imports, allowed []string
	for _, subject := range streams {
		imports = append(imports, fmt.Sprintf("{stream: {account: %s, subject: %s}}", account, quote(subject)))
	}
	for _, subject := range u.services() {
		imports = append(imports, fmt.Sprintf("{service: {account: %s, subject: %s}}", account, quote(subject)))
		allowed = append(allowed, quote(subject))
	}
	// NATS itself would answer a consumer's info with "JetStream not enabled", so that request is mapped to another subject.
	var mappings []string
	for _, name := range slices.Sorted(maps.Keys(u.Consumers)) {
		info := quote("$JS.API.CONSUMER.INFO.DRAIN." + name)
		alias := quote("allclear.consumer." + name)
		imports = append(imports, fmt.Sprintf("{service: {account: %s, subject: %s}, to: %s}", account, info, alias))
		mappings = append(mappings, info+": "+alias)
		allowed = append(allowed, info, alias)
	}
	return fmt.Sprintf("  %s {\n    users: [{user: %s, password: %s, permissions: {publish: %s}}]\n    imports: %s\n    mappings: {%s}\n  }\n",
		quote(account+"_"+u.Name), quote(u.Name), quote(u.Password), list(allowed), list(imports), strings.Join(mappings, ", "))
}

func list(items []string) string {
	if len(items) == 0 {
		return "[]"
	}
	return "[\n      " + strings.Join(items, "\n      ") + "\n    ]"
}

func quote(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text) + `"`
}
