# For `promtool test rules`. In each case all is well for ten minutes, and then it is not.
rule_files: [../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'offerd_leader', values: 1x30 }
      - { series: 'offerd_suspended', values: 0x10 1x20 }
    alert_rule_test:
      - { eval_time: 9m, alertname: OfferdNoLeader, exp_alerts: [] }
      - eval_time: 13m
        alertname: OfferdNoLeader
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations:
              summary: No master leads. Tasks run on, but none starts. See `offerd status`.
  - interval: 1m
    input_series:
      - { series: 'offerd_store_failing', values: 0x10 1x20 }
    alert_rule_test:
      - { eval_time: 9m, alertname: OfferdStoreFailing, exp_alerts: [] }
      - eval_time: 13m
        alertname: OfferdStoreFailing
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations:
              summary: The master cannot write to its store. `offerd status` says why, and the way out.
  - interval: 1m
    input_series:
      - { series: 'offerd_store_nearly_full', values: 0x10 1x20 }
    alert_rule_test:
      - { eval_time: 9m, alertname: OfferdStoreNearlyFull, exp_alerts: [] }
      - eval_time: 17m
        alertname: OfferdStoreNearlyFull
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: The store will soon be full. `offerd status` says how to make room.
  - interval: 1m
    input_series:
      - { series: 'offerd_certificate_expiring{instance="m"}', values: 0x10 1x20 }
    alert_rule_test:
      - { eval_time: 9m, alertname: OfferdCertificateExpiring, exp_alerts: [] }
      - eval_time: 13m
        alertname: OfferdCertificateExpiring
        exp_alerts:
          - exp_labels: { severity: ticket, instance: m }
            exp_annotations:
              summary: The certificate of m expires within 14 days. Replace it, and restart the master.
  - interval: 1m
    input_series:
      - { series: 'offerd_agents{state="active"}', values: 10x30 }
      - { series: 'offerd_agents{state="unreachable"}', values: 0x10 1x20 }
    alert_rule_test:
      - { eval_time: 9m, alertname: OfferdAgentsOut, exp_alerts: [] }
      - eval_time: 22m
        alertname: OfferdAgentsOut
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: Over 5% of the agents are unreachable or set aside. See `offerd agent list`.
  - interval: 1m
    input_series:
      - { series: 'offerd_role_share{role="a"}', values: 0.5x10 0.2x30 }
      - { series: 'offerd_role_fair_share{role="a"}', values: 0.5x40 }
      - { series: 'offerd_role_waiting{role="a"}', values: 3x40 }
    alert_rule_test:
      - { eval_time: 9m, alertname: OfferdRoleStarved, exp_alerts: [] }
      - eval_time: 27m
        alertname: OfferdRoleStarved
        exp_alerts:
          - exp_labels: { severity: ticket, role: a }
            exp_annotations:
              summary: A role waits with under half its fair share. See `offerd explain a`.
  - interval: 1m
    input_series:
      - { series: 'offerd_revocations_total', values: 0x10 0+20x60 }
      - { series: 'offerd_tasks', values: 100x70 }
    alert_rule_test:
      - { eval_time: 9m, alertname: OfferdRevokingOften, exp_alerts: [] }
      - eval_time: 40m
        alertname: OfferdRevokingOften
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: More tasks are revoked in 15 minutes than are running. See `offerd events --kind revocation`.
  - interval: 1m
    input_series:
      - { series: 'offerd_used{resource="cpus"}', values: 9x10 1x70 }
      - { series: 'offerd_allocated{resource="cpus"}', values: 10x80 }
      - { series: 'offerd_role_waiting{role="a"}', values: 3x80 }
    alert_rule_test:
      - { eval_time: 9m, alertname: OfferdIdleWhileOthersWait, exp_alerts: [] }
      - eval_time: 72m
        alertname: OfferdIdleWhileOthersWait
        exp_alerts:
          - exp_labels: { severity: ticket, resource: cpus }
            exp_annotations:
              summary: Tasks use under 30% of their cpus while others wait. See `offerd usage`.
  - interval: 1m
    input_series:
      - { series: 'offerd_service_copies{role="shop",service="web"}', values: 3x40 }
      - { series: 'offerd_service_healthy{role="shop",service="web"}', values: 3x10 2x30 }
    alert_rule_test:
      - { eval_time: 15m, alertname: OfferdServiceDegraded, exp_alerts: [] }
      - eval_time: 25m
        alertname: OfferdServiceDegraded
        exp_alerts:
          - exp_labels: { severity: ticket, role: shop, service: web }
            exp_annotations:
              summary: A service lacks healthy copies. See `offerd service show web --role shop`.
