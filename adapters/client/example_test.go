package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/allclear-io/allclear/adapters/client"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/testharness"
)

// service stands in for allclear serve, with one drain that completed and one that was cancelled.
func service() (*client.Client, func()) {
	server, err := testharness.StartServer()
	if err != nil {
		log.Fatal(err)
	}
	for _, scenario := range []*testharness.Scenario{
		testharness.NewScenario("node/worker-1", "shop/api").Stops("shop/api").Check(),
		testharness.NewScenario("node/worker-2", "shop/db").Reopen(),
	} {
		if _, err := server.Play(context.Background(), scenario.Log()); err != nil {
			log.Fatal(err)
		}
	}
	allclear, err := client.Connect(client.Config{URL: server.URL()})
	if err != nil {
		log.Fatal(err)
	}
	return allclear, func() { allclear.Close(); server.Close() }
}

func ExampleClient_Wait() {
	allclear, stop := service()
	defer stop()

	for _, name := range []string{"worker-1", "worker-2"} {
		verdict, err := allclear.Wait(context.Background(), events.Target{Kind: events.KindNode, Name: name})
		switch {
		case err == nil:
			fmt.Println("switch off", name, "on evidence that is", verdict.Evidence)
		case errors.Is(err, client.ErrNotComplete):
			fmt.Println("leave", name, "on:", verdict.State)
		default:
			log.Fatal(err)
		}
	}
	// Output:
	// switch off worker-1 on evidence that is confirmed
	// leave worker-2 on: cancelled
}

func ExampleClient_Subscribe() {
	allclear, stop := service()
	defer stop()

	// The outcome was announced before this subscriber existed, and still reaches it. That suits a
	// record of drains, but not a program that acts on them.
	ctx, done := context.WithCancel(context.Background())
	defer done()
	err := allclear.Subscribe(ctx, "ledger", "drain.complete.default.node.>", func(verdict events.Verdict) error {
		fmt.Println("was drained:", verdict.Target.Name)
		done()
		return nil
	})
	fmt.Println(err)
	// Output:
	// was drained: worker-1
	// context canceled
}

func ExampleClient_Subscribe_powerOff() {
	allclear, err := client.Connect(client.Config{URL: "nats://127.0.0.1:4222", SubscribeFromNow: true})
	if err != nil {
		log.Fatal(err)
	}
	defer allclear.Close()

	err = allclear.Subscribe(context.Background(), "power-off", "drain.complete.default.node.>", func(verdict events.Verdict) error {
		// A subscriber that was away gets what it missed, and the node may be back at work by now.
		if time.Since(verdict.EndedAt) < time.Minute {
			fmt.Println("switch off", verdict.Target.Name)
		}
		return nil
	})
	log.Print(err)
}
