# promtool test rules monitoring/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'muster_hub_deciding', values: 1 0x40}
      - {series: 'muster_hub_clusters_missing', values: 0 1x40}
      - {series: 'muster_hub_approvals_waiting{gate="doubt"}', values: 0 1x40}
      - {series: 'muster_hub_blocked{cause="fetch"}', values: 0 1x40}
      - {series: 'muster_hub_approvals_waiting{gate="removal"}', values: 0 1x40}
      - {series: 'muster_hub_objects{state="failed"}', values: 0 1x40}
      - {series: 'muster_hub_objects{state="drifted"}', values: 0 1x40}
      - {series: 'muster_hub_sources{reason="FetchFailed"}', values: 0 1x40}
      - {series: 'muster_hub_sources{reason="FetchPending"}', values: 0 1x40}
      - {series: 'muster_hub_apps_failing', values: 0 1x40}
      - {series: 'muster_hub_tenants_failing', values: 0 1x40}
      - {series: 'muster_hub_impostors', values: 0 1x40}
      - {series: 'muster_agent_refused_bundles_total', values: 0+1x40}
      - {series: 'muster_agent_active{pod="active"}', values: 1x40}
      - {series: 'muster_agent_hub_connected{pod="active"}', values: 1 0x40}
      - {series: 'muster_agent_active{pod="standby"}', values: 0x40}
      - {series: 'muster_agent_hub_connected{pod="standby"}', values: 0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 1m}
      - expr: sum without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="MusterHubAbsent", severity="critical"}', value: 1}
          - {labels: '{alertname="MusterClusterLost", severity="critical"}', value: 1}
          - {labels: '{alertname="MusterHubFrozen", severity="critical", gate="doubt"}', value: 1}
          - {labels: '{alertname="MusterCommitBlocked", severity="warning", cause="fetch"}', value: 1}
          - {labels: '{alertname="MusterSourceFailing", severity="warning", reason="FetchFailed"}', value: 1}
          - {labels: '{alertname="MusterAppFailing", severity="warning"}', value: 1}
          - {labels: '{alertname="MusterTenantFailing", severity="warning"}', value: 1}
          - {labels: '{alertname="MusterApprovalWaiting", severity="warning", gate="removal"}', value: 1}
          - {labels: '{alertname="MusterObjectsFailing", severity="warning", state="failed"}', value: 1}
          - {labels: '{alertname="MusterDriftStanding", severity="warning", state="drifted"}', value: 1}
          - {labels: '{alertname="MusterImpostor", severity="critical"}', value: 1}
          - {labels: '{alertname="MusterAgentCutOff", severity="warning", pod="active"}', value: 1}
          - {labels: '{alertname="MusterBundleRefused", severity="critical"}', value: 1}
