// Command bench measures the built allclear against its peers. The script named run, beside this
// file, is the way in. All load stays inside a network namespace of its own. A missed target does not change the
// exit code; a section that fails, or a wrong outcome, does.
//
// # Method
//
// Writes are synced throughout, and each section has a process and a cluster of its own. The real API server is
// kube-apiserver 1.34.3 on etcd 3.6.17, or on 3.4.16 if CURRENT_ETCD is set and empty. The benchmark plays the kubelet,
// with its list of running pods. The stand-in speaks the API's protobuf over HTTP/2, with paged lists, watches, access
// reviews and evictions. Both share the cores with what they measure.
//
// Each pod is the Deployment's pod in pod.json, with managed fields, and nodes are minimal. Memory is a process's peak
// resident size. A lag is a median unless it says otherwise. Machines of one type differ up to twofold in speed.
//
// # Sections
//
// node drains fresh nodes whose 110 pods stop 1 to 2 s after eviction. It takes the median of 3 for allclear and for
// k8s.io/kubectl/pkg/drain on an unthrottled client, and one run of kubectl drain. For --gentle, a ready replica stands
// on another node. Reads are the API server's own count of pod gets, lists and watches.
//
// roll runs one drain --max-unavailable 10 without a service, and then 10 kubectl drain at a time, each on its own
// 100 nodes. No controller makes replacements, so allclear waits for none. A proxy counts the requests.
//
// rolls fills two data folders with copies of one complete roll of 3 nodes and its drains, and lets them age as
// history does. Each figure is the median of 15.
//
// budget has both commands wait on a spent budget. Requests are counted for the minute after the first half minute,
// and then the budget allows one eviction.
//
// subscriber has serve observe 100 drains of one pod each, which end one after another. The lag runs from the deletion's
// arrival on a bare watch to the outcome's at a NATS subscriber, so it includes the final read.
//
// gate has serve observe 200 empty nodes that each have a volume attached. Requests are counted for 20 s, and then
// one volume detaches every 20 ms.
//
// history fills two data folders with rebuild --from, and lets them age past NATS's 2 minutes for duplicates. Each figure
// is the median of 15, and start-up lasts until /readyz. "NATS alone" starts a server on the folder and reads one message.
//
// fleet cordons and evicts 500 of 5,000 nodes of 30 pods. Once all their drains are open, the nodes empty evenly over
// the window. An outcome is right if it follows its last pod and confirms all 30 stops. The service's CPU includes the
// 12 s after the wave. Stock node and pod informers get a wave of their own, on a heap that has just been collected.
// The "bare prover" is those informers with the least that a proof adds for each node: five reads and three synced writes.
//
// check has 10,000 Deployments in 200 namespaces. Of those, 2,000 have one replica, and the others are spread and have
// a budget. The peer decodes the pods' pages and keeps nothing. Each time is the median of 3.
//
// guard runs serve --guard=gentle,hold on the fleet, whose pods all have a replica elsewhere. It calls the webhook as an
// API server would: once for each open node, and then for 100 nodes that close within 5 s and are evicted at kubectl's
// pace. None may be let go early. Its last row runs real kubectl drain as node does.
//
// overload pins the service and the stand-in to one core, then cordons, evicts and empties every node without a pause.
// Each outcome must be right.
//
// large runs drain --server once on a node of each size, whose pods stop as soon as they are evicted. Memory is the
// service's. Replay is the median of 9 for parsing the larger drain's exported log and deciding again, in one process.
// Its peer is the same rules behind a bare json.Decoder.
package main
