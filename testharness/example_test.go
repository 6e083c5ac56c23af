package testharness_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/testharness"
)

func ExampleNewScenario() {
	scenario := testharness.NewScenario("node/worker-1", "shop/api", "shop/db").
		Asked("shop/api", "shop/db").
		Stops("shop/api").
		Vanishes("shop/db"). // a force delete
		Check()
	verdict := scenario.Verdict()
	fmt.Println(verdict.State, verdict.Blockers[0].Reason, verdict.Blockers[0].Workload)

	verdict = scenario.Unreachable().Attest("powered off at the rack").Check().Verdict()
	fmt.Println(verdict.State, verdict.Evidence)
	// Output:
	// waiting Unverified shop/db
	// complete attested
}

func ExampleLog_Steps() {
	recorded, err := testharness.Load("recordings/finalizer.jsonl") // from allclear history -o jsonl
	if err != nil {
		log.Fatal(err)
	}
	for step, err := range recorded.Steps() {
		if err != nil {
			log.Fatal(err)
		}
		if step.Event.Type == events.TypeDecision {
			fmt.Println(step.Verdict.State, step.Verdict.Counts.Left())
		}
	}
	// Output:
	// waiting 1
	// complete 0
}

func ExampleServer_Play() {
	server, err := testharness.StartServer()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	// The subscriber under test.
	conn, err := nats.Connect(server.URL())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	subscription, err := conn.SubscribeSync("drain.complete.>")
	if err != nil || conn.Flush() != nil {
		log.Fatal(err)
	}

	drain := testharness.NewScenario("node/worker-1", "shop/api").Asked("shop/api").Stops("shop/api").Check()
	if _, err := server.Play(context.Background(), drain.Log()); err != nil {
		log.Fatal(err)
	}
	msg, err := subscription.NextMsg(time.Minute)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(msg.Subject, msg.Header.Get("ce-type"))
	// Output: drain.complete.default.node.worker-1 io.allclear.drain.complete
}
