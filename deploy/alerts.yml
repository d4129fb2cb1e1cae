# Example alerts for Prometheus. They take every master of one cluster to be scraped.
groups:
  - name: offerd
    rules:
      - alert: OfferdNoLeader
        expr: absent(offerd_leader == 1 unless offerd_suspended == 1)
        for: 1m
        labels: { severity: page }
        annotations:
          summary: No master leads. Tasks run on, but none starts. See `offerd status`.

      - alert: OfferdStoreFailing
        expr: offerd_store_failing == 1
        for: 1m
        labels: { severity: page }
        annotations:
          summary: The master cannot write to its store. `offerd status` says why, and the way out.

      - alert: OfferdStoreNearlyFull
        expr: offerd_store_nearly_full == 1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: The store will soon be full. `offerd status` says how to make room.

      - alert: OfferdCertificateExpiring
        expr: offerd_certificate_expiring == 1
        labels: { severity: ticket }
        annotations:
          summary: The certificate of {{ $labels.instance }} expires within 14 days. Replace it, and restart the master.

      - alert: OfferdAgentsOut
        expr: sum(offerd_agents{state=~"unreachable|set_aside"}) / sum(offerd_agents) > 0.05
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Over 5% of the agents are unreachable or set aside. See `offerd agent list`.

      - alert: OfferdRoleStarved
        expr: offerd_role_share < offerd_role_fair_share / 2 and offerd_role_waiting > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: A role waits with under half its fair share. See `offerd explain {{ $labels.role }}`.

      - alert: OfferdServiceDegraded
        expr: offerd_service_healthy < offerd_service_copies
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: A service lacks healthy copies. See `offerd service show {{ $labels.service }} --role {{ $labels.role }}`.

      - alert: OfferdRevokingOften
        expr: increase(offerd_revocations_total[15m]) > offerd_tasks + 10
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: More tasks are revoked in 15 minutes than are running. See `offerd events --kind revocation`.

      - alert: OfferdIdleWhileOthersWait
        expr: >
          offerd_used{resource="cpus"} < offerd_allocated{resource="cpus"} * 0.3
          and on (instance) sum by (instance) (offerd_role_waiting) > 0
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: Tasks use under 30% of their cpus while others wait. See `offerd usage`.
