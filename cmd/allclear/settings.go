package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/text/input"
)

// Settings files hold a command's flags, and its targets.
const (
	fileFlag     = "filename"
	targetsKey   = "targets"
	selectorFlag = "selector"
	// fromFile is the annotation of a flag that a file has set.
	fromFile = "from-file"
)

func takeSettings(cmd *cobra.Command) {
	cmd.Flags().StringArrayP(fileFlag, "f", nil, "YAML file of settings, whose keys are the long flags; may be repeated: later files win, and flags win over files")
}

func takesSettings(cmd *cobra.Command) bool { return cmd.Flag(fileFlag) != nil }

// settingKeys returns what a file for the command may hold.
func settingKeys(cmd *cobra.Command) (keys []string) {
	add := func(flag *pflag.Flag) {
		if flag.Name != fileFlag && flag.Name != "help" {
			keys = append(keys, flag.Name)
		}
	}
	cmd.LocalFlags().VisitAll(add)
	cmd.InheritedFlags().VisitAll(add)
	if cmd.Flag(selectorFlag) != nil {
		keys = append(keys, targetsKey)
	}
	return keys
}

// setting is one entry of a file.
type setting struct {
	input.Field
	file string
}

func (s setting) fault(err error) error {
	return wire.Usagef("%s: line %d: %s: %v", s.file, s.Line, s.Key, err)
}

// namesTargets is false for a kind alone, such as pods, which only says what a selector selects.
func (s setting) namesTargets() bool {
	if s.Key != targetsKey {
		return s.Key == selectorFlag
	}
	targets, _ := input.Texts(s.Value) // a fault is reported when they are used
	return !isOnlyAKind(targets)
}

func isOnlyAKind(args []string) bool {
	_, isKind := events.ParseKind(strings.Join(args, " "))
	return isKind
}

func (s setting) replaces(earlier setting) bool {
	bothNameTargets := s.namesTargets() && earlier.namesTargets()
	return s.Key == earlier.Key || bothNameTargets && !s.isUnset()
}

// isUnset reports whether the file only takes back an earlier one's setting, with null.
func (s setting) isUnset() bool { return s.Value.Tag == "!!null" && s.Value.Value != "" }

// applySettings gives each flag that has no value yet that of the last file which sets it. It returns the targets.
func applySettings(cmd *cobra.Command, args []string) (targets []string, _ error) {
	settings, err := readSettings(cmd)
	if err != nil {
		return nil, err
	}
	// Targets and a selector both say what is drained, so the command line replaces both.
	if len(args) > 0 && !isOnlyAKind(args) || cmd.Flags().Changed(selectorFlag) {
		settings = slices.DeleteFunc(settings, setting.namesTargets)
	}
	targets = args
	for _, s := range settings {
		switch {
		case s.Key == targetsKey && len(args) == 0:
			targets, err = input.Texts(s.Value)
		case s.Key != targetsKey && !cmd.Flags().Changed(s.Key):
			err = setFromFile(cmd.Flags(), s.Key, s.Value)
		}
		if err != nil {
			return nil, s.fault(err)
		}
	}
	return targets, nil
}

// readSettings returns the last word on each key.
func readSettings(cmd *cobra.Command) (settings []setting, _ error) {
	files, _ := cmd.Flags().GetStringArray(fileFlag) // the caller has seen that it takes them
	for _, file := range files {
		later, err := readSettingsFile(cmd, file)
		if err != nil {
			return nil, err
		}
		settings = slices.DeleteFunc(settings, func(earlier setting) bool {
			return slices.ContainsFunc(later, func(s setting) bool { return s.replaces(earlier) })
		})
		settings = append(settings, slices.DeleteFunc(later, setting.isUnset)...)
	}
	return settings, nil
}

func readSettingsFile(cmd *cobra.Command, file string) (settings []setting, _ error) {
	text, err := input.Read(file)
	if err != nil {
		return nil, wire.Usagef("%v", err)
	}
	top, err := input.Document(text)
	var fields []input.Field
	if top != nil {
		fields, err = input.Fields(top)
	}
	if err != nil {
		return nil, wire.Usagef("%s: %v", file, err)
	}
	keys := settingKeys(cmd)
	for _, field := range fields {
		s := setting{field, file}
		if !slices.Contains(keys, s.Key) {
			return nil, s.fault(fmt.Errorf("%s has no such setting; the nearest is %s", cmd.Name(), input.Nearest(s.Key, keys)))
		}
		settings = append(settings, s)
	}
	return settings, nil
}

func setFromFile(flags *pflag.FlagSet, name string, value *yaml.Node) error {
	texts, err := flagTexts(flags.Lookup(name), value)
	if err != nil {
		return err
	}
	for _, text := range texts {
		if err := flags.Set(name, text); err != nil {
			return err
		}
	}
	return flags.SetAnnotation(name, fromFile, nil)
}

// flagTexts returns what would be typed after the flag, once for each time that it would be given.
func flagTexts(flag *pflag.Flag, value *yaml.Node) ([]string, error) {
	if _, repeats := flag.Value.(pflag.SliceValue); repeats {
		return input.Texts(value)
	}
	if flag.Value.Type() == "bool" {
		on, err := input.Switch(value)
		return []string{strconv.FormatBool(on)}, err
	}
	text, err := input.Text(value)
	return []string{text}, err
}

func isFromFile(flag *pflag.Flag) bool {
	_, marked := flag.Annotations[fromFile]
	return marked
}
