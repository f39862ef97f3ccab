# A Pod in the controller's namespace that reads /var/run/bridge/installation-id and /var/run/bridge/token.
# It waits until the controller has registered. It must read the token anew for each use.
apiVersion: v1
kind: Pod
metadata:
  name: bridge-client
spec:
  containers:
    - name: client
      image: registry.example/your-program:1.0
      volumeMounts:
        - {name: bridge, mountPath: /var/run/bridge, readOnly: true}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  volumes:
    - name: bridge
      secret:
        secretName: bridge-installation
        items:
          - {key: installation-id, path: installation-id}
          - {key: token, path: token}
