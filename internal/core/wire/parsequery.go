package wire

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/text/when"
)

// Parameters are those that ParseQuery reads.
var Parameters = []string{
	"cluster", "namespace", "target", "search", "workload", "blocker", "killed", "harmed", "evidence", "by", "state",
	"since", "until", "zone", "before", "limit", "group-by",
}

// ParseQuery reads a query from HTTP parameters, or from flags of the same names.
func ParseQuery(values url.Values, now time.Time) (Query, error) {
	q := Query{
		Cluster:  values.Get("cluster"),
		Search:   values.Get("search"),
		Workload: values.Get("workload"),
		Blocker:  values.Get("blocker"),
		By:       values.Get("by"),
		Before:   values.Get("before"),
	}
	err := cmp.Or(
		parseSwitch(&q.Killed, "killed", values),
		parseSwitch(&q.Harmed, "harmed", values),
		q.parseGrouping(values.Get("group-by")),
		q.parsePeriod(values, now),
		q.parseStates(values.Get("state")),
		q.parseEvidence(values.Get("evidence")),
		q.parseTarget(values.Get("target"), values.Get("namespace")),
		q.parseLimit(values.Get("limit")),
	)
	return q, err
}

func parseSwitch(field *bool, name string, values url.Values) error {
	on, err := strconv.ParseBool(cmp.Or(values.Get(name), "false"))
	if err != nil {
		return Usagef("%s %q: use true or false", name, values.Get(name))
	}
	*field = on
	return nil
}

func (q *Query) parseGrouping(text string) error {
	q.GroupBy = Grouping(text)
	if q.GroupBy != "" && q.GroupBy != ByNamespace {
		return Usagef("group-by %q: use namespace", text)
	}
	return nil
}

func (q *Query) parsePeriod(values url.Values, now time.Time) (err error) {
	if name := values.Get("zone"); name != "" {
		zone, err := time.LoadLocation(name)
		if err != nil {
			return Usagef("zone %q is not a time zone, such as Europe/Berlin", name)
		}
		now = now.In(zone)
	}
	if text := values.Get("since"); text != "" {
		q.Since, _, err = when.Time(text, now)
		if err != nil {
			return Usagef("since: %v", err)
		}
	}
	if text := values.Get("until"); text != "" {
		_, q.Until, err = when.Time(text, now)
		if err != nil {
			return Usagef("until: %v", err)
		}
		if q.Until.Before(q.Since) {
			return Usagef("until is before since")
		}
	}
	return nil
}

func (q *Query) parseStates(text string) error {
	for name := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		state := events.State(strings.ReplaceAll(strings.ToLower(name), "-", "_"))
		switch {
		case state == "open":
			q.States = append(q.States, events.Draining, events.Waiting)
		case state.Ended() || state == events.Draining || state == events.Waiting:
			q.States = append(q.States, state)
		default:
			return Usagef("state %q: use open, draining, waiting, complete, timed_out, cancelled or failed", name)
		}
	}
	return nil
}

func (q *Query) parseEvidence(text string) error {
	q.Evidence = events.Evidence(text)
	if !slices.Contains([]events.Evidence{"", events.Confirmed, events.Attested, events.Presumed}, q.Evidence) {
		return Usagef("evidence %q: use confirmed, attested or presumed", text)
	}
	return nil
}

func (q *Query) parseTarget(text, namespace string) (err error) {
	if text != "" {
		q.Target, err = events.ParseTarget(text)
		if err != nil {
			return Usagef("%v", err)
		}
	}
	if !strings.Contains(text, "/") {
		q.Target.Kind = "" // a bare name is looked for among all kinds
	}
	q.Target.Namespace = namespace
	return nil
}

func (q *Query) parseLimit(text string) error {
	limit, err := strconv.Atoi(cmp.Or(text, "100"))
	if err != nil || limit < 0 {
		return Usagef("limit %q is not a count", text)
	}
	q.Limit = limit
	return nil
}
