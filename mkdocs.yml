# The manual as a site. `./run docs` builds it in site/, and `./run docs serve` serves it.
site_name: Ekbaar
site_description: The payment backend of an Indian marketplace.
strict: true

theme:
  name: material
  font: false # Nothing is fetched from another host.
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
  features:
    - content.code.copy
    - navigation.footer
    - search.highlight

extra_css:
  - site.css

plugins:
  - search

hooks:
  - manual/outside_links.py

markdown_extensions:
  - sane_lists
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as a git host makes.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Quick start: quick-start.md
  - For the shop's engineer:
      - guides/take-a-payment.md
      - guides/handle-a-return.md
      - guides/mobile-app.md
      - guides/pay-a-seller.md
      - integration.md
      - api.md
      - pay-page.md
      - saved-cards.md
      - notifier.md
      - risk.md
      - kafka.md
      - sandbox.md
      - example-shop.md
  - For finance and support:
      - guides/answer-a-buyer.md
      - guides/reconcile-a-morning.md
      - guides/close-a-month.md
      - console.md
      - controls.md
      - sellers.md
      - payouts.md
      - payout-runs.md
      - bank-files.md
      - tax.md
      - ledger.md
      - reconciliation.md
      - files.md
      - reports.md
      - month-end.md
      - moving-in.md
      - flow-of-funds.md
  - For whoever runs it:
      - guides/go-live.md
      - guides/upgrade.md
      - operations.md
      - providers.md
      - payout-providers.md
      - routing.md
      - trial.md
      - deploying.md
      - monitoring.md
      - runbook.md
      - storage.md
      - high-availability.md
      - disaster-recovery.md
      - sharding.md
  - Reference:
      - reference/settings.md
      - reference/commands.md
      - reference/errors.md
      - reference/events.md
      - reference/cases.md
  - Judging and changing it:
      - guarantees.md
      - security.md
      - performance.md
      - architecture.md
      - connectors.md
      - example-connector.md
      - changelog.md
      - contributing.md
