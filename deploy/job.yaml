# Drains one node from inside the cluster. Build the image from the Dockerfile, name it below, and:
#
#   kubectl apply -f deploy/rbac.yaml -f deploy/account.yaml
#   sed s/node-to-drain/n1/ deploy/job.yaml | kubectl create -f -
#
# The pod never runs on the node that it drains, so the cluster needs a second one.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: vmdrain-
  namespace: vmdrain
spec:
  backoffLimit: 3
  podFailurePolicy:
    rules:
      # An error, a blocker, or something that could not be put back needs a person.
      # After any other end, the next pod carries on.
      - action: FailJob
        onExitCodes: {operator: In, values: [1, 3, 5]}
  template:
    spec:
      serviceAccountName: vmdrain
      restartPolicy: Never
      # Time to close any open PDB after SIGTERM.
      terminationGracePeriodSeconds: 120
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchFields:
                  - key: metadata.name
                    operator: NotIn
                    values: [&node "node-to-drain"]
      containers:
        - name: vmdrain
          image: kubectl-vmdrain
          # As with kubectl, a connection flag such as --request-timeout turns off the in-cluster configuration.
          args: [--timeout=2h, --log-format=json, --output=json, *node]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
