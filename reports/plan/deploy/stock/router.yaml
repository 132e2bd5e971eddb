# Written by `perfmodel plan`, which replaces it.
# Values for llm-d's router, which then takes requests on port 8081:
#   helm install llm-router oci://ghcr.io/llm-d/charts/llm-d-router-standalone --version v0.10.0 -f router.yaml
# Like the router that was simulated, it weighs a cached prefix against load, but by another formula.
# check.sh shows whether that matters for your traffic.
router:
  modelServers:
    matchLabels:
      app: llm
    targetPorts:
    - number: 8000
  inferencePool:
    create: false
  epp:
    pluginsConfigFile: plan.yaml
    pluginsCustomConfig:
      plan.yaml: |
        apiVersion: llm-d.ai/v1alpha1
        kind: EndpointPickerConfig
        plugins:
        - type: prefix-cache-scorer
        - type: queue-scorer
        - type: kv-cache-utilization-scorer
        schedulingProfiles:
        - name: default
          plugins:
          - pluginRef: prefix-cache-scorer
            weight: 3
          - pluginRef: queue-scorer
            weight: 2
          - pluginRef: kv-cache-utilization-scorer
            weight: 2
