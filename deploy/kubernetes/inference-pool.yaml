# Puts the pods of deployment.yaml behind a gateway, where llm-d's endpoint picker chooses among them.
# See docs/fleet.md.
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  name: quire
spec:
  selector:
    matchLabels: {app: quire}
  targetPorts:
    - number: 8000
  endpointPickerRef:
    name: quire-epp # The picker's Service.
    port: {number: 9002}
    failureMode: FailOpen # Without the picker, the gateway spreads requests itself.
