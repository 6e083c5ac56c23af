//go:build realcluster

package realcluster

import (
	"testing"
)

func TestServiceAnnouncesCompletion(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.run(t, "only observes by default", func(t *testing.T) {
			api := k.startPod(t, "api")
			refusal := newAllclear(t).serve(t).run(t, exitError, "drain", target1, "--force")
			mentions(t, refusal.stderr.String(), "--allow-drain")
			k.requireUnchanged(t, api)
		})

		k.run(t, "subscribers hear once, after the process exited", func(t *testing.T) {
			api := k.startPod(t, "api", held)
			remote := newAllclear(t).serve(t, "--allow-drain")
			plain := subscribe(t, "drain.complete.>")

			d := remote.drain(t, target1, "--force")
			d.reports(t, api.uid, "stopping")
			api.release(t)

			message, err := plain.NextMsg(patience)
			must(t, err)
			heard := parseVerdict(t, message.Data)
			requireClear(t, heard, "confirmed", api)
			equal(t, "the message's subject", message.Subject, heard.Subject)
			equal(t, "the CloudEvents version", message.Header.Get("ce-specversion"), "1.0")

			v := d.ends(t, exitComplete)
			equal(t, "the drain that the subscriber heard of", heard.ID, v.ID)
			stored := onlyOutcome(t, "drain.complete.>")
			equal(t, "the drain that the durable consumer heard of", stored.ID, v.ID)
			requireClear(t, stored, "confirmed", api)
			further, _, err := plain.Pending()
			must(t, err)
			equal(t, "the number of further messages", further, 0)
		})
	})
}
