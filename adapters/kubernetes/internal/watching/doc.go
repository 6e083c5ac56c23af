// Package watching lists and watches objects, and shares that among drains. client-go's informers
// cannot start from a stored position, and hide the gaps that decide whether a stop was seen.
//
// A drain resumes its watch of pods from the position in its log, so after a restart it still sees how pods
// ended. It relists only if that position has expired, and then logs the gap. Pods are never selected by label
// on the server, where a relabelled pod would look deleted.
//
// A service watches all pods and nodes once, and serves its drains' watches from that:
//
//   - It decodes a pod without the parts that say how to run it, such as images and probes. slim.go lists them,
//     and a rule must not read them from a watched pod.
//   - It keeps the last 30 s of changes, up to 2,048. It also keeps all of a node's, from when its drain is
//     noticed until that drain watches. A watch from further back goes to the API server for 10 s.
//   - Drains wait for a shared watch that is only behind. If it has failed, 32 of them in any 10 s may open their own.
//   - After 3 s without any answer, a probe tells a silent API server from a quiet cluster.
package watching
