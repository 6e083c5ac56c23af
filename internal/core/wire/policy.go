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
	// gate, if set, is the value with which the option asks for more proof.
	gate string
	// applies says why a policy that uses the option makes no sense for the target. Without it, any target will do.
	applies func(events.Target, events.Policy) error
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

const switchedOn = "true"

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

// Misuse returns why the policy makes no sense for the target, or nil.
func (r *Request) Misuse() error {
	for _, option := range Options {
		used := option.differs(r.Policy, events.Policy{})
		if !used || option.applies == nil {
			continue
		}
		if err := option.applies(r.Target, r.Policy); err != nil {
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

// Yield returns the policy with which the caller joins an open drain, and the flags of its files that then do not apply.
func (r *Request) Yield(asked, open events.Policy) (_ events.Policy, yielded []string) {
	for _, option := range differing(asked, open) {
		if !slices.Contains(r.Defaults, option.Name) || r.hasFileGate(option) {
			continue
		}
		yielded = append(yielded, "--"+option.Name)
		_ = option.Set(&asked, option.Default) // that is always valid
	}
	return asked, yielded
}

// WithFileGates adds the gates that the caller's files switch on. If those yielded too, it would exit 0 on less proof than it asked for.
func (r *Request) WithFileGates(joined events.Policy) events.Policy {
	for _, option := range Options {
		if r.hasFileGate(option) {
			_ = option.Set(&joined, option.gate) // that is always valid
		}
	}
	return joined
}

func (r *Request) hasFileGate(option Option) bool {
	isOn := option.gate != "" && option.Get(r.Policy) == option.gate
	return isOn && slices.Contains(r.Defaults, option.Name)
}

// insistsOn reports whether the caller cannot join a drain in which the option has another value. A file's hook counts
// as a flag's does: it cannot be added once the drain has begun, and exit 0 would say that it had run.
func (r *Request) insistsOn(option Option) bool {
	hasHook := option.Name == OptionPreDrain && r.Policy.PreDrain
	return hasHook || r.Names(option.Name)
}

// Conflicts describes each option that the caller insists on, and whose value is not the open drain's.
func (r *Request) Conflicts(open events.Policy) []string {
	var conflicts []string
	for _, option := range differing(r.Policy, open) {
		if r.insistsOn(option) {
			conflicts = append(conflicts, option.conflict(r.Policy, open))
		}
	}
	return conflicts
}

func (o Option) conflict(wanted, open events.Policy) string {
	switch {
	case o.Get(wanted) == switchedOn:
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
		flag := "--" + option.Name + "=" + option.Get(policy)
		flags = append(flags, strings.TrimSuffix(flag, "=true"))
	}
	return flags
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
