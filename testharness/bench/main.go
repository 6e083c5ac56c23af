// Command bench measures the built allclear against its peers. The script named run, beside this
// file, is the way in.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"
)

const sectionTimeout = 5 * time.Minute

type section struct {
	name    string
	measure func(context.Context, *table) error
}

var sections = []section{
	{"node", measureFullNode},
	{"roll", measureRoll},
	{"budget", measureBudget},
	{"subscriber", measureSubscriber},
	{"gate", measureGate},
	{"history", measureHistory},
	{"fleet", measureFleet},
	{"overload", measureOverload},
	{"large", measureLargeDrain},
}

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	switch {
	case os.Getenv("RIG_DIR") == "" || os.Getenv("RIG_BIN") == "":
		return errors.New("start this with testharness/bench/run")
	case len(args) == 2 && args[0] == storePeer:
		return openStoreBarely(ctx, args[1])
	case len(args) == 2 && args[0] == libraryPeer:
		return drainWithLibrary(ctx, args[1])
	case len(args) == 2 && (args[0] == informerPeer || args[0] == proverPeer):
		return holdInformers(ctx, args[1], args[0] == proverPeer)
	}
	for _, name := range args {
		if !slices.ContainsFunc(sections, func(s section) bool { return s.name == name }) {
			return fmt.Errorf("there is no section %q", name)
		}
	}
	results := newTable(os.Stdout)
	var failure error
	for _, s := range sections {
		if len(args) > 0 && !slices.Contains(args, s.name) {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, sectionTimeout)
		if err := s.measure(ctx, results); err != nil {
			results.unmeasured(s.name)
			fmt.Fprintf(os.Stderr, "bench: %s: %v\n", s.name, err)
			failure = errors.New("some targets are unmeasured")
		}
		cancel()
	}
	return failure
}
