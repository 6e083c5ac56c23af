//go:build realcluster

package realcluster

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/adapters/sqlite"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/roll"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/service/web"
	"github.com/allclear-io/allclear/testharness"
)

// browser is a tab in headless Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) browser {
	options := []chromedp.ExecAllocatorOption{chromedp.Flag("no-sandbox", os.Geteuid() == 0)}
	for _, name := range strings.Fields(`headless hide-scrollbars disable-gpu disable-quic no-first-run
		disable-background-networking disable-component-update disable-sync`) {
		options = append(options, chromedp.Flag(name, true))
	}
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stopBrowser)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	b := browser{t, ctx}
	b.do(chromedp.EmulateViewport(1200, 500))
	return b
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	must(b.t, chromedp.Do(b.ctx, steps...))
}

func (b browser) eval(expression string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	must(b.t, err)
	return text
}

func (b browser) visit(fragment string) { b.eval(fmt.Sprintf("location.hash = %q", fragment)) }

func (b browser) click(selector string) {
	b.eval(fmt.Sprintf("document.querySelector(%q).click()", selector))
}

// shows waits until the element has each text.
func (b browser) shows(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		await(b.t, text+" in "+selector, func() bool {
			return strings.Contains(b.eval(fmt.Sprintf("document.querySelector(%q)?.innerText", selector)), text)
		})
	}
}

// has waits until that many elements match.
func (b browser) has(count int, selector string) {
	b.t.Helper()
	await(b.t, fmt.Sprint(count, " of ", selector), func() bool {
		return b.eval(fmt.Sprintf("document.querySelectorAll(%q).length", selector)) == fmt.Sprint(count)
	})
}

// fits requires that the page needs no sideways scrolling, wide or narrow. If ALLCLEAR_SCREENSHOTS
// names a folder, it leaves pictures there.
func (b browser) fits(name string) {
	b.t.Helper()
	for _, look := range []struct {
		name, scheme string
		width        int64
	}{{"narrow", "light", 380}, {"dark", "dark", 1200}, {"light", "light", 1200}} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: look.scheme}},
		})
		must(b.t, err)
		b.do(chromedp.EmulateViewport(look.width, 500))
		equal(b.t, "the overflow of "+name+", "+look.name, b.eval("document.documentElement.scrollWidth - document.documentElement.clientWidth"), "0")
		if folder := os.Getenv("ALLCLEAR_SCREENSHOTS"); folder != "" {
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			must(b.t, err)
			must(b.t, os.WriteFile(filepath.Join(folder, name+"-"+look.name+".png"), picture, 0o644))
		}
	}
}

// site is the page and the API over a store that the test fills.
type site struct {
	*testharness.Server
	store *jetstream.Store
	url   string
	stop  func()
}

func newSite(t *testing.T) site {
	server, err := testharness.StartServer()
	must(t, err)
	t.Cleanup(server.Close)
	conn, _, err := remote.Dial(server.URL())
	must(t, err)
	t.Cleanup(conn.Close)
	store, err := jetstream.New(conn)
	must(t, err)
	auditor, err := sqlite.Open(filepath.Join(t.TempDir(), "audit.db"), store)
	must(t, err)
	t.Cleanup(auditor.Close)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	routes := web.Routes(conn, store, auditor, roll.Rolls{Log: journal.NewRolls(store, "default")})
	go func() { _ = web.Serve(ctx, listener, routes) }() // the browser would notice
	return site{server, store, "http://" + listener.Addr().String(), stop}
}

func (s site) play(t *testing.T, scenario *testharness.Scenario) string {
	t.Helper()
	verdict, err := s.Play(t.Context(), scenario.Log())
	must(t, err)
	return verdict.ID
}

func TestWebPage(t *testing.T) {
	sealed(t, "browser", nil, func() {
		s, b := newSite(t), newBrowser(t)
		b.do(chromedp.Navigate(s.url))
		b.shows("main", "Nothing is draining.", "No drain has ended yet.")
		b.has(1, "#demo[hidden]")
		b.fits("empty")

		for _, step := range []func(*testing.T, site, browser){
			pageIsLive, pageDrawsTimelines, pageSearches, pageShowsMarkupAsText,
			pageServesOwners, pageKeepsItsPlace, pageNamesTimeZones,
		} {
			step(t, s, b)
		}

		b.visit("drain=nonsense")
		b.shows("#drain", journal.ErrUnknown.Error())
		b.visit("roll=nonsense")
		b.shows("#roll", wire.ErrUnknownRoll.Error())
		s.stop()
		b.shows("#problem", "may be out of date")
	})
}

func pageIsLive(t *testing.T, s site, b browser) {
	scenario := testharness.NewScenario("node/live", "shop/db-0", "shop/web-1").Budget("shop/db", "shop/db-0")
	id := s.play(t, scenario)
	b.shows("#open", "node/live", "2 of 2 workloads left", "budget shop/db allows no disruption", "forbids the eviction", "Way out: Make more replicas ready")
	must(t, s.store.Rolls("default").Renew(t.Context(), wire.RollLease{Roll: "r"}))
	must(t, s.store.Rolls("default").AppendRoll(t.Context(), 0, events.RollEvent{Roll: "r", N: 1, Change: events.RollOpen, Terms: &events.RollTerms{},
		Targets: []events.RollTarget{{Target: events.Target{Kind: events.KindNode, Name: "a"}, Step: events.StepPostDrain, Error: "exit status 7"}}}))
	b.shows("#rolls", "0 of 1 done", "not attached", "post-drain failed: exit status 7")

	// Written straight to the log, so nothing is announced.
	j, err := journal.Load(t.Context(), s.store, id)
	must(t, err)
	played := len(scenario.Log())
	_, err = j.Append(t.Context(), scenario.Stops("shop/web-1").Log()[played:], time.Now())
	must(t, err)
	b.shows("#open", "1 of 2 workloads left")
}

func pageDrawsTimelines(t *testing.T, s site, b browser) {
	hook := func(stage events.HookStage, took time.Duration, cause string) events.Event {
		return events.Event{Type: events.TypeHook, Hook: &events.Hook{Stage: stage, Took: events.Duration(took), Error: cause}}
	}
	terms := events.Terms{Policy: events.Policy{Act: true, PreDrain: true}}
	b.visit("drain=" + s.play(t, testharness.NewScenarioWith(terms, "node/worker-1", "shop/web-1", "shop/web-2", "shop/db-0", "batch/report").
		After(10*time.Second).Observe(hook(events.PreDrain, 10*time.Second, "")).
		Asked("shop/web-1", "shop/web-2", "batch/report").Budget("shop/db", "shop/db-0").
		After(6*time.Second).Stops("shop/web-1").After(4*time.Second).Stops("shop/web-2").
		After(20*time.Second).Killed("batch/report").After(30*time.Second).Asked("shop/db-0").
		After(20*time.Second).Stops("shop/db-0").Check().
		After(10*time.Second).Observe(hook(events.PostDrain, 10*time.Second, "exit status 1"))))
	b.shows("#drain", "complete", "DisruptionBudget shop/db", "killed 30s of 30s grace · exit 137", "failed: exit status 1")
	for _, mark := range []string{".mark.killed", ".bar.gate", ".bar.hook", ".bar.failed"} {
		b.has(1, ".track "+mark)
	}
	equal(t, "the killed workload's bar", b.eval(`["left", "width"].map(side =>
		Math.round(parseFloat(document.querySelector(".track .bar.killed").style[side])))`), "10,30")
	b.fits("timeline")
	b.shows("#drain", "Harm: batch/report")
	b.shows(".heading", "then post-drain failed", "1 killed")
	b.do(chromedp.SendKeys("summary.hold", " "))
	b.shows("details[open] .times", " to +")

	pods := make([]string, 110)
	for i := range pods {
		pods[i] = fmt.Sprintf("shop/checkout-7d9f8c6b54-%05d", i)
	}
	full := testharness.NewScenario("node/full", pods...)
	for i := 0; i < len(pods); i += 10 {
		full.Asked(pods[i : i+10]...).After(3 * time.Second).Stops(pods[i : i+9]...).After(time.Second).Stops(pods[i+9])
	}
	b.visit("drain=" + s.play(t, full.Check()))
	b.has(110, ".workload .bar.stopping")
	b.fits("110-pods")
}

func pageSearches(t *testing.T, s site, b browser) {
	for i := range 50 {
		s.play(t, testharness.NewScenario(fmt.Sprint("node/spare-", i)).Check())
	}
	b.visit("")
	b.has(50, "tbody tr")
	b.shows("#past nav", "Older")
	b.click("#past nav a")
	b.has(2, "tbody tr")

	b.do(chromedp.SendKeys("[name=search]", "spare-4"))
	b.has(11, "tbody tr")
	b.click("[name=killed]")
	b.shows("#past", "No past drain matches.")
	b.eval("history.back()")
	b.has(2, "tbody tr")
	b.visit("search=Node/Worker-1")
	b.has(1, "tbody tr")
	b.shows("#open", "No open drain matches.")
	b.visit("search=IVE")
	b.shows("#open", "node/live")
	b.visit("since=whenever")
	b.shows("#past", "since:")
	b.visit("workload=shop/db-0&killed=true")
	b.has(1, "tbody tr")
	b.click("tbody a")
	b.shows("h1", "node/worker-1")
	b.eval("history.back()")
	b.has(1, "#overview:not([hidden]) [name=killed]:checked")
}

func pageShowsMarkupAsText(t *testing.T, s site, b browser) {
	markup := `"><img class=injected src=x onerror=alert(1)>` + strings.Repeat("W", 200)
	scenario := testharness.NewScenario("node/odd", "shop/"+markup).Budget(markup, "shop/"+markup)
	opened := scenario.Log()[0].Opened
	opened.Target.Alias, opened.By = markup, markup
	id := s.play(t, scenario)
	b.visit("")
	b.shows("#open", "node/"+markup, "shop/"+markup, "budget "+markup)
	b.fits("markup-overview")
	b.visit("drain=" + id)
	b.shows(".workload", markup)
	b.fits("markup")
	b.has(0, ".injected")
}

func pageServesOwners(t *testing.T, s site, b browser) {
	killedPod := func(scenario *testharness.Scenario, name, owner string) {
		w := events.Workload{UID: name, Namespace: "team", Name: name, Owner: owner, Host: scenario.Verdict().Target.Name, Grace: events.Duration(time.Second)}
		for _, phase := range []events.Phase{events.PhaseRunning, events.PhaseStopping, events.PhaseStopped} {
			w.Rev++
			w.Phase = phase
			if phase == events.PhaseStopped {
				w.Killed = new(true)
			}
			scenario.Observe(port.Workload(w))
		}
	}
	ended := testharness.NewScenario("node/hurt")
	killedPod(ended, "api-7d9f8-x2x4z", "ReplicaSet team/api-7d9f8")
	killedPod(ended, "nightly-b47qz", "Job team/nightly")
	ended.After(time.Minute).Check() // it settles first, as its workloads have controllers
	equal(t, "the state of the drain that hurt", ended.Verdict().State, events.Complete)
	s.play(t, ended)
	open := testharness.NewScenario("node/hurting", "team/stays")
	killedPod(open, "api-0", "StatefulSet team/api")
	log := open.Log()
	for i := range log {
		log[i].At = log[i].At.Add(-3 * time.Hour)
	}
	s.play(t, open)

	b.visit("")
	for field, text := range map[string]string{"workload": "team/api", "namespace": "team"} {
		b.do(chromedp.SendKeys("[name="+field+"]", text))
		b.has(1, "tbody tr")
		b.has(1, "#open .card")
		b.shows("#past", "node/hurt", "2 harmed (killed, job cut off)")
		b.shows("#open", "Harm: team/api-0 of StatefulSet team/api was killed", "as of ", "(3h")
		b.visit("")
		b.has(50, "tbody tr")
	}
	b.click("[name=harmed]")
	b.has(2, "tbody tr")
	b.has(1, "#open .card")
}

func pageKeepsItsPlace(t *testing.T, s site, b browser) {
	s.play(t, testharness.NewScenario("node/crowded", strings.Fields("a b c d e f g h")...))
	b.visit("")
	b.shows("#open", "2 more")
	b.click("#open summary")
	s.play(t, testharness.NewScenario("node/newer", "db").Budget("default/db", "db"))
	b.shows("#open", "node/newer", "default/g, default/h")

	for width := int64(300); width < 420; width += 10 {
		b.do(chromedp.EmulateViewport(width, 600))
		equal(t, fmt.Sprint("the lines that a flag takes at a width of ", width), b.eval(`(() => {
			const texts = document.createTreeWalker(document.querySelector("#open .way"), NodeFilter.SHOW_TEXT);
			while (texts.nextNode() && !texts.currentNode.data.includes("--disable-eviction"));
			const flag = new Range(), start = texts.currentNode.data.indexOf("--disable-eviction");
			flag.setStart(texts.currentNode, start);
			flag.setEnd(texts.currentNode, start + "--disable-eviction".length);
			return flag.getClientRects().length;
		})()`), "1")
	}
	b.do(chromedp.EmulateViewport(1200, 500))

	const top = `document.querySelector("[name=search]").getBoundingClientRect().top`
	b.eval(`document.querySelector("[name=search]").focus()`)
	before := b.eval(top)
	b.do(chromedp.SendKeys("[name=search]", "spare-49"))
	b.shows("#open", "No open drain matches.")
	equal(t, "the top of the search box", b.eval(top), before)
}

func pageNamesTimeZones(t *testing.T, s site, b browser) {
	// It is Dec 28 by then in Tokyo, and still Dec 27 in Los Angeles.
	evening := testharness.NewScenario("node/dated").Check()
	log := evening.Log()
	for i := range log {
		log[i].At = time.Date(2020, 12, 27, 20, 0, 0, 0, time.UTC)
	}
	s.play(t, evening)
	openIn := func(zone, fragment string) {
		_, err := chromedp.Call(b.ctx, emulation.SetTimezoneOverride, emulation.SetTimezoneOverrideParams{TimezoneID: zone})
		must(t, err)
		b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(s.url+fragment))
	}

	openIn("America/Los_Angeles", "")
	b.has(50, "tbody tr")
	b.do(chromedp.SendKeys("[name=until]", "Dec 27, 2020"))
	b.has(1, "tbody tr")
	b.shows("#past", "Dec 27, 2020, 12:00:00 GMT-8")

	openIn("Asia/Tokyo", b.eval("location.hash"))
	b.shows("#past", "Dec 28, 2020, 05:00:00 GMT+9")
	b.shows("#zone", "America/Los_Angeles")
	b.visit("until=27/12/2020")
	b.shows("#past", "No past drain matches.")
	b.visit("until=" + url.QueryEscape("Dec 28, 2020, 05:00:00 GMT+9"))
	b.shows("#past", "node/dated")
}

func TestWebFollowsARoll(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		const password = "a-long-enough-password"
		users := filepath.Join(t.TempDir(), "users.yaml")
		must(t, os.WriteFile(users, []byte("users: [{name: ann, password: "+password+", rights: [read, request]}]"), 0o600))
		newAllclear(t).serve(t, "--users", users, "--allow-drain")
		ann := allclear{flags: []string{"--server", "nats://ann:" + password + "@" + natsAddress}}
		pool, nodes := k.playPool(t, 3)
		hooks, b := newHookLog(t), newBrowser(t)
		k.playReadyPod(t, "stuck", nodes[1])

		command := ann.start(t, "drain", "-l", pool, "--name", "patch", "--force", "--restore", "--post-drain", hooks.writesNameAndWaits())
		command.writes(t, hooks, 1)
		b.do(chromedp.Navigate("http://ann:" + password + "@" + httpAddress))
		b.shows("#rolls", "roll patch", "0 of 3 done", nodes[0]+" post-drain")
		b.click("#rolls summary")
		hooks.release(t, nodes[0])
		b.shows("#rolls", "1 of 3 done", nodes[1]+" drain")
		b.shows("#rolls details[open]", nodes[0]+" done", nodes[2]+" pending")
		b.shows("#open", nodes[1], "in roll patch")

		b.click("#open a[href^='#roll']")
		b.shows("#roll", "roll patch", "1 of 3 done")
		b.click("#roll a[href^='#drain']")
		b.shows("#drain .heading", nodes[0], "complete", "in roll patch")
		b.click("#drain a[href^='#roll']")
		b.shows("#roll", "running")

		command.interrupt(t)
		b.shows("#roll", "Waiting for its command")
		ann.run(t, 0, "roll", "abort", "patch")
		b.visit("")
		b.shows("#rolls .warning", "Left closed: node/"+nodes[1]+" (not drained)")

		held := k.playOneNode(t)
		k.playReadyPod(t, "held", held)
		ann.drain(t, held, "--force")
		b.do(chromedp.EmulateViewport(380, 600), chromedp.Navigate("about:blank"), chromedp.Navigate("http://ann:"+password+"@"+httpAddress))
		b.shows("#open", held, "Way out")
		equal(t, "whether a phone's first screen has the open drain",
			b.eval(`document.querySelector("#open .card").getBoundingClientRect().bottom < innerHeight`), "true")
		b.fits("roll")
	}, "NODES=0")
}

func TestWebDemo(t *testing.T) {
	sealed(t, "browser", nil, func() {
		const address = "127.0.0.1:8080"
		user := newAllclear(t)
		mentions(t, user.run(t, exitUsage, "demo", "--http", ":8080").stderr.String(), "beyond loopback")

		demo, b := user.start(t, "demo", "--http", address, "--speed", "1000"), newBrowser(t)
		request, err := http.NewRequest(http.MethodGet, "http://"+address, nil)
		must(t, err)
		request.Host = "elsewhere.example"
		await(t, "the refusal of another site's name", func() bool {
			response, err := new(http.Transport).RoundTrip(request)
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusForbidden
		})
		b.do(chromedp.Navigate("http://" + address))
		b.shows("header", "Recordings of real drains")
		b.has(7, "tbody tr")
		b.shows("#open", "DisruptionBudget")
		b.fits("demo")
		b.click("tbody a")
		b.shows("#drain", "DataMigrating", "Orchestrator said done", "was migrated to node-2")
		b.fits("demo-timeline")

		demo.signal(t, os.Interrupt)
		demo.exits(t, 0)
	})
}

func TestWebUnderAService(t *testing.T) {
	sealed(t, "browser", nil, func() {
		user, users, b := newAllclear(t), filepath.Join(t.TempDir(), "users.yaml"), newBrowser(t)
		must(t, os.WriteFile(users, []byte("users: [{name: reader, password: a-long-enough-password, rights: [read]}]"), 0o600))
		user.run(t, 0, "rebuild", "--from", "../recordings/killed.jsonl")
		t.Run("sign in", func(t *testing.T) {
			user.serve(t, "--users", users)
			response, err := http.Get("http://" + httpAddress + "/v1/rolls")
			must(t, err)
			must(t, response.Body.Close())
			equal(t, "the status without a user", response.StatusCode, http.StatusUnauthorized)
			b.do(chromedp.Navigate("http://reader:a-long-enough-password@" + httpAddress))
			b.has(1, "tbody tr")
		})
		b.shows("#problem", "may be out of date")
		user.run(t, 0, "rebuild", "--from", "../recordings/budget.jsonl")
		user.serve(t, "--users", users)
		b.has(2, "tbody tr")
		b.has(1, "#problem[hidden]")
	})
}
