# Optional: runs "vmdrain assist" in the cluster. No other command needs anything installed.
# Build the image from the Dockerfile, name it below, and:
#
#   kubectl apply -f deploy/rbac.yaml -f deploy/assist.yaml
#
# Whoever can run pods in this namespace can drain nodes too.
apiVersion: v1
kind: Namespace
metadata:
  name: vmdrain
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Of the optional roles it has only vmdrain-hold. Bind vmdrain-secrets too, so that it holds a VM whose Secret is
# missing, and vmdrain-uptime for --surge or --auto-converge.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: assist
  namespace: vmdrain
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vmdrain-assist-planner
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: vmdrain-planner}
subjects:
  - {kind: ServiceAccount, name: assist, namespace: vmdrain}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vmdrain-assist-drainer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: vmdrain-drainer}
subjects:
  - {kind: ServiceAccount, name: assist, namespace: vmdrain}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vmdrain-assist-hold
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: vmdrain-hold}
subjects:
  - {kind: ServiceAccount, name: assist, namespace: vmdrain}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: vmdrain-assist-lock
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: vmdrain-lock}
subjects:
  - {kind: ServiceAccount, name: assist, namespace: vmdrain}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: assist
  namespace: vmdrain
spec:
  # While the updater evicts one, the second sees what becomes of the VMs. Give them no PDB.
  replicas: 2
  selector:
    matchLabels: &labels
      vmdrain.io/assist: "true"
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: assist
      # Time to close any open PDB after SIGTERM.
      terminationGracePeriodSeconds: 60
      # In a cluster of one node, an evicted pod has nowhere else to go.
      tolerations:
        - {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
        - {key: medik8s.io/drain, operator: Exists, effect: NoSchedule}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: {matchLabels: *labels}
      containers:
        - name: vmdrain
          image: kubectl-vmdrain
          # The first two flags allow what updaters do to pods anyway. On a single node, add --unmovable=stop.
          args: [assist, --force, --delete-emptydir-data, --log-format=json]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
