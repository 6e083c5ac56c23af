// Package simulation runs allclear's real engine, journal, projectors, replicas and adapters against a
// model cluster, on an in-memory store and simulated time. An oracle that knows what really runs holds
// them to their promises. docs/internals/proof.md says how to run it, and what the oracle requires.
//
// # What is modelled
//
//   - Commands: drain and wait, alone or through serve; retries, joins, takeovers and deadlines; every gate;
//     --accept presumed; cancel, restore, and attestations that may be false.
//   - Targets: a node, a Deployment, a Nomad node and a Nomad job. A node's story may begin with a drain of its
//     Deployment or job that times out, or the other way round.
//   - serve: one or two replicas, which notice other tools' drains.
//   - allclear's faults: crashes, also right before and after a write; freezes; lost writes and lost answers; log records
//     lost from the start, the middle or the end; clocks up to 12 s apart; a ceiling as low as 3 requests a second.
//   - Nodes: a frozen kubelet or client, loss of power, reboots, a hung container runtime, lost Nomad tasks.
//   - APIs: outages, slow requests, missing rights, lagging and expired watches, force deletes and collected
//     allocations, before or during a drain.
//   - Kubernetes: Deployments that are scaled or deleted, DaemonSets, Jobs, bare and pinned pods, finalizers, budgets,
//     quotas, Services, a refusing webhook, CSI and iSCSI volumes, the out-of-service taint, the kubelet's 3 s cache.
//   - Nomad: service, system and batch jobs, the drainer and its deadline, CSI claims, ephemeral disks.
//
// # What is not
//
//   - JetStream, NATS requests, webhooks and the SQLite audit. The store is in memory, and its reads never lag.
//   - The command line. A stand-in opens and follows drains as drain and wait do. One test in cmd/allclear drains
//     a node of the Kubernetes model with the real program.
//   - A freeze between a process's last look at the log and its write to the cluster, which no program can guard against.
//   - Nodes that are deleted or replaced outside a roll, StatefulSets and their namesakes, static pods, pods with several
//     containers, pod and selector targets, --old, paged lists, split etcd, and dialling the kubelet directly.
//   - Nomad's ACL policies, child jobs, sysbatch, groups of several tasks, and disconnected clients.
//   - Anything that takes a day, such as the end of a retry's inheritance. Grace periods are 1 to 12 s, leases renew
//     each second, and a silent node is unreachable after 4 s.
//
// The oracle takes a pod for unseen if no drain logged it, even if serve was watching. It does not require that a
// sign of life voids an attestation, or that an all-clear comes promptly.
//
// # Rolls
//
// One or two rolls play on a pool of model Kubernetes nodes. An operator interrupts, kills, suspends and reruns them
// with other flags, and reopens, relabels, adds and deletes nodes. The API goes away at any step, writes fail, and logs
// lose their ends.
//
// Rolls on Nomad or through --server, --verify, --by-zone, --pod-selector, percentages and clocks that differ
// are not simulated.
//
// # The guard
//
// One or two replicas run the real webhook, certificates and guard pods against models of kubectl, Cluster API and
// Karpenter. Webhook calls fail at random, replicas crash or lose their store, watches lag and the kubelet freezes.
// The oracle excuses only these:
//
//   - What a failed call let through.
//   - What follows the end of patience, the annotation, or 15 s without the store.
//   - An eviction that a lagging watch took for one from an open node.
//   - The order of pods, if the earlier one's request reached only a replica that had no store.
//   - A tool that lists before any replica could make a guard pod.
//   - A spared pod that is force-deleted after a release.
package simulation
