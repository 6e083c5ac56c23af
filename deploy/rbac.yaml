# Bind allclear to whoever drains nodes. Bind allclear-node-list as well, or, if you accept its risk, allclear-node-check.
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
  # Wait for the node's volumes to detach.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch]
  # For --wait-replacements, and so for batches: how many pods an owner wants.
  - apiGroups: ["", apps]
    resources: [deployments, replicasets, statefulsets, replicationcontrollers]
    verbs: [get]
  # Optional: a roll stops waiting for the pod of a DaemonSet that has been deleted.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
  # Optional: name the budget that holds an eviction, and evict as soon as it allows.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # The node's heartbeat, which shows that the machine is alive. Only kube-node-lease is read, so a
  # Role in that namespace can take this rule's place.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  # Optional: this namespace's UID tells one cluster from another.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # Optional: check says whether --gentle would help.
  - apiGroups: ["", networking.k8s.io]
    resources: [services, resourcequotas, networkpolicies]
    verbs: [list]
  # Optional: check says whether a node limits the volumes that it attaches.
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [get]
  # Optional: kubectl describe shows the drain on the node, and on the pods that it replaces, waits for or hurts.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
# Add this for --gentle, which takes a label off a pod so that its ReplicaSet starts another.
# The right also lets its holder change any pod's image.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: allclear-gentle
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  # Optional: start no replacement that cannot help.
  - apiGroups: [""]
    resources: [services, resourcequotas]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
---
# For serve --guard outside the cluster, in place of the role allclear. Add allclear-gentle for --guard=gentle,
# and allclear-node-list or allclear-node-check, without which the end of a force-deleted pod is never seen.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: allclear-guard
rules:
  # What the role allclear reads.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch]
  - apiGroups: ["", apps]
    resources: [deployments, replicasets, statefulsets, replicationcontrollers]
    verbs: [get]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # Optional: kubectl describe shows what the guard waits for.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Keep the webhook's certificates. Its holder can point this webhook at any resource, and so read or refuse writes.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [allclear-guard]
    verbs: [list, watch, update]
  # Make it at the first start. Kubernetes cannot confine this to a name.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    verbs: [create]
---
# Add this with a RoleBinding in the namespace of serve -n, and never for the whole cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: allclear-guard-pods
rules:
  # A dry run for a pod that does not exist shows that the API server reaches the guard.
  - apiGroups: [""]
    resources: [pods/eviction]
    resourceNames: [allclear-guard-probe]
    verbs: [create]
  # The rest is only for --guard=hold.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
---
# For a team that runs allclear check -n NAMESPACE. Bind it there with a RoleBinding. The role view covers it too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: allclear-check
rules:
  - apiGroups: [""]
    resources: [pods, services, resourcequotas, persistentvolumeclaims]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
---
# Add this to drain Deployments, StatefulSets and ReplicationControllers. A RoleBinding confines it to a namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: allclear-workloads
rules:
  - apiGroups: ["", apps]
    resources: [deployments, statefulsets, replicationcontrollers]
    verbs: [get, list, watch, patch]
  - apiGroups: ["", apps]
    resources: [pods, replicasets]
    verbs: [list, watch]
  # Optional: warn of an autoscaler.
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
---
# Lets allclear ask the kubelet directly what still runs, which finds force-deleted pods. It needs
# Kubernetes 1.33, a route to the kubelet, and a kubelet certificate that the cluster's authority signed.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: allclear-node-list
rules:
  - apiGroups: [""]
    resources: [nodes/pods, nodes/metrics]
    verbs: [get]
---
# The same through the API server, for where the direct way does not work. This right opens
# the whole kubelet API, running commands in containers included, so allclear never requires it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: allclear-node-check
rules:
  - apiGroups: [""]
    resources: [nodes/proxy]
    verbs: [get]
