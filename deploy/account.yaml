# A ServiceAccount that may drain, for job.yaml. Whoever can run pods in its namespace can too.
apiVersion: v1
kind: Namespace
metadata:
  name: vmdrain
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: vmdrain
  namespace: vmdrain
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vmdrain-planner
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: vmdrain-planner}
subjects:
  - {kind: ServiceAccount, name: vmdrain, namespace: vmdrain}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vmdrain-drainer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: vmdrain-drainer}
subjects:
  - {kind: ServiceAccount, name: vmdrain, namespace: vmdrain}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vmdrain-logs
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: vmdrain-logs}
subjects:
  - {kind: ServiceAccount, name: vmdrain, namespace: vmdrain}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vmdrain-uptime
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: vmdrain-uptime}
subjects:
  - {kind: ServiceAccount, name: vmdrain, namespace: vmdrain}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: vmdrain-lock
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: vmdrain-lock}
subjects:
  - {kind: ServiceAccount, name: vmdrain, namespace: vmdrain}
