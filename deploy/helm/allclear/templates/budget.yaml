# Not minAvailable, with which a lone replica would hold its own node's drain for ever.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "allclear.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "allclear.selector" . | nindent 6 }}
