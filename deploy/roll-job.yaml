# A roll that runs unattended. docs/guides/roll.md explains it. The image needs allclear, a shell and whatever the hooks use.
apiVersion: batch/v1
kind: Job
metadata:
  name: patch-web
spec:
  # A pod that dies is replaced, and resumes the roll. A roll that stops by itself waits for a person.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
      - action: FailJob
        onExitCodes: {operator: In, values: [1, 2, 3, 4, 5]}
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: # with the container's, what the restricted Pod Security level asks for
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      affinity: # off the nodes that it rolls
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: pool, operator: NotIn, values: [web]}]
      containers:
        - name: roll
          image: patch-tools:local
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          command:
            - allclear
            - drain
            # The same name resumes, also with a corrected hook, and does nothing once complete. Give each patch round its own.
            - --name=patch-web-1
            - --selector=pool=web
            - --gentle
            - --max-down=1
            - --timeout=30m
            - --window=Mon-Fri 22:00-05:00 Europe/Berlin
            - --post-drain=patch-and-reboot "$ALLCLEAR_TARGET_NAME"
            - --hook-timeout=20m
            - --expect-reboot
            - --reboot-timeout=15m
            - --restore
          env:
            - {name: ALLCLEAR_SERVER, value: "nats://allclear:4222"}
            - {name: ALLCLEAR_NATS_USER, value: patcher}
            - name: ALLCLEAR_NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: patcher, key: password}}
