package wire

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/allclear-io/allclear/events"
)

// Option is a row of Options: a flag that sets part of a drain's policy.
type Option struct {
	Name, Help string
	// Acting is set if a command that only waits does not take it.
	Acting bool
	Value
	// strict, if set, is the value with which exit 0 says the most, and which an open drain may lack.
	strict string
	// applies says why a policy that uses the option makes no sense for the target. Without it, any target will do.
	applies func(events.Target, events.Policy) error
	// movesWork is set if it says how work is moved off a node.
	movesWork bool
	// adapt, if set, fits the request's policy to its target.
	adapt func(*Request)
}

// Value ties an option to its field in the policy.
type Value struct {
	Type ValueType
	// Default is the text that leaves the policy as it is.
	Default string
	// Get returns the field as messages show it.
	Get func(events.Policy) string
	// Set takes the text that was given, or says what is wrong with it.
	Set func(*events.Policy, string) error
}

// ValueType is what a flag takes.
type ValueType int

// The types.
const (
	Switch ValueType = iota
	Duration
	Integer
	Text
	// RulesFile is a path. Set takes the rules that were compiled from that file.
	RulesFile
)

const switchedOn, switchedOff = "true", "false"

// onIf is a switch that is on if the field is set.
func onIf(field func(*events.Policy) *bool) Value { return newSwitch(field, false) }

// onUnless is a switch that is on by default. Its field says that it is off, so that the zero policy has the defaults.
func onUnless(field func(*events.Policy) *bool) Value { return newSwitch(field, true) }

func newSwitch(field func(*events.Policy) *bool, byDefault bool) Value {
	return Value{
		Type:    Switch,
		Default: strconv.FormatBool(byDefault),
		Get:     func(p events.Policy) string { return strconv.FormatBool(*field(&p) != byDefault) },
		Set: func(p *events.Policy, text string) error {
			on, err := strconv.ParseBool(text)
			*field(p) = on != byDefault
			return err
		},
	}
}

func (o Option) differs(a, b events.Policy) bool { return o.Get(a) != o.Get(b) }

// differing returns the options in which two policies differ, by name.
func differing(a, b events.Policy) []Option {
	var options []Option
	for _, option := range Options {
		if option.differs(a, b) {
			options = append(options, option)
		}
	}
	slices.SortFunc(options, func(x, y Option) int { return cmp.Compare(x.Name, y.Name) })
	return options
}

// Flags returns the policy as the values of the flags that set it.
func Flags(p events.Policy) map[string]string {
	values := map[string]string{}
	for _, option := range Options {
		values[option.Name] = option.Get(p)
	}
	return values
}

// Gives reports whether the caller set the option, with a flag or in a file.
func (r *Request) Gives(option string) bool {
	return r.Names(option) || slices.Contains(r.Defaults, option)
}

// Names reports whether the caller gave the option as a flag.
func (r *Request) Names(option string) bool { return slices.Contains(r.Named, option) }

// DropIdleDefaults takes back what files say of moving work, if the target is an owner. That is stopped and not
// moved, so a team's defaults for its nodes need not keep it from being drained.
func (r *Request) DropIdleDefaults() {
	isOwner := r.Target.Kind.HasController() || r.Target.Kind == events.KindNomadJob
	for _, option := range Options {
		if isOwner && option.movesWork && slices.Contains(r.Defaults, option.Name) {
			_ = option.Set(&r.Policy, option.Default) // that is always valid
		}
	}
}

// Misuse returns why the policy makes no sense for the target, or nil.
func (r *Request) Misuse() error {
	for _, option := range Options {
		used := option.differs(r.Policy, events.Policy{})
		if !used || option.applies == nil {
			continue
		}
		err := option.applies(r.Target, r.Policy)
		if err != nil && slices.Contains(r.Defaults, option.Name) {
			return Usagef("%v; a file sets it, and --%s=%s takes that back", err, option.Name, option.Default)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Effective returns the policy with the defaults that depend on the target.
func (r *Request) Effective() events.Policy {
	adapted := *r
	adapted.Policy.Guard = events.Guard{} // no request sets that
	for _, option := range Options {
		if option.adapt != nil {
			option.adapt(&adapted)
		}
	}
	return adapted.Policy
}

// WithFileGates adds the gates that the caller's files switch on. If those yielded, it would exit 0 on less proof than it asked for.
func (r *Request) WithFileGates(joined events.Policy) events.Policy {
	for _, option := range Options {
		if !option.Acting && r.isStrictByFile(option) {
			_ = option.Set(&joined, option.strict) // that is always valid
		}
	}
	return joined
}

func (r *Request) isStrictByFile(option Option) bool {
	return option.isStrict(r.Policy) && slices.Contains(r.Defaults, option.Name)
}

func (o Option) isStrict(p events.Policy) bool { return o.strict != "" && o.Get(p) == o.strict }

// Yielded describes where the drain that the caller has joined is not as its files say, or is less strict than its defaults.
func (r *Request) Yielded(asked, joined events.Policy) (yielded []string) {
	for _, option := range differing(asked, r.CountsOn(joined)) {
		concernsCaller := asked.Act || !option.Acting
		if r.Gives(option.Name) || concernsCaller && option.isStrict(asked) {
			yielded = append(yielded, option.conflict(asked, joined, r.Gives(option.Name)))
		}
	}
	return yielded
}

// insistsOn reports whether the caller cannot join a drain in which the option has another value. How a drain acts
// is settled once it has begun, so a file's hook, or its wider scope, cannot be added as a gate can.
func (r *Request) insistsOn(option Option) bool {
	return r.Names(option.Name) || option.Acting && r.isStrictByFile(option)
}

// Conflicts describes each option that the caller insists on, and whose value is not the open drain's.
func (r *Request) Conflicts(open events.Policy) []string {
	var conflicts []string
	for _, option := range differing(r.Policy, open) {
		if r.insistsOn(option) {
			conflicts = append(conflicts, option.conflict(r.Policy, open, true))
		}
	}
	return conflicts
}

func (o Option) conflict(wanted, open events.Policy, given bool) string {
	switch {
	case !given:
		return "it has " + o.asTyped(open)
	case o.Get(wanted) == switchedOn, o.Name == optionGracePeriod && open.GracePeriod == 0:
		return "it runs without --" + o.Name
	case o.Type == RulesFile:
		return "it has other --" + o.Name
	}
	return fmt.Sprintf("it has --%s=%s where you gave %s", o.Name, o.Get(open), o.Get(wanted))
}

// Differences returns the flags that the policy has and the other does not, as they would be typed.
func Differences(policy, other events.Policy) []string {
	var flags []string
	for _, option := range differing(policy, other) {
		flags = append(flags, option.asTyped(policy))
	}
	return flags
}

func (o Option) asTyped(p events.Policy) string {
	return strings.TrimSuffix("--"+o.Name+"="+o.Get(p), "="+switchedOn)
}

// Shortchanged reports whether the drain completed without a gate that the caller counted on,
// because another command switched that off. The caller must then ask again.
func (r Reply) Shortchanged(verdict events.Verdict) bool {
	promised := r.Policy
	if promised == nil || verdict.State != events.Complete {
		return false
	}
	weakerEvidence := verdict.Evidence == events.Presumed && !promised.AcceptPresumed
	skippedVolumes := verdict.Policy.SkipVolumes && !promised.SkipVolumes
	skippedData := verdict.Policy.SkipData && !promised.SkipData && verdict.Target.Kind == events.KindNomadNode
	return weakerEvidence || skippedVolumes || skippedData
}

// Waived returns the default gates that the caller switches off by name.
func (r *Request) Waived() events.Policy {
	return events.Policy{
		AcceptPresumed: r.Policy.AcceptPresumed && r.Names(OptionAccept),
		SkipVolumes:    r.Policy.SkipVolumes && r.Names(OptionWaitVolumes),
		SkipData:       r.Policy.SkipData && r.Names(OptionWaitData),
	}
}

// CountsOn returns the gates that the caller counts on in a drain that it has joined. A waiter's
// default gates are its own, whoever opened the drain.
func (r *Request) CountsOn(joined events.Policy) events.Policy {
	if !r.Policy.Act {
		joined.SkipVolumes = joined.SkipVolumes && r.Policy.SkipVolumes
		joined.SkipData = joined.SkipData && r.Policy.SkipData
	}
	return joined
}
