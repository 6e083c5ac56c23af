# Bind allclear to whoever drains nodes. Bind allclear-node-check as well only if you accept its risk.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: allclear
rules:
  # Watch, cordon and restore the node.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Only for --disable-eviction.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  # Only when pods have claims: wait for their volumes to detach.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
  # Optional: name the budget that holds an eviction, and evict as soon as it allows.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # Optional: the node's heartbeat, for --accept presumed. Only kube-node-lease is read, so a Role
  # in that namespace can take this rule's place.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  # Optional: this namespace's UID tells one cluster from another.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
---
# Lets allclear ask the kubelet what still runs, which confirms force-deleted pods. The right opens
# the whole kubelet API, running commands in containers included, so allclear never requires it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: allclear-node-check
rules:
  - apiGroups: [""]
    resources: [nodes/proxy]
    verbs: [get]
