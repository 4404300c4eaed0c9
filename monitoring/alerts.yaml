groups:
  - name: muster
    rules:
      - alert: MusterHubAbsent
        expr: absent(muster_hub_deciding == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No hub replica is the leader. Clusters keep their last bundles, but nothing deploys or fails over.
      - alert: MusterClusterLost
        expr: muster_hub_clusters_missing > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A cluster has stopped reporting. `muster status` names it.
      - alert: MusterHubFrozen
        expr: muster_hub_approvals_waiting{gate=~"recovery|doubt"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The hub has stopped moving replicas or publishing. `muster approve` says why.
      - alert: MusterCommitBlocked
        expr: muster_hub_blocked > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The newest commit is not published. `muster status` says why.
      - alert: MusterSourceFailing
        expr: muster_hub_sources{reason=~"FetchFailed|VersionRejected"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A source cannot be fetched, or its newest version was rejected. `muster sources` says why.
      - alert: MusterAppFailing
        expr: muster_hub_apps_failing > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An App does not build, and stays at an earlier output. `muster status` says why.
      - alert: MusterTenantFailing
        expr: muster_hub_tenants_failing > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A tenant's files have an error, and it stays at earlier ones. `muster status` says why.
      - alert: MusterApprovalWaiting
        expr: muster_hub_approvals_waiting{gate!~"recovery|doubt"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A held removal or another change waits for `muster approve`.
      - alert: MusterObjectsFailing
        expr: muster_hub_objects{state=~"failed|degraded"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Objects cannot be applied, or are unhealthy. `muster status` has the causes.
      - alert: MusterDriftStanding
        expr: muster_hub_objects{state="drifted"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Clusters differ from Git in ways that are not repaired. See `muster drift`.
      - alert: MusterImpostor
        expr: muster_hub_impostors > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Another cluster has used a member's name or credential. See `muster history`.
      - alert: MusterAgentCutOff
        expr: muster_agent_active == 1 and muster_agent_hub_connected == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: This agent cannot reach the hub, or is not accepted by it. Its log says which.
      - alert: MusterBundleRefused
        expr: increase(muster_agent_refused_bundles_total[10m]) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: This agent was sent a bundle that failed verification.
