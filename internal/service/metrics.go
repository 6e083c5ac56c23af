package service

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/text/render"
	"github.com/allclear-io/allclear/projectors"
)

// metrics counts outcomes on the replica that saw them end, and reads the gauges from the store at each scrape.
type metrics struct {
	service         *Service
	registry        *prometheus.Registry
	outcomes        *prometheus.CounterVec
	duration        *prometheus.HistogramVec
	killed, removed prometheus.Counter

	open, blockers, oldest, stale, lag, acting *prometheus.Desc
	faults, writable, stuck, stuckRoll         *prometheus.Desc
	backlog, failures, gone                    *prometheus.Desc
}

func newMetrics(s *Service) *metrics {
	cluster := prometheus.Labels{"cluster": s.Engine.Cluster}
	gauge := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("allclear_"+name, help, labels, cluster)
	}
	m := &metrics{
		service: s, registry: prometheus.NewRegistry(),
		outcomes: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "allclear_drains_ended_total", Help: "Drains that ended while this replica acted.", ConstLabels: cluster,
		}, []string{"state"}),
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "allclear_drain_duration_seconds", Help: "Time from a drain's start to its outcome.", ConstLabels: cluster,
			Buckets: prometheus.ExponentialBuckets(1, 2, 15),
		}, []string{"state"}),
		killed: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "allclear_workloads_killed_total", Help: "Workloads cut off at the end of their grace period.", ConstLabels: cluster,
		}),
		removed: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "allclear_empty_nodes_removed_total", Help: "Failed drains of empty nodes, which another tool removed before they could be heard from.", ConstLabels: cluster,
		}),
		open:      gauge("open_drains", "Drains that are open.", "state"),
		blockers:  gauge("blockers", "Blockers of the open drains.", "reason"),
		oldest:    gauge("oldest_open_drain_seconds", "Age of the oldest open drain."),
		stale:     gauge("watch_stale_seconds", "How long this replica has been unable to see the cluster.", "orchestrator"),
		lag:       gauge("projector_lag_seconds", "Age of the oldest event that a projector has yet to apply.", "projector"),
		acting:    gauge("acting", "1 on the replica that holds the lease.", "orchestrator"),
		faults:    gauge("store_faults", "What the last check of the store found damaged or lost. allclear verify names it.", "part"),
		writable:  gauge("store_writable", "0 while the store refuses this replica's writes."),
		stuck:     gauge("stuck_drain_seconds", "Age of each drain that has an alert.", "target"),
		stuckRoll: gauge("stuck_roll_seconds", "For how long each roll that has an alert has been stuck.", "roll"),
		backlog:   gauge("webhook_backlog", "Messages that a webhook has yet to accept.", "webhook"),
		failures:  gauge("webhook_failures_total", "Deliveries of this replica that failed.", "webhook"),
		gone:      gauge("webhook_gone", "1 once a webhook has answered 410, after which this replica sends it nothing.", "webhook"),
	}
	for _, state := range []events.State{events.Complete, events.TimedOut, events.Cancelled, events.Failed} {
		m.outcomes.WithLabelValues(string(state)) // so that the first one shows as an increase
	}
	m.registry.MustRegister(m, m.outcomes, m.duration, m.killed, m.removed,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

func (m *metrics) ended(verdict events.Verdict) {
	m.outcomes.WithLabelValues(string(verdict.State)).Inc()
	m.duration.WithLabelValues(string(verdict.State)).Observe(verdict.EndedAt.Sub(verdict.StartedAt).Seconds())
	m.killed.Add(float64(verdict.Counts.Killed))
	isAnotherTools := verdict.Target.Kind.IsMachine() && !verdict.Policy.Act
	wasEmpty := verdict.Counts.Left()+verdict.Counts.Stopped == 0
	if verdict.State == events.Failed && isAnotherTools && wasEmpty {
		m.removed.Inc()
	}
}

func (m *metrics) Describe(descriptions chan<- *prometheus.Desc) {
	for _, description := range []*prometheus.Desc{m.open, m.blockers, m.oldest, m.stale, m.lag, m.acting, m.faults, m.writable, m.stuck, m.stuckRoll, m.backlog, m.failures, m.gone} {
		descriptions <- description
	}
}

// scrape takes the values of one scrape.
type scrape chan<- prometheus.Metric

func (s scrape) set(gauge *prometheus.Desc, value float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(gauge, prometheus.GaugeValue, value, labels...)
}

func (m *metrics) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	m.collectReplicas(out)
	m.collectStore(out)
	m.collectAlerts(out)
	m.collectWebhooks(ctx, out)
	m.collectOpenDrains(ctx, out)
}

func (m *metrics) collectReplicas(out scrape) {
	for _, replica := range m.service.replicas {
		out.set(m.acting, oneIf(replica.acting.Load()), string(replica.orchestrator))
		if replica.noticer != nil {
			_, stale := replica.noticer.health()
			out.set(m.stale, stale.Seconds(), string(replica.orchestrator))
		}
	}
}

func (m *metrics) collectStore(out scrape) {
	auditLag := max(time.Since(*m.service.auditedAt.Load())-catchUpInterval, 0)
	out.set(m.lag, auditLag.Seconds(), "audit")
	out.set(m.writable, oneIf(m.service.writeFault() == nil))
	faults := m.service.faults.Load()
	if faults == nil {
		return
	}
	counts := map[port.Part]float64{port.PartLog: 0}
	for _, fault := range *faults {
		counts[fault.Part]++
	}
	for part, count := range counts {
		out.set(m.faults, count, string(part))
	}
}

func (m *metrics) collectAlerts(out scrape) {
	for _, alert := range m.service.alerts.raised() {
		out.set(m.stuck, time.Since(alert.Since).Seconds(), render.Target(alert.Target))
	}
	for _, alert := range m.service.rollAlerts.raised() {
		out.set(m.stuckRoll, time.Since(alert.Since).Seconds(), alert.Roll)
	}
}

func (m *metrics) collectWebhooks(ctx context.Context, out scrape) {
	for _, d := range m.service.deliveries {
		out <- prometheus.MustNewConstMetric(m.failures, prometheus.CounterValue, float64(d.failures.Load()), d.label)
		out.set(m.gone, oneIf(d.gone.Load()), d.label)
		if backlog, err := d.backlog(ctx); err == nil {
			out.set(m.backlog, float64(backlog), d.label)
		}
	}
}

func (m *metrics) collectOpenDrains(ctx context.Context, out scrape) {
	backlog, lag, err := m.readBacklog(ctx)
	if err != nil {
		return // absent gauges are truer than zeros
	}
	for _, state := range []events.State{events.Draining, events.Waiting} {
		out.set(m.open, float64(backlog.States[state]), string(state))
	}
	for reason, count := range backlog.Blockers {
		out.set(m.blockers, float64(count), string(reason))
	}
	var oldest time.Duration
	if !backlog.Oldest.IsZero() {
		oldest = time.Since(backlog.Oldest)
	}
	out.set(m.oldest, oldest.Seconds())
	out.set(m.lag, lag.Seconds(), "status")
}

// readBacklog sums up the statuses of the open drains. The lag is that of the one furthest behind its log.
func (m *metrics) readBacklog(ctx context.Context) (backlog projectors.Backlog, lag time.Duration, _ error) {
	store := m.service.Store
	for _, orchestrator := range []events.Orchestrator{events.Kubernetes, events.Nomad} {
		ids, err := store.Claimed(ctx, m.service.Engine.Cluster, orchestrator)
		if err != nil {
			return backlog, lag, err
		}
		for _, id := range ids {
			verdict, behind, err := store.Status(ctx, id)
			if err != nil {
				return backlog, lag, err
			}
			lag = max(lag, behind)
			backlog.Add(verdict)
		}
	}
	return backlog, lag, nil
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
