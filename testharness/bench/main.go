package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

const (
	sectionTimeout = 5 * time.Minute
	sealedCluster  = "testharness/realcluster/scripts/kubernetes"
)

type section struct {
	name    string
	measure func(context.Context, *table) error
}

var sections = []section{
	{"node", measureFullNode},
	{"roll", measureRoll},
	{"rolls", measureStoredRolls},
	{"budget", measureBudget},
	{"subscriber", measureSubscriber},
	{"gate", measureGate},
	{"history", measureHistory},
	{"fleet", measureFleet},
	{"check", measureCheck},
	{"guard", measureGuard},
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
	case os.Getenv("RIG_BIN") == "":
		return errors.New("start this with testharness/bench/run")
	case os.Getenv("RIG_DIR") == "":
		return measureApart(ctx, args)
	case len(args) == 2 && args[0] == storePeer:
		return openStoreBarely(ctx, args[1])
	case len(args) == 2 && args[0] == libraryPeer:
		return drainWithLibrary(ctx, args[1])
	case len(args) == 2 && (args[0] == informerPeer || args[0] == proverPeer):
		return holdInformers(ctx, args[1], args[0] == proverPeer)
	}
	s, err := findSection(strings.Join(args, " "))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, sectionTimeout)
	defer cancel()
	return s.measure(ctx, &table{os.Stdout})
}

func findSection(name string) (section, error) {
	if i := slices.IndexFunc(sections, func(s section) bool { return s.name == name }); i >= 0 {
		return sections[i], nil
	}
	return section{}, fmt.Errorf("there is no section %q", name)
}

// measureApart gives each section a process and a cluster of its own, so that none pays for what another left behind.
func measureApart(ctx context.Context, names []string) (failure error) {
	for _, name := range names {
		if _, err := findSection(name); err != nil {
			return err
		}
	}
	results := newTable(os.Stdout)
	for _, s := range sections {
		if len(names) > 0 && !slices.Contains(names, s.name) {
			continue
		}
		cmd := exec.CommandContext(ctx, sealedCluster, built("bench"), s.name)
		cmd.Stdout = os.Stdout
		cmd.Stderr = os.Stderr
		cmd.Env = append(os.Environ(), "NODES=0")
		if err := cmd.Run(); err != nil {
			results.unmeasured(s.name)
			failure = errors.Join(failure, fmt.Errorf("section %s: %w", s.name, err))
		}
	}
	return failure
}
