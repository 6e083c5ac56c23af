package main

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/text/input"
	"github.com/allclear-io/allclear/internal/text/podrules"
)

// policyFlags are the flags that set a drain's terms: those of wire.Options, and two that belong to the command.
type policyFlags struct {
	set     *pflag.FlagSet
	intent  intent
	timeout time.Duration
	replace bool
}

func (f *policyFlags) register(flags *pflag.FlagSet, intent intent) {
	f.set = flags
	f.intent = intent
	flags.DurationVar(&f.timeout, "timeout", 0,
		"give up after this long, with exit code 3; a limit, never a delay, and nothing is forced (default none)")
	if intent == acting {
		flags.BoolVar(&f.replace, "replace", false, "end the target's open drain, and start one with these flags; nothing unproven is forgotten")
	}
	for _, option := range wire.Options {
		if intent == acting || !option.Acting {
			registerOption(flags, option)
		}
	}
}

func registerOption(flags *pflag.FlagSet, option wire.Option) {
	switch option.Type {
	case wire.Switch:
		flags.Bool(option.Name, false, option.Help)
	case wire.Duration:
		flags.Duration(option.Name, 0, option.Help)
	case wire.Integer:
		flags.Int(option.Name, 0, option.Help)
	case wire.Text, wire.RulesFile:
		flags.String(option.Name, "", option.Help)
	}
	flags.Lookup(option.Name).DefValue = option.Default
}

// given returns the text of a flag that was typed.
func (f *policyFlags) given(name string) (text string, typed bool) {
	if !f.set.Changed(name) {
		return "", false
	}
	return f.set.Lookup(name).Value.String(), true
}

// request returns the terms as a request that has no target yet.
func (f *policyFlags) request() (wire.Request, error) {
	if f.timeout < 0 {
		return wire.Request{}, wire.ErrNegativeWait
	}
	request := wire.Request{
		Policy:  events.Policy{Act: f.intent == acting},
		Timeout: events.Duration(f.timeout),
		By:      remote.Self(),
		Replace: f.replace,
	}
	for _, option := range wire.Options {
		text, typed := f.given(option.Name)
		if !typed {
			continue
		}
		if err := setOption(&request.Policy, option, text); err != nil {
			return wire.Request{}, err
		}
		if isFromFile(f.set.Lookup(option.Name)) {
			request.Defaults = append(request.Defaults, option.Name)
		} else {
			request.Named = append(request.Named, option.Name)
		}
	}
	return request, nil
}

func setOption(policy *events.Policy, option wire.Option, text string) error {
	if option.Type != wire.RulesFile || text == "" {
		return option.Set(policy, text)
	}
	rules, err := compileRules(text)
	if err != nil {
		return wire.Usagef("--%s %s: %v", option.Name, text, err)
	}
	return option.Set(policy, rules)
}

func compileRules(path string) (string, error) {
	file, err := input.Read(path)
	if err != nil {
		return "", err
	}
	return podrules.Compile(file)
}
